"""`quantize=`: rounds a float model's weights, and the activations that they are multiplied by.

It needs no calibration data, since activations get a scale for each block in every run. The result
is spelled as a quantised file would be, and the passes after this one make it fast.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Value
from pliant.compiler.library.block_rounding import (
    Rounded,
    round_activations,
    round_to_int4,
    round_to_int8,
    spread_weights,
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
from pliant.kernels.ir.blocks import LONGEST_BLOCK
from pliant.kernels.ir.contraction import Contraction, choice_of, for_every_choice
from pliant.kernels.ir.expr import Expr, loads, reduction, replace_loads
from pliant.kernels.ir.kernel import extent_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import Dequantized, is_zero
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables, rewrite, substitute
from pliant.kernels.microkernels.dots import byte_dot

_SHALLOWEST = 32  # A shorter sum gains nothing, and a model's first layer is its most sensitive.
_FEWEST_WEIGHTS = 1 << 12
_SMALLEST_TABLE = 1 << 16
_NARROWEST_TABLE = 96  # Tables of rotary angles are narrower than embeddings.
_BLOCKS = (128, 64, 32, 48, 16)  # The first that divides the depth is taken.
_SPREAD_BLOCKS = (128, 64)
_INT4_BLOCK = 32


def round_weights(module: Module, options: Options) -> Module:
    computes = (node for node in module.all_nodes() if isinstance(node, Compute))
    lookups = (e.tensor for node in computes for e in loads(node.body) if looks_up_rows(e))
    tables = [table for table in dict.fromkeys(lookups) if _is_embedding(table)]
    g = Rewriter("r")
    return g.rewrite(module, _Rounder(g, options, tables).rewrite)


def _is_embedding(table: Value) -> bool:
    assert table.data is not None
    is_large = table.data.size >= _SMALLEST_TABLE and table.data.shape[1] >= _NARROWEST_TABLE
    return is_large and table.dtype in (F32, F16, BF16) and bool(np.isfinite(table.data).all())


class _Rounder:
    """Tables keep 8 bits, and so does an output layer that shares one: it is the most sensitive."""

    def __init__(self, g: Rewriter, options: Options, tables: list[Value]) -> None:
        self.g, self.to_int4, self.tables = g, options.quantize == "int4", tables
        # A CPU that multiplies bytes in two steps would overflow on weights of over 7 bits.
        targets = options.peers or [options.target]
        takes_two_steps = any(t.device is None and byte_dot(t.cpu).widen for t in targets)
        self.largest = 64 if takes_two_steps else 127
        self.rounded_tables: dict[Value, list[Value]] = {}
        self.rounded_weights: dict[tuple[Expr, bool], list[Value]] = {}

    def rewrite(self, node: Compute) -> Compute:
        def from_table(element: Expr) -> Expr:
            if element.tensor not in self.tables or not looks_up_rows(element):
                return element
            levels, scales = self.table(element.tensor)
            row, k = element.indices
            scale = scales[row, k // _table_block(element.tensor)]
            return (levels[row, k].cast(F32) * scale).cast(element.dtype)

        if any(value in self.tables for value in node.inputs):
            node = replace(node, body=replace_loads(node.body, from_table))
        return self.product(node)

    def table(self, table: Value) -> list[Value]:
        assert table.data is not None
        if table not in self.rounded_tables:
            rounded = round_to_int8(table.data, _table_block(table))
            self.rounded_tables[table] = _constants(self.g, rounded, table[0, 0])
        return self.rounded_tables[table]

    def product(self, node: Compute) -> Compute:
        if node.body.dtype != F32 or (product := Contraction.of(node.body)) is None:
            return node
        for left, chosen in (product.left, product.right), (product.right, product.left):
            right = for_every_choice(chosen)
            form = dequantized(self.g, right)
            weights = right if form is None else form.element()
            if is_known(weights) and not is_known(left) and _gains(node, product, left, weights):
                term = self.term(left, right, form, product.depth)
                if term is None:
                    return node
                return replace(node, body=substitute(_sum(product, *term), choice_of(chosen)))
        return node

    def term(
        self, left: Expr, right: Expr, form: Dequantized | None, depth: Sym
    ) -> tuple[Expr, Expr] | None:
        """Both factors, rounded. None if a weight is not finite, since no level stands for it."""
        g, block = self.g, _block_for(depth.extent)
        element = None if dequantized(g, left) else _whole_rows(left, depth)
        spreads = False
        if form is not None:
            own = form.block(depth) if form.varies_along(depth) else None
            block = min(own or block, LONGEST_BLOCK)
        else:
            others = tuple(axis for axis in axes_in(right) if axis is not depth)
            data = content(right, (*others, depth))
            if not np.isfinite(data).all():
                return None
            tied = next(
                (t for t in self.tables if t.data is not None and are_equal(data, t.data)), None
            )
            if tied is not None:
                parts, block = self.table(tied), _table_block(tied)
            else:
                block = _INT4_BLOCK if self.to_int4 else block
                spreads = element is not None and block in _SPREAD_BLOCKS
                parts = self.weights(right, data, block, spreads)
            levels, scales, *zeros = parts
            at = (*others, depth // block)
            centred = levels[*others, depth].cast(F32)
            if zeros:
                centred -= zeros[0][at].cast(F32)
            right = computed(g, (*others, depth), centred * scales[at])[*others, depth]
        if element is not None:
            axis = element.indices.index(depth)
            rounded = round_activations(g, element.tensor, axis, block, spreads)[element.indices]
            left = rewrite(left, replacements={element: rounded})
        return left, right

    def weights(self, source: Expr, data: Array, block: int, spreads: bool) -> list[Value]:
        if (source, spreads) not in self.rounded_weights:
            data = spread_weights(data, block) if spreads else data
            if self.to_int4:
                rounded = round_to_int4(data, block)
            else:
                rounded = round_to_int8(data, block, self.largest)
            self.rounded_weights[source, spreads] = _constants(self.g, rounded, source)
        return self.rounded_weights[source, spreads]


def _block_for(depth: Size) -> int:
    return next((block for block in _BLOCKS if depth % block == 0), _INT4_BLOCK)


def _table_block(table: Value) -> int:
    """Shorter than a row, since a lookup can share only the panels of a product in blocks."""
    return _block_for(table.shape[1] // 2 if table.shape[1] in _BLOCKS else table.shape[1])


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


def _whole_rows(left: Expr, depth: Sym) -> Expr | None:
    """The load that `left` is, apart from padding, if the depth is a whole dim of its tensor.

    A grouped convolution's is not, so its activations stay float32.
    """
    while left.op is Op.GUARD and is_zero(left.otherwise) and depth not in left.condition.variables:
        left = left.then
    if left.op is not Op.LOAD or left.indices.count(depth) != 1:
        return None
    axis = left.indices.index(depth)
    is_alone = depth not in free_variables(left.indices[:axis] + left.indices[axis + 1 :])
    return left if is_alone and left.tensor.shape[axis] == depth.extent else None
