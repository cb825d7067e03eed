"""Optionals, and the two ops that only name a value: Constant and Identity."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import TypeAttribute
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import (
    DynamicSequence,
    Item,
    OptionalItem,
    StaticSequence,
    kind_of,
)
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BOOL, F32, I64, STRING, Array


@op("Constant")
def constant(
    g: Graph,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Value:
    forms = {
        None: (value, sparse_value),
        F32: (value_float, value_floats),
        I64: (value_int, value_ints),
        STRING: (value_string, value_strings),
    }
    given = [(data, dtype) for dtype, pair in forms.items() for data in pair if data is not None]
    if len(given) != 1:
        raise g.error(f"it has {len(given)} values, but takes one")
    return g.constant(*given[0])


@op("Identity")
def identity(g: Graph, x: Item) -> Item:
    if isinstance(x, Value):
        g.credit(x)
    return x


@op("Optional")
def optional(
    g: Graph,
    x: Value | StaticSequence | DynamicSequence | None = None,
    *,
    type: TypeAttribute | None = None,
) -> OptionalItem:
    if x is not None:
        return OptionalItem(1, x, kind_of(x).dtype, kind_of(x).is_sequence)
    if type is None:
        raise g.error("it needs an input or the attribute 'type'")
    return OptionalItem(0, None, type.dtype, type.is_sequence)


@op("OptionalHasElement")
def optional_has_element(g: Graph, x: Item | None = None) -> Value:
    return g.from_sizes(
        [x.present if isinstance(x, OptionalItem) else int(x is not None)], (), BOOL
    )


@op("OptionalGetElement")
def optional_get_element(g: Graph, x: Item) -> Item:
    if not isinstance(x, OptionalItem):
        return x
    g.require(0 if x.content is None else x.present, "the optional is empty")
    assert x.content is not None
    return x.content
