"""Finds what quantises and dequantises among a graph's computes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Compute, Value
from pliant.compiler.library.casts import clamped_integer
from pliant.compiler.passes.quantized.rewriting import Rewriter, simplified
from pliant.kernels.base.dtypes import F32, I8, U8, DType
from pliant.kernels.ir.expr import Expr, const, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import BYTES, LEVEL_TYPES, Dequantized

_SIGN_BIT = 0x80


def dequantizer(g: Graph, value: Value) -> Dequantized | None:
    """The form of the compute that gives `value`, if that only dequantises."""
    node = g.producers.get(value)
    form = Dequantized.of(node.body) if isinstance(node, Compute) else None
    return form if form and form.inside is None else None


def inlined(g: Rewriter, expr: Expr) -> Expr:
    """`expr`, reading levels where it read their dequantised values."""

    def rule(element: Expr) -> Expr:
        return g.inlined(element) if dequantizer(g, element.tensor) else element

    result: Expr = replace_loads(expr, rule)
    return result


def dequantized(g: Rewriter, expr: Expr) -> Dequantized | None:
    """The form of an operand, with parameters that are the same everywhere as single numbers."""
    form = Dequantized.of(inlined(g, expr))
    if form is None:
        return None
    zero, dtype = simplified(form.zero), form.levels.dtype
    if zero.op is Op.CONST and const(zero.value, dtype).value == zero.value:
        zero = const(zero.value, dtype)
    return replace(form, zero=zero, scale=simplified(form.scale))


def has_byte_levels(form: Dequantized) -> bool:
    """Whether its levels and its zero point are bytes of one type."""
    return form.levels.dtype in BYTES and form.zero.dtype == form.levels.dtype


def flipped(byte: Expr) -> Expr:
    """An int8 plus 128, as a uint8, or the other way round."""
    if byte.op is Op.CONST:
        return const(int(byte.value) ^ _SIGN_BIT, I8 if byte.dtype == U8 else U8)
    bits = byte.bitcast(U8) ^ _SIGN_BIT
    return bits.bitcast(I8) if byte.dtype == U8 else bits


def with_levels_as(g: Rewriter, form: Dequantized, dtype: DType) -> Dequantized:
    """The same numbers from the other type of byte, if its levels have not `dtype` already."""
    if form.levels.dtype == dtype:
        return form
    levels, zero = (
        _flipped_tensor(g, part.tensor)[part.indices] if part.op is Op.LOAD else flipped(part)
        for part in (form.levels, form.zero)
    )
    return replace(form, levels=levels, zero=zero)


def _flipped_tensor(g: Rewriter, x: Value) -> Value:
    if x.data is not None:
        return g.derived(x, "flipped", lambda data: (data.view(U8) ^ _SIGN_BIT).view(_other(x)))
    node = g.producers.get(x)
    if isinstance(node, Compute) and len(node.inputs) == 1:
        (source,) = node.inputs
        if source.dtype == _other(x) and source.shape == x.shape:
            if node.body is flipped(source[node.axes]):
                return source
    return g.compute(x.shape, lambda *i: flipped(x[i]))


def _other(x: Value) -> DType:
    return I8 if x.dtype == U8 else U8


@dataclass(frozen=True)
class Quantized:
    """round(source / scale) + zero, saturated to `dtype`, with one known scale and zero point."""

    source: Expr
    scale: float
    zero: int
    dtype: DType

    @staticmethod
    def of(expr: Expr) -> Quantized | None:
        if expr.op is not Op.CAST or expr.dtype not in LEVEL_TYPES:
            return None
        level = expr.source
        while level.op is Op.SELECT:
            level = level.then
        if level.dtype != F32 or clamped_integer(level, expr.dtype) is not expr:
            return None
        zero = level.like(0)
        if level.op is Op.ADD:
            level, zero = level.left, simplified(level.right)
        if level.op is not Op.RINT or level.operand.op is not Op.DIV:
            return None
        source, scale = level.operand.left, simplified(level.operand.right)
        if scale.op is not Op.CONST or zero.op is not Op.CONST or zero.value % 1:
            return None
        is_ordinary = 1e-30 < scale.value < 1e30
        form = Quantized(source, float(scale.value), int(zero.value), expr.dtype)
        return form if is_ordinary else None

    def at(self, source: Expr) -> Expr:
        """The same conversion of another number."""
        return clamped_integer((source / self.scale).apply(Op.RINT) + self.zero, self.dtype)

    def as_type(self, dtype: DType) -> Quantized:
        """To the other type of byte, if it is to bytes and not to those of `dtype`."""
        if self.dtype not in BYTES or self.dtype == dtype or abs(self.zero) > 255:
            return self
        return replace(self, dtype=dtype, zero=self.zero + (128 if dtype == U8 else -128))

    def undoes(self, form: Dequantized) -> bool:
        """Whether it gives back the levels of `form`."""
        parameters = const(self.zero, self.dtype), const(self.scale, F32)
        is_same = form.zero is parameters[0] and form.scale is parameters[1]
        return is_same and form.levels.dtype == self.dtype and parameters[0].value == self.zero
