"""Ops whose result's size depends on the data."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import selection
from pliant.compiler.library.checks import check_rank


def _along(g: Graph, x: Value, axis: int | None) -> tuple[Value, int]:
    """The tensor to select from, and the axis. Without an axis, the tensor is flattened."""
    if axis is None:
        return tensors.reshape(g, x, [x.size]), 0
    return x, tensors.normal_axis(g, axis, x.rank)


@op("NonZero")
def non_zero(g: Graph, x: Value) -> Value:
    return selection.non_zero(g, x)


@op("Compress")
def compress(g: Graph, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    check_rank(g, "the condition", condition, 1)
    x, axis = _along(g, x, axis)
    return selection.compress(g, x, condition, axis)


@op("Unique")
def unique(g: Graph, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = _along(g, x, axis)
    return selection.unique(g, x, axis, bool(sorted))
