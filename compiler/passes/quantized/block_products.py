"""Multiplies int8 activations with a scale for each block by quantised weights, as integers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from pliant.compiler.ir.graph import Compute, Module, Value
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.contractions import oriented
from pliant.compiler.passes.quantized.forms import dequantized
from pliant.compiler.passes.quantized.rewriting import Rewriter, is_known
from pliant.kernels.base.dtypes import F32, I8, I32
from pliant.kernels.ir.blocks import LONGEST_BLOCK, SHORTEST_BLOCK, BlockProduct
from pliant.kernels.ir.contraction import Contraction, for_every_choice
from pliant.kernels.ir.expr import Expr, reduce, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import is_zero
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables


def use_block_products(module: Module, options: Options) -> Module:
    g = Rewriter("b")
    return g.rewrite(module, partial(_rewritten, g))


def _rewritten(g: Rewriter, node: Compute) -> Compute:
    found = oriented(node.body, tuple(axis for axis in node.axes if isinstance(axis, Sym)))
    product = Contraction.of(found[0]) if found else None
    if product is None or node.body.dtype != F32 or not is_known(for_every_choice(product.right)):
        return node
    left, right = dequantized(g, product.left), dequantized(g, product.right)
    if left is None or right is None or right.table or left.levels.dtype != I8:
        return node
    size = left.levels.tensor.shape[-1] if left.levels.indices else 0
    if not isinstance(size, int) or not SHORTEST_BLOCK <= size <= LONGEST_BLOCK:
        return node
    blocks = BlockProduct.of_floats(
        product.left, right.element(), product.taps, product.depth, size
    )
    if blocks is None or not is_zero(left.zero):
        return node
    left = left.at({product.depth: blocks.block * size + blocks.within})
    *outer, last = left.levels.indices
    if last is not blocks.within or last in free_variables((*outer, left.scale, left.inside)):
        return node  # A block is not one whole row of the levels.
    sums = _row_sums(g, left.levels.tensor, outer, blocks.block, product.depth.extent)
    if sums is None:
        return node
    integers = replace(
        blocks,
        left=left.padded(left.levels, 0),
        left_scale=left.padded(left.scale, 0),
        left_sum=left.padded(sums[outer], 0),
    )
    return replace(node, body=integers.as_integers(), note="")


def _row_sums(g: Rewriter, levels: Value, at: list[Size], block: Sym, depth: Size) -> Value | None:
    """The sum of each block, without what lies past `depth` in a last one that is short."""
    *rows, size = levels.shape
    is_whole = depth % size == 0
    if not is_whole and block not in at and block.extent != 1:
        return None

    def total(*i: Size) -> Expr:
        start = i[at.index(block)] * size if block in at else 0

        def level(k: Size) -> Expr:
            return select(1 if is_whole else start + k < depth, levels[*i, k].cast(I32), 0)

        return reduce(Op.ADD, [size], level)

    return g.compute(rows, total)
