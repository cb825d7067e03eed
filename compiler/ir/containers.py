"""Sequences, optionals, maps and tensors of varying rank, which are all made of plain tensors.

They exist only while a graph is built. `flatten` gives the tensors that carry one through a branch,
a loop or the model's border, laid out as `Port` describes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Require, Value
from pliant.kernels.base.dtypes import BOOL, I64, DType, dtype_name
from pliant.kernels.base.errors import escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, guard, reduce
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size
from pliant.kernels.ir.terms import free_variables

Pattern: TypeAlias = "tuple[Size | None, ...]"  # A shape, with None for the dims that vary.


@dataclass(frozen=True)
class StaticSequence:
    """A sequence whose length is fixed."""

    dtype: DType
    items: tuple[Value, ...]

    @property
    def length(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Room:
    """Flat buffers that start with a sequence's elements and its table, and may have room for more.

    Each of these `rows` ends with where its item ends. If it `is_carried` through control flow,
    the buffers may be updated in place.
    """

    elements: Value
    rows: Value
    is_carried: bool = False


@dataclass(frozen=True)
class DynamicSequence:
    """Any sequence. Each item fits the one of `patterns` that has its rank."""

    elements: Value
    table: Value
    patterns: tuple[Pattern, ...]
    room: Room | None = None

    @property
    def dtype(self) -> DType:
        return self.elements.dtype

    @property
    def length(self) -> Size:
        return self.table.shape[0]

    @property
    def width(self) -> int:
        """The largest rank that the table has room for."""
        return _width(self.patterns)


@dataclass(frozen=True)
class Unranked:
    """A tensor whose rank depends on the run, as a sequence of one item."""

    packed: DynamicSequence
    is_squeezed: bool = False  # Then its highest rank is by far the likeliest.


@dataclass(frozen=True)
class OptionalItem:
    """An optional. `content` means nothing unless `present`, and is None if it never is."""

    present: Size
    content: Value | StaticSequence | DynamicSequence | Unranked | None
    dtype: DType
    is_sequence: bool


@dataclass(frozen=True)
class Map:
    """With a matrix of `values`, a sequence of maps that all have the same keys."""

    keys: Value
    values: Value


Item: TypeAlias = Value | StaticSequence | DynamicSequence | Unranked | OptionalItem | Map


@dataclass(frozen=True)
class Kind:
    """How an item is carried."""

    dtype: DType
    patterns: tuple[Pattern, ...]
    is_sequence: bool = False
    is_optional: bool = False
    key_dtype: DType | None = None  # Of a map. Then the rest describes its values.

    @property
    def is_packed(self) -> bool:
        return self.is_sequence or len(self.patterns) > 1

    def without(self, symbols: set[sizes.Sym]) -> Kind:
        """What remains true where `symbols` are out of scope."""
        patterns = tuple(
            tuple(None if free_variables(dim) & symbols else dim for dim in pattern)
            for pattern in self.patterns
        )
        return replace(self, patterns=patterns)

    def __str__(self) -> str:
        form = "sequence" if self.is_sequence else "tensor" if self.key_dtype is None else "map"
        return f"{'an optional' if self.is_optional else 'a'} {form} of {dtype_name(self.dtype)}"


def kind_of(item: Item) -> Kind:
    match item:
        case Value():
            return Kind(item.dtype, (item.shape,))
        case StaticSequence():
            return Kind(item.dtype, merged(x.shape for x in item.items), is_sequence=True)
        case DynamicSequence():
            return Kind(item.dtype, item.patterns, is_sequence=True)
        case Unranked():
            return Kind(item.packed.dtype, item.packed.patterns)
        case Map():
            return Kind(item.values.dtype, (item.values.shape,), key_dtype=item.keys.dtype)
    patterns = () if item.content is None else kind_of(item.content).patterns
    return Kind(item.dtype, patterns, item.is_sequence, is_optional=True)


def describe(item: Item) -> str:
    return item.type_text if isinstance(item, Value) else str(kind_of(item))


def merged(patterns: Iterable[Pattern]) -> tuple[Pattern, ...]:
    """One pattern for each rank, in rising order."""
    by_rank: dict[int, Pattern] = {}
    for pattern in patterns:
        known = by_rank.get(len(pattern), pattern)
        by_rank[len(pattern)] = tuple(a if a == b else None for a, b in zip(known, pattern))
    return tuple(by_rank[rank] for rank in sorted(by_rank))


def joined(a: Kind, b: Kind) -> Kind | None:
    """The kind that carries both, if there is one."""
    if (a.dtype, a.is_sequence) != (b.dtype, b.is_sequence):
        return None
    patterns = merged(a.patterns + b.patterns)
    both = replace(a, patterns=patterns, is_optional=a.is_optional or b.is_optional)
    if a.key_dtype is None and b.key_dtype is None:
        return both
    return both if str(a.key_dtype) == str(b.key_dtype) and len(patterns) == 1 else None


def flatten(g: Graph, item: Item, kind: Kind, with_room: bool = False) -> list[Value]:
    """`with_room`, a sequence is its `Room` and a vector of its length and its elements' count."""
    if isinstance(item, Map):
        return [item.values, item.keys]
    present, content = (item.present, item.content) if isinstance(item, OptionalItem) else (1, item)
    flag = [g.from_sizes([present], (), BOOL)] if kind.is_optional else []
    if kind.is_packed:
        packed = pack(g, content or StaticSequence(kind.dtype, ()), kind.patterns)
        if with_room and kind.is_sequence:
            room, counts = _room(g, packed), g.from_sizes([packed.length, packed.elements.size])
            return [*flag, room.elements, room.rows, counts]
        return [*flag, packed.elements, packed.table]
    if content is None:
        content = tensors.full(g, [0] * _width(kind.patterns), 0, kind.dtype)
    assert isinstance(content, Value)
    return [*flag, content]


def rebuild(g: Graph, kind: Kind, carriers: Iterator[Value], with_room: bool = False) -> Item:
    """The reverse of `flatten`. It takes as many of `carriers` as it needs."""
    if kind.key_dtype is not None:
        return Map(values=next(carriers), keys=next(carriers))
    present = sizes.non_negative(g.integer(next(carriers)) - 1) if kind.is_optional else 1
    content: Value | DynamicSequence | Unranked = next(carriers)
    if with_room and kind.is_sequence:
        assert isinstance(content, Value)
        room = Room(content, next(carriers), is_carried=True)
        length, used = (sizes.maximum(count, 0) for count in g.integers(next(carriers)))
        content = _start_of(g, room, length, used, kind.patterns)
    elif kind.is_packed:
        assert isinstance(content, Value)
        packed = DynamicSequence(content, next(carriers), kind.patterns)
        content = indexed(g, packed) if kind.is_sequence else Unranked(packed)
    if not kind.is_optional:
        return content
    has_content = kind.patterns or kind.is_sequence
    return OptionalItem(present, content if has_content else None, kind.dtype, kind.is_sequence)


def pack(
    g: Graph,
    item: Value | StaticSequence | DynamicSequence | Unranked,
    patterns: tuple[Pattern, ...] | None = None,
) -> DynamicSequence:
    """With `patterns`, which must cover the item's own, the table is as wide as they need."""
    patterns = kind_of(item).patterns if patterns is None else patterns
    width = _width(patterns)
    if isinstance(item, DynamicSequence | Unranked):
        old = item if isinstance(item, DynamicSequence) else item.packed
        table = g.compute(
            [old.length, width + 1],
            lambda row, column: guard(column <= old.width, old.table[row, column], 1),
        )
        return DynamicSequence(
            old.elements, table, patterns, old.room if width == old.width else None
        )
    items = item.items if isinstance(item, StaticSequence) else (item,)
    flat = [tensors.reshape(g, x, [x.size]) for x in items]
    rows = [
        g.from_sizes([x.rank, *x.shape, *[1] * (width - x.rank)], (1, width + 1)) for x in items
    ]
    elements = g.concat([tensors.full(g, [0], 0, item.dtype), *flat], 0)
    return DynamicSequence(
        elements, g.concat([tensors.full(g, [0, width + 1], 0, I64), *rows], 0), patterns
    )


def chain(
    g: Graph, parts: Sequence[Value | StaticSequence | DynamicSequence | Unranked]
) -> DynamicSequence:
    """The sequence of all their items."""
    patterns = merged(itertools.chain(*(kind_of(part).patterns for part in parts)))
    packed = [pack(g, part, patterns) for part in parts]
    elements = g.concat([part.elements for part in packed], 0)
    return DynamicSequence(elements, g.concat([part.table for part in packed], 0), patterns)


def indexed(g: Graph, packed: DynamicSequence) -> DynamicSequence:
    """With a `Room`, so that finding an item takes no sum. That is dead code until it is needed."""
    return replace(packed, room=_room(g, packed))


def _room(g: Graph, packed: DynamicSequence) -> Room:
    if packed.room is not None:
        return packed.room
    columns = packed.width + 2
    with g.routine([(I64, [packed.length * columns])]) as code:
        end = code.variable(0)
        with code.loop(packed.length) as row:
            code.set(end, end + _item_size(packed, row))
            for column in range(columns):
                entry = packed.table[row, column] if column < columns - 1 else end
                code.set(code.outputs[0][row * columns + column], entry)
    return Room(packed.elements, code.outputs[0])


def _start_of(
    g: Graph, room: Room, length: Size, used: Size, patterns: tuple[Pattern, ...]
) -> DynamicSequence:
    columns = _width(patterns) + 2
    table = g.compute([length, columns - 1], lambda row, column: room.rows[row * columns + column])
    return DynamicSequence(tensors.narrow(g, room.elements, 0, 0, used), table, patterns, room)


def appended(g: Graph, packed: DynamicSequence, item: Value | Unranked) -> DynamicSequence:
    """In a loop, this takes a time that does not grow with the sequence."""
    patterns = merged((*packed.patterns, *kind_of(item).patterns))
    old, new = (pack(g, part, patterns) for part in (packed, item))
    room, used, columns = _room(g, old), old.elements.size, old.width + 2
    end = used + new.elements.size
    row = g.concat([tensors.pick(g, new.table, 0, 0), g.from_sizes([end])], 0)
    elements = control.written_at(g, room.elements, used, new.elements)
    rows = control.written_at(g, room.rows, old.length * columns, row)
    return _start_of(g, Room(elements, rows, room.is_carried), old.length + 1, end, patterns)


def section(g: Graph, packed: DynamicSequence, start: Size, stop: Size) -> DynamicSequence:
    """The items in [start, stop), which the caller knows to be in range."""
    first, count = _offset(g, packed, start), sizes.maximum(stop - start, 0)
    length = sizes.maximum(_offset(g, packed, stop) - first, 0)
    elements = tensors.narrow(g, packed.elements, 0, first, length)
    table = tensors.narrow(g, packed.table, 0, start, count)
    return DynamicSequence(elements, table, packed.patterns, packed.room if start == 0 else None)


def item_at(g: Graph, packed: DynamicSequence, index: Size) -> Value | Unranked:
    """The caller knows `index` to be in range."""
    one = replace(section(g, packed, index, index + 1), room=None)
    if packed.room is not None and packed.room.is_carried:  # A view would keep the buffers in use.
        one = replace(one, elements=_copied(g, one.elements), table=_copied(g, one.table))
    item = Unranked(one)
    return with_rank(g, item, packed.patterns[0]) if len(packed.patterns) == 1 else item


def _copied(g: Graph, x: Value) -> Value:
    with g.routine([(x.dtype, x.shape)]) as code, code.loops(x.shape) as at:
        code.set(code.outputs[0][at], x[at])
    return code.outputs[0]


def rank_of(g: Graph, item: Unranked) -> Size:
    return table_row(g, item)[0]


def with_rank(g: Graph, item: Unranked, pattern: Pattern) -> Value:
    """The tensor, where the caller knows its rank to be that of `pattern`."""
    shape = [
        sizes.maximum(table_row(g, item)[1 + axis], 0) if dim is None else dim
        for axis, dim in enumerate(pattern)
    ]
    return tensors.reshape(g, item.packed.elements, shape)


def unranked(
    g: Graph, x: Value, rank: Size, dims: Sequence[Size], patterns: tuple[Pattern, ...]
) -> Unranked:
    """The elements of `x` in the first `rank` of `dims`, after which they are all 1."""
    table = g.from_sizes([rank, *dims], (1, len(dims) + 1))
    return Unranked(DynamicSequence(tensors.reshape(g, x, [x.size]), table, patterns))


def total_over(g: Graph, count: Size, term: Callable[[Size], Expr]) -> Size:
    """The sum of an int64 expression that is never negative, over indices below `count`."""
    return sizes.maximum(g.integer(g.compute((), lambda: reduce(Op.ADD, [count], term))), 0)


def require_rank(g: Graph, table: Value, rank: int, what: str) -> None:
    others = total_over(g, table.shape[0], lambda row: table[row, 0].ne(rank).cast(I64))
    g.add(Require(sizes.is_zero(others), escaped(f"{what} has items whose rank is not {rank}")))


def table_row(g: Graph, item: Unranked) -> list[Size]:
    """Its rank, then its dims."""
    return g.integers(tensors.pick(g, item.packed.table, 0, 0))


def _offset(g: Graph, packed: DynamicSequence, index: Size) -> Size:
    """Where an item's elements begin."""
    if index in (0, packed.length):
        return 0 if index == 0 else packed.elements.size
    if len(packed.patterns) == 1 and None not in packed.patterns[0]:
        return index * sizes.product(packed.patterns[0])  # type: ignore[arg-type]
    if (room := packed.room) is None:
        return total_over(g, index, lambda row: _item_size(packed, row))
    end = g.compute((), lambda: guard(index > 0, room.rows[index * (packed.width + 2) - 1], 0))
    return sizes.maximum(g.integer(end), 0)


def _item_size(packed: DynamicSequence, row: Size) -> Expr:
    size = const(1, I64)
    for column in range(packed.width):
        size = packed.table[row, 1 + column] * size
    return size


def _width(patterns: Sequence[Pattern]) -> int:
    return max(map(len, patterns), default=0)
