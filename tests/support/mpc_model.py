"""A NumPy model of as much of MP-SPDZ's compiler as the emitted code uses, so that CI can check numbers.

It is no engine. test_mpspdz.py holds it against the real one wherever that is at hand.
"""

import math
import sys
import types

import numpy as np
import tensorflow as tf


def execute(code, stream, monkeypatch):
    """Runs a driver on a stream of input values, which it must use up, and gives what it reveals."""
    memory, stream, revealed, taken = np.zeros(2**21, object), list(stream)[::-1], [], [0]

    class Whole(np.ndarray):
        def round(self, bits, shift, **_):
            return (self + (1 << shift - 1)) >> shift

    def whole(values):
        return np.array(values, object).reshape(-1).view(Whole)

    class Bit:
        def __init__(self, values):
            self.values = values.astype(bool)

        def if_else(self, a, b):
            return sfix._new(np.where(self.values, raw(a), raw(b)))

    class sfix:
        round_nearest = False

        def __init__(self, value, size=1):
            self.v = whole(
                [round(one * 2**sfix.f) for one in np.broadcast_to(value, max(size, np.size(value))).tolist()]
            )

        @classmethod
        def set_precision(cls, f, k):
            cls.f, cls.k = f, k

        @classmethod
        def _new(cls, values):
            made = cls(0)
            made.v = whole(values)
            return made

        load_mem = staticmethod(lambda addresses: sfix._new(memory[addresses]))
        Array = staticmethod(lambda size: Tensor([size]))
        real = property(lambda self: np.array(self.v, float) / 2**sfix.f)

        def store_in_mem(self, addresses):
            memory[np.reshape(addresses, -1)] = self.v

        def reveal(self):
            return types.SimpleNamespace(binary_output=lambda: revealed.extend(self.real))

        def __add__(self, other):
            return sfix._new(self.v + raw(other))

        def __sub__(self, other):
            return sfix._new(self.v - raw(other))

        def __mul__(self, other):
            return sfix._new((self.v * raw(other)).round(0, sfix.f))

        def __lt__(self, other):
            return Bit(self.v < raw(other))

        def __rtruediv__(self, other):
            return dividing(lambda x: other / x)(self)

    class cfix(sfix):
        f, k = 16, 31

    def raw(value):
        return (value if isinstance(value, sfix) else sfix(value)).v

    def dividing(function):
        def apply(x):
            assert 2 * sfix.f >= sfix.k - 1, "the engine divides wrongly at this precision"
            return sfix(function(x.real))

        return apply

    class Tensor:
        def __init__(self, shape, _=None):
            self.shape, self.address = shape, taken[0]
            taken[0] += math.prod(shape)

        def get_vector(self):
            return sfix.load_mem(self.address + np.arange(math.prod(self.shape)))

        def assign_vector(self, vector):
            assert len(vector.v) == math.prod(self.shape)
            vector.store_in_mem(self.address + np.arange(len(vector.v)))

        def input_from(self, player, binary):
            self.assign_vector(sfix([stream.pop() for _ in range(math.prod(self.shape))]))

    class Layer:
        def input_from(self, player, **options):
            for tensor in getattr(self, "reads", []):
                tensor.input_from(player, **options)

    def stock(shape, out_shape, weight_shapes, compute):
        layer = Layer()
        layer.X, layer.Y, layer.reads = Tensor(shape), Tensor(out_shape), [Tensor(one) for one in weight_shapes]

        def forward():
            assert not Layer.input_bias
            values = (tensor.get_vector().real.reshape(tensor.shape) for tensor in [layer.X, *layer.reads])
            layer.Y.assign_vector(sfix(np.ravel(compute(*values))))

        layer.forward = forward
        return layer

    def convolution(shape, kernel, bias, out, steps, corner, tf_format, inputs, weight_type, biased):
        def compute(x, w):
            padded = np.pad(x, [[0, 0], [corner[0], kernel[0]], [corner[1], kernel[1]], [0, 0]])
            return tf.nn.conv2d(padded, w, steps, "VALID").numpy()[:, : out[1], : out[2]]

        assert tf_format and not biased and shape[0] == 1
        return stock(shape, out, [kernel], compute)

    class Optimizer:
        def set_layers_with_inputs(self, layers):
            self.layers = layers

        def forward(self, count, keep_intermediate):
            for layer in self.layers:
                if len(layer.inputs) == 1:
                    layer.X.address = layer.inputs[0].Y.address
                layer.forward()

    ml = types.SimpleNamespace(
        Layer=Layer,
        NoVariableLayer=Layer,
        Tensor=Tensor,
        Optimizer=Optimizer,
        FixConv2d=convolution,
        Dense=lambda n, ins, outs, rows: stock([rows, ins], [rows, outs], [[ins, outs]], np.matmul),
        FusedBatchNorm=lambda shape: stock(shape, shape, [shape[3:]] * 4, lambda x, a, b, *_: x * a + b),
        sigmoid=dividing(lambda x: 1 / (1 + np.exp(-x))),
        exp=dividing(np.exp),
    )

    def inc(size, base, step, repeat=1, wrap=None):
        return base + np.arange(size) // repeat % (wrap or size) * step

    monkeypatch.setitem(sys.modules, "Compiler", types.SimpleNamespace(ml=ml))
    names = {"sfix": sfix, "cfix": cfix, "regint": types.SimpleNamespace(inc=inc), "break_point": lambda: None}
    names["for_range"] = lambda *bounds: lambda body: [body(step) for step in range(*bounds)]
    exec(code, names | {"program": types.SimpleNamespace(args=["model"])})
    assert not stream, "values were left over"
    return np.array(revealed)
