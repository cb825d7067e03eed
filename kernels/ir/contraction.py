"""Finds a contraction, the sum of products in a matmul or convolution, and takes it apart."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from pliant.kernels.base.dtypes import F32, F64, FLOATS, I16, I32
from pliant.kernels.ir import sizes
from pliant.kernels.ir.blocks import BlockProduct
from pliant.kernels.ir.expr import Expr, load, loads, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import BYTES, is_zero
from pliant.kernels.ir.sizes import Size, Sym


@dataclass(frozen=True)
class Contraction:
    """The sum of `left * right` over `taps` and `depth`. Bytes and int16 are summed as int32.

    `depth` is the innermost summed axis, the K of a GEMM. `taps` are any others, such as the
    positions in a convolution's window. With `blocks`, the integer sum of each block is scaled
    before it is added. `depth` then runs through one block, and `right` is the weights as numbers.
    """

    left: Expr
    right: Expr
    taps: tuple[Sym, ...]
    depth: Sym
    blocks: BlockProduct | None = None

    @staticmethod
    def of(term: Expr | None) -> Contraction | None:
        if term is None or term.op is not Op.REDUCE:
            return None
        if term.kind is not Op.ADD or term.element.op is not Op.MUL:
            return None
        if blocks := BlockProduct.of_integers(term):
            right = blocks.weights.element()
            return Contraction(blocks.left, right, blocks.taps, blocks.within, blocks)
        left, right = term.element.left, term.element.right
        if term.dtype == I32 and left.op is Op.CAST and right.op is Op.CAST:
            left, right = left.source, right.source
            if not {left.dtype, right.dtype} <= BYTES | {I16}:
                return None
        elif term.dtype not in (F32, F64):
            return None
        return Contraction(left, right, term.axes[:-1], term.axes[-1])

    def in_blocks(self) -> BlockProduct | None:
        """The same sum by blocks, if its right operand is quantised in a way that a tile reads."""
        return self.blocks or BlockProduct.of_floats(self.left, self.right, self.taps, self.depth)

    @property
    def widens_right(self) -> bool:
        """Whether `right` makes floats of quantised weights, which must not be stored so."""
        levels = (e for e in loads(self.right) if e.dtype.itemsize < 4 and e.dtype not in FLOATS)
        return self.right.dtype in FLOATS and next(levels, None) is not None

    @property
    def padding(self) -> Expr:
        """What `left` is outside its tensor. Quantised levels are padded with their zero point."""
        return self.left.otherwise if self.left.op is Op.GUARD else self.left.like(0)

    def padded_load(self) -> tuple[Size, Expr] | None:
        """A condition and a load, if `left` is that load where the condition holds.

        Both the condition and the load's address are safe to compute in the padding too.
        """
        condition: Size = 1
        left, padding = self.left, self.padding
        if left.op is Op.GUARD and len(loads(left.then)) > 1:  # An index is looked up under it.
            return None
        if not (is_zero(padding) or (left.dtype in BYTES and not padding.variables)):
            return None
        while left.op is Op.GUARD and left.condition.op is Op.TEST:
            test, left, otherwise = left.condition, left.then, left.otherwise
            if otherwise is not padding or self.depth in test.variables or test.reads_memory:
                return None
            condition = condition * test.size
        return (condition, left) if left.op is Op.LOAD else None

    def window(self) -> Expr | None:
        """The load of the input, if this is an ungrouped convolution with constant weights:
        input[n, channel, *places] * weights[filter, channel, *taps].
        """
        padded, right = self.padded_load(), self.right
        if padded is None or right.op is not Op.LOAD or right.tensor.data is None or not self.taps:
            return None
        (condition, pixel), summed = padded, (self.depth, *self.taps)
        if pixel.tensor.rank != len(summed) + 1 or right.indices[1:] != summed:
            return None
        whole = (pixel.tensor.shape[1], *right.tensor.shape[2:]) == tuple(a.extent for a in summed)
        inside = sizes.product(map(sizes.in_range, pixel.indices[2:], pixel.tensor.shape[2:]))
        plain = pixel.indices[1] is self.depth and right.tensor.shape[1] == self.depth.extent
        return pixel if whole and plain and condition in (1, inside) else None


def is_fixed(operand: Expr, weights: Container[Any]) -> bool:
    """Whether all of an operand is known when the model is compiled, so that it can be packed."""
    return all(element.tensor in weights for element in loads(operand)) and all(
        v.is_axis and isinstance(v.extent, int) for v in operand.variables
    )


def choice_of(operand: Expr) -> dict[Sym, Sym]:
    """If an operand is one slice of its tensors, chosen before the kernel starts as an expert's
    weights are: an axis over all the slices, and the index that stands in its place.
    """
    found = {
        (extent, index)
        for element in loads(operand)
        for index, extent in zip(element.indices, element.tensor.shape)
        if isinstance(index, Sym) and not index.reads_memory
        if not any(variable.is_axis for variable in index.variables)
    }
    return {sizes.axis("choice", n): index for n, index in found} if len(found) == 1 else {}


def for_every_choice(operand: Expr) -> Expr:
    """The operand with that axis in place of its index, so that all slices can be packed."""
    axes: dict[Size, Sym] = {index: axis for axis, index in choice_of(operand).items()}
    if not axes:
        return operand
    result: Expr = replace_loads(
        operand, lambda element: load(element.tensor, (*(axes.get(i, i) for i in element.indices),))
    )
    return result
