"""How expressions move through memory along an axis, which decides what to vectorise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.loops import address
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables, memoised, substitute, walk

_SHORTEST_VECTOR_REDUCTION = 8
_MOST_TERMS_WORTH_WIDENING = 40
_LARGEST_DIVISOR, _FAR = 1 << 8, 1 << 52  # No index is this far, and their product fits.


def index_terms(root: Any) -> list[Size]:
    """Every integer that evaluating `root` takes from its axes: addresses, tests, indices."""
    found: list[Size] = []
    for term in walk(root):
        if term.op is Op.LOAD:
            found.append(address(term))
        elif term.op in (Op.INDEX, Op.TEST):
            found.append(term.size)
        elif term.op is Op.FAIL:
            found += term.details
    return found


def step(size: Size, axis: Sym) -> Size | None:
    """How much `size` grows with each step along `axis`, or None if that is uneven."""
    linear = sizes.split_linear(size, axis)
    return None if linear is None else linear[0]


def fusable(axes: Sequence[Sym], root: Any) -> int:
    """How many of the last axes can be fused without putting a division into any address."""
    indices, run = index_terms(root), 1
    for outer, inner in zip(axes[-2::-1], axes[::-1]):
        for index in indices:
            outer_step, inner_step = step(index, outer), step(index, inner)
            if inner_step is None or outer_step != inner_step * inner.extent:
                return run
        run += 1
    return run


@memoised
def lane_offsets(size: Size, lane: Sym) -> tuple[Size, tuple[int, ...]] | None:
    """`size` as a start and a constant for each lane, as 2 * lane or lane // 4 give."""
    terms = sizes.monomials_of(size).items()
    own = sizes.from_monomials({m: factor for m, factor in terms if lane in free_variables(m)})
    if not isinstance(own, Sym) or own.variables != {lane} or own.reads_memory:
        return None
    lanes = range(estimate(lane.extent))
    if isinstance(slope := step(own, lane), int):
        return size - own, tuple(slope * number for number in lanes)
    return size - own, tuple(estimate(substitute(own, {lane: number})) for number in lanes)


def undivided(test: Sym, axis: Sym) -> Size:
    """What a comparison with 0 tests, with 3 * n - 1 - axis in place of n - 1 - axis // 3."""
    terms = sizes.monomials_of(test.tested) if test.op is Op.GE else {}
    for monomial, factor in terms.items():
        if axis not in free_variables(monomial):
            continue
        if len(monomial) == 1 and abs(factor) == 1 and (atom := monomial[0]).op is Op.FLOORDIV:
            if isinstance(by := atom.divisor, int) and by <= _LARGEST_DIVISOR:
                rest = sizes.minimum(sizes.maximum(test.tested - factor * atom, -_FAR), _FAR)
                return factor * atom.dividend + rest * by + (by - 1) * (factor < 0)
    return test.tested


def scattered_loads(root: Any, axis: Sym) -> int:
    """How many loads would be gathers, if `axis` were vectorised."""
    steps = (step(address(term), axis) for term in walk(root) if term.op is Op.LOAD)
    return sum(s is None or not 0 <= sizes.bounds(s)[0] <= sizes.bounds(s)[1] <= 1 for s in steps)


def contiguous_reduction_axis(reduction: Expr) -> Sym | None:
    """The axis along which a reduction is best vectorised on its own."""
    axes, element = reduction.axes, reduction.element
    long = [a for a in reversed(axes) if sizes.bounds(a.extent)[1] >= _SHORTEST_VECTOR_REDUCTION]
    return min(long, key=lambda axis: scattered_loads(element, axis), default=None)


def is_worth_widening(root: Any, axis: Sym) -> bool:
    terms = sum(1 for _ in walk(root, lambda term: isinstance(term, Expr)))
    return terms <= _MOST_TERMS_WORTH_WIDENING and not scattered_loads(root, axis)


def vector_width(axis: Sym, root: Any, cpu: Cpu) -> int:
    """How many lanes to give `axis`. Several registers at once hide the latency of a reduction."""
    terms = list(walk(root, lambda term: isinstance(term, Expr)))
    extent = axis.extent
    if isinstance(extent, int) and extent < cpu.lanes:
        return max(2, 1 << (extent - 1).bit_length())
    if not is_worth_widening(root, axis):
        return cpu.lanes
    widest = max((term.dtype.itemsize for term in terms if term.op is not Op.INDEX), default=4)
    if widest < 4 and estimate(extent) >= cpu.lanes * 4 // widest:
        return cpu.lanes * 4 // widest
    if any(term.op is Op.REDUCE for term in terms) and estimate(extent) > 4 * cpu.lanes:
        if extent % cpu.lanes == 0:
            return 4 * cpu.lanes  # The tail is of whole registers, and so needs no masks.
        if cpu.masks(widest) and all(term.op is not Op.GUARD for term in terms):
            return 4 * cpu.lanes  # Each step of the reduction then uses up its cache lines.
    return next((n * cpu.lanes for n in (4, 2) if extent % (n * cpu.lanes) == 0), cpu.lanes)


def reduction_width(axis: Sym, element: Expr, cpu: Cpu) -> int:
    """The same for a summed axis. A long one gets several accumulators, despite a wider tail."""
    width = vector_width(axis, element, cpu)
    if width != cpu.lanes or scattered_loads(element, axis) or cpu.lanes < 8:  # No cheap masks.
        return width
    vectors = estimate(axis.extent) // width
    return width * (4 if vectors >= 16 else 2 if vectors >= 4 else 1)
