"""Ops that read at indices which are data."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import gather


@op("Gather")
def gather_(g: Graph, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return gather.gather(g, x, indices, tensors.normal_axis(g, axis, x.rank))


@op("GatherElements")
def gather_elements(g: Graph, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return gather.gather_elements(g, x, indices, tensors.normal_axis(g, axis, x.rank))


@op("GatherND")
def gather_nd(g: Graph, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise g.error(f"batch_dims is {batch_dims} for {x.type_text} and {indices.type_text}")
    return gather.gather_nd(g, x, indices, batch_dims)
