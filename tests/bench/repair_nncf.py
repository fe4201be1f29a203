"""NNCF's accuracy-aware quantisation, for the repair benchmark. It runs in an environment of its own.

python repair_nncf.py FLOAT.onnx CALIBRATION.npy IMAGES.npy LABELS.npy RESULT.onnx
"""

import os
import sys

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}  # Both report home otherwise.

import nncf
import numpy as np
import onnx
import onnxruntime

model, (calibration, images, labels) = onnx.load(sys.argv[1]), map(np.load, sys.argv[2:5])
name = model.graph.input[0].name


def accuracy(candidate, items):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(candidate.SerializeToString(), options)
    return float(np.mean([session.run(None, {name: image[None]})[0].argmax() == label for image, label in items])), None


result = nncf.quantize_with_accuracy_control(
    model,
    nncf.Dataset(list(calibration), lambda image: {name: image[None]}),
    nncf.Dataset(list(zip(images, labels, strict=True)), lambda item: {name: item[0][None]}),
    accuracy,
    max_drop=0.01,
    subset_size=len(calibration),
)
onnx.save(result, sys.argv[5])
