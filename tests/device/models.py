"""Small .tflite files that serve as their own reference, so that a run imports no TensorFlow."""

import tensorflow as tf


def lite(file, compute, shape=(1, 16), dtype=tf.float32):
    """Gives the words that judge the file against itself."""
    function = tf.function(compute).get_concrete_function(tf.TensorSpec(shape, dtype, "x"))
    file.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert())
    return against_itself(file)


def against_itself(file):
    return f"TF_MODEL_FILE_PATH= REFERENCE_MODEL={file.name} CONVERTED_MODEL={file.name}"


def two_signatures(folder):
    """`double` is the first in the file, and `triple` the second."""
    module, spec = tf.Module(), [tf.TensorSpec([1, 16], name="x")]
    module.double = tf.function(lambda x: {"y": 2 * x}, input_signature=spec)
    module.triple = tf.function(lambda x: {"y": 3 * x}, input_signature=spec)
    tf.saved_model.save(module, str(folder / "two"), signatures={"double": module.double, "triple": module.triple})
    (folder / "two.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder / "two")).convert())
    return against_itself(folder / "two.tflite")
