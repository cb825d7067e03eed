"""Operands for ONNX Runtime's quantised ops."""

import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.nodes import Node, weights

either_sign = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
# The types of activations and of weights. ONNX Runtime has no kernels for int8 by uint8.
each_pairing = pytest.mark.parametrize(
    ("dtype", "weight_type"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]
)


def microsoft(op, *operands, **attributes):
    return Node(f"com.microsoft.{op}", *operands, **attributes)


def grid(scale, offset, dtype):
    """A scale, and a zero point that lies `offset` from the middle of the type's range."""
    middle = 128 if dtype == np.uint8 else 0
    return np.float32(scale), np.asarray(np.add(offset, middle), dtype)


def column_grids(*shape, dtype):
    """Scales and zero points of that shape, which differ from their neighbours."""
    steps = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5
    return grid(0.0031 + 0.0007 * steps, steps - 2, dtype)


def levels(*shape, dtype):
    """Weights. Signed ones have 7 bits, since ONNX Runtime's sums can saturate without VNNI."""
    full = weights(*shape, dtype=dtype)
    return full // 2 if dtype == np.int8 else full
