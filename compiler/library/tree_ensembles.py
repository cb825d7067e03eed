"""Runs rows of features through decision trees, and combines the votes of the leaves they reach."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import forests
from pliant.compiler.library.forests import CHILDREN, COLUMN, CUT, Forest, Table
from pliant.compiler.library.lookups import positions
from pliant.kernels.base.dtypes import F64, I32, I64, Array, bits_type
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, neutral, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# A step down a tree waits for two loads, and has no branch to mispredict. So a row goes down this
# many trees at once, which is as many as there are registers for.
_LANES = 8
# A block of rows goes through those trees while they are in the cache.
_FEWEST_ROWS, _MOST_ROWS, _TASKS = 16, 512, 32
_MOST_ENTRIES = 1 << 28
_UFUNCS = {Op.ADD: np.add, Op.MIN: np.minimum, Op.MAX: np.maximum}


@dataclass(frozen=True)
class Votes:
    """Leaf `leaves[i]` gives `weights[i]` to `targets[i]`. `trees` numbers each leaf's tree."""

    leaves: Array
    targets: Array
    weights: Array
    trees: Array | None = None


def combined_votes(
    g: Graph, x: Value, forest: Forest, votes: Votes, targets: int, kind: Op
) -> Value:
    """For a matrix of the thresholds' type, float64 [rows, targets].

    Float64 keeps sums of equal votes equal in any order, so that a tie between classes stays one.
    """
    order = forests.top_down(forest)
    if len(order) < len(forest.tests):
        raise g.error("one of its trees has a cycle")
    needed = int(forest.features.max(initial=-1)) + 1
    text = "the trees read {1} features, but the input has {0}"
    g.require(sizes.non_negative(x.shape[1] - needed), text, x.shape[1], needed)
    ends = (forest.roots, forest.if_true, forest.if_false)
    idle = (
        int(np.append(~np.concatenate(ends), votes.leaves).max(initial=0)) + 1
    )  # It has no votes.
    padding = np.full(-len(forest.roots) % _LANES, ~idle)
    table = forests.tabulated(replace(forest, roots=np.append(forest.roots, padding)), order)
    if 8 * len(table.bits) > _MOST_ENTRIES:
        raise g.unsupported("its sets have too many different members")
    columns, walk = _columns(g, x, table), _Walk(g, table)
    starts, weights = _leaf_rows(g, votes, idle + 1, targets, kind)

    rows = x.shape[0]
    height = sizes.minimum(sizes.maximum(sizes.ceildiv(rows, _TASKS), _FEWEST_ROWS), _MOST_ROWS)
    with g.routine([(F64, (rows, targets))], [sizes.ceildiv(rows, height)]) as code:
        (totals,), first = code.outputs, code.indices[0] * height
        count = sizes.minimum(height, rows - first)
        with code.loops([count, targets]) as (row, target):
            code.set(totals[first + row, target], neutral(kind, F64))
        with code.loops([walk.groups, count]) as (group, row):
            leaves = walk.leaves(code, group, columns, first + row)
            with code.loop(weights.shape[1]) as k:
                for lanes in [leaves] if starts is None else ([leaf] for leaf in leaves):
                    start = 0 if starts is None else starts[lanes[0]].as_index()
                    total = totals[first + row, start + k]
                    terms = [weights[leaf, k].cast(F64) for leaf in lanes]
                    code.set(total, total.apply(kind, _pairwise(kind, terms)))
    return totals


class _Walk:
    def __init__(self, g: Graph, table: Table) -> None:
        self.groups = len(table.roots) // _LANES
        self._roots = g.constant(table.roots.reshape(self.groups, _LANES), I32)
        self._nodes, self._bits = g.constant(table.nodes), g.constant(table.bits)
        self._last_ordered = len(table.ordered)

    def leaves(self, code: RoutineBuilder, group: Size, columns: Value, row: Size) -> list[Size]:
        """Takes a row down a group of trees, until it is at a leaf in each."""
        places = [code.variable(self._roots[group, lane].cast(I64)) for lane in range(_LANES)]

        def field(offset: int) -> list[Expr]:
            return [self._nodes[place.as_index() + offset] for place in places]

        def child(cut: Expr, column: Expr, pair: Expr) -> Expr:
            is_high = self._is_high(columns[row, column.as_index()], cut, column)
            return pair.cast(I64) + is_high.cast(I64)

        with code.while_(functools.reduce(operator.or_, field(COLUMN)).ne(0)):
            for place, step in zip(places, map(child, *map(field, (CUT, COLUMN, CHILDREN)))):
                code.set(place, step)
        return [code.variable(leaf.cast(I64)).as_index() for leaf in field(CUT)]

    def _is_high(self, key: Expr, cut: Expr, column: Expr) -> Expr:
        if self._bits.size == 0:
            return key > cut
        is_set = column > self._last_ordered
        bit = select(is_set, cut + key, 0)
        is_member = (self._bits[(bit >> 3).as_index()].cast(bit.dtype) >> (bit & 7) & 1).ne(0)
        return (is_set & is_member) | (~is_set & (key > cut))


def _columns(g: Graph, x: Value, table: Table) -> Value:
    """The rows as `Table` has them."""
    unsigned = bits_type(x.dtype)
    highest = np.iinfo(unsigned).max

    def features(numbers: Array) -> Value:
        chosen = g.constant(numbers, I32)
        return g.compute([x.shape[0], len(numbers)], lambda i, k: x[i, chosen[k].as_index()])

    def key(number: Expr, for_nan: Expr) -> Expr:
        magnitude, middle = abs(number).bitcast(unsigned), highest // 2 + 1
        in_order = select(number < 0, middle - magnitude, magnitude + middle)
        return select(number.eq(number), in_order, for_nan)

    for_nan = g.constant(table.nan_is_high.astype(unsigned) * highest)
    parts = [
        tensors.full(g, [x.shape[0], 1], 0, unsigned),
        tensors.elementwise(g, key, features(table.ordered), for_nan),
        g.cast(positions(g, features(table.categorical), table.categories), unsigned),
    ]
    return g.concat(parts, 1)


def _leaf_rows(
    g: Graph, votes: Votes, leaves: int, targets: int, kind: Op
) -> tuple[Value | None, Value]:
    """Each leaf's weights for a run of targets, and where that starts unless it is all of them."""
    low, high = np.full(leaves, targets), np.zeros(leaves, I64)
    np.minimum.at(low, votes.leaves, votes.targets)
    np.maximum.at(high, votes.leaves, votes.targets)
    width = max(int((high - low).max()) + 1, 1)
    if leaves * width > _MOST_ENTRIES:
        raise g.unsupported(f"it has too many leaves for votes that span {width} targets")
    starts = np.minimum(low, targets - width)
    weights = np.full((leaves, width), neutral(kind, F64).value, votes.weights.dtype)
    with np.errstate(all="ignore"):
        places = votes.leaves, votes.targets - starts[votes.leaves]
        _UFUNCS[kind].at(weights, places, votes.weights)
    return None if width == targets else g.constant(starts, I32), g.constant(weights)


def _pairwise(kind: Op, terms: Sequence[Expr]) -> Expr:
    half = len(terms) // 2
    if not half:
        return terms[0]
    return _pairwise(kind, terms[:half]).apply(kind, _pairwise(kind, terms[half:]))
