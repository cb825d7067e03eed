"""The types that attributes arrive as, and checks of their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item
from pliant.kernels.base.dtypes import BF16, BY_NAME, F16, F32, F64, DType, dtype_name

Ints: TypeAlias = Sequence[int] | None
Floats: TypeAlias = Sequence[float]
_T = TypeVar("_T")

_PRECISIONS: dict[int, DType] = {
    TensorProto.FLOAT: F32,
    TensorProto.FLOAT16: F16,
    TensorProto.DOUBLE: F64,
    TensorProto.BFLOAT16: BF16,
}


class Subgraph(Protocol):
    """A graph attribute."""

    def __call__(self, *inputs: Item) -> list[Item]:
        """Add the subgraph's nodes to the graph, anew at each call. Returns its outputs."""

    def declared_rank(self, position: int) -> int:
        """The rank that the file declares for an input, or 0 if it declares none."""


class TypeAttribute(Protocol):
    """An attribute that holds a type."""

    @property
    def dtype(self) -> DType: ...

    @property
    def is_sequence(self) -> bool: ...


def one_of(g: Graph, name: str, given: object, *allowed: _T) -> _T:
    """Require that an attribute has one of the `allowed` values. Returns that value."""
    for choice in allowed:
        if choice == given:
            return choice
    raise g.error(f"{name} is {given!r}, but must be one of {', '.join(map(repr, allowed))}")


def look_up(g: Graph, name: str, given: str, meanings: Mapping[str, _T]) -> _T:
    """What an attribute's value means. It must be a key of `meanings`."""
    return meanings[one_of(g, name, given, *meanings)]


def int_list(g: Graph, name: str, given: Ints, count: int, least: int) -> Sequence[int]:
    """An attribute of `count` integers, each `least` or more. They all default to `least`."""
    if given and (len(given) != count or min(given) < least):
        raise g.error(f"{name} is {list(given)}, but must be {count} integers of {least} or more")
    return given or [least] * count


def element_type(g: Graph, code: int) -> DType:
    """The type that an attribute names by its number in ONNX's TensorProto."""
    try:
        dtype: DType = np.dtype(tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise g.error(f"{code} is not the number of an element type") from None
    if dtype_name(dtype) not in BY_NAME:
        raise g.unsupported(f"the element type {dtype} is not supported")
    return dtype


def precision_type(g: Graph, code: int) -> DType:
    """The float type that an attribute such as `stash_type` asks to compute in."""
    return _PRECISIONS[one_of(g, "the precision", code, *_PRECISIONS)]
