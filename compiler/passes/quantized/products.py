"""Turns a product of two dequantised operands into a product of their levels.

With weights w, the bytes themselves are multiplied, and the zero points are taken out afterwards:
sum((a - za) * (w - zw)) = sum(a * w) - zw * sum(a) - za * sum(w - zw).
"""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.graph import Compute
from pliant.compiler.library.quantization import SMALLEST_WEIGHT
from pliant.compiler.passes.fusion.contractions import oriented
from pliant.compiler.passes.quantized.forms import (
    dequantized,
    has_byte_levels,
    with_levels_as,
)
from pliant.compiler.passes.quantized.rewriting import (
    Rewriter,
    axes_in,
    computed,
    is_known,
    materialised,
    used_axes,
)
from pliant.kernels.base.dtypes import F32, I8, I16, I32, DType, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import for_every_choice
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, reduction
from pliant.kernels.ir.kernel import extent_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import BYTES, Dequantized, is_zero
from pliant.kernels.ir.sizes import Sym

_LONGEST_EXACT_SUM = (2**31 - 1) // 255**2


def integer_product(g: Rewriter, node: Compute, byte: DType) -> Compute:
    """`byte` is the type that activations should have. A product that stays float32 gets a note."""
    factors = node.body.element.operands
    a, b = sorted((dequantized(g, factor) for factor in factors), key=_is_weight)
    if b is None or _is_weight(a) or (a is None and not _is_weight(b)):
        return node
    obstacle = "its activations are not quantised" if a is None else _obstacle(a, b, node.body)
    if a is None or obstacle:
        if node.body.dtype != F32:
            return node
        left, right = (_with_packed_weights(g, factor) for factor in factors)
        body = reduction(Op.ADD, node.body.axes, left.apply(Op.MUL, right))
        return replace(node, body=body, note=f"runs in float32, since {obstacle}")
    if is_known(b.element()) and isinstance(extent_of(node.body.axes), int):
        total = _with_weights(g, node, a, b, byte)
    else:
        total = computed(g, node.axes, _sum(node, _centred(a), _centred(b)))[node.axes]
    if node.body.dtype == I32:
        return replace(node, body=total)
    scale = a.scale * b.scale
    total = computed(g, node.axes, total)[node.axes]
    return replace(node, body=total.cast(F32) * _folded(g, scale))


def _is_weight(form: Dequantized | None) -> bool:
    return form is not None and is_known(for_every_choice(form.element()))


def _obstacle(a: Dequantized, b: Dequantized, product: Expr) -> str:
    """Why integers cannot give the product. `b` is its weights, if they are quantised."""
    for form, name in (a, "activations"), (b, "weights" if _is_weight(b) else "activations"):
        padded = form.inside.variables if form.inside is not None else ()
        if form.levels.dtype not in BYTES:
            return f"its {name} are {dtype_name(form.levels.dtype)}"
        if not has_byte_levels(form):
            return f"the zero point of its {name} is not one of their levels"
        if form.varies_along(*product.axes, *padded):
            return f"the scale or zero point of its {name} changes along the sum"
    if product.dtype == F32 and sizes.bounds(extent_of(product.axes))[1] > _LONGEST_EXACT_SUM:
        return f"its sum may have over {_LONGEST_EXACT_SUM} terms, which could overflow int32"
    return ""


def _with_packed_weights(g: Rewriter, factor: Expr) -> Expr:
    """Small weights are left to be folded."""
    form = dequantized(g, factor)
    is_large = estimate(extent_of(axes_in(for_every_choice(factor)))) >= SMALLEST_WEIGHT
    return form.element() if form and _is_weight(form) and is_large else factor


def _with_weights(g: Rewriter, node: Compute, a: Dequantized, w: Dequantized, byte: DType) -> Expr:
    summed, axes = node.body.axes, tuple(axis for axis in node.axes if isinstance(axis, Sym))
    is_tiled = oriented(_sum(node, _levels(a), _levels(w)), axes) is not None
    if is_tiled:
        a, w = with_levels_as(g, a, byte), with_levels_as(g, w, I8)
    # Without a tile, as in a depthwise filter, the weights are few and may as well be centred.
    # Each fills a lane, so that the multiplication of int16 reads it straight from memory.
    weights = _levels(w) if is_tiled else materialised(g, _centred(w).cast(I32)).cast(I16)
    total = computed(g, node.axes, _sum(node, _levels(a), weights))[node.axes]
    if is_tiled and not is_zero(w.zero):
        rows = used_axes(node.axes, _levels(a))
        sums = computed(g, rows, reduction(Op.ADD, summed, _levels(a).cast(I32)))
        total -= sums[rows] * _folded(g, w.zero.cast(I32))
    if not is_zero(a.zero):
        weight_sums = materialised(g, reduction(Op.ADD, summed, _centred(w).cast(I32)))
        total -= _folded(g, weight_sums * a.zero.cast(I32))
    return total


def _sum(node: Compute, left: Expr, right: Expr) -> Expr:
    return reduction(Op.ADD, node.body.axes, left.cast(I32).apply(Op.MUL, right.cast(I32)))


def _levels(form: Dequantized) -> Expr:
    return form.padded(form.levels, form.zero)


def _centred(form: Dequantized) -> Expr:
    if is_zero(form.zero):
        return _levels(form)
    return form.padded(form.levels.cast(I16) - form.zero.cast(I16), 0)


def _folded(g: Rewriter, expr: Expr) -> Expr:
    return materialised(g, expr) if is_known(expr) else expr
