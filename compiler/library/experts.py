"""A mixture of experts: each token goes through the few small networks that a router gives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.block_rounding import round_activations
from pliant.compiler.library.sorting import top_k
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir.expr import Expr, reduce, scalar
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_LANES = 16


class Projection(NamedTuple):
    """A dense layer for each expert. `weight` takes an expert, a column and a place in the sum.

    The sums are multiplied by `gain`, which is [expert], before `bias`, [expert, column], is added.
    With a `rounding_block`, the input is rounded to int8, with a scale for each block so long.
    """

    weight: Callable[[Size, Size, Size], Expr]
    columns: Size
    bias: Value | None = None
    gain: Value | None = None
    rounding_block: int = 0

    def apply(self, g: Graph, x: Value, expert: Size) -> Value:
        rows, depth = x.shape
        left = round_activations(g, x, 1, self.rounding_block) if self.rounding_block else x
        product = g.compute(
            (rows, self.columns),
            lambda r, n: reduce(Op.ADD, [depth], lambda k: left[r, k] * self.weight(expert, n, k)),
        )

        def finished(r: Size, n: Size) -> Expr:
            y = product[r, n] if self.gain is None else product[r, n] * self.gain[expert]
            return y if self.bias is None else y + self.bias[expert, n].cast(y.dtype)

        return g.compute(product.shape, finished)


def choose(g: Graph, scores: Value, count: int, later_wins_ties: bool) -> Value:
    """For each row of `scores`, the `count` best experts."""
    if not later_wins_ties:
        return top_k(g, scores, 1, count, largest=True)[1]
    last = scores.shape[1] - 1
    backward = tensors.narrow(g, scores, 1, last, scores.shape[1], -1)
    _, places = top_k(g, backward, 1, count, largest=True)
    return tensors.elementwise(g, lambda place: scalar(last) - place, places)


def mix(
    g: Graph,
    x: Value,
    chosen: Value,
    shares: Value,
    experts: Size,
    network: Callable[[Value, Size], Value],
) -> Value:
    """For each row of `x`, the sum over its `chosen` experts of share * network(row, expert).

    A loop takes one expert at a time with all of its rows, so its weights are read once, and those
    of the others not at all. A choice whose share is 0 is skipped.
    """
    tokens, sorted_shares, groups, used = _grouped(g, chosen, shares, experts)

    def one_expert(trip: Size, carried: list[Value]) -> control.Iteration:
        expert, start, count = g.integers(tensors.pick(g, groups, 0, trip))
        count = g.dim(count)
        rows = g.compute((count, x.shape[1]), lambda r, k: x[tokens[start + r].as_index(), k])
        y = network(rows, expert)
        # No token chooses an expert twice, so the rows can be added in parallel.
        with g.routine([(x.dtype, x.shape)], [count], updates=carried[0]) as code:
            (r,) = code.indices
            token = code.variable(tokens[start + r]).as_index()
            with code.loop(x.shape[1], "vectorize", _LANES) as n:
                total = code.outputs[0][token, n]
                code.set(total, total + sorted_shares[start + r] * y[r, n])
        return control.Iteration(code.outputs)

    (total,), _ = control.loop(
        g, g.integer(used), [tensors.full(g, x.shape, 0, x.dtype)], one_expert
    )
    return total


def _grouped(g: Graph, chosen: Value, shares: Value, experts: Size) -> tuple[Value, ...]:
    """A counting sort of the choices by expert. Gives the token and the share of each, a row of
    (expert, start, count) for each expert that has any, and the number of those rows.
    """
    flat = [chosen.size]
    with g.routine([(I64, flat), (shares.dtype, flat), (I64, [experts, 3]), (I64, [])]) as code:
        tokens, sorted_shares, groups, used = code.outputs
        counts, places = code.scratch(I64, [experts]), code.scratch(I64, [experts])
        with code.loop(experts) as expert:
            code.set(counts[expert], 0)
        with code.loops(chosen.shape) as at, code.when(shares[at].ne(0)):
            count = counts[chosen[at].as_index()]
            code.set(count, count + 1)
        start, row = code.variable(0), code.variable(0)
        with code.loop(experts) as expert, code.when(counts[expert] > 0):
            for column, entry in enumerate([scalar(expert), start, counts[expert]]):
                code.set(groups[row.as_index(), column], entry)
            code.set(places[expert], start)
            code.set(start, start + counts[expert])
            code.set(row, row + 1)
        code.set(used[()], row)
        with code.loops(chosen.shape) as at, code.when(shares[at].ne(0)):
            place = places[chosen[at].as_index()]
            code.set(tokens[place.as_index()], at[0])
            code.set(sorted_shares[place.as_index()], shares[at])
            code.set(place, place + 1)
    return code.outputs
