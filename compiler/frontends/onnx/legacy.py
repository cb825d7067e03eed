"""Puts a node from before opset 7, when ONNX still followed Caffe2, in the later terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import TensorProto

from pliant.compiler.frontends.onnx.ops.attributes import look_up
from pliant.compiler.frontends.onnx.source import Node
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.axes import spread_over_dims
from pliant.compiler.library.checks import check_rank
from pliant.kernels.base.dtypes import F32, I64

_NUMPY_OPSET = 7
_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")
# The last opset in which an op had these defaults.
_DEFAULTS: dict[str, tuple[int, dict[str, Any]]] = {
    "Clip": (5, {"min": -math.inf, "max": math.inf}),
    "Selu": (5, {"alpha": 1.6732, "gamma": 1.0507}),
    "Concat": (3, {"axis": 1}),
}
# Attributes that change no result. ONNX Runtime takes Dropout as a copy whatever `is_test` says.
_HINTS = {
    "Dropout": ["is_test"],
    "Gemm": ["broadcast"],
    **{name: ["output_sequence"] for name in ("RNN", "GRU", "LSTM")},
}
_TYPE_CODES = {name: int(code) for name, code in TensorProto.DataType.items() if code}


def upgraded(
    g: Graph, node: Node, inputs: Sequence[Item | None], opset: int
) -> tuple[Node, Sequence[Item | None]]:
    """The equivalent node and inputs in opset 7. The node must have passed its schema's checks."""
    if node.domain or opset >= _NUMPY_OPSET:
        return node, inputs
    op_type = node.op_type
    until, defaults = _DEFAULTS.get(op_type, (0, {}))
    attributes = (defaults if opset <= until else {}) | node.attributes
    attributes.pop("consumed_inputs", None)  # Only a hint to work in place.
    for name in _HINTS.get(op_type, ()):
        attributes.pop(name, None)
    operands = [item for item in inputs if isinstance(item, Value)]
    if op_type in _BINARY:
        broadcasts, axis = attributes.pop("broadcast", 0), attributes.pop("axis", None)
        if broadcasts and axis is not None:
            inputs = [operands[0], _aligned(g, *operands, axis=axis)]
    elif op_type == "PRelu" and _is_by_channel(*operands):
        inputs = [operands[0], _aligned(g, *operands, axis=1)]
    elif op_type == "BatchNormalization":
        attributes["training_mode"] = _trains(g, node, attributes.pop("is_test", None))
    elif op_type == "Cast" and opset < 6:
        attributes["to"] = look_up(g, "to", attributes["to"].upper(), _TYPE_CODES)
    elif op_type == "Pad" and opset < 2:
        attributes["pads"] = attributes.pop("paddings")
    elif op_type == "Split" and len(operands) == 2:
        inputs = [operands[0], tensors.cast(g, operands[1], I64)]
    elif op_type == "Tile" and opset < 6:
        inputs = [operands[0], _repeats(g, *operands)]
    elif op_type == "Upsample":
        check_rank(g, "X", operands[0], 4)
        scales = [1, 1, attributes.pop("height_scale"), attributes.pop("width_scale")]
        inputs = [operands[0], g.constant(scales, F32)]
        if attributes.get("mode") == "bilinear":
            attributes["mode"] = "linear"
    return replace(node, attributes=attributes), inputs


def _trains(g: Graph, node: Node, is_test: int | None) -> int:
    """Without `is_test` the outputs tell the mode, as they do from opset 7 on."""
    gives_statistics = any(node.outputs[1:])
    if is_test and gives_statistics:
        raise g.error("the mean and the variance are outputs only if is_test is 0")
    return int(gives_statistics or is_test == 0)


def _repeats(g: Graph, x: Value, tiles: Value, axis: Value) -> Value:
    count, along = (g.integer(tensors.cast(g, operand, I64)) for operand in (tiles, axis))
    return g.from_sizes(spread_over_dims(g, [along], x.rank, "tiles", [count], 1))


def _is_by_channel(x: Value, slope: Value) -> bool:
    if slope.rank != 1 or x.rank < 2:
        return False
    channels, count = x.shape[1], slope.shape[0]
    return channels == count or not (isinstance(channels, int) and isinstance(count, int))


def _aligned(g: Graph, a: Value, b: Value, *, axis: int) -> Value:
    """`b`, reshaped to broadcast with its first axis at `axis` of `a`."""
    if b.size == 1:
        return tensors.reshape(g, b, ())
    after = a.rank - tensors.normal_axis(g, axis, a.rank) - b.rank
    if after < 0:
        raise g.error(f"{b.type_text} does not fit into {a.type_text} from axis {axis}")
    return tensors.reshape(g, b, (*b.shape, *[1] * after))
