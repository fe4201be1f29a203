"""Small .onnx files, laid out as PyTorch exports them, and the same functions as TensorFlow would write them."""

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from tests.support.nets import weights

KERNEL = weights(3, 3, 3, 5)


def save(file, nodes, inputs, outputs, constants, **options):
    def ports(shapes):
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    stored = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file, **options)
    return file


def channels_first(file, kernel=KERNEL, size=(8, 10), **options):
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["sums"], "/stem/Conv", pads=[1, 1, 1, 1]),
        helper.make_node("Tanh", ["sums"], ["features"], "/stem/Tanh"),
    ]
    constants = {"kernel": np.ascontiguousarray(kernel.transpose(3, 2, 0, 1))}
    return save(file, nodes, {"image": [1, 3, *size]}, {"features": [1, 5, *size]}, constants, **options)


def channels_last(image, kernel=KERNEL):
    return tf.tanh(tf.nn.conv2d(image, kernel, 1, "SAME"))
