"""Models of one node, whose inputs are described by shapes that may name their dims."""

import numpy as np
import pytest
from onnx import helper

import pliant
from tests import oracle


class Input:
    """A model input. A dim is an int, or an expression over names that each run gives values."""

    def __init__(self, *shape, dtype=np.float32, fill=None):
        self.shape, self.dtype, self.fill = shape, np.dtype(dtype), fill

    def sample(self, rng, dims):
        shape = [eval(str(dim), dict(dims)) for dim in self.shape]
        if self.fill:
            return np.broadcast_to(self.fill(rng, shape, **dims), shape).astype(self.dtype)
        return random(rng, shape, self.dtype)


def random(rng, shape, dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(np.int8 if np.dtype(dtype).kind == "i" else np.uint8)
        return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
    numbers = np.asarray(rng.standard_normal(shape))
    return np.asarray(numbers > -0.5) if np.dtype(dtype) == bool else numbers.astype(dtype)


def weights(*shape, dtype=np.float32):
    return random(np.random.default_rng(shape), shape, dtype)


def below(end):
    """Fills an `Input` with indices."""
    return lambda rng, shape, **dims: rng.integers(0, eval(str(end), dims), shape)


class Node:
    """Each operand is an `Input`, a constant array, or None. `op` may start with its domain."""

    def __init__(self, op, *operands, outputs=1, opset=oracle.OPSET, **attributes):
        named = {f"x{i}": x for i, x in enumerate(operands)}
        self.inputs = {name: x for name, x in named.items() if isinstance(x, Input)}
        constants = {n: x for n, x in named.items() if x is not None and n not in self.inputs}
        results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        domain, _, op_type = op.rpartition(".")
        names = ["" if x is None else name for name, x in named.items()]
        node = helper.make_node(op_type, names, results, domain=domain, **attributes)
        declared = {name: (x.dtype, x.shape) for name, x in self.inputs.items()}
        self.model = oracle.build([node], declared, [*filter(None, results)], constants, opset)

    def feed(self, **dims):
        rng = np.random.default_rng(list(dims.values()))
        return {name: x.sample(rng, dims) for name, x in self.inputs.items()}

    def check(self, rtol=1e-4, atol=1e-5, against="onnxruntime", **dims):
        """Each name has a list of values, one for each run."""
        runs = [dict(zip(dims, values)) for values in zip(*dims.values(), strict=True)] or [{}]
        feeds = [self.feed(**run) for run in runs]
        oracle.check(self.model, *feeds, rtol=rtol, atol=atol, oracle=against)

    def run(self, *arrays, **dims):
        feed = dict(zip(self.inputs, arrays, strict=True)) if arrays else self.feed(**dims)
        return list(oracle.machine(self.model).run(feed).values())

    def refuses(self, message, *arrays, **dims):
        with pytest.raises(pliant.Error, match=message):
            self.run(*arrays, **dims)
