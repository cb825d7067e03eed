"""`quantize=`: rounds a float model's weights, and the activations that they are multiplied by.

It needs no calibration data, since activations get a scale for each block in every run. The result
is spelled as a quantised file would be, and the passes after this one make it fast.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Value
from pliant.compiler.library.block_rounding import (
    Rounded,
    round_activations,
    round_to_int4,
    round_to_int8,
)
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.contractions import oriented
from pliant.compiler.passes.graph.tied_weights import are_equal, looks_up_rows
from pliant.compiler.passes.quantized.forms import dequantized
from pliant.compiler.passes.quantized.rewriting import (
    Rewriter,
    axes_in,
    computed,
    constant,
    content,
    is_known,
)
from pliant.kernels.base.dtypes import BF16, F16, F32, Array
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import Expr, loads, reduction, replace_loads
from pliant.kernels.ir.kernel import extent_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import Dequantized
from pliant.kernels.ir.sizes import Sym

_SHALLOWEST = 32  # A shorter sum gains nothing, and a model's first layer is its most sensitive.
_FEWEST_WEIGHTS = 1 << 12
_SMALLEST_TABLE = 1 << 16
_NARROWEST_TABLE = 96  # Tables of rotary angles are narrower than embeddings.
_ACTIVATION_BLOCKS = (64, 48, 32, 16)
_INT4_BLOCK = 32


def round_weights(module: Module, options: Options) -> Module:
    computes = (node for node in module.all_nodes() if isinstance(node, Compute))
    lookups = (e.tensor for node in computes for e in loads(node.body) if looks_up_rows(e))
    tables = [table for table in dict.fromkeys(lookups) if _is_embedding(table)]
    g = Rewriter("r")
    return g.rewrite(module, partial(_Rounder(options.quantize == "int4", tables).rewrite, g))


def _is_embedding(table: Value) -> bool:
    assert table.data is not None
    is_large = table.data.size >= _SMALLEST_TABLE and table.data.shape[1] >= _NARROWEST_TABLE
    return is_large and table.dtype in (F32, F16, BF16) and bool(np.isfinite(table.data).all())


class _Rounder:
    """Tables keep 8 bits, and so does an output layer that shares one: it is the most sensitive."""

    def __init__(self, to_int4: bool, tables: list[Value]) -> None:
        self.to_int4, self.tables = to_int4, tables
        self.rounded_tables: dict[Value, list[Value]] = {}
        self.rounded_weights: dict[Expr, list[Value]] = {}

    def rewrite(self, g: Rewriter, node: Compute) -> Compute:
        def from_table(element: Expr) -> Expr:
            if element.tensor not in self.tables or not looks_up_rows(element):
                return element
            levels, scales = self.table(g, element)
            row, _ = element.indices
            return (levels[element.indices].cast(F32) * scales[row, 0]).cast(element.dtype)

        if any(value in self.tables for value in node.inputs):
            node = replace(node, body=replace_loads(node.body, from_table))
        return self.product(g, node)

    def table(self, g: Rewriter, element: Expr) -> list[Value]:
        table = element.tensor
        if table not in self.rounded_tables:
            self.rounded_tables[table] = _constants(g, round_to_int8(table.data), element)
        return self.rounded_tables[table]

    def product(self, g: Rewriter, node: Compute) -> Compute:
        if node.body.dtype != F32 or (product := Contraction.of(node.body)) is None:
            return node
        for left, right in (product.left, product.right), (product.right, product.left):
            form = dequantized(g, right)
            weights = right if form is None else form.element()
            if is_known(weights) and not is_known(left) and _gains(node, product, left, weights):
                if form is None and (rounded := self.weights(g, right, product.depth)) is not None:
                    right = rounded
                elif form is None:
                    return node
                if dequantized(g, left) is None:
                    left = _rounded_activations(g, left, product.depth, self.block(product, form))
                return replace(node, body=reduction(Op.ADD, node.body.axes, left * right))
        return node

    def block(self, product: Contraction, form: Dequantized | None) -> int:
        """How many activations share a scale. It divides the weights' blocks, and the depth too."""
        depth = product.depth
        assert isinstance(depth.extent, int)
        if form is None and self.to_int4:
            return _INT4_BLOCK
        if form is not None and (own := form.block(depth)) and own < depth.extent:
            return own
        return next((n for n in _ACTIVATION_BLOCKS if depth.extent % n == 0), _INT4_BLOCK)

    def weights(self, g: Rewriter, right: Expr, depth: Sym) -> Expr | None:
        """None for weights that are not finite, which no level can stand for."""
        others = tuple(axis for axis in axes_in(right) if axis is not depth)
        if right not in self.rounded_weights:
            data = content(right, (*others, depth))
            if not np.isfinite(data).all():
                return None
            is_tied = any(are_equal(data, t.data) for t in self.tables if t.data is not None)
            to_int4 = self.to_int4 and not is_tied
            rounded = round_to_int4(data, _INT4_BLOCK) if to_int4 else round_to_int8(data)
            self.rounded_weights[right] = _constants(g, rounded, right)
        levels, scales, *zeros = self.rounded_weights[right]
        block = (*others, depth // _INT4_BLOCK if zeros else 0)
        centred = levels[*others, depth].cast(F32)
        if zeros:
            centred -= zeros[0][block].cast(F32)
        return computed(g, (*others, depth), centred * scales[block])[*others, depth]


def _constants(g: Rewriter, rounded: Rounded, source: Expr) -> list[Value]:
    parts: list[Array | None] = list(rounded)
    return [constant(g, part, source) for part in parts if part is not None]


def _gains(node: Compute, product: Contraction, left: Expr, weights: Expr) -> bool:
    """Whether the product has a tile, and weights enough to be worth rounding."""
    depth, axes = product.depth, tuple(axis for axis in node.axes if isinstance(axis, Sym))
    if depth not in weights.variables or oriented(_sum(product, left, weights), axes) is None:
        return False
    count = extent_of(axes_in(weights))
    return bool(depth.extent >= _SHALLOWEST and count >= _FEWEST_WEIGHTS)


def _sum(product: Contraction, left: Expr, right: Expr) -> Expr:
    return reduction(Op.ADD, (*product.taps, product.depth), left.apply(Op.MUL, right))


def _rounded_activations(g: Rewriter, left: Expr, depth: Sym, block: int) -> Expr:
    """Only where the depth is a whole dim of a tensor. A grouped convolution's stay float32."""

    def rounded(element: Expr) -> Expr:
        x, indices = element.tensor, element.indices
        if element.dtype != F32 or indices.count(depth) != 1:
            return element
        axis = indices.index(depth)
        if x.shape[axis] != depth.extent:
            return element
        return round_activations(g, x, axis, block)[indices]

    result: Expr = replace_loads(left, rounded)
    return result
