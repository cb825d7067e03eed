"""How large a size is likely to be, and can be in practice. Both assume more than is proven."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym, bounds
from pliant.kernels.ir.terms import rewrite, substitute, walk

_TYPICAL_SIZE = 64  # What heuristics take a symbol to be, unless the user has said otherwise.
_STATED: ContextVar[Mapping[str, int] | None] = ContextVar("typical sizes", default=None)
_MOST_ELEMENTS = 1 << 40


@contextmanager
def typical_sizes(by_name: Mapping[str, int]) -> Iterator[None]:
    """Within this block and thread, estimates take these values for the symbols that they name."""
    token = _STATED.set(by_name)
    try:
        yield
    finally:
        _STATED.reset(token)


def estimate(size: Size) -> int:
    """The size at typical values of its symbols. For heuristics only."""
    return plain_estimate(substitute(size, _stated(size)))


def is_stated(size: Size) -> bool:
    """Whether its estimate rests on the model and on the user alone, and on no guess."""
    return isinstance(substitute(size, _stated(size)), int)


def _stated(size: Size) -> dict[Sym, int]:
    if not (given := _STATED.get()) or not isinstance(size, Sym):
        return {}
    # Inputs that share a name without being tied have symbols such as "seq@mask".
    names = {symbol: symbol.name.partition("@")[0] for symbol in size.variables}
    return {
        symbol: given[name]
        for symbol, name in names.items()
        if name in given and not symbol.is_axis
    }


def plain_estimate(size: Size) -> int:
    """The same, whatever the user has stated."""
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
