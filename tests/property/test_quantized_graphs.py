"""Random QDQ networks give the levels that they spell, on every target.

Scales are powers of two, so ONNX Runtime's float32 is exact and every result must be equal.
"""

import numpy as np
import pytest

from tests import oracle
from tests.property.test_random_graphs import SEEDS, TARGETS

CHANNELS = 1, 3, 4, 8, 17, 24, 32, 72


class Network:
    """`tensors` are the dequantised images so far: each one's name, channels, scale and zero."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.lines, self.constants, self.tensors = [], {}, []
        self.dtype = self.pick("uint8", "int8")
        self.channels = self.pick(*CHANNELS)
        self.quantized("x", self.channels)
        for _ in range(self.pick(2, 3, 5)):
            layer = self.pick(self.conv, self.conv, self.matmul, self.residual, self.moved)
            layer(*self.tensors[-1])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, data):
        self.constants[name := f"c{len(self.constants)}"] = data
        return name

    def node(self, text):
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {text}")
        return name

    def levels(self, dtype, *shape):
        return self.rng.integers(0, 256, shape, np.uint8).view(dtype)

    def quantized(self, x, channels, parameters=None):
        if parameters is None:
            dtype = self.pick(*[self.dtype] * 5, "uint8", "int8")
            zero = self.pick(self.levels(dtype), np.array(np.iinfo(dtype).min, dtype))
            scale = np.float32(2.0 ** -self.pick(4, 5, 6))
            parameters = f"{self.constant(scale)}, {self.constant(zero)}"
        levels = self.node(f"QuantizeLinear({x}, {parameters})")
        result = self.node(f"DequantizeLinear({levels}, {parameters})")
        self.tensors.append((result, channels, parameters))

    def activated(self, x, channels):
        low, high = (self.constant(np.float32(bound)) for bound in (-0.7, 1.3))
        choices = f"Identity({x})", f"Relu({x})", f"Clip({x}, {low}, {high})", f"Abs({x})"
        self.quantized(self.node(self.pick(*choices)), channels)

    def weights(self, shape, axis):
        dtype, count = self.pick("int8", "int8", "uint8"), self.pick((), (shape[axis],))
        levels = self.levels(dtype, *shape) >> self.pick(0, 0, 1)
        middle = np.rint(levels.mean()).astype(int) + self.rng.integers(-1, 2, count)
        zero = np.clip(self.pick(middle, 0 * middle), 0, 127).astype(dtype)
        bits = 6 + int(np.log2(levels.size / shape[axis]) / 2) + self.rng.integers(0, 2, count)
        parts = ", ".join(map(self.constant, (levels, np.float32(2.0**-bits), np.asarray(zero))))
        return self.node(f"DequantizeLinear<axis={axis}>({parts})")

    def conv(self, x, channels, _):
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        filters = self.pick(*CHANNELS) if groups == 1 else groups * self.pick(1, 1, 2, 5)
        window = [self.pick(1, 2, 3), self.pick(1, 3)]
        strides = f"strides=[{self.pick(1, 1, 2)}, {self.pick(1, 2)}], group={groups}"
        bias = self.constant(self.rng.integers(-16, 17, filters).astype(np.float32) / 16)
        if self.pick(True, True, True, False):
            pads = [size - 1 for size in window] + [self.pick(0, 1), 0]
            w = self.weights((filters, channels // groups, *window), 0)
            y = self.node(f"Conv<{strides}, pads={pads}>({x}, {w}, {bias})")
        else:
            w = self.weights((channels, filters // groups, *window), 1)
            y = self.node(f"ConvTranspose<{strides}>({x}, {w}, {bias})")
        self.activated(y, filters)

    def matmul(self, x, channels, _):
        columns = self.pick(*CHANNELS)
        rows = self.node(f"Transpose<perm=[0, 2, 3, 1]>({x})")
        y = self.node(f"MatMul({rows}, {self.weights((channels, columns), 1)})")
        self.activated(self.node(f"Transpose<perm=[0, 3, 1, 2]>({y})"), columns)

    def residual(self, x, channels, parameters):
        y = self.node(f"Conv({x}, {self.weights((channels, channels, 1, 1), 0)})")
        if self.pick(True, True, False):
            self.activated(y, channels)
            y = self.tensors[-1][0]
        op = self.pick("Add", "Add", "Sub", "Max", "Concat<axis=1>")
        self.activated(self.node(f"{op}({x}, {y})"), channels * (1 + op.startswith("Concat")))

    def moved(self, x, channels, parameters):
        pads = self.constant(np.array([0, 0, 1, 0, 0, 0, 0, 2]))
        scales = self.constant(np.float32([1, 1, 2, 1]))
        text = self.pick(
            f"MaxPool<kernel_shape=[3, 2], pads=[1, 1, 1, 0], strides=[2, 1]>({x})",
            f"AveragePool<kernel_shape=[2, 2], pads=[1, 1, 0, 0], count_include_pad=1>({x})",
            f"Resize({x}, , {scales})",
            f"Pad({x}, {pads})",
            f"Transpose<perm=[0, 1, 3, 2]>({x})",
            f"Mul({x}, {x})",
            f"Neg({x})",
        )
        self.quantized(self.node(text), channels, self.pick(parameters, None))

    def model(self):
        """An earlier tensor may be an output too, which gives it two readers."""
        names = dict.fromkeys(name for name, *_ in (self.tensors[-1], self.pick(*self.tensors)))
        head = f"g (float[n, {self.channels}, h, 5] x) => ({', '.join(names)})"
        return oracle.parse(f"{head} {{ {' '.join(self.lines)} }}", **self.constants)

    def feeds(self):
        for n, h in (1, 1), (2, 9):
            yield {"x": self.rng.standard_normal((n, self.channels, h, 5), np.float32)}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_level_is_right(seed):
    network, targets = Network(seed), [*TARGETS, "cpu", "opencl"]
    target = targets[seed % len(targets)]
    oracle.check(network.model(), *network.feeds(), rtol=0, atol=0, target=target)
