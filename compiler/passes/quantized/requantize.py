"""Goes from levels to levels with as little arithmetic in floats as will do."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pliant.compiler.ir.graph import Compute, Concat, Value
from pliant.compiler.passes.quantized.forms import (
    Quantized,
    dequantized,
    dequantizer,
    flipped,
    inlined,
)
from pliant.compiler.passes.quantized.rewriting import (
    Rewriter,
    axes_in,
    computed,
    content,
    is_known,
    materialised,
)
from pliant.kernels.base.dtypes import F32, F64, I32, INTEGERS, DType
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, const, fail, fma, guard, neutral, reduction, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import Dequantized
from pliant.kernels.ir.rounding import nearest_level
from pliant.kernels.ir.sizes import Shape, Size

_CHOICES = {Op.SELECT: select, Op.GUARD: guard}
_ARITHMETIC = frozenset([Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.CAST])
_DEEPEST_SUM = 6  # In nodes.


def over_levels(g: Rewriter, expr: Expr, lowest: Expr | None = None) -> Dequantized | None:
    """If `expr` only picks among activations of one scale and zero point: their form, with levels
    that are picked in the same way. A constant of `lowest` stands for the lowest level.
    """
    leaves = _leaves(expr)
    forms = {leaf: dequantized(g, leaf) for leaf in leaves if leaf.op not in (Op.CONST, Op.FAIL)}
    first = next(iter(forms.values()), None)
    if first is None or first.table or first.inside is not None:
        return None
    if first.zero.variables or first.scale.variables or is_known(first.levels):
        return None
    if first.zero.dtype != first.levels.dtype:
        return None
    dtype, levels = first.levels.dtype, {expr.like(0): first.zero}
    if lowest is not None:
        levels[lowest] = const(limits(dtype).min, dtype)
    levels |= {e: fail(dtype, e.message, *e.details) for e in leaves if e.op is Op.FAIL}
    for leaf, form in forms.items():
        if form is not None and replace(form, levels=first.levels) == first:
            levels[leaf] = form.levels

    def picked(part: Expr) -> Expr:
        if part.op not in _CHOICES:
            return levels[part]
        return _CHOICES[part.op](part.condition, picked(part.then), picked(part.otherwise))

    is_whole = all(leaf in levels and levels[leaf].dtype == dtype for leaf in leaves)
    return replace(first, levels=picked(expr)) if is_whole else None


def _leaves(expr: Expr) -> list[Expr]:
    return [*_leaves(expr.then), *_leaves(expr.otherwise)] if expr.op in _CHOICES else [expr]


@dataclass(frozen=True)
class _Linear:
    """The sum of `offset` and of each term times its factor. Those are known, and in float64."""

    factors: dict[Expr, Expr]
    offset: Expr

    def times(self, factor: Expr) -> _Linear:
        return _Linear({t: f * factor for t, f in self.factors.items()}, self.offset * factor)

    def plus(self, other: _Linear) -> _Linear:
        shared = {t: f + other.factors[t] for t, f in self.factors.items() if t in other.factors}
        return _Linear(self.factors | other.factors | shared, self.offset + other.offset)


class Requantizer:
    """`products` are the values that scale an integer product, and views of those."""

    def __init__(self, g: Rewriter, byte: DType) -> None:
        self.g, self.byte = g, byte
        self.products: set[Value] = set()

    def rewritten(self, form: Quantized, axes: Shape) -> Expr | None:
        """A cheaper way to the levels that `form` gives, if there is one."""
        wanted = form.as_type(self.byte)
        levels = self.levels(wanted)
        if levels is None or wanted is form:
            return levels
        return flipped(computed(self.g, axes, levels)[axes])

    def levels(self, form: Quantized) -> Expr | None:
        g, source = self.g, form.source
        if source.op is not Op.LOAD:
            return None
        node = g.producers.get(source.tensor)
        if dequantizer(g, source.tensor):
            earlier = dequantized(g, source)
            return earlier.levels if earlier and form.undoes(earlier) else None
        if isinstance(node, Concat):
            parts = [self.tensor(form, part) for part in node.parts]
            return g.joined_like(node, parts)[source.indices]
        if isinstance(node, Compute) and node.body.op is Op.REDUCE and node.body.kind is Op.MAX:
            pool = g.inlined(source)
            earlier = over_levels(g, pool.element, neutral(Op.MAX, F32))
            if earlier and form.undoes(earlier) and earlier.levels.dtype.kind in "iu":
                return reduction(Op.MAX, pool.axes, earlier.levels)
        return self.from_sum(form)

    def tensor(self, form: Quantized, x: Value) -> Value:
        def element(*i: Size) -> Expr:
            levels = self.levels(replace(form, source=x[i]))
            return form.at(inlined(self.g, x[i])) if levels is None else levels

        return self.g.compute(x.shape, element)

    def from_sum(self, form: Quantized) -> Expr | None:
        """One multiply-add for each integer that goes in. A Relu or a Clip narrows the bounds.

        It rounds a little differently from a division, so it is kept for sums, whose own rounding
        no specification fixes.
        """
        bounds = [limit - form.zero for limit in (limits(form.dtype).min, limits(form.dtype).max)]
        source = self.expanded(form.source)
        while source.op in (Op.MIN, Op.MAX) and source.right.op is Op.CONST:
            with np.errstate(over="ignore"):
                level = np.rint(source.right.value / F32.type(form.scale))
            bounds[source.op is Op.MIN] = np.clip(level, *bounds)
            source = self.expanded(source.left)
        linear = self.linear(source, _DEEPEST_SUM)
        if linear is None or const(form.zero, form.dtype).value != form.zero:
            return None
        if len(linear.factors) < 2 and all(t.dtype not in (I32, F32) for t in linear.factors):
            return None
        linear = linear.times(const(1 / form.scale, F64))
        known = [part.cast(F32) for part in (linear.offset, *linear.factors.values())]
        numbers = [np.array(bounds), *(content(part, axes_in(part)) for part in known)]
        if not all(np.isfinite(array).all() for array in numbers):
            return None
        total, *factors = (materialised(self.g, part) for part in known)
        for term, factor in zip(linear.factors, factors):
            total = fma(term.cast(F32), factor, total)
        return nearest_level(total, const(form.zero, form.dtype), *map(total.like, bounds))

    def expanded(self, expr: Expr) -> Expr:
        """A load, as what computes that element, if that is one piece of arithmetic."""
        node = self.g.producers.get(expr.tensor) if expr.op is Op.LOAD else None
        is_arithmetic = isinstance(node, Compute) and node.body.op in _ARITHMETIC
        return self.g.inlined(expr) if is_arithmetic else expr

    def linear(self, expr: Expr, depth: int) -> _Linear | None:
        one, nothing = const(1, F64), const(0, F64)
        if is_known(expr):
            return _Linear({}, expr.cast(F64))
        if expr.op is Op.LOAD:
            inner = self.expanded(expr) if depth else expr
            found = None if inner is expr else self.linear(inner, depth - 1)
            is_product = expr.tensor in self.products
            return found or (_Linear({expr: one}, nothing) if is_product else None)
        if expr.op is Op.CAST and expr.source.dtype in INTEGERS and expr.source.op is Op.LOAD:
            return _Linear({expr.source: one}, nothing)
        if expr.op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
            return None
        left, right = self.linear(expr.left, depth), self.linear(expr.right, depth)
        if left is None or right is None:
            return None
        if expr.op in (Op.ADD, Op.SUB):
            return left.plus(right if expr.op is Op.ADD else right.times(-one))
        if not right.factors:
            return left.times(right.offset if expr.op is Op.MUL else 1 / right.offset)
        return right.times(left.offset) if expr.op is Op.MUL and not left.factors else None
