"""Models of one node, with inputs whose dims are all dynamic unless they are given."""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from tests import oracle

I64_MAX, I64_MIN = np.iinfo(np.int64).max, np.iinfo(np.int64).min
AWKWARD = np.array([0, -0.0, 1, -1, 0.5, -2.5, 30, -30, 100, -100, np.inf, -np.inf, np.nan], "f4")


@dataclass
class Input:
    """`shape` is a rank, or a list of dims."""

    shape: int | list
    dtype: object = np.float32


def node(op_type, *operands, outputs=1, opset=oracle.OPSET, **attributes):
    """Each operand is an Input, None or a constant."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(operands)]
    inputs, constants = {}, {}
    for name, x in zip(names, operands):
        if isinstance(x, Input):
            dims = [f"{name}_{d}" for d in range(x.shape)] if isinstance(x.shape, int) else x.shape
            inputs[name] = (x.dtype, dims)
        elif x is not None:
            constants[name] = x
    results = [f"y{k}" for k in range(outputs)]
    only = helper.make_node(op_type, names, results, name="subject", **attributes)
    return oracle.build([only], inputs, results, constants, opset)


def feed(model, arrays):
    def typed(port, array):
        return np.asarray(array, helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))

    arrays = arrays if isinstance(arrays, tuple) else (arrays,)
    return {port.name: typed(port, x) for port, x in zip(model.graph.input, arrays, strict=True)}


def agree(model, *runs, **options):
    """Each run is an array, or a tuple of them in the order of the inputs."""
    return oracle.check(model, *(feed(model, arrays) for arrays in runs), **options)


def compiled(model):
    """The model as a function of its inputs."""
    vm = oracle.machine(model)

    def run(*arrays):
        results = list(vm.run(feed(model, arrays)).values())
        return results[0] if len(results) == 1 else results

    return run


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)
