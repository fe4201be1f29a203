"""Small graphs and modules that several tests use."""

import tensorflow as tf

from tests.support.nets import save_graph, weights


def net(file, seed):
    return save_graph(file, lambda new: tf.matmul(new("x", [None, 5]), weights(5, 3, seed=seed), name="y"))


def two_inputs(new):
    x = tf.matmul(new("x", [1, 6]), weights(6, 2))
    tf.multiply(x, tf.cast(new("x_size", [1, 2], tf.int32), tf.float32), "y")


def two_outputs(new):
    """The first is used again, inside what an engine would fuse."""
    x = tf.nn.bias_add(
        tf.nn.conv2d(new("x", [1, 6, 5, 3]), weights(3, 3, 3, 5), 1, "SAME"), weights(2, 5)[0], name="zeta"
    )
    tf.identity(tf.nn.relu(x), "alpha")


def network(folder, name, before=lambda x: x, broken=(), middle=lambda x: x):
    """A stem, two branches that join, a residual and a head. A broken layer has its kernel transposed."""

    def build(new):
        def layer(x, name, channels=4):
            kernel = weights(3, 3, x.shape[-1], channels, seed=len(name))
            with tf.name_scope(name):
                y = tf.nn.conv2d(x, kernel.swapaxes(0, 1) if name in broken else kernel, 1, "SAME", name="conv")
                return tf.nn.relu(tf.nn.bias_add(y, weights(9, channels)[0], name="bias"), "relu")

        x = layer(before(new("image", [1, 8, 8, 3])), "stem")
        x = x + layer(tf.concat([layer(x, "first"), middle(layer(x, "second"))], -1), "joining")
        tf.identity(layer(x, "the_head", 2), "y")

    return save_graph(folder / name, build)


def uneven(x):
    """MNN 3.6.1 gets this wrong."""
    return tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, [[0, 0], [2, 0], [0, 2], [0, 0]], name="odd")


class Pair(tf.Module):
    """Two inputs and two outputs of one shape, so that only names tell them apart."""

    def __init__(self):
        self.kernel = tf.Variable(weights(4, 4))

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="right"), tf.TensorSpec([None, 4], name="left")])
    def __call__(self, right, left):
        return {"zeta": tf.nn.relu(right @ self.kernel, "hidden") - left, "alpha": tf.tanh(right + 2 * left)}


class Total(tf.Module):
    def __init__(self, keeps):
        self.keeps, self.total = keeps, tf.Variable(tf.zeros([1, 4]))

    @tf.function(input_signature=[tf.TensorSpec([1, 4], name="x")])
    def __call__(self, x):
        y = x + self.total
        self.total.assign(y * self.keeps)
        return {"y": y}


def tflite(module, file):
    tf.saved_model.save(module, str(file.with_suffix("")))
    file.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(file.with_suffix(""))).convert())
    return file


def save_function(folder, compute, **shapes):
    """A SavedModel without variables, whose output is y."""
    signature = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    module = tf.Module()
    module.call = tf.function(lambda *values: {"y": compute(*values)}, input_signature=signature)
    tf.saved_model.save(module, str(folder), signatures=module.call)
    return folder


def one_function(file, compute, **inputs):
    """A frozen graph whose output is y. An input is given as its shape, or as (shape, dtype)."""
    given = {name: one if isinstance(one, tuple) else (one,) for name, one in inputs.items()}
    return save_graph(file, lambda new: tf.identity(compute(*(new(name, *one) for name, one in given.items())), "y"))


def converted(folder, file, precision="fp32"):
    """A SavedModel as TensorFlow's own converter leaves it, at fp32 or with fp16 weights."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    if precision == "fp16":
        converter.optimizations, converter.target_spec.supported_types = [tf.lite.Optimize.DEFAULT], [tf.float16]
    file.write_bytes(converter.convert())
    return file
