"""How large a size is likely to be, and can be in practice. Both assume more than is proven."""

from __future__ import annotations

import math

from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym, bounds
from pliant.kernels.ir.terms import rewrite, walk

_TYPICAL_SIZE = 64  # What heuristics take every symbol to be.
_MOST_ELEMENTS = 1 << 40


def estimate(size: Size) -> int:
    """The size at typical values of its symbols. For heuristics only."""
    if not isinstance(size, Sym):
        return size
    for term in walk(size, lambda term: isinstance(term, Sym) and term.guess is None):
        if term.op in (Op.VAR, Op.DATA):
            term.guess = int(min(term.high, _TYPICAL_SIZE))
        else:
            guesses = {child: child.guess for child in term.children}
            term.guess = rewrite(term, replacements=guesses)
    assert size.guess is not None
    return size.guess


def magnitude(size: Size) -> float:
    """A bound on the absolute value of `size`.

    It assumes that a dim, or a product of different dims, is at most `_MOST_ELEMENTS`, since it
    counts the elements of a real tensor. A signed symbol may be any int64 unless used as a dim.
    """

    def bound(term: Size, is_dim: bool) -> float:
        low, high = bounds(term)
        if not isinstance(term, Sym) or high - low < math.inf:
            return max(-low, high)
        if term.is_axis:
            return bound(term.extent, True)
        if term.op in (Op.VAR, Op.DATA) or term.is_opaque:
            return _MOST_ELEMENTS if is_dim or low >= 0 else 1 << 63
        if (term, is_dim) not in known:
            known[term, is_dim] = of_parts(term, is_dim)
        return known[term, is_dim]

    def of_parts(term: Sym, is_dim: bool) -> float:
        if term.op is not Op.SUM:
            is_dim |= term.op is Op.MAX and term.left == 0
            return max(bound(arg, is_dim) for arg in term.args)
        result = 0.0
        for monomial, factor in term.args:
            dims = sum(bound(atom, is_dim) >= _MOST_ELEMENTS for atom in set(monomial))
            scales = [bound(atom, is_dim) for atom in monomial]
            result += math.prod(scales, start=float(abs(factor))) / _MOST_ELEMENTS ** max(
                dims - 1, 0
            )
        return result

    known: dict[tuple[Sym, bool], float] = {}
    return bound(size, False)
