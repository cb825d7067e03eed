"""Puts a node from before opset 7, when ONNX still followed Caffe2, in the later terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pliant.compiler.frontends.onnx.source import Node
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item
from pliant.compiler.ir.graph import Value

_NUMPY_OPSET = 7
_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")
# The last opset in which an op had these defaults.
_DEFAULTS: dict[str, tuple[int, dict[str, Any]]] = {
    "Clip": (5, {"min": -math.inf, "max": math.inf}),
    "Selu": (5, {"alpha": 1.6732, "gamma": 1.0507}),
    "Concat": (3, {"axis": 1}),
}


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
    operands = [item for item in inputs if isinstance(item, Value)]
    if op_type in ("BatchNormalization", "Dropout") and not attributes.pop("is_test", 0):
        raise g.unsupported(
            "before opset 7 it is in training mode unless is_test is 1, which is not supported",
            "export the model for inference",
        )
    if op_type == "Gemm":
        attributes.pop("broadcast", None)
    elif op_type in _BINARY and attributes.pop("broadcast", 0) and "axis" in attributes:
        inputs = [operands[0], _aligned(g, *operands, axis=attributes.pop("axis"))]
    elif op_type == "PRelu" and _is_by_channel(*operands):
        inputs = [operands[0], _aligned(g, *operands, axis=1)]
    return replace(node, attributes=attributes), inputs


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
