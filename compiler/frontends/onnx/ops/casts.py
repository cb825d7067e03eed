"""Conversions between element types."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import element_type, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import casts
from pliant.kernels.base.dtypes import DType

_ROUND_MODES: tuple[casts.ExponentRounding, ...] = ("up", "down", "nearest")


@op("Cast")
def cast(g: Graph, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(g, x, element_type(g, to), saturate, round_mode)


@op("CastLike")
def cast_like(
    g: Graph, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _convert(g, x, like.dtype, saturate, round_mode)


def _convert(g: Graph, x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    rounding = one_of(g, "round_mode", round_mode, *_ROUND_MODES)
    return casts.convert(g, x, dtype, bool(saturate), rounding)


@op("BitCast")
def bit_cast(g: Graph, x: Value, *, to: int) -> Value:
    return casts.bit_cast(g, x, element_type(g, to))
