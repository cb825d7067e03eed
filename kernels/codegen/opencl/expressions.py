"""OpenCL C for sizes and expressions: one named constant for each distinct term."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from pliant.kernels.base.dtypes import I64, NARROW, DType
from pliant.kernels.codegen.opencl import scalars
from pliant.kernels.ir import maths, sizes
from pliant.kernels.ir.expr import Expr, neutral
from pliant.kernels.ir.kernel import extent_of
from pliant.kernels.ir.loops import Buffer, address
from pliant.kernels.ir.operators import TRANSCENDENTALS, Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.summation import TERMS_PER_CARRY, accumulated, carry, may_drift
from pliant.kernels.ir.terms import walk


def expansion(expr: Expr) -> Expr | None:
    """The same polynomials and bit tricks as on the host, so that both give the same answers.

    float64 is optional, so functions that need it are left to the driver.
    """
    narrow = expr.op is Op.CAST and not NARROW.isdisjoint((expr.dtype, expr.source.dtype))
    return maths.expand(expr, has_float64=False) if narrow or expr.op in TRANSCENDENTALS else None


def element_types(root: Any) -> set[DType]:
    """The types that the code for `root` uses, including those within its expansions."""
    seen: set[Any] = set()
    while new := list(walk(root, lambda term: term not in seen)):
        seen.update(new)
        root = tuple(expansion(term) for term in new if isinstance(term, Expr))
    return {term.dtype for term in seen if isinstance(term, Expr)}


class ExpressionWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arrays: dict[Buffer, str] = {}
        self.known: ChainMap[Any, str] = ChainMap()
        self._numbers = itertools.count()
        self._indent = ""

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def define(self, kind: str, text: str) -> str:
        name = self.name("v")
        self.line(f"{kind} {name} = {text};")
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Values that are defined inside are not reused outside."""
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._indent += "  "
        with self.scope():
            yield
        self._indent = self._indent[:-2]
        self.line("}")

    @contextmanager
    def loop(self, var: Sym, stop: Size, unroll: bool = False) -> Iterator[None]:
        with self.scope():
            end = self.size(stop)
        name = self.name("i")
        if unroll:
            self.line("#pragma unroll")
        with self.block(f"for (long {name} = 0; {name} < {end}; {name}++)"):
            self.known[var] = name
            yield

    def size(self, size: Size) -> str:
        if not isinstance(size, Sym):
            return scalars.integer(size)
        if size not in self.known:
            self.known[size] = self.define("long", self._size(size))
        return self.known[size]

    def _size(self, size: Sym) -> str:
        if size.op is Op.SUM:
            return " + ".join(
                " * ".join([*map(self.size, atoms), *[self.size(n)] * (n != 1 or not atoms)])
                for atoms, n in size.args
            )
        if size.op is Op.DATA:
            return self.value(size.source)
        assert size.op is not Op.VAR, f"{size} is not defined here"
        if size.op in (Op.GE, Op.EQ):
            return f"{self.size(size.tested)} {'>=' if size.op is Op.GE else '=='} 0"
        if size.op is Op.FLOORDIV:
            return self._floordiv(size.dividend, size.divisor)
        operands = [self.size(operand) for operand in size.args]
        if size.op is Op.SELECT:
            return "{} ? {} : {}".format(*operands)
        if size.op is Op.BROADCAST:
            return functools.reduce(lambda x, y: f"{y} != 1 ? {y} : {x}", operands)
        return scalars.apply(size.op, I64, *operands)

    def _floordiv(self, dividend: Size, divisor: Size) -> str:
        a, b = self.size(dividend), self.size(divisor)
        if sizes.bounds(divisor)[0] < 1:
            b = f"max({b}, 1L)"
        if sizes.proves_non_negative(dividend):
            return f"(ulong){a} / (ulong){b}"
        return f"(long)((ulong)({a} ^ ({a} >> 63)) / (ulong){b}) ^ ({a} >> 63)"

    def value(self, expr: Expr) -> str:
        if expr.op is Op.CONST:
            return scalars.constant(expr)
        if expr not in self.known:
            self.known[expr] = self._value(expr)
        return self.known[expr]

    def _value(self, expr: Expr) -> str:
        if (simpler := expansion(expr)) is not None:
            return self.value(simpler)
        if expr.op is Op.GUARD:
            return self._guard(expr)
        if expr.op is Op.REDUCE:
            return self._reduce(expr)
        if expr.op is Op.FAIL:
            return self._fail(expr)
        return self.define(scalars.register_type(expr.dtype), self._text(expr))

    def _text(self, expr: Expr) -> str:
        """For the operators that are one C expression."""
        op = expr.op
        if op in (Op.INDEX, Op.TEST):
            return self.size(expr.size)
        if op is Op.LOAD:
            return self.element(expr)
        if op is Op.CAST:
            return scalars.cast(self.value(expr.source), expr.source.dtype, expr.dtype)
        if op is Op.BITCAST:
            source = scalars.memory_type(expr.source.dtype)
            return f"as_{scalars.memory_type(expr.dtype)}(({source}){self.value(expr.source)})"
        operands = [self.value(operand) for operand in expr.operands]
        if op is Op.SELECT:
            return "{} ? {} : {}".format(*operands)
        return scalars.apply(op, expr.operand_type, *operands)

    def element(self, element: Expr) -> str:
        return f"{self.arrays[element.tensor]}[{self.size(address(element))}]"

    def _guard(self, expr: Expr) -> str:
        test, result = self.value(expr.condition), self.name("v")
        self.line(f"{scalars.register_type(expr.dtype)} {result};")
        for head, side in (f"if ({test})", expr.then), ("else", expr.otherwise):
            with self.block(head):
                self.line(f"{result} = {self.value(side)};")
        return result

    def _reduce(self, expr: Expr) -> str:
        kind, axes, element = expr.kind, expr.axes, expr.element
        start = neutral(kind, expr.dtype)
        partial = self._variable(start)
        carries = may_drift(kind, expr.dtype, extent_of(axes))
        if carries:
            total, count = self._variable(start), self.define("uint", "0")
        with ExitStack() as loops:
            for axis in axes:
                loops.enter_context(self.loop(axis, axis.extent))
            self._assign([partial], [accumulated(kind, partial, element)])
            if carries:
                with self.block(f"if (++{count} % {TERMS_PER_CARRY} == 0)"):
                    self._assign([total, partial], carry(total, partial))
        return self.value(total + partial if carries else partial)

    def _variable(self, initial: Expr) -> Expr:
        name = self.define(scalars.register_type(initial.dtype), self.value(initial))
        variable = Buffer(f"%{name}", initial.dtype, (), scope="private")[()]
        self.known[variable] = name
        return variable

    def _assign(self, variables: Sequence[Expr], values: Sequence[Expr]) -> None:
        with self.scope():
            for variable, value in zip(variables, [self.value(value) for value in values]):
                self.line(f"{self.known[variable]} = {value};")

    def _fail(self, expr: Expr) -> str:
        """The first failure wins, and stays until the host reads it."""
        number, values = expr.message, ["row", *map(self.size, expr.details)]
        with self.block(f"if (atomic_cmpxchg((volatile __global int *)status, 0, {number}) == 0)"):
            for position, value in enumerate(values, 1):
                self.line(f"status[{position}] = {value};")
        return f"(({scalars.register_type(expr.dtype)})0)"
