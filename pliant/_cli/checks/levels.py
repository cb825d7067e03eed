"""The ops that work on levels: which of them round, and how to have one computed another way."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from onnx import NodeProto

from pliant._cli.values import Feed
from pliant.kernels.base.dtypes import I8, U8, Array

_DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
# For the ops that round their result, the position of its scale.
_RESULT_SCALES = {
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearAveragePool": 3,
    "QLinearConcat": 0,
    "QLinearConv": 6,
    "QLinearGlobalAveragePool": 3,
    "QLinearLeakyRelu": 3,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearReduceMean": 3,
    "QLinearSigmoid": 3,
    "QLinearSoftmax": 3,
    "QLinearWhere": 7,
}
# For the products that only ONNX Runtime has, the positions of weights and of their zero points.
_WEIGHTS = {
    "DynamicQuantizeLSTM": [(1, 9), (2, 11)],
    "DynamicQuantizeMatMul": [(1, 3)],
    "MatMulIntegerToFloat": [(1, 5)],
    "QAttention": [(1, 7)],
    "QGemm": [(3, 5)],
    "QLinearConv": [(3, 5)],
}


def rounds(node: NodeProto) -> bool:
    """Whether it rounds to levels, so that a tiny change in an operand can move a whole step."""
    if node.op_type in _RESULT_SCALES:  # A QGemm without that scale gives floats.
        return bool(_input(node, _RESULT_SCALES[node.op_type]))
    return node.op_type in ("QuantizeLinear", *_DYNAMIC) or _attribute(node, "accuracy_level") == 4


def nudge(node: NodeProto, feed: Feed, by: float) -> None:
    """Moves what the node is about to round by a share of a level."""
    position = _RESULT_SCALES.get(node.op_type, 0)
    name = node.input[position]
    x = np.asarray(feed[name])
    if node.op_type == "QuantizeLinear":
        moved = x + by * np.abs(np.asarray(feed[node.input[1]])).min()
    elif node.op_type in _DYNAMIC:
        moved = x + by * (x.max(initial=0) - x.min(initial=0)) / 255
    elif node.op_type in _RESULT_SCALES:  # It rounds inside, so the nudge is at the 64th level.
        moved = x * (1 + by / 64)
    else:  # An engine is free to round the operand of MatMulNBits or not.
        moved = rounded(x, 127, _attribute(node, "block_size"), [-1]) if by > 0 else x
    # Under a name of its own, since the operands may share a scale with the result.
    _give(node, feed, position, np.asarray(moved, x.dtype))


def unsign_weights(node: NodeProto, feed: Feed) -> None:
    """Without VNNI, ONNX Runtime saturates uint8 times int8, but not uint8 times uint8."""
    for weights, zero in _WEIGHTS.get(node.op_type, ()) if node.domain else ():
        x, levels = (np.asarray(feed[node.input[at]]) for at in (0, weights))
        if levels.dtype == I8 and x.dtype != I8:
            zeros = np.asarray(feed.get(_input(node, zero), 0), I8)
            for position, value in (weights, levels), (zero, zeros):
                _give(node, feed, position, np.asarray(value.view(U8) ^ 128))


def rounded(x: Array, largest: float, block: int, axes: Iterable[int]) -> Array:
    """A block's peak gets the `largest` level. Of blocks along several axes, the coarsest wins."""
    magnitudes, peaks = np.abs(x), np.zeros_like(x)
    for axis in axes:
        places = np.arange(x.shape[axis])
        each = np.maximum.reduceat(magnitudes, places[::block], axis)
        np.maximum(peaks, each.take(places // block, axis), out=peaks)
    steps = peaks / largest
    steps = np.where(steps, steps, 1)
    return np.asarray(np.rint(x / steps) * steps, x.dtype)


def _give(node: NodeProto, feed: Feed, position: int, value: Array) -> None:
    node.input.extend([""] * (position + 1 - len(node.input)))
    node.input[position] = f"{node.input[position]}, altered as operand {position}"
    feed[node.input[position]] = value


def _input(node: NodeProto, position: int) -> str:
    return str(node.input[position]) if position < len(node.input) else ""


def _attribute(node: NodeProto, name: str) -> int:
    return next((int(each.i) for each in node.attribute if each.name == name), 0)
