"""The expressions that quantise and dequantise, taken apart."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Compute, Node, Value
from pliant.compiler.library.casts import clamped_integer
from pliant.compiler.passes.quantized.rewriting import body_at, is_known, simplified
from pliant.kernels.base.dtypes import F32, I8, I16, NARROW_INTEGERS, U8, U16, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, guard, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import substitute, walk

BYTES = frozenset([I8, U8])
LEVEL_TYPES = BYTES | NARROW_INTEGERS | {I16, U16}


@dataclass(frozen=True)
class Dequantized:
    """(levels - zero) * scale, in float32. With a `table`, table[levels] * scale."""

    levels: Expr
    zero: Expr
    scale: Expr
    table: Value | None = None

    @staticmethod
    def of(expr: Expr) -> Dequantized | None:
        if expr.dtype != F32:
            return None
        if expr.op is Op.GUARD:
            inner = Dequantized.of(expr.then)
            is_padded = expr.otherwise is expr.like(0) and inner is not None
            return inner._padded(expr.condition) if inner and is_padded else None
        if expr.op is not Op.MUL:
            return _unscaled(expr)
        for centred, scale in (expr.left, expr.right), (expr.right, expr.left):
            if (form := _unscaled(centred)) and _is_parameter(scale, form.levels):
                return replace(form, scale=scale)
        return None

    def _padded(self, condition: Expr) -> Dequantized | None:
        """The padding is the zero point, and so stands for 0."""
        zero = self.integer_zero()
        if zero is None or self.table is not None or condition.op is not Op.TEST:
            return None

        def safe(part: Expr) -> Expr:
            is_safe = part.variables.isdisjoint(condition.variables)
            return part if is_safe else guard(condition, part, 0)

        return Dequantized(guard(condition, self.levels, safe(zero)), safe(zero), safe(self.scale))

    def element(self) -> Expr:
        if self.table is not None:
            return self.table[self.levels.as_index()] * self.scale
        wide = self.levels.cast(F32)
        return (wide if is_zero(self.zero) else wide - self.zero.cast(F32)) * self.scale

    def integer_zero(self) -> Expr | None:
        """The zero point as a level, if it is one."""
        zero, dtype = simplified(self.zero), self.levels.dtype
        if zero.op is Op.CONST and const(zero.value, dtype).value == zero.value:
            return const(zero.value, dtype)
        return zero if zero.dtype == dtype else None

    def block(self, depth: Sym) -> int | None:
        """The longest runs along `depth`, from 0 on, that share their scale and zero point."""
        parameters = self.scale, self.zero
        divisors = [
            term.divisor
            for term in walk(parameters)
            if term.op is Op.FLOORDIV and depth in term.variables and isinstance(term.divisor, int)
        ]
        if not divisors:
            is_whole = all(depth not in part.variables for part in parameters)
            return depth.extent if is_whole and isinstance(depth.extent, int) else None
        for size in (n for n in range(min(divisors), 1, -1) if min(divisors) % n == 0):
            number = sizes.axis("block", sizes.ceildiv(depth.extent, size))
            within = sizes.axis("within", size)
            parts = substitute(parameters, {depth: number * size + within})
            if all(within not in part.variables for part in parts):
                return size
        return None

    @property
    def is_weight(self) -> bool:
        return is_known(self.element())


def _unscaled(expr: Expr) -> Dequantized | None:
    one = const(1, F32)
    if expr.op is Op.CAST and expr.source.dtype in LEVEL_TYPES and expr.source.op is Op.LOAD:
        return Dequantized(expr.source, const(0, expr.source.dtype), one)
    if expr.op is Op.SUB and expr.left.op is Op.CAST and (form := _unscaled(expr.left)):
        zero = expr.right.source if expr.right.op is Op.CAST else expr.right
        return replace(form, zero=zero) if _is_parameter(zero, form.levels) else None
    if expr.op is Op.LOAD and expr.tensor.data is not None and expr.tensor.shape == (16,):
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
    is_smaller = sizes.estimate(element.tensor.size) < sizes.estimate(levels.tensor.size)
    return is_smaller and element.variables <= levels.variables


def is_zero(expr: Expr) -> bool:
    return expr.op is Op.CONST and bool(expr.value == 0)


def dequantizes(node: Node | None) -> bool:
    return isinstance(node, Compute) and node.body.op is not Op.GUARD and bool(_form(node))


def _form(node: Compute) -> Dequantized | None:
    return Dequantized.of(node.body)


def inlined(g: Graph, expr: Expr) -> Expr:
    """`expr`, reading levels where it read their dequantised values."""

    def rule(element: Expr) -> Expr:
        node = g.producers.get(element.tensor)
        is_inlined = isinstance(node, Compute) and dequantizes(node)
        return (
            body_at(node, element.indices) if isinstance(node, Compute) and is_inlined else element
        )

    result: Expr = replace_loads(expr, rule)
    return result


def dequantized(g: Graph, expr: Expr) -> Dequantized | None:
    """The form of an operand, with parameters that are the same everywhere as single numbers."""
    form = Dequantized.of(inlined(g, expr))
    return form and replace(form, zero=simplified(form.zero), scale=simplified(form.scale))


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
