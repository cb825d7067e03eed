"""The expression that turns quantised levels into numbers, taken apart."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pliant.kernels.base.dtypes import F32, I8, I16, I32, NARROW_INTEGERS, U8, U16
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, Tensor, const, guard
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import substitute, walk

BYTES = frozenset([I8, U8])
LEVEL_TYPES = BYTES | NARROW_INTEGERS | {I16, U16}
TABLE_SIZE = 16


@dataclass(frozen=True)
class Dequantized:
    """(levels - zero) * scale, in the scale's type. With a `table`, table[levels] * scale.

    Where `inside` is false, the levels are padding and must not be read. They count as `zero`.
    An integer product centres its operands in this way too, with a scale of 1.
    """

    levels: Expr
    zero: Expr
    scale: Expr
    table: Tensor | None = None
    inside: Expr | None = None

    @staticmethod
    def of(expr: Expr) -> Dequantized | None:
        if expr.dtype not in (F32, I16, I32):
            return None
        if expr.op is Op.CAST and (expr.dtype, expr.source.dtype) == (I32, I16):
            form = Dequantized.of(expr.source)
            return form and replace(form, scale=expr.like(1))
        if expr.op is Op.GUARD:
            form = Dequantized.of(expr.then)
            is_padded = expr.otherwise is expr.like(0) and expr.condition.op is Op.TEST
            if form is None or form.inside is not None or not is_padded:
                return None
            return replace(form, inside=expr.condition)
        if expr.op is not Op.MUL or expr.dtype != F32:
            return _unscaled(expr)
        for centred, scale in (expr.left, expr.right), (expr.right, expr.left):
            if (form := _unscaled(centred)) and _is_parameter(scale, form.levels):
                return replace(form, scale=scale)
        return None

    def element(self) -> Expr:
        if self.table is not None:
            centred = self.table[self.levels.as_index()]
        else:
            centred = self.levels.cast(self.scale.dtype)
            if not is_zero(self.zero):
                centred -= self.zero.cast(centred.dtype)
        return self.padded(centred * self.scale, 0)

    def padded(self, part: Expr, fill: Expr | int) -> Expr:
        return part if self.inside is None else guard(self.inside, part, fill)

    def parts(self) -> tuple[Expr, Expr, Expr]:
        return self.levels, self.zero, self.scale

    def at(self, index: dict[Sym, sizes.Size]) -> Dequantized:
        levels, zero, scale, inside = substitute((*self.parts(), self.inside), index)
        return Dequantized(levels, zero, scale, self.table, inside)

    def varies_along(self, *axes: Sym) -> bool:
        """Whether its scale or its zero point does."""
        return not (self.zero.variables | self.scale.variables).isdisjoint(axes)

    def block(self, depth: Sym) -> int | None:
        """The longest runs along `depth`, from 0 on, that share their scale and zero point."""
        if not self.varies_along(depth):
            return depth.extent if isinstance(depth.extent, int) else None
        divisors = [
            term.divisor
            for term in walk((self.scale, self.zero))
            if term.op is Op.FLOORDIV and depth in term.variables and isinstance(term.divisor, int)
        ]
        longest = min(divisors, default=1)
        for size in (n for n in range(longest, 1, -1) if longest % n == 0):
            number = sizes.axis("block", sizes.ceildiv(depth.extent, size))
            within = sizes.axis("within", size)
            if not self.at({depth: number * size + within}).varies_along(within):
                return size
        return None


def _unscaled(expr: Expr) -> Dequantized | None:
    one = expr.like(1)
    if expr.op is Op.CAST and expr.source.dtype in LEVEL_TYPES and expr.source.op is Op.LOAD:
        return Dequantized(expr.source, const(0, expr.source.dtype), one)
    if expr.op is Op.SUB and expr.left.op is Op.CAST and (form := _unscaled(expr.left)):
        zero = expr.right.source if expr.right.op is Op.CAST else expr.right
        return replace(form, zero=zero) if _is_parameter(zero, form.levels) else None
    if expr.op is Op.LOAD and expr.dtype == F32 and expr.tensor.shape == (TABLE_SIZE,):
        (index,) = expr.indices
        if isinstance(index, Sym) and index.op is Op.DATA and index.source.op is Op.CAST:
            levels = index.source.source
            if levels.op is Op.LOAD and levels.dtype.name == "uint4":
                return Dequantized(levels, const(0, levels.dtype), one, expr.tensor)
    return None


def _is_parameter(expr: Expr, levels: Expr) -> bool:
    """Whether it is one number, or is read from a tensor that is smaller than the levels."""
    element = expr.source if expr.op is Op.CAST else expr
    if element.op is not Op.LOAD:
        return element.op is Op.CONST
    is_smaller = estimate(element.tensor.size) < estimate(levels.tensor.size)
    return is_smaller and element.variables <= levels.variables


def is_zero(expr: Expr) -> bool:
    return expr.op is Op.CONST and bool(expr.value == 0)
