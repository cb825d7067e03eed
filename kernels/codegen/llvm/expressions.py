"""LLVM IR for sizes and expressions.

Inside a vector loop, whatever depends on the lane is a vector and the rest stays scalar. Lanes that
are off (in a tail, or on a guard's other side) touch no memory. At least one lane is always on.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pliant.kernels.base import abi
from pliant.kernels.base.dtypes import BOOL, F16, F32, INTEGERS, NARROW
from pliant.kernels.base.llvm_builder import (
    F64,
    I1,
    I8,
    I32,
    I64,
    VOID,
    FunctionBuilder,
    Type,
    Value,
    Variable,
)
from pliant.kernels.base.llvm_types import cast, memory_type, register_type
from pliant.kernels.base.target import Cpu
from pliant.kernels.codegen.llvm import scalars, vectors
from pliant.kernels.ir import access, maths, rounding, sizes
from pliant.kernels.ir.expr import Expr, holds, loads
from pliant.kernels.ir.loops import Buffer, address
from pliant.kernels.ir.operators import TRANSCENDENTALS, Op
from pliant.kernels.ir.sizes import Size, Sym

_FAR = 1 << 30
_MAX_LOADS_TO_SHUFFLE = 4


class ExpressionEmitter(ABC):
    def __init__(self, function: FunctionBuilder, context: Value, cpu: Cpu) -> None:
        self.f = function
        self.context = context
        self.cpu = cpu
        self.pointers: dict[Buffer, Value] = {}
        self.known: ChainMap[Any, Value] = ChainMap()
        self.lane: Sym | None = None
        self.width = 1
        self.mask: Value | None = None
        self._expanding: set[Expr] = set()

    @contextmanager
    def scope(self, mask: Value | None = None) -> Iterator[None]:
        """Values that are emitted inside are not reused outside. `mask` turns further lanes off."""
        outer = self.known, self.mask
        self.known = self.known.new_child()
        if mask is not None:
            self.mask = mask if self.mask is None else self.mask & mask
        yield
        self.known, self.mask = outer

    def varies(self, term: Any) -> bool:
        return isinstance(term, Sym | Expr) and self.lane in term.variables

    def vector_loop(self, var: Sym, stop: Size, width: int) -> Iterator[dict[Sym, Size]]:
        """Yield what to substitute for `var`, first for whole vectors and then for the tail."""
        with self.scope():
            end = self.size(stop).max(0)
        whole = end.apply("udiv", width)
        chunk, lane = sizes.symbol(f"{var.name}.chunk"), sizes.axis(f"{var.name}.lane", width)
        self.lane, self.width = lane, width
        if sizes.bounds(stop)[1] >= width:
            with self.f.loop(0, whole) as index, self.scope():
                self.known[chunk] = index
                yield {var: chunk * width + lane}
        if stop % width != 0:
            rest = (end - whole * width).convert("trunc", I32)
            with self.f.when(rest > 0):
                with self.scope(self.f.lane_numbers(I32.vector(width)) < rest.splat(width)):
                    self.known[chunk] = whole
                    yield {var: chunk * width + lane}
        self.lane, self.width = None, 1

    def branch(self, condition: Expr) -> Iterator[bool]:
        """Yield True and then False, while each side is emitted with only its own lanes on."""
        with self.scope():
            test = self.value(condition)
        if test.type.lanes == 1:
            for side in self.f.branch(test):
                with self.scope():
                    yield side
            return
        for side in True, False:
            with self.scope(test if side else ~test):
                with self.f.when(vectors.lane_bits(self._lanes_on()).ne(0)):
                    yield side

    def size(self, size: Size) -> Value:
        if not isinstance(size, Sym):
            return self.f.constant(I64, size)
        if size is self.lane:
            return self.f.lane_numbers(I64.vector(self.width))
        known = self.known.get(size)
        if known is None:
            known = self.known[size] = self._size(size)
        return known

    def arithmetic(self, op: Op, a: Value, b: Value) -> Value:
        """Adds or multiplies sizes."""
        a, b = matched(a, b)
        return a + b if op is Op.ADD else a * b

    def _size(self, size: Sym) -> Value:
        if size.op is Op.SUM:
            terms = []
            for monomial, factor in sorted(size.args, key=lambda t: any(map(self.varies, t[0]))):
                factors = [*map(self.size, monomial), *[self.size(factor)] * (factor != 1)]
                multiply = functools.partial(self.arithmetic, Op.MUL)
                terms.append(functools.reduce(multiply, factors or [self.size(1)]))
            return functools.reduce(functools.partial(self.arithmetic, Op.ADD), terms)
        if size.op is Op.DATA:
            return self.value(size.source)
        if size.op in (Op.GE, Op.EQ):
            test = self.test(size)
            return test.convert("zext", I64.vector(test.type.lanes))
        if size.op is Op.SELECT:
            test = self.test(size.condition)
            test, a, b = matched(test, self.size(size.then), self.size(size.otherwise))
            return test.select(a, b)
        assert size.op is not Op.VAR, f"{size} is not defined here"
        a, b, *more = matched(*map(self.size, size.args))
        if size.op is Op.FLOORDIV:
            return self._floordiv(a, b.max(1), size)
        if size.op is Op.BROADCAST:
            return functools.reduce(lambda x, y: x.eq(1).select(y, x), [b, *more], a)
        return a.min(b) if size.op is Op.MIN else a.max(b)

    def _floordiv(self, a: Value, b: Value, size: Sym) -> Value:
        dividend, divisor = size.dividend, size.divisor
        if sizes.proves_non_negative(dividend):
            shifts = isinstance(divisor, int) and divisor & (divisor - 1) == 0
            # Vectors have no integer division. Doubles are exact for any index into a real tensor.
            if self.varies(size) and self.cpu.lanes == 16 and not shifts and _is_index(dividend):
                x, y = (v.convert("sitofp", F64.vector(self.width)) for v in (a, b))
                return (x / y).convert("fptosi", a.type)
            return self._hidden(a.apply("udiv", b), divisor)
        sign = a >> 63
        return (a ^ sign).apply("udiv", b) ^ sign

    def _hidden(self, quotient: Value, divisor: Size) -> Value:
        """LLVM's strength reduction dares not hoist a division by a variable, and so recomputes
        all that follows from one in the innermost loop. It cannot see through this 0.
        """
        if isinstance(divisor, int) or quotient.type.lanes > 1:
            return quotient
        return quotient ^ (self.size(sizes.THREADS) >> 63)

    def test(self, size: Size) -> Value:
        """Whether `size` is not 0."""
        terms = sizes.monomials_of(size)
        atoms = next(iter(terms)) if len(terms) == 1 else ()
        if not atoms or any(atom.op not in (Op.GE, Op.EQ) for atom in atoms):
            return self.size(size).ne(0)
        tests = map(self._comparison, sorted(atoms, key=self.varies))
        return functools.reduce(lambda a, b: Value.__and__(*matched(a, b)), tests)

    def _comparison(self, atom: Sym) -> Value:
        """Where a test steps evenly with the lane, one int32 is compared with constants."""
        predicate, lane = "sge" if atom.op is Op.GE else "eq", self.lane
        steps = None if lane is None else access.lane_offsets(access.undivided(atom, lane), lane)
        if not steps or max(map(abs, steps[1])) >= _FAR:
            return self.size(atom.tested).compare(predicate, 0)
        start = self.size(steps[0]).max(-_FAR).min(_FAR).convert("trunc", I32)
        limits = self.f.vector([start.like(-offset) for offset in steps[1]])
        return start.splat(self.width).compare(predicate, limits)

    def value(self, expr: Expr) -> Value:
        known = self.known.get(expr)
        if known is None:
            known = self.known[expr] = self._value(expr)
        return known

    def _value(self, expr: Expr) -> Value:
        op, kind = expr.op, register_type(expr.dtype)
        if op is Op.CONST:
            bits = int.from_bytes(expr.bits, "little")
            return self.f.constant(kind, float(expr.value) if kind.is_float else bits)
        if op in (Op.INDEX, Op.TEST):
            return (self.size if op is Op.INDEX else self.test)(expr.size)
        if op is Op.LOAD:
            return self._load(expr)
        if op is Op.GUARD:
            return self._guard(expr)
        if op is Op.REDUCE:
            return self.reduce([expr])[0]
        if op is Op.FAIL:
            return self._fail(expr)
        if op is Op.CAST and (number := rounding.without_narrowing(expr)) is not None:
            return self.value(number)
        first, *rest = matched(*map(self.value, expr.operands))
        source = expr.operand_type
        if self._needs_expansion(expr) and (simpler := maths.expand(expr)) is not None:
            self._expanding.add(expr)
            result = self.value(simpler).splat(first.type.lanes)
            self._expanding.remove(expr)
            return result
        if op is Op.CAST:
            return cast(first, source, expr.dtype)
        if op is Op.BITCAST:
            return first.convert("bitcast", kind.vector(first.type.lanes))
        if op is Op.SELECT:
            return first.select(*rest)
        if op in (Op.DIV, Op.REM) and source in INTEGERS and self.mask and self.varies(expr):
            (divisor,) = rest
            rest = [self.mask.select(divisor, 1)]  # A lane that is off must not trap.
        return scalars.apply(op, source, first, *rest)

    def _needs_expansion(self, expr: Expr) -> bool:
        if expr.op is not Op.CAST:
            return (expr.op in TRANSCENDENTALS or expr.op is Op.REM) and expr not in self._expanding
        types = {expr.dtype, expr.source.dtype}
        return bool(types & NARROW) and not (types == {F16, F32} and self.cpu.converts_float16)

    def _result(self, expr: Expr) -> Variable:
        kind = register_type(expr.dtype).vector(self.width if self.varies(expr) else 1)
        return self.f.variable(self.f.constant(kind, 0))

    def _padded_load(self, expr: Expr) -> Value | None:
        """A vector that may lie partly or wholly in padding, read without a branch.

        Across branches, LLVM holds every tap of a window until the last is loaded, and so spills.
        """
        condition, element, fill = expr.condition, expr.then, expr.otherwise
        if element.op is not Op.LOAD or fill.op is not Op.CONST or element.dtype == BOOL:
            return None
        if len(loads(element)) > 1 or (near := self._neighbours(element)) is None:
            return None
        start, offsets = near
        low = min(offsets)
        pointer, mask = self.pointer(element, start + low), self.mask
        for part in self._conjuncts(condition):
            if self.varies(part):
                mask = self.value(part) if mask is None else self.value(part) & mask
            else:
                padding = self.f.filled(fill.bits, max(offsets) - low + 1)
                pointer = self.value(part).select(pointer, padding)
        filled, picks = self.value(fill).splat(self.width), [offset - low for offset in offsets]
        return vectors.load_picked(pointer, picks, mask, filled, self.cpu)

    def _conjuncts(self, condition: Expr) -> list[Expr]:
        """Its tests of the lanes, which the rows of a window share, apart from the others."""
        terms = sizes.monomials_of(condition.size) if condition.op is Op.TEST else {}
        if len(terms) != 1:
            return [condition]
        (atoms,) = terms
        parts = ([a for a in atoms if self.varies(a) == side] for side in (True, False))
        return [holds(sizes.product(part)) for part in parts if part]

    def _guard(self, expr: Expr) -> Value:
        if (padded := self._padded_load(expr)) is not None:
            return padded
        condition, result = expr.condition, self._result(expr)
        self.value(condition)  # So that both sides can use its parts.
        for side in self.branch(condition):
            value = self.value(expr.then if side else expr.otherwise).splat(result.type.lanes)
            if self.varies(condition):
                assert self.mask is not None
                value = self.mask.select(value, result.get())
            result.set(value)
        return result.get()

    def _fail(self, expr: Expr) -> Value:
        assert isinstance(expr.message, int), "lowering numbers the messages"
        lane: Value | int = 0
        if self.mask is not None:
            lane = self.f.intrinsic("cttz", vectors.lane_bits(self.mask), self.f.constant(I1, 0))
        details = map(self.size, expr.details)
        self.report(expr.message, [x.lane(lane) if x.type.lanes > 1 else x for x in details])
        return self._result(expr).get()

    def report(self, number: int, details: list[Value]) -> None:
        """The first failure wins, so that its details are not mixed with another thread's."""
        status = self.context.at(abi.STATUS, I64)
        pair = self.f.emit(I64, f"cmpxchg {status}, i64 0, i64 {number} monotonic monotonic")
        with self.f.when(self.f.emit(I1, f"extractvalue {{i64, i1}} {pair.text}, 1")):
            for position, detail in enumerate(details):
                self.f.store(detail, self.context, abi.DETAILS + position)

    @abstractmethod
    def reduce(self, reductions: Sequence[Expr]) -> list[Value]:
        """Reductions of one kind over the same axes, in one nest of loops."""

    def serial_loop(self, var: Sym, stop: Size, unroll: bool) -> Iterator[None]:
        if unroll and isinstance(stop, int):
            for number in range(stop):
                with self._binding(var, self.size(number)):
                    yield
        else:
            with self.scope():
                end = self.size(stop)
            with self.f.loop(0, end) as index, self._binding(var, index):
                yield

    @contextmanager
    def _binding(self, var: Sym, value: Value) -> Iterator[None]:
        with self.scope():
            self.known[var] = value
            yield

    def pointer(self, element: Expr, offset: Size | None = None) -> Value:
        buffer, kind = element.tensor, memory_type(element.dtype)
        if buffer.scope == "private" and buffer not in self.pointers:
            self.pointers[buffer] = self.f.stack(kind, max(buffer.size, 1))
        return self.pointers[buffer].at(
            self.size(address(element) if offset is None else offset), kind
        )

    def _load(self, element: Expr) -> Value:
        kind = memory_type(element.dtype)
        if not self.varies(address(element)):
            value = self.f.load(kind, self.pointer(element))
        else:
            value = self._load_vector(element, kind.vector(self.width))
        value = value.splat(self.width if self.varies(element) else 1)
        return value.ne(0) if element.dtype == BOOL else value

    def _load_vector(self, element: Expr, kind: Type) -> Value:
        zero = self.f.constant(kind, 0)
        if near := self._neighbours(element):
            start, offsets = near
            pointer = self.pointer(element, start)
            return vectors.load_picked(pointer, offsets, self.mask, zero, self.cpu)
        step, start = self._lane_stride(element)
        if step is not None and sizes.bounds(step) == (0, 1):  # It may or may not be a broadcast.
            result, first = self.f.variable(zero), self.pointer(element, start)
            for moves in self.f.branch(self.test(step)):
                if moves:
                    result.set(vectors.load(first, self.mask, zero, self.cpu))
                else:
                    result.set(self.f.load(kind.vector(1), first).splat(self.width))
            return result.get()
        if step is not None and self.mask is None:
            # Since the Downfall fix, one gather takes several times as long as these loads.
            first, scalar, apart = self.pointer(element, start), kind.vector(1), self.size(step)
            return self.f.vector([self.f.load(scalar, first, apart * i) for i in range(self.width)])
        pointers = self._scattered(element)
        name = f"llvm.masked.gather.{kind.suffix}.{pointers.type.suffix}"
        return self.f.call(kind, name, pointers, vectors.alignment(zero), self._lanes_on(), zero)

    def _neighbours(self, element: Expr) -> tuple[Size, Sequence[int]] | None:
        """An address, and each lane's offset from it, if a few vectors hold all the lanes."""
        if self.lane is None or not self.varies(element):
            return None
        near = access.lane_offsets(address(element), self.lane)
        span = max(near[1]) - min(near[1]) if near else 0
        return near if 0 < span < _MAX_LOADS_TO_SHUFFLE * self.width else None

    def store(self, target: Expr, value: Value) -> None:
        if target.dtype == BOOL:
            value = value.convert("zext", I8.vector(value.type.lanes))
        if not self.varies(address(target)):
            self.f.store(value.lane(0) if value.type.lanes > 1 else value, self.pointer(target))
            return
        value = value.splat(self.width)
        step, start = self._lane_stride(target)
        if step == 1:
            vectors.store(value, self.pointer(target, start), self.mask, self.cpu)
            return
        places = self._scattered(target)
        mask = vectors.store_mask(value, self.mask, self.cpu) if self.mask else self._lanes_on()
        name = f"llvm.masked.scatter.{value.type.suffix}.{places.type.suffix}"
        self.f.call(VOID, name, value, places, vectors.alignment(value), mask)

    def _lane_stride(self, element: Expr) -> tuple[Size | None, Size]:
        """The distance between the lanes' elements if it is even, and the first lane's address."""
        assert self.lane is not None
        return sizes.split_linear(address(element), self.lane) or (None, 0)

    def _scattered(self, element: Expr) -> Value:
        step, start = self._lane_stride(element)
        if isinstance(step, int) and math.fabs(step * self.width) < 1 << 27:  # One gather, not two.
            offsets = self.f.lane_numbers(I32.vector(self.width)) * step
            return self.pointer(element, start).at(offsets, memory_type(element.dtype))
        return self.pointer(element)

    def _lanes_on(self) -> Value:
        return self.mask or self.f.constant(I1.vector(self.width), 1)


def _is_index(size: Size) -> bool:
    """Whether it counts elements, rather than holding data or some large factor."""
    reads = isinstance(size, Sym) and size.reads_memory
    return not reads and all(abs(factor) <= 1024 for factor in sizes.monomials_of(size).values())


def matched(*values: Value) -> list[Value]:
    lanes = max(value.type.lanes for value in values)
    return [value.splat(lanes) for value in values]
