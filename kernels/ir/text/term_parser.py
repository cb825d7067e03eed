"""From parse trees to sizes and expressions. Nothing is simplified but the order within a sum.

An operator on sizes alone gives a size. A bare number takes the type of the expression beside it.
"""

from __future__ import annotations

import ast
import operator
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from lark import Token

from pliant.kernels.base.dtypes import BOOL, BY_NAME, I64, DType, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, fail
from pliant.kernels.ir.loops import Buffer, element_at
from pliant.kernels.ir.operators import REDUCTIONS, SIGNATURES, Op
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.text.grammar import Tree, fault
from pliant.kernels.ir.text.spelling import WORDS, Bits, Literal, number_bytes, unquoted

_INFIX = {"+": Op.ADD, "-": Op.SUB, "*": Op.MUL, "/": Op.DIV, "&": Op.AND, "|": Op.OR}
_INFIX |= {"<": Op.LT, "<=": Op.LE, "==": Op.EQ}
_MIRRORED = {">": "<", ">=": "<="}
_REDUCTIONS = {f"reduce_{kind}": kind for kind in REDUCTIONS}


@dataclass
class _Pending:
    """A declaration is read when it is first needed, since it may name what is declared later."""

    make: Callable[[], Any]
    names: ChainMap[str, Any]
    is_open: bool = False


class TermParser:
    """`names` has what each spelling stands for."""

    def __init__(self) -> None:
        self.names: ChainMap[str, Any] = ChainMap({**WORDS, sizes.THREADS.name: sizes.THREADS})

    @contextmanager
    def scope(self, names: ChainMap[str, Any] | None = None) -> Iterator[None]:
        outer, self.names = self.names, self.names.new_child() if names is None else names
        yield
        self.names = outer

    def declare(self, name: Token, make: Callable[[], Any]) -> None:
        if name in self.names.maps[0]:
            raise fault(name, f"{name} is declared twice")
        self.names[str(name)] = _Pending(make, self.names)

    def define(self, definitions: Iterable[Tree]) -> None:
        for name, formula in (definition.children for definition in definitions):
            self.declare(name, partial(self.read, formula))

    def look_up(self, name: Token) -> Any:
        if name not in self.names:
            raise fault(name, f"nothing is called {name}")
        if not isinstance(entry := self.names[name], _Pending):
            return entry
        if entry.is_open:
            raise fault(name, f"{name} is defined by itself")
        entry.is_open = True
        with self.scope(entry.names):
            entry.names[name] = entry.make()
        return entry.names[name]

    def settle(self, definitions: Iterable[Tree]) -> None:
        """Reading them in order keeps a long chain of them off Python's stack."""
        for definition in definitions:
            self.look_up(definition.children[0])

    def variable(self, tree: Tree, extent: Size | None = None) -> Sym:
        """It is an axis if it has an extent, its own or else `extent`."""
        signed, name, sign, bound = tree.children
        if (extent := self.size(bound) if sign == "<" else extent) is not None:
            if signed or sign == "<=":
                raise fault(tree, f"{name} is an axis, so it can only have an extent")
            return sizes.axis(unquoted(name), extent)
        high = self.typed(bound, int, "an integer") if sign else float("inf")
        return sizes.symbol(unquoted(name), bool(signed), high)

    def axis(self, tree: Tree, extent: Size | None = None) -> Sym:
        """Also declares it."""
        axis, name = self.variable(tree, extent), tree.children[1]
        if not axis.is_axis:
            raise fault(tree, f"{name} needs an extent, as in {name} < 4")
        self.declare(name, lambda: axis)
        return axis

    def typed(self, tree: Tree, kind: Any, what: str) -> Any:
        if not isinstance(item := self.read(tree), kind):
            raise fault(tree, f"expected {what}")
        return item

    def size(self, tree: Tree) -> Size:
        size: Size = self.typed(tree, int | Sym, "a size")
        return size

    def shape(self, tree: Tree) -> Shape:
        return tuple(map(self.size, tree.children))

    def expr(self, tree: Tree, dtype: DType) -> Expr:
        """`dtype` is for a bare number. It is the verifier that compares types."""
        with _faults_at(tree):
            return _as_expr(self.read(tree), dtype)

    def number(self, tree: Tree, dtype: DType) -> int:
        """Its bits, as an element of `dtype`."""
        with _faults_at(tree):
            return int.from_bytes(
                number_bytes(self.typed(tree, Literal, "a number"), dtype), "little"
            )

    def condition(self, tree: Tree) -> Expr:
        with _faults_at(tree):
            return _as_condition(self.read(tree))

    def read(self, tree: Tree) -> Any:
        """A term, a tensor, a number, a string, a type, or a tuple of those."""
        with _faults_at(tree):
            match tree.data, tree.children:
                case "name", [name]:
                    return self.look_up(name)
                case "number", [text] if text.startswith("0x"):
                    return Bits(int(text, 16))
                case "number", [text]:
                    return int(text) if text.isdigit() else float(text)
                case "string", [text]:
                    return string(text)
                case "list", items:
                    return tuple(map(self.read, items))
                case "negation", [operand]:
                    return -self.typed(operand, int | float | Sym | Expr, "something to negate")
                case "chain", items:
                    return _chain([*map(self.read, items[::2])], items[1::2])
                case "load", [name, indices]:
                    return _load(self.look_up(name), self.shape(indices))
                case "call", [name, arguments]:
                    return _call(name, [*map(self.read, arguments.children)])
                case "reduction", [name, element, variables, *definitions]:
                    return self._reduction(name, element, variables, definitions)
        raise fault(tree, "a keyword has no place here")

    def _reduction(self, name: str, element: Tree, axes: Tree, definitions: list[Tree]) -> Expr:
        if name not in _REDUCTIONS:
            raise ValueError(f"a reduction is one of {', '.join(_REDUCTIONS)}")
        with self.scope():
            self.define(definitions)
            bound = tuple(map(self.axis, axes.children))
            self.settle(definitions)
            term = self.typed(element, Expr, "an expression with a type")
        return Expr.make(Op.REDUCE, term.dtype, _REDUCTIONS[name], bound, term)


def string(token: Token) -> str:
    with _faults_at(token):
        return str(ast.literal_eval(token))


def dtype_of(name: Token) -> DType:
    if name not in BY_NAME:
        raise fault(name, f"there is no type {name}")
    return BY_NAME[name]


@contextmanager
def _faults_at(place: Tree | Token) -> Iterator[None]:
    """The IR's own constructors refuse what does not fit, and this says where."""
    try:
        yield
    except (TypeError, ValueError, SyntaxError) as error:
        raise fault(place, str(error)) from None


def _is_size(item: object) -> TypeGuard[Size]:
    return isinstance(item, int | Sym) and not isinstance(item, bool)


def _as_expr(item: object, dtype: DType) -> Expr:
    if isinstance(item, Expr):
        return item
    if isinstance(item, Sym):
        raise TypeError(f"{item} is a size, which int64({item}) makes a number")
    if not isinstance(item, Literal):
        raise TypeError(f"expected an expression, not {item}")
    return Expr.make(Op.CONST, dtype, number_bytes(item, dtype))


def _as_condition(item: object) -> Expr:
    test = Expr.make(Op.TEST, BOOL, item) if isinstance(item, Sym) else _as_expr(item, BOOL)
    if test.dtype != BOOL:
        raise TypeError(f"a condition is a bool, not {dtype_name(test.dtype)}")
    return test


def _alike(operands: Sequence[object]) -> list[Expr]:
    typed = next((operand for operand in operands if isinstance(operand, Expr)), None)
    if typed is None:
        raise TypeError("one operand must have a type, as float32(1.0) has")
    return [typed.like(_as_expr(operand, typed.dtype)) for operand in operands]


def _operation(op: Op, operands: Sequence[object]) -> Expr:
    first, *others = _alike(operands)
    return first.apply(op, *others)


def _chain(operands: list[Any], signs: list[str]) -> Any:
    if signs[0] in "+-" and all(map(_is_size, operands)):  # At once, since sums can be very wide.
        return sizes.total(n if sign == "+" else -n for sign, n in zip(["+", *signs], operands))
    result = operands[0]
    for sign, operand in zip(signs, operands[1:]):
        pair = (operand, result) if sign in _MIRRORED else (result, operand)
        result = _binary(_MIRRORED.get(sign, sign), *pair)
    return result


def _binary(sign: str, a: object, b: object) -> Size | Expr:
    on_sizes = _is_size(a) and _is_size(b)
    if sign not in (_ON_SIZES if on_sizes else _INFIX):
        raise TypeError(f"{sign} does not apply to {'sizes' if on_sizes else 'expressions'}")
    return _ON_SIZES[sign](a, b) if on_sizes else _operation(_INFIX[sign], (a, b))


def _non_negative(size: Size) -> Size:
    return Sym.make(Op.GE, size) if isinstance(size, Sym) else int(size >= 0)


def _is_zero(size: Size) -> Size:
    """With the sign that `sizes.is_zero` gives it."""
    if not isinstance(size, Sym):
        return int(size == 0)
    return Sym.make(Op.EQ, size if list(sizes.monomials_of(size).values())[-1] > 0 else -size)


_ON_SIZES: dict[str, Callable[..., Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": partial(Sym.make, Op.FLOORDIV),
    "<": lambda a, b: _non_negative(b - a - 1),
    "<=": lambda a, b: _non_negative(b - a),
    "==": lambda a, b: _is_zero(a - b),
}


def _load(tensor: object, indices: Shape) -> Expr:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{tensor} is not a tensor")
    if len(indices) != tensor.rank:
        raise TypeError(f"{tensor} has rank {tensor.rank}, not {len(indices)}")
    return Expr.make(Op.LOAD, tensor.dtype, tensor, indices)


def _conversion(dtype: DType, item: object) -> Expr:
    if isinstance(item, Sym):
        return _as_condition(item) if dtype == BOOL else Expr.make(Op.INDEX, I64, item).cast(dtype)
    return Expr.make(Op.CAST, dtype, item) if isinstance(item, Expr) else _as_expr(item, dtype)


def _call(name: str, arguments: list[Any]) -> Size | Expr:
    on_sizes = all(map(_is_size, arguments))
    match name, arguments:
        case _, [item] if name in BY_NAME:
            return _conversion(BY_NAME[name], item)
        case (Op.MIN | Op.MAX, [_, _]) | (Op.SELECT, [_, _, _]) if on_sizes:
            return Sym.make(Op(name), *arguments)
        case Op.BROADCAST, [_, _, *_] if on_sizes:
            return Sym.make(Op.BROADCAST, *arguments)
        case "opaque", [size] if on_sizes:
            return Sym.make(Op.MAX, size, size)
        case Op.DATA, [Expr() as element] if element.dtype == I64:
            return Sym.make(Op.DATA, element)
        case "flat", [Buffer() as buffer, offset] if _is_size(offset):
            return element_at(buffer, offset)
        case Op.BITCAST, [Expr() as source, np.dtype() as dtype]:
            return Expr.make(Op.BITCAST, dtype, source)
        case Op.SELECT | Op.GUARD, [condition, _, _]:
            sides = _alike(arguments[1:])
            return Expr.make(Op(name), sides[0].dtype, _as_condition(condition), *sides)
        case Op.FAIL, [np.dtype() as dtype, str() | int() as message, *details]:
            if all(map(_is_size, details)):
                return fail(dtype, message, *details)
        case _ if name in SIGNATURES:
            return _operation(Op(name), arguments)
    raise TypeError(f"there is no function {name} of such arguments")
