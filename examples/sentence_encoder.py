"""Quantises the weights of an ONNX sentence encoder, and judges it on sentences of several lengths.

Run it with `python -m examples.sentence_encoder`. It needs the package huggingface-hub, and downloads 90 MB once.
"""

import numpy as np
from huggingface_hub import hf_hub_download

import parity

model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

# Token ids between the marks for a sentence's start and end. A tokeniser would make these of your own text.
random = np.random.default_rng(0)
sentences = [np.r_[101, random.integers(2000, 12000, words), 102] for words in (3, 6, 10, 15, 22, 31, 46, 62)]
inputs = {
    "input_ids": sentences,
    "attention_mask": [np.ones_like(ids) for ids in sentences],
    "token_type_ids": [np.zeros_like(ids) for ids in sentences],
}

report = parity.validate(model, inputs, precision="dynamic")
print(report)
report.assert_passed()
