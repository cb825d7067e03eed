"""Operations on sequences of tensors.

A sequence is a Python tuple of values while its length is static. Otherwise it is two tensors: all
the items' elements end to end, and a table of their shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pliant.compiler.ir import containers, flow, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import DynamicSequence, Item, StaticSequence, Unranked, kind_of
from pliant.compiler.ir.graph import Compute, Value
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, scalar, select
from pliant.kernels.ir.loops import BodyBuilder
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

AnySequence = StaticSequence | DynamicSequence
_MAX_STATIC_ITEMS = 256  # A longer split is made dynamic, so that the graph stays small.


def checked_position(g: Graph, position: Size, length: Size, or_end: bool = False) -> Size:
    """Check a position that may count from the end. With `or_end`, it may equal the length."""
    fits = sizes.in_range(position + length, 2 * length + or_end)
    g.require(fits, "position {0} is out of range for a sequence of length {1}", position, length)
    return sizes.maximum(sizes.choose(position < 0, position + length, position), 0)


def item_at(g: Graph, sequence: AnySequence, index: Size) -> Value | Unranked:
    if isinstance(sequence, StaticSequence) and isinstance(index, int):
        return sequence.items[index]
    if not kind_of(sequence).patterns:
        raise g.error("the sequence is always empty")
    return containers.item_at(g, containers.pack(g, sequence), index)


def splice(
    g: Graph, sequence: AnySequence, start: Size, stop: Size, *new: Value | Unranked
) -> AnySequence:
    """The sequence with `new` in place of the items in [start, stop)."""
    ranked = tuple(item for item in new if isinstance(item, Value))
    is_ranked = ranked == new
    if (
        isinstance(sequence, StaticSequence)
        and isinstance(start, int)
        and isinstance(stop, int)
        and is_ranked
    ):
        return StaticSequence(
            sequence.dtype, (*sequence.items[:start], *ranked, *sequence.items[stop:])
        )
    packed = containers.pack(g, sequence)
    before = containers.section(g, packed, 0, start)
    if sizes.proves_non_negative(stop - packed.length):
        return functools.reduce(functools.partial(containers.appended, g), new, before)
    after = containers.section(g, packed, stop, packed.length)
    return containers.indexed(g, containers.chain(g, [before, *new, after]))


def map_items(
    g: Graph, body: Callable[..., list[Item]], first: AnySequence, others: Sequence[Item]
) -> list[Item]:
    """Call `body` for each position. It gets each sequence's item there, and each tensor whole."""
    length = first.length
    for other in others:
        if isinstance(other, AnySequence):
            length = g.same(length, other.length, "the sequences have the lengths {0} and {1}")

    def mapped(index: Size) -> list[Value | Unranked]:
        inputs = (
            item_at(g, x, index) if isinstance(x, AnySequence) else x for x in (first, *others)
        )
        results = body(*inputs)
        if not all(isinstance(result, Value | Unranked) for result in results):
            raise g.error("its body must give tensors")
        return [result for result in results if isinstance(result, Value | Unranked)]

    def appended(sequences: Sequence[Item], items: Sequence[Value | Unranked]) -> list[Item]:
        pairs = ((s, x) for s, x in zip(sequences, items) if isinstance(s, AnySequence))
        return [splice(g, s, s.length, s.length, x) for s, x in pairs]

    with g.scope():  # Only to learn the types.
        dtypes = [kind_of(x).dtype for x in mapped(g.symbol())]
    results: list[Item] = [StaticSequence(dtype, ()) for dtype in dtypes]
    if isinstance(first, StaticSequence):
        for index in range(first.length):
            results = appended(results, mapped(index))
        return results
    return flow.loop(g, length, results, lambda i, done: (appended(done, mapped(i)), [], 1))[0]


def split(g: Graph, x: Value, axis: int, parts: Value | None, keeps_axis: bool) -> AnySequence:
    """`parts` holds each part's length, or is a scalar with the length of all. The default is 1.

    The axis may be dropped only if `parts` is None.
    """
    lengths, usual = _split_lengths(g, parts, x.shape[axis])
    count = lengths.size
    if isinstance(count, int) and count <= _MAX_STATIC_ITEMS:
        items: list[Value] = []
        start: Size = 0
        for length in g.integers(lengths):
            part = tensors.narrow(g, x, axis, start, sizes.maximum(length, 0))
            items.append(part if keeps_axis else tensors.pick(g, part, axis, 0))
            start += length
        return StaticSequence(x.dtype, tuple(items))

    pattern = (*x.shape[:axis], *[usual] * keeps_axis, *x.shape[axis + 1 :])

    def entry(row: Size, column: Size) -> Expr:
        result = const(len(pattern), I64)
        for place, dim in enumerate(pattern, 1):
            size = lengths[row] if dim is None else scalar(dim)
            result = select(sizes.equal(column, place), size, result)
        return result

    whole = tensors.reshape(g, x, _around(x.shape, axis))
    with g.routine([(x.dtype, [x.size])]) as code, _parts(code, lengths, whole.shape) as (flat, at):
        code.set(code.outputs[0][flat], whole[at])
    table = g.compute([count, len(pattern) + 1], entry)
    return containers.indexed(g, DynamicSequence(code.outputs[0], table, (pattern,)))


def concat(g: Graph, sequence: AnySequence, axis: int, new_axis: bool) -> Item:
    """Join the items along `axis`, or stack them if it is a `new_axis`. It may be negative."""
    g.require(sequence.length > 0 if kind_of(sequence).patterns else 0, "the sequence is empty")
    if isinstance(sequence, StaticSequence):
        parts: Sequence[Value] = sequence.items
        axis = tensors.normal_axis(g, axis, parts[0].rank + new_axis)
        if new_axis:
            parts = [tensors.reshape(g, x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
        return g.concat(parts, axis)
    head = Unranked(replace(containers.section(g, sequence, 0, 1), room=None))
    return flow.by_rank(g, head, lambda x: [_concat_dynamic(g, sequence, x.shape, axis, new_axis)])[
        0
    ]


def _concat_dynamic(
    g: Graph, sequence: DynamicSequence, first: Shape, axis: int, new_axis: bool
) -> Value:
    rank, table, count = len(first), sequence.table, sequence.length
    axis = tensors.normal_axis(g, axis, rank + new_axis)

    def is_misfit(row: Size) -> Expr:
        differs = table[row, 0].ne(rank)
        for dim in range(rank):
            if new_axis or dim != axis:
                differs |= table[row, 1 + dim].ne(scalar(first[dim]))
        return differs.cast(I64)

    misfits = containers.total_over(g, count, is_misfit)
    g.require(sizes.is_zero(misfits), "{0} of the items do not fit the shape of the first", misfits)
    if new_axis:
        stack = tensors.reshape(g, sequence.elements, (count, *first))
        return tensors.transpose(g, stack, [*range(1, axis + 1), 0, *range(axis + 1, rank + 1)])
    lengths = tensors.pick(g, table, 1, 1 + axis)
    shape = tensors.replaced(first, axis, containers.total_over(g, count, lambda row: lengths[row]))
    if axis == 0:
        return tensors.reshape(g, sequence.elements, shape)
    whole = _around(shape, axis)
    with g.routine([(sequence.dtype, whole)]) as code, _parts(code, lengths, whole) as (flat, at):
        code.set(code.outputs[0][at], sequence.elements[flat])
    return tensors.reshape(g, code.outputs[0], shape)


def _split_lengths(g: Graph, split: Value | None, total: Size) -> tuple[Value, Size | None]:
    """The parts' lengths, and the one that they all have, if that is known."""
    if split is None or split.rank == 0:
        chunk = 1 if split is None else g.integer(split)
        g.require(chunk > 0, "the parts' length must be positive, but is {0}", chunk)
        chunk = sizes.maximum(chunk, 1)
        count = (total - 1) // chunk + 1
        lengths = g.compute(
            [g.dim(count)], lambda k: scalar(sizes.minimum(chunk, total - k * chunk))
        )
        return lengths, chunk if total % chunk == 0 else None
    if split.rank != 1:
        raise g.error(f"`split` must be a scalar or a list, not {split.type_text}")
    given = tensors.cast(g, split, I64)
    misfits = containers.total_over(
        g, given.size, lambda k: ((given[k] < 0) | (given[k] > scalar(total))).cast(I64)
    )
    g.require(sizes.is_zero(misfits), "{0} of the parts' lengths are out of range", misfits)
    length = containers.total_over(g, given.size, lambda k: given[k])
    g.same(length, total, "the parts' lengths add up to {0}, but the axis has {1}")
    node = g.producers.get(given)
    if isinstance(node, Compute) and node.body.op is Op.CONST:
        return given, max(int(node.body.value), 0)
    return given, None


def _around(shape: Shape, axis: int) -> Shape:
    return sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])


@contextmanager
def _parts(code: BodyBuilder, lengths: Value, whole: Shape) -> Iterator[tuple[Size, Shape]]:
    """Loop over a rank-3 tensor that is cut along its middle axis into parts of `lengths`.

    Yields each element's offset when the parts lie end to end, and its indices in the tensor.
    """
    outer, _, inner = whole
    done = code.variable(0)
    with code.loop(lengths.size) as part:
        start, length = done.as_index(), lengths[part].as_index()
        with code.loops((outer, length, inner)) as (o, step, i):
            yield (start * outer + o * length + step) * inner + i, (o, start + step, i)
        code.set(done, done + lengths[part])
