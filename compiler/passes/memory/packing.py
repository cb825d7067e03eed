"""Fits storages into one block, at offsets that are formulas in the sizes of the run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.kernel import aligned
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym


@dataclass(eq=False)
class Interval:
    """`size` bytes that are live from node `first` to node `last`."""

    size: Size
    first: int
    last: int
    is_scratch: bool


def pack(intervals: Sequence[Interval]) -> tuple[dict[Interval, Size], Size]:
    """Offsets at which no two that are live together overlap, and the size of the whole.

    They are fitted, largest first, at typical sizes. That fixes which lies below which, and then
    each starts where the highest of those below it ends, whatever the sizes turn out to be.
    Scratch is fitted last, since it hardly grows with the shapes that make memory matter.
    """
    interference = _interference(intervals)
    typical = {interval: max(estimate(interval.size), 1) for interval in intervals}
    fitted: dict[Interval, int] = {}
    for interval in sorted(intervals, key=lambda i: (i.is_scratch, -typical[i])):
        start, others = 0, (other for other in interference[interval] if other in fitted)
        for low, high in sorted(
            (fitted[other], fitted[other] + typical[other]) for other in others
        ):
            if low >= start + typical[interval]:
                break
            start = max(start, high)
        fitted[interval] = start
    offsets: dict[Interval, Size] = {}
    ends: dict[Interval, Size] = {}
    for interval in sorted(intervals, key=lambda i: (fitted[i], i.is_scratch)):
        offsets[interval] = _highest(
            [ends[other] for other in interference[interval] if other in ends]
        )
        ends[interval] = offsets[interval] + _aligned(interval.size)
    return offsets, _highest(list(ends.values()))


def _interference(intervals: Sequence[Interval]) -> dict[Interval, list[Interval]]:
    """For each, the others that are live at some time when it is."""
    found: dict[Interval, list[Interval]] = {interval: [] for interval in intervals}
    live: list[Interval] = []
    for interval in sorted(intervals, key=lambda interval: interval.first):
        live = [other for other in live if other.last >= interval.first]
        for other in live:
            found[interval].append(other)
            found[other].append(interval)
        live.append(interval)
    return found


@functools.lru_cache(maxsize=1024)
def _aligned(size: Size) -> Size:
    """As an atom that is plainly not negative, so that `_highest` can compare sums of these."""
    rounded = aligned(size)
    terms = sizes.monomials_of(rounded).items()
    simple = all(factor > 0 and all(atom.low >= 0 for atom in atoms) for atoms, factor in terms)
    return rounded if simple else Sym.make(Op.MAX, 0, rounded)


def _highest(candidates: list[Size]) -> Size:
    """Cheaper than `sizes.maximum`, which tries hard to prove an order."""
    kept: list[dict[sizes.Monomial, int]] = []
    for terms in sorted(
        map(sizes.monomials_of, dict.fromkeys(candidates)), key=lambda t: -sum(t.values())
    ):
        if not any(all(other.get(m, 0) >= f for m, f in terms.items()) for other in kept):
            kept.append(terms)
    tops = [sizes.from_monomials(terms) for terms in kept] or [0]
    return functools.reduce(lambda a, b: Sym.make(Op.MAX, a, b), tops)
