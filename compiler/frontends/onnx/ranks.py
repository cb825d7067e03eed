"""Applies one node to operands whose rank, or whose length as a list, only the run decides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pliant.compiler.frontends.onnx.source import Node
from pliant.compiler.ir import containers, flow, tensors
from pliant.compiler.ir.builder import Graph, UnknownLength
from pliant.compiler.ir.containers import Item, Unranked
from pliant.compiler.ir.graph import Branch, Value
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Size, Sym

Operands: TypeAlias = Sequence[Item | None]
Apply: TypeAlias = Callable[[Operands], Sequence[Item]]

_LONGEST_LIST = 8
_BROADCASTING = frozenset(
    [
        "Add",
        "And",
        "BitShift",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
        "Div",
        "Equal",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "Max",
        "Mean",
        "Min",
        "Mod",
        "Mul",
        "Or",
        "Pow",
        "Sub",
        "Sum",
        "Where",
        "Xor",
    ]
)


def by_length(g: Graph, apply: Apply, inputs: Operands, claimed: Sequence[int]) -> Sequence[Item]:
    """A node whose list of sizes or axes has no fixed length is built for each length.

    `claimed` has the rank that the file gives each result, or 0. Only that one is kept, since each
    other rank would need its own copy of the nodes that follow.
    """
    try:
        return apply(inputs)
    except UnknownLength as error:
        length = error.length
        lists = [x for x in inputs if isinstance(x, Value) and x.shape == (length,)]
        if not (lists and isinstance(length, Sym)):
            raise

    def build(count: int) -> Sequence[Item]:
        fixed = {x: tensors.reshape(g, x, [count]) for x in lists}
        given = [fixed.get(x, x) if isinstance(x, Value) else x for x in inputs]
        results = by_length(g, apply, given, claimed)[: len(claimed)]
        for x, rank in zip(results, claimed):
            if rank and isinstance(x, Value) and x.rank != rank:
                raise g.error(f"its result would not have the rank {rank}, which the file gives it")
        return results

    longest = max(_LONGEST_LIST, *(2 * x.rank for x in inputs if isinstance(x, Value)))
    text = f"a list of sizes or axes has the length {{0}}, and the limit is {longest}"
    g.require(sizes.non_negative(longest - length), text, length)
    return flow.switch(g, length, range(longest + 1), build)


def can_broadcast(node: Node, inputs: Operands) -> bool:
    """Whether `broadcast` saves building the node for each pair of ranks."""
    are_tensors = all(isinstance(x, Value | Unranked) for x in inputs)
    is_plain = not node.domain and node.op_type in _BROADCASTING and "axis" not in node.attributes
    return is_plain and are_tensors and len({x for x in inputs if isinstance(x, Unranked)}) > 1


def broadcast(g: Graph, apply: Apply, inputs: Operands) -> Unranked:
    """Leading axes of 1 change nothing in a broadcast, so the node is built at the highest rank."""
    kinds = [containers.kind_of(x) for x in inputs if x is not None]
    lowest, highest = (max(len(kind.patterns[end]) for kind in kinds) for end in (0, -1))
    ranks: list[Size] = [lowest]

    def widened(x: Item | None) -> Item | None:
        if not isinstance(x, Unranked):
            return x
        rank, *dims = containers.table_row(g, x)
        ranks.append(rank)
        shape = _shifted(dims, rank - highest, highest)
        return tensors.reshape(g, x.packed.elements, [sizes.maximum(dim, 0) for dim in shape])

    (result,) = apply(list(map(widened, inputs)))
    assert isinstance(result, Value)
    rank = functools.reduce(sizes.maximum, ranks)
    patterns = tuple((None,) * each for each in range(lowest, highest + 1))
    dims = _shifted(result.shape, highest - rank, highest)
    return containers.unranked(g, result, rank, dims, patterns)


def _shifted(dims: Sequence[Size], start: Size, count: int) -> list[Size]:
    """`count` of `dims` from `start` on, with 1 for each that is out of range."""

    def at(place: Size) -> Size:
        found: Size = 1
        for axis, dim in enumerate(dims):
            found = sizes.choose(sizes.equal(place, axis), dim, found)
        return found

    return [at(start + axis) for axis in range(count)]


def at_highest_rank(g: Graph, item: Unranked) -> Value:
    """The result of a Squeeze, for the runs in which none of its dynamic dims is 1."""
    highest = item.packed.patterns[-1]
    text = "a dynamic axis is 1 in this run, which would change a rank: give Squeeze its `axes`"
    g.require(sizes.equal(containers.rank_of(g, item), len(highest)), text)
    return containers.with_rank(g, item, highest)


def decides_rank(g: Graph, item: Item) -> bool:
    """Whether it has no static rank, or may be sizes or axes that decide another's rank."""
    if isinstance(item, Value) and item.dtype == I64 and item.rank <= 1:
        return isinstance(g.producers.get(item), Branch)
    return isinstance(item, Unranked)
