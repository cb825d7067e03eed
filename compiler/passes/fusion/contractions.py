"""Recognises contractions by their form, whichever op they came from."""

from __future__ import annotations

from pliant.compiler.ir.graph import Compute
from pliant.kernels.ir import sizes
from pliant.kernels.ir.blocks import BlockProduct
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import Expr, loads, reduction
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym

_FEWEST_COLUMNS = 3  # Below this, dot products waste less than a padded tile.


def is_constant(operand: Expr) -> bool:
    return all(element.tensor.data is not None for element in loads(operand))


def oriented(body: Expr, axes: tuple[Sym, ...]) -> tuple[Expr, Sym] | None:
    """A contraction as a sum of left * right, and the axis that is its column. Weights go right.

    Weights with no columns of their own, as in a depthwise filter, leave a tile nothing to reuse.
    """
    if (product := Contraction.of(body)) is None:
        return None
    if product.blocks:
        own = [a for a in axes if a in product.right.variables and a not in product.left.variables]
        return body, own[-1]
    summed, element = body.axes, body.element
    choices = []
    for left, right in (element.left, element.right), (element.right, element.left):
        own = [axis for axis in axes if axis in right.variables and axis not in left.variables]
        own = [axis for axis in own if sizes.bounds(axis.extent)[1] >= _FEWEST_COLUMNS]
        if own and (is_constant(right) or not is_constant(left)):
            column = own[-1]
            swapped = reduction(Op.ADD, summed, left.apply(Op.MUL, right))
            choices.append(((is_constant(right), axes.index(column)), swapped, column))
    return max(choices, key=lambda choice: choice[0])[1:] if choices else None


def quantized_weights(node: Compute) -> tuple[BlockProduct, Sym] | None:
    """A product whose weights a CPU's tile reads in their quantised form, and its column."""
    found = oriented(node.body, tuple(axis for axis in node.axes if isinstance(axis, Sym)))
    product = Contraction.of(found[0]) if found else None
    if found is None or product is None or not is_constant(product.right):
        return None
    blocks = product.in_blocks()
    return None if blocks is None else (blocks, found[1])


def is_untiled_product(body: Expr, axes: tuple[Sym, ...]) -> bool:
    """Whether it is a matrix product of a type that has no tile."""
    if (
        body.op is not Op.REDUCE
        or body.element.op is not Op.MUL
        or Contraction.of(body) is not None
    ):
        return False
    left, right = (factor.variables.intersection(axes) for factor in body.element.operands)
    return bool(left - right and right - left)
