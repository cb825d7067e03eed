"""Ops that write at indices which are data."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import scatter
from pliant.kernels.base.dtypes import BOOL, STRING, dtype_name
from pliant.kernels.ir.operators import Op

_REDUCTIONS = {"add": Op.ADD, "mul": Op.MUL, "max": Op.MAX, "min": Op.MIN}


def _write(g: Graph, places: scatter.Scatter, data: Value, updates: Value, reduction: str) -> Value:
    one_of(g, "reduction", reduction, "none", "mean", *_REDUCTIONS)
    if reduction == "none":
        return places.assign(data, updates)
    if data.dtype == STRING or (data.dtype, reduction) == (BOOL, "mean"):
        raise g.error(f"reduction {reduction!r} does not apply to {dtype_name(data.dtype)}")
    if reduction == "mean":
        return places.mean(data, updates)
    return places.reduce(data, updates, _REDUCTIONS[reduction])


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    g: Graph, data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    places = scatter.along_axis(g, data, indices, updates, tensors.normal_axis(g, axis, data.rank))
    return _write(g, places, data, updates, reduction)


@op("ScatterND")
def scatter_nd(
    g: Graph, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return _write(g, scatter.at_tuples(g, data, indices, updates), data, updates, reduction)


@op("TensorScatter")
def tensor_scatter(
    g: Graph,
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    one_of(g, "mode", mode, "linear", "circular")
    axis = tensors.normal_axis(g, axis, cache.rank)
    places = scatter.into_cache(g, cache, update, write_indices, axis, circular=mode == "circular")
    return places.assign(cache, update)
