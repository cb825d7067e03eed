"""Computes expressions over constants with numpy, at compile time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pliant.kernels.base.dtypes import (
    BOOL,
    F32,
    F64,
    FLOATS,
    I64,
    INTEGERS,
    STRING,
    Array,
    DType,
    widened,
)
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, neutral
from pliant.kernels.ir.kernel import extent_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import walk

_PRODUCTS_PER_WRITE = 256  # Roughly what a BLAS does while numpy writes one element.
_DEEPEST_FLOAT32_PRODUCT = 1024  # The most terms that a microkernel sums in one call by default.


class NotConstantError(Exception):
    """The expression would make the run fail, so it is left for the run."""


def evaluate(expr: Expr, axes: Sequence[Size], data_of: Callable[[Any], Array]) -> Array:
    """The array of `expr` over `axes`, where an int stands for a dim of 1.

    Where the expression only picks elements at regular steps, the result is a view.
    """
    with np.errstate(all="ignore"):
        evaluator = _Evaluator(axes, data_of)
        return np.broadcast_to(evaluator.value(expr), evaluator.shape)


class _Evaluator:
    """Every array has one dim per axis, of length 1 where it does not vary."""

    def __init__(self, axes: Sequence[Size], data_of: Callable[[Any], Array]) -> None:
        self.axes = tuple(axes)
        self.shape: tuple[Any, ...] = tuple(a.extent if isinstance(a, Sym) else 1 for a in axes)
        self.data_of = data_of
        self.known: dict[Any, Any] = {}

    def value(self, term: Any) -> Any:
        if not isinstance(term, Sym | Expr):
            return np.int64(term)
        if term not in self.known:
            self.known[term] = self.size(term) if isinstance(term, Sym) else self.element(term)
        return self.known[term]

    def size(self, size: Sym) -> Any:
        if size.op is Op.VAR:
            dim = self.axes.index(size)
            shape = [n if i == dim else 1 for i, n in enumerate(self.shape)]
            return np.arange(self.shape[dim], dtype=I64).reshape(shape)
        if size.op is Op.SUM:
            return sum(math.prod(map(self.value, m), start=np.int64(f)) for m, f in size.args)
        return np.asarray(_ON_SIZES[size.op](*map(self.value, size.args)), I64)

    def element(self, expr: Expr) -> Any:
        op = expr.op
        if op is Op.CONST:
            return expr.value
        if op is Op.LOAD:
            return self.load(self.data_of(expr.tensor), expr.indices)
        if op is Op.REDUCE:
            return self.reduce(expr.kind, expr.axes, expr.element)
        if op is Op.GUARD and (taken := self.value(expr.condition)).all() == taken.any():
            return self.value(expr.then if taken.all() else expr.otherwise)
        if op is Op.FAIL:
            raise NotConstantError
        stored = I64 if expr.dtype == STRING else expr.dtype
        if op in (Op.CAST, Op.BITCAST):
            source = np.asarray(self.value(expr.source))
            return _cast(source, stored) if op is Op.CAST else source.view(stored)
        args = [np.asarray(self.value(operand)) for operand in expr.operands]
        function = _truncated_division if op is Op.DIV and stored in INTEGERS else _ON_ELEMENTS[op]
        return np.asarray(function(*args)).astype(stored, copy=False)

    def load(self, data: Array, indices: Sequence[Size]) -> Any:
        if data.size == 0:  # Only the side of a guard that is not taken reads an empty tensor.
            return np.zeros((), data.dtype)
        if all(sizes.in_range(index, n) == 1 for index, n in zip(indices, data.shape)):
            steps = sizes.monomials_of(sizes.dot(indices, data.strides))
            start = steps.pop((), 0)
            if all(len(monomial) == 1 and monomial[0].is_axis for monomial in steps):
                strides = [steps.get((a,), 0) if isinstance(a, Sym) else 0 for a in self.axes]
                shape = [n if step else min(n, 1) for n, step in zip(self.shape, strides)]
                return _strided(data, start, shape, strides)
        return data[tuple(np.clip(self.value(i), 0, n - 1) for i, n in zip(indices, data.shape))]

    def reduce(self, kind: Op, axes: tuple[Sym, ...], element: Expr) -> Any:
        if factors := _factors(kind, element):
            return self.contract(axes, factors)
        elements = evaluate(element, self.axes + axes, self.data_of)
        dims = tuple(range(len(self.axes), elements.ndim))
        initial = neutral(kind, element.dtype).value
        if not summation.may_drift(kind, element.dtype, extent_of(axes)):
            return _ON_ELEMENTS[kind].reduce(elements, dims, element.dtype, initial=initial)
        # numpy only sums pairwise along an axis that is contiguous.
        rows = np.ascontiguousarray(elements).reshape(*self.shape, -1)
        return rows.sum(axis=-1)

    def contract(self, axes: tuple[Sym, ...], factors: Sequence[Expr]) -> Any:
        """A sum of products, without an array of all of them."""
        inner, kept = _Evaluator(self.axes + axes, self.data_of), len(self.axes)
        operands: list[Any] = []
        for factor in factors:
            array = np.array(inner.value(factor), copy=None, ndmin=len(inner.axes))
            whole = np.broadcast_to(array, array.shape[:kept] + inner.shape[kept:])
            operands += whole, range(whole.ndim)
        is_long = summation.may_drift(Op.ADD, F32, extent_of(axes), _DEEPEST_FLOAT32_PRODUCT)
        total = np.einsum(*operands, range(kept), optimize=True, dtype=F64 if is_long else F32)
        return np.asarray(total, F32)


def _factors(kind: Op, element: Expr) -> tuple[Expr, ...]:
    is_contraction = kind is Op.ADD and element.op is Op.MUL and element.dtype == F32
    return (element.left, element.right) if is_contraction else ()


def effort(expr: Expr, axes: Sequence[Size]) -> Size:
    """About how much `evaluate` has to do, in elements written."""
    count = sizes.product(axis.extent for axis in axes if isinstance(axis, Sym))
    summed = {term for term in walk(expr) if term.op is Op.VAR}.difference(axes)
    every = count * sizes.product(axis.extent for axis in summed)
    if expr.op is not Op.REDUCE or not (factors := _factors(expr.kind, expr.element)):
        return every
    operands = (effort(f, tuple(f.variables | set(expr.axes))) for f in factors)
    return count + sizes.total(operands) + every // _PRODUCTS_PER_WRITE


def _strided(data: Array, start: int, shape: list[int], strides: list[int]) -> Array:
    # as_strided takes only numpy's own types.
    as_strided = np.lib.stride_tricks.as_strided
    bits = data.view(f"u{data.itemsize}")
    first = as_strided(bits, (2,), (start,))[1:]
    return as_strided(first, shape, strides, writeable=False).view(data.dtype)


def _fma(a: Array, b: Array, c: Array) -> Any:
    """A product of float32 values is exact in float64. Integers wrap in their own type."""
    return (a.astype(F64) if a.dtype in FLOATS else a) * b + c


def _truncated_division(dividend: Array, divisor: Array) -> Any:
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _cast(array: Array, dtype: DType) -> Array:
    wide = array.astype(widened(array.dtype), copy=False)
    if wide.dtype in FLOATS and dtype in INTEGERS and dtype.itemsize < 4:
        wide = wide.astype(np.int32)  # As generated code does, so that both wrap alike.
    return wide.astype(dtype, copy=False)


_ON_SIZES: dict[Op, Callable[..., Any]] = {
    Op.FLOORDIV: lambda a, b: a // np.maximum(b, 1),
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.GE: lambda a: a >= 0,
    Op.EQ: lambda a: a == 0,
    Op.SELECT: np.where,
    Op.BROADCAST: lambda *dims: functools.reduce(lambda a, b: np.where(a == 1, b, a), dims),
    Op.DATA: lambda a: a,
}
_ON_ELEMENTS: dict[Op, Any] = {
    Op.INDEX: lambda a: a,
    Op.TEST: lambda a: a.astype(BOOL),
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.REM: np.fmod,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.SELECT: np.where,
    Op.GUARD: np.where,
    Op.FMA: _fma,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.RINT: np.rint,
    Op.POW: np.pow,
    Op.EXP: np.exp,
    Op.EXP_FLUSH: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ASIN: np.asin,
    Op.ACOS: np.acos,
    Op.ATAN: np.atan,
    Op.SINH: np.sinh,
    Op.COSH: np.cosh,
    Op.TANH: np.tanh,
    Op.ASINH: np.asinh,
    Op.ACOSH: np.acosh,
    Op.ATANH: np.atanh,
    Op.ERF: np.vectorize(math.erf, otypes=[np.float64]),
}
