"""Makes a quantised graph compute on its levels, so that what lies between kernels stays narrow.

Dequantising moves down into whatever reads its result, and a product of two dequantised operands
becomes one of integers. Quantising moves up through what only moves or compares elements.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from pliant.compiler.ir.graph import Compute, Module
from pliant.compiler.library.quantization import SMALLEST_WEIGHT
from pliant.compiler.options import Options
from pliant.compiler.passes.quantized.forms import (
    Quantized,
    dequantized,
    dequantizer,
    has_byte_levels,
    inlined,
    with_levels_as,
)
from pliant.compiler.passes.quantized.products import integer_product
from pliant.compiler.passes.quantized.requantize import Requantizer, over_levels
from pliant.compiler.passes.quantized.rewriting import Rewriter, computed, is_known
from pliant.kernels.base.dtypes import F32, I8, DType
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import Dequantized, is_zero
from pliant.kernels.microkernels.dots import activation_type


def use_integer_arithmetic(module: Module, options: Options) -> Module:
    g = Rewriter("q")
    byte = I8 if options.target.device else activation_type(options.target.cpu)
    return g.rewrite(module, partial(_rewritten, g, Requantizer(g, byte), byte))


def _rewritten(g: Rewriter, requantizer: Requantizer, byte: DType, node: Compute) -> Compute:
    if Contraction.of(node.body) is not None:
        result = integer_product(g, node, byte)
        if result.body.op is not Op.REDUCE:
            requantizer.products.add(node.output)
        return result
    if node.body.op is Op.LOAD and node.body.tensor in requantizer.products:
        requantizer.products.add(node.output)
    body = _dequantizing(g, node, byte)
    if body is None and (form := Quantized.of(node.body)):
        body = requantizer.rewritten(form, node.axes)
    if body is None:
        body = node.body
    body = replace_loads(body, partial(_read_as_levels, g))
    return node if body is node.body else replace(node, body=body, is_reshape=False)


def _dequantizing(g: Rewriter, node: Compute, byte: DType) -> Expr | None:
    """The node as levels and a dequantisation, if it does no more than move or dequantise them."""
    form = dequantized(g, node.body)
    if form and is_known(form.element()):
        return form.element()
    if _only_casts(form):
        return None
    if form and node.body.op is Op.LOAD:
        levels = computed(g, node.axes, form.levels, node.is_reshape)
        return replace(form, levels=levels[node.axes]).element()
    if form and form.inside is None:
        # Every reader gets the type that products want, so that only that one is stored.
        if has_byte_levels(form) and not form.scale.variables:
            form = with_levels_as(g, form, byte)
        return form.element()
    if moved := over_levels(g, node.body):
        levels = computed(g, node.axes, moved.levels)
        return replace(moved, levels=levels[node.axes]).element()
    return None


def _only_casts(form: Dequantized | None) -> bool:
    return form is not None and is_zero(form.zero) and form.scale is form.scale.like(1)


def _read_as_levels(g: Rewriter, element: Expr) -> Expr:
    """Small weights are left to be folded, and plain casts to fusion."""
    form = dequantizer(g, element.tensor)
    if form is None:
        return element
    if is_known(form.element()):
        is_wanted = estimate(element.tensor.size) >= SMALLEST_WEIGHT
    else:
        is_wanted = element.dtype == F32 and not _only_casts(form)
    return inlined(g, element) if is_wanted else element
