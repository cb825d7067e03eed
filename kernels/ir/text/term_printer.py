"""Sizes and expressions as text, which parses back to the very same terms.

A term is a DAG, so spelled out in full it can be exponentially long. A subterm that is long, or
shared and not short, is therefore given a name.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, NamedTuple

from pliant.kernels.base.dtypes import BOOL, DType, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import Term, walk
from pliant.kernels.ir.text.spelling import Names, format_number

_LONGEST_REPEATED = 24  # Characters.
_LONGEST_NESTED = 100


class _Rank(IntEnum):
    """How tightly a text binds."""

    COMPARISON = auto()
    BITWISE = auto()
    SUM = auto()
    PRODUCT = auto()
    CALL = auto()
    NAME = auto()


class _Text(NamedTuple):
    text: str
    rank: _Rank = _Rank.CALL

    def at_least(self, rank: int) -> str:
        return self.text if self.rank >= rank else f"({self.text})"


_INFIX = {
    Op.LT: ("<", _Rank.COMPARISON),
    Op.LE: ("<=", _Rank.COMPARISON),
    Op.EQ: ("==", _Rank.COMPARISON),
    Op.AND: ("&", _Rank.BITWISE),
    Op.OR: ("|", _Rank.BITWISE),
    Op.ADD: ("+", _Rank.SUM),
    Op.SUB: ("-", _Rank.SUM),
    Op.MUL: ("*", _Rank.PRODUCT),
    Op.DIV: ("/", _Rank.PRODUCT),
}


@dataclass
class Scope:
    """Where names hold. `definitions` are those of its terms that are still to be written out.

    A term is named in the innermost scope that `is_block` or binds one of its axes. One that reads
    memory goes no further out than its statement, since the next may find something else there.
    """

    names: Names
    uses: Counter[Term]
    is_block: bool = False
    is_statement: bool = False
    axes: set[Sym] = field(default_factory=set)
    texts: dict[Term, _Text] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)

    def is_home_of(self, term: Term) -> bool:
        is_local = self.is_statement and term.reads_memory
        return self.is_block or is_local or not self.axes.isdisjoint(term.variables)


class TermPrinter:
    """For one function. `roots` are the terms that a scope will print, to see what they share."""

    def __init__(self, roots: tuple[Any, ...], outer: Names | None = None) -> None:
        self.scopes = [Scope(Names(outer), _count_uses(roots))]
        self.scopes[0].names.add(sizes.THREADS, sizes.THREADS.name)
        self._numbers = itertools.count(1)

    @contextmanager
    def scope(self, roots: tuple[Any, ...], is_statement: bool = False) -> Iterator[Scope]:
        names = Names(self.scopes[-1].names)
        self.scopes.append(Scope(names, _count_uses(roots), is_statement=is_statement))
        yield self.scopes[-1]
        self.scopes.pop()

    def bind(self, thing: Sym | Tensor) -> str:
        """Make it known in the innermost scope."""
        if isinstance(thing, Sym) and thing.is_axis:
            self.scopes[-1].axes.add(thing)
        return self.scopes[-1].names.add(thing, thing.name)

    def name(self, thing: Sym | Tensor) -> str:
        return self.scopes[-1].names.get(thing) or self.unbound(thing)

    def unbound(self, thing: Sym | Tensor) -> str:
        """The name of something that nothing has bound."""
        raise NotImplementedError

    def variable(self, variable: Sym, extent: Size | None = None) -> str:
        """Binds and declares it. An axis leaves out an extent that is the expected `extent`."""
        if variable.is_axis:
            bound = "" if variable.extent == extent else f" < {self.bound(variable.extent)}"
            return self.bind(variable) + bound
        high = "" if variable.high == float("inf") else f" <= {variable.high}"
        return "signed " * (variable.low < 0) + self.bind(variable) + high

    def bound(self, size: Size) -> str:
        """A size, where a comparison would need brackets."""
        return self._root(size).at_least(_Rank.SUM)

    def term(self, term: Term | int, dtype: DType | None = None) -> str:
        """A constant of the `dtype` that its place implies is a bare number."""
        if isinstance(term, Expr) and term.op is Op.CONST and dtype is not None:
            if term.dtype == dtype:
                return _number(term)
        return self._root(term).text

    def terms(self, terms: Iterable[Term | int]) -> str:
        return ", ".join(map(self.term, terms))

    def condition(self, condition: Expr) -> str:
        whole = self._root(condition)
        if condition.op is Op.TEST and whole.rank is not _Rank.NAME:
            return self.term(condition.size)
        return self.term(condition, BOOL)

    def target(self, element: Expr) -> str:
        """A load that is written to, and so is spelled out even if it has a name."""
        for index in element.indices:
            self._root(index)
        return self._expr(element).text

    def define(self, term: Term, name: str) -> None:
        """Name it in the innermost scope, however short it is."""
        self._define(term, self._root(term), self.scopes[-1], name)

    def _root(self, root: Term | int) -> _Text:
        if not isinstance(root, Term):
            return _Text(str(int(root)))

        # Children first, since terms can be deeper than Python's stack.
        def enter(term: Term) -> bool:
            return term.op not in (Op.VAR, Op.REDUCE) and self._known(term) is None

        for term in walk(root, enter):
            if term is not root:
                self._text(term)
        return self._text(root, is_root=True)

    def _known(self, term: Term) -> _Text | None:
        return next((s.texts[term] for s in reversed(self.scopes) if term in s.texts), None)

    def _text(self, term: Term | int, is_root: bool = False) -> _Text:
        if not isinstance(term, Term):
            return _Text(str(int(term)))
        if isinstance(term, Sym) and term.op is Op.VAR:
            return _Text(self.name(term), _Rank.NAME)
        if known := self._known(term):
            return known
        text = self._size(term) if isinstance(term, Sym) else self._expr(term)
        home = next((s for s in reversed(self.scopes) if s.is_home_of(term)), self.scopes[0])
        is_long = len(text.text) > _LONGEST_NESTED
        is_repeated = home.uses[term] > 1 and len(text.text) > _LONGEST_REPEATED
        if is_repeated or (is_long and not is_root):
            stem = "n" if isinstance(term, Sym) else "e"
            return self._define(term, text, home, f"{stem}{next(self._numbers)}")
        if not is_long:
            home.texts[term] = text
        return text

    def _define(self, term: Term, text: _Text, home: Scope, name: str) -> _Text:
        spelling = self.scopes[-1].names.unused(name)
        home.names.assign(term, spelling)
        home.definitions.append(f"{spelling} = {text.text}")
        home.texts[term] = _Text(spelling, _Rank.NAME)
        return home.texts[term]

    def _call(self, function: str, *arguments: str) -> _Text:
        return _Text(f"{function}({', '.join(arguments)})")

    def _size(self, size: Sym) -> _Text:
        if size.op is Op.SUM:
            return self._polynomial(sizes.monomials_of(size))
        if size.op in (Op.GE, Op.EQ):
            return _Text(self._comparison(size.op, *size.args), _Rank.COMPARISON)
        parts = [self._text(part) for part in size.args]
        if size.op is Op.FLOORDIV:
            return _Text(" // ".join(part.at_least(_Rank.CALL) for part in parts), _Rank.PRODUCT)
        if size.is_opaque:
            return self._call("opaque", parts[0].text)
        return self._call(size.op, *(part.text for part in parts))

    def _polynomial(self, terms: sizes.Monomials) -> _Text:
        products = []
        for monomial, factor in terms.items():
            factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
            factors += sorted(self._text(atom).at_least(_Rank.CALL) for atom in monomial)
            products.append((not monomial, factor < 0, "*".join(factors)))
        # The constant comes last, unless that would leave a minus in front.
        products.sort()
        if products[0][1] and not products[-1][1]:
            products.insert(0, products.pop())
        text = "".join(f" {'-' if minus else '+'} {part}" for _, minus, part in products)
        return _Text(text[3:] if text[1] == "+" else f"-{text[3:]}", _Rank.SUM)

    def _comparison(self, op: Op, size: Sym) -> str:
        """`size` against 0, with its negative terms moved to the other side."""
        sign = ">=" if op is Op.GE else "=="
        if (whole := self._text(size)).rank is _Rank.NAME:
            return f"{whole.text} {sign} 0"
        terms = sizes.monomials_of(size)
        constant = terms.pop((), 0)
        above = {monomial: factor for monomial, factor in terms.items() if factor > 0}
        below = {monomial: -factor for monomial, factor in terms.items() if factor < 0}

        def side(terms: sizes.Monomials, constant: int = 0) -> str:
            all_terms = terms | {(): constant} if constant else terms
            return self._polynomial(all_terms).text if all_terms else "0"

        if op is Op.EQ or not below:
            return f"{side(above)} {sign} {side(below, -constant)}"
        if above and constant >= 0:
            return f"{side(below)} <= {side(above, constant)}"
        return f"{side(below)} < {side(above, constant + 1)}"

    def _expr(self, expr: Any) -> _Text:
        dtype = dtype_name(expr.dtype)
        match expr.op:
            case Op.CONST:
                return self._call(dtype, _number(expr))
            case Op.LOAD:
                tensor, indices = self.name(expr.tensor), self._list(expr.indices)
                is_flat = expr.is_flat
                return _Text(f"flat({tensor}, {indices})" if is_flat else f"{tensor}[{indices}]")
            case Op.INDEX | Op.TEST:
                return self._call(dtype, self._text(expr.size).text)
            case Op.CAST:
                return self._call(dtype, self._text(expr.source).text)
            case Op.BITCAST:
                return self._call("bitcast", self._text(expr.source).text, dtype)
            case Op.SELECT | Op.GUARD:
                sides = self._operands((expr.then, expr.otherwise))
                return self._call(expr.op, self.condition(expr.condition), *(s.text for s in sides))
            case Op.FAIL:
                details = (self._text(size).text for size in expr.details)
                return self._call("fail", dtype, repr(expr.message), *details)
            case Op.REDUCE:
                return self._reduction(expr)
        operands = self._operands(expr.operands)
        if expr.op not in _INFIX:
            return self._call(expr.op, *(operand.text for operand in operands))
        (sign, rank), (left, right) = _INFIX[expr.op], operands
        # Arithmetic groups to the left. Comparisons and bitwise operators never chain.
        least = (rank, rank + 1) if rank >= _Rank.SUM else (_Rank.SUM, _Rank.SUM)
        return _Text(f"{left.at_least(least[0])} {sign} {right.at_least(least[1])}", rank)

    def _list(self, terms: Iterable[Term | int]) -> str:
        return ", ".join(self._text(term).text for term in terms)

    def _operands(self, operands: tuple[Expr, ...]) -> list[_Text]:
        """A constant takes its type from the other operands, unless they are constants too."""
        is_typed = any(operand.op is not Op.CONST for operand in operands)
        return [
            _Text(_number(operand)) if is_typed and operand.op is Op.CONST else self._text(operand)
            for operand in operands
        ]

    def _reduction(self, expr: Expr) -> _Text:
        with self.scope((expr.element,)) as scope:
            axes = ", ".join(map(self.variable, expr.axes))
            element = self.term(expr.element)
        where = f" where {', '.join(scope.definitions)}" if scope.definitions else ""
        return self._call(f"reduce_{expr.kind}", f"{element} for {axes}{where}")


def _number(constant: Expr) -> str:
    return format_number(constant.bits, constant.dtype)


def _count_uses(roots: tuple[Any, ...]) -> Counter[Term]:
    uses = Counter(_flattened(roots))
    for term in walk(roots, lambda term: term.op is not Op.VAR):
        uses.update(term.children)
    return uses


def _flattened(item: Any) -> Iterator[Term]:
    if isinstance(item, Term):
        yield item
    elif isinstance(item, tuple):
        for part in item:
            yield from _flattened(part)
