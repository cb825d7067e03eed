"""Symbolic integers: the sizes of tensors, indices into them, and conditions (0 or 1) on both.

A size is a Python int or a `Sym`. A `Sym` is a polynomial over atoms, kept in a normal form so that
equal sizes are nearly always the same object. There is no atom for `%`: it is `a - b * (a // b)`,
so an index that a reshape took apart falls back together when it is multiplied by its strides.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.terms import Part, Term, memoised, rewrite

Size: TypeAlias = "int | Sym"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Sym, ...]"
Monomials: TypeAlias = "dict[Monomial, int]"  # Each with its coefficient. The constant's is ().

_PROOF_DEPTH = 5
_CONDITIONS = (Op.GE, Op.EQ)
_KEY = operator.attrgetter("key")


class Sym(Term):
    """`+ - * // %` work as on ints, for a positive divisor. `< <= > >= & |` give conditions."""

    low: float
    high: float
    proofs: dict[int, bool]
    guess: int | None = None  # Kept by `estimate`.

    # Each operator's parts, by their positions in `args`. The arguments of a SUM are pairs of a
    # monomial and its coefficient, and those of a BROADCAST are any number of sizes.
    name = Part[str](0, Op.VAR)
    extent = Part[Size](1, Op.VAR)  # Of an axis. Any other variable has None.
    is_signed = Part[bool](2, Op.VAR)
    limit = Part[int | None](3, Op.VAR)
    dividend = Part[Size](0, Op.FLOORDIV)
    divisor = Part[Size](1, Op.FLOORDIV)
    left = Part[Size](0, Op.MIN, Op.MAX)
    right = Part[Size](1, Op.MIN, Op.MAX)
    tested = Part["Sym"](0, Op.GE, Op.EQ)  # What is compared with 0.
    condition = Part[Size](0, Op.SELECT)
    then = Part[Size](1, Op.SELECT)
    otherwise = Part[Size](2, Op.SELECT)
    source = Part[Any](0, Op.DATA)  # An `Expr`.

    def finish(self) -> None:
        if self.op is Op.VAR:
            self.variables |= {self}
        self.low, self.high = _interval(self)
        self.proofs = {}

    def rebuilt(self, args: tuple[Any, ...]) -> Size:
        if self.op is Op.SUM:
            return _sum_of_products(args)
        if self.is_opaque:
            size, _ = args
            return opaque(size)
        return CONSTRUCTORS[self.op](*args)

    @property
    def is_axis(self) -> bool:
        return self.op is Op.VAR and self.extent is not None

    @property
    def is_opaque(self) -> bool:
        return self.op is Op.MAX and self.left is self.right

    def __add__(self, other: Size) -> Size:
        return _plus(self, other) if _is_size(other) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _times(self, other) if _is_size(other) else NotImplemented

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return _minus(self, other) if _is_size(other) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return _minus(other, self) if _is_size(other) else other + -self

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __or__(self, other: Size) -> Size:
        return non_negative(self + other - 1)

    __ror__ = __or__

    def __ge__(self, other: Size) -> Size:
        return non_negative(self - other)

    def __gt__(self, other: Size) -> Size:
        return non_negative(self - other - 1)

    def __le__(self, other: Size) -> Size:
        return non_negative(other - self)

    def __lt__(self, other: Size) -> Size:
        return non_negative(other - self - 1)

    def __repr__(self) -> str:
        return _format(self, 6)


def symbol(name: str, signed: bool = False, high: float = math.inf) -> Sym:
    """A size that is known when the model runs. Symbols of one name are one symbol."""
    return Sym.make(Op.VAR, name, None, signed, None if math.isinf(high) else int(high))


def axis(name: str, extent: Size) -> Sym:
    """A loop variable, in [0, extent)."""
    return Sym.make(Op.VAR, name, extent if isinstance(extent, Sym) else int(extent), False, None)


def opaque(size: Size) -> Size:
    """`size` as one atom, which sums do not spell out and proofs do not look into."""
    return Sym.make(Op.MAX, size, size) if isinstance(size, Sym) and size.op is Op.SUM else size


def monomials_of(size: Size) -> Monomials:
    """`size` as a polynomial: a new dict from each monomial to its coefficient."""
    if isinstance(size, Sym):
        return dict(size.args) if size.op is Op.SUM else {(size,): 1}
    return {(): int(size)} if size else {}


def from_monomials(terms: Monomials) -> Size:
    items = [item for item in terms.items() if item[1]]
    if len(items) > 1:
        items.sort(key=lambda item: [*map(_KEY, item[0])])
    elif not items or not items[0][0]:
        return terms.get((), 0)
    elif items[0][1] == 1 and len(items[0][0]) == 1:
        return items[0][0][0]
    return Sym.make(Op.SUM, *items)


def total(sizes: Iterable[Size]) -> Size:
    terms: Monomials = {}
    for size in sizes:
        for monomial, factor in monomials_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_monomials(terms)


@memoised
def _plus(a: Size, b: Size) -> Size:
    return total((a, b))


@memoised
def _minus(a: Size, b: Size) -> Size:
    return _sum_of_products([((a,), 1), ((b,), -1)])


@memoised
def _times(a: Size, b: Size) -> Size:
    return _sum_of_products([((a, b), 1)])


def _sum_of_products(products: Iterable[tuple[Sequence[Size], int]]) -> Size:
    """Each with a coefficient. It makes no term on the way, since those cost most of the time."""
    result: Monomials = {}
    for factors, coefficient in products:
        terms: Monomials = {(): coefficient}
        for factor in factors:
            before, terms = terms, {}
            for right, b in monomials_of(factor).items():
                for left, a in before.items():
                    monomial = _monomial(left + right) if left and right else left or right
                    terms[monomial] = terms.get(monomial, 0) + a * b
        for monomial, a in terms.items():
            result[monomial] = result.get(monomial, 0) + a
    return from_monomials(result)


def product(sizes: Iterable[Size]) -> Size:
    """The product of sizes. Of conditions, that is their conjunction."""
    result: Size = 1
    for size in sizes:
        result = size if result == 1 else result * size
    return result if isinstance(result, Sym) else int(result)


@memoised
def split_linear(size: Size, atom: Sym) -> tuple[Size, Size] | None:
    """(a, b) such that size is a * atom + b, or None if the atom is also inside another."""
    slope: Monomials = {}
    rest: Monomials = {}
    for monomial, factor in monomials_of(size).items():
        others = tuple(other for other in monomial if other is not atom)
        if len(others) < len(monomial) - 1 or any(atom in other.variables for other in others):
            return None
        (slope if len(others) < len(monomial) else rest)[others] = factor
    return from_monomials(slope), from_monomials(rest)


def bounds(size: Size) -> tuple[float, float]:
    return (size.low, size.high) if isinstance(size, Sym) else (size, size)


def proves_non_negative(size: Size, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `size` is certainly 0 or more. False means only that no proof was found."""
    if not isinstance(size, Sym):
        return size >= 0
    if size.low >= 0 or size.high < 0 or depth == 0:
        return size.low >= 0
    if depth not in size.proofs:
        size.proofs[depth] = _proves_by_elimination(size, depth - 1)
    return size.proofs[depth]


def _proves_by_elimination(size: Sym, depth: int) -> bool:
    """Replace the most deeply nested atom by its worst case, and go on from there."""
    atoms = {
        atom
        for monomial in monomials_of(size)
        for atom in monomial
        if atom.is_axis or (atom.op in (Op.FLOORDIV, Op.MIN, Op.MAX) and not atom.is_opaque)
    }
    if not atoms:
        return False
    atom = max(atoms, key=lambda a: (any(v.is_axis for v in a.variables), a.depth, a.key))
    if (linear := split_linear(size, atom)) is None:
        return False
    slope, rest = linear
    rising = proves_non_negative(slope, depth)
    if not rising and not proves_non_negative(-slope, depth):
        return False
    if atom.is_axis:
        return proves_non_negative(rest if rising else rest + slope * (atom.extent - 1), depth + 1)
    if atom.op is Op.FLOORDIV:
        dividend, divisor = atom.dividend, atom.divisor
        worst = dividend - divisor + 1 if rising else dividend
        if isinstance(divisor, int):
            return proves_non_negative(slope * worst + divisor * rest + divisor - 1, depth)
        times, remainder = divide(slope, divisor)
        return remainder == 0 and proves_non_negative(times * worst + rest, depth)
    cases = (_sum_of_products([((slope, arg), 1), ((rest,), 1)]) for arg in atom.args)
    proofs = (proves_non_negative(case, depth) for case in cases)
    if rising == (atom.op is Op.MIN):
        return all(proofs)
    return any(proofs) or _proves_by_cases(size, atom, depth)


def _proves_by_cases(size: Sym, atom: Sym, depth: int) -> bool:
    """Splits on a second min or max that shares an argument, as in min(2, n) - min(1, n)."""
    terms = monomials_of(size)
    for monomial, factor in terms.items():
        other = monomial[0] if len(monomial) == 1 else atom
        if other is not atom and other.op == atom.op and factor == -terms.get((atom,), 0):
            if not set(other.args).isdisjoint(atom.args):
                rest = size - factor * other
                return all(proves_non_negative(rest + factor * arg, depth) for arg in other.args)
    return False


def non_negative(size: Size) -> Size:
    if proves_non_negative(size):
        return 1
    return 0 if proves_non_negative(-1 - size) else Sym.make(Op.GE, size)


def is_zero(size: Size) -> Size:
    """The condition that `size` is 0. Of a condition, that is its negation."""
    if not isinstance(size, Sym):
        return int(size == 0)
    if size.op is Op.GE:
        return non_negative(-1 - size.tested)
    if proves_non_negative(size - 1) or proves_non_negative(-1 - size):
        return 0
    return Sym.make(Op.EQ, size if list(monomials_of(size).values())[-1] > 0 else -size)


def equal(a: Size, b: Size) -> Size:
    return is_zero(a - b)


@memoised
def in_range(index: Size, extent: Size) -> Size:
    return non_negative(index) * non_negative(extent - 1 - index)


def choose(condition: Size, then: Size, otherwise: Size) -> Size:
    if not isinstance(condition, Sym):
        return then if condition else otherwise
    if condition.op is Op.EQ and (subject := condition.tested).op is not Op.SUM:
        at_zero = rewrite((then, otherwise), replacements={subject: 0})
        if at_zero[0] == at_zero[1]:  # As when Reshape replaces a 0 by a dim that is then 0 too.
            return otherwise
    return then if then == otherwise else Sym.make(Op.SELECT, condition, then, otherwise)


@memoised
def minimum(a: Size, b: Size) -> Size:
    if proves_non_negative(b - a):
        return a
    return b if proves_non_negative(a - b) else Sym.make(Op.MIN, *_ordered((a, b)))


@memoised
def maximum(a: Size, b: Size) -> Size:
    if proves_non_negative(a - b):
        return a
    return b if proves_non_negative(b - a) else Sym.make(Op.MAX, *_ordered((a, b)))


def broadcast(*sizes: Size) -> Size:
    """The one of `sizes` that is not 1. The caller checks that there is only one."""
    parts = {
        part
        for size in sizes
        for part in (size.args if isinstance(size, Sym) and size.op is Op.BROADCAST else [size])
    } - {1}
    # min(n, c) is 1 only where n is: a table of positions, sliced to the length of the input.
    parts -= {
        part
        for part in parts
        if isinstance(part, Sym) and part.op is Op.MIN and part.right in parts
        if bounds(part.left)[0] > 1
    }
    ordered = _ordered(parts) or [1]
    if len(ordered) == 1 or not isinstance(ordered[0], Sym):
        return ordered[0]
    return Sym.make(Op.BROADCAST, *ordered)


def divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """(q, r) with dividend = q * divisor + r, taking out only whole terms."""
    rest, by = monomials_of(dividend), monomials_of(divisor)
    quotient: Monomials = {}
    lead, lead_factor = max(by.items(), key=lambda item: len(item[0]))
    for monomial in sorted(rest, key=len, reverse=True):
        factor, others = rest.get(monomial, 0), list(monomial)
        if not factor or factor % lead_factor or any(lead.count(a) > others.count(a) for a in lead):
            continue
        for atom in lead:
            others.remove(atom)
        times = factor // lead_factor
        multiple = {_monomial((*others, *m)): times * f for m, f in by.items()}
        if all(m in rest for m in multiple):
            quotient[tuple(others)] = times
            rest.update({m: rest[m] - f for m, f in multiple.items()})
    return from_monomials(quotient), from_monomials(rest)


@memoised
def floordiv(dividend: Size, divisor: Size) -> Size:
    """A divisor under 1 counts as 1: it comes from an empty tensor, or fails a check of its own."""
    if not isinstance(divisor, Sym):
        if divisor <= 1:
            return dividend
        if not isinstance(dividend, Sym):
            return dividend // divisor
    quotient, rest = divide(dividend, divisor)
    if not isinstance(divisor, Sym):
        carried = monomials_of(rest).get((), 0) // divisor
        quotient, rest = quotient + carried, rest - carried * divisor
    if rest == 0 or (proves_non_negative(rest) and proves_non_negative(divisor - 1 - rest)):
        return quotient
    if not isinstance(divisor, Sym):
        terms = monomials_of(rest)
        for common in sorted({math.gcd(f, divisor) for f in terms.values()} - {1}, reverse=True):
            coarse, fine = divide(rest, common)
            if in_range(fine, common) == 1:
                return quotient + floordiv(coarse, divisor // common)
        constant = terms.get((), 0)
        inner = rest - constant
        if isinstance(inner, Sym) and inner.op is Op.FLOORDIV and isinstance(inner.divisor, int):
            by = inner.divisor
            return quotient + floordiv(inner.dividend + constant * by, by * divisor)
    return quotient + Sym.make(Op.FLOORDIV, rest, divisor)


def ceildiv(dividend: Size, divisor: Size) -> Size:
    return floordiv(dividend + divisor - 1, divisor)


def row_major(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[dim + 1 :]) for dim in range(len(shape)))


def dot(indices: Iterable[Size], strides: Iterable[Size]) -> Size:
    return _sum_of_products((pair, 1) for pair in zip(indices, strides, strict=True))


def ravel(indices: Sequence[Size], shape: Sequence[Size]) -> Size:
    return dot(indices, row_major(shape))


def unravel(flat: Size, shape: Sequence[Size]) -> Shape:
    indices: list[Size] = []
    for extent in reversed(shape[1:]):
        outer = floordiv(flat, extent)
        indices.append(flat - outer * extent)
        flat = outer
    return (flat, *reversed(indices)) if shape else ()


def _is_size(other: object) -> bool:
    return isinstance(other, (int, Sym)) or hasattr(other, "__index__")


def _ordered(sizes: Iterable[Size]) -> list[Size]:
    return sorted(sizes, key=lambda size: (1, size.key) if isinstance(size, Sym) else (0, size))


def _monomial(atoms: Monomial) -> Monomial:
    kept = [a for i, a in enumerate(atoms) if a.op not in _CONDITIONS or a not in atoms[:i]]
    return tuple(sorted(kept, key=_KEY))


def _interval(size: Sym) -> tuple[float, float]:
    if size.op is Op.VAR:
        if size.is_axis:
            return 0, max(bounds(size.extent)[1] - 1, 0)
        return -math.inf if size.is_signed else 0, math.inf if size.limit is None else size.limit
    if size.op is Op.SUM:
        low: float = 0
        high: float = 0
        for monomial, factor in size.args:
            least = most = factor
            for atom in monomial:
                if least == most != 0:  # Nearly always, as most monomials have one atom.
                    least, most = least * atom.low, most * atom.high
                    if least > most:
                        least, most = most, least
                    continue
                corners = [a * b if a and b else 0 for a in (least, most) for b in bounds(atom)]
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return low, high
    if size.op in (Op.GE, Op.EQ):
        return 0, 1
    if size.op is Op.DATA:
        return -math.inf, math.inf
    if size.op is Op.FLOORDIV:
        (low, high), (by, highest_by) = bounds(size.dividend), bounds(size.divisor)
        if by != highest_by:
            return min(low, 0), max(high, 0)
        low, high = (end if math.isinf(end) else end // by for end in (low, high))
        return low, high
    candidates = (size.then, size.otherwise) if size.op is Op.SELECT else size.args
    lows, highs = zip(*map(bounds, candidates))
    return (max if size.op is Op.MAX else min)(lows), (min if size.op is Op.MIN else max)(highs)


def _format(size: Any, depth: int, inside: bool = False) -> str:
    """Nesting is cut off, since a size is a graph whose text can be exponentially long."""
    if not isinstance(size, Sym):
        return str(size)
    if size.op is Op.VAR:
        return size.name
    if depth == 0:
        return "..."
    if size.is_opaque:
        return _format(size.left, depth - 1, True)
    if size.op is Op.SUM:
        parts = [
            "*".join(
                [str(abs(factor))] * (abs(factor) != 1 or not monomial)
                + sorted(_format(atom, depth - 1, True) for atom in monomial)
            )
            for monomial, factor in size.args
        ]
        signed = sorted(zip(size.args, parts), key=lambda p: (not p[0][0], p[0][1] < 0, p[1]))
        text = "".join(f" {'-' if factor < 0 else '+'} {part}" for (_, factor), part in signed)
        text = text[3:] if text[1] == "+" else "-" + text[3:]
    elif size.op is Op.FLOORDIV:
        text = " // ".join(_format(arg, depth - 1, True) for arg in size.args)
    elif size.op in (Op.GE, Op.EQ):
        text = f"{_format(size.tested, depth - 1)} {'>=' if size.op is Op.GE else '=='} 0"
    else:
        return f"{size.op}({', '.join(_format(arg, depth - 1) for arg in size.args)})"
    return f"({text})" if inside else text


CONSTRUCTORS: dict[Op, Callable[..., Size]] = {
    Op.VAR: lambda name, extent, *_: axis(name, extent),
    Op.FLOORDIV: floordiv,
    Op.MIN: minimum,
    Op.MAX: maximum,
    Op.GE: non_negative,
    Op.EQ: is_zero,
    Op.SELECT: choose,
    Op.BROADCAST: broadcast,
    Op.DATA: lambda expr: expr.as_index(),  # An integer that a kernel reads or computes.
}
THREADS = symbol("%threads")  # How many threads the run may use.
