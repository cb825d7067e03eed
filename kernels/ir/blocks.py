"""A contraction with quantised weights, whose depth is cut into blocks that share a scale."""

from __future__ import annotations

from dataclasses import dataclass

from pliant.kernels.base.dtypes import F32, I8, I32
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, reduction
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import Dequantized
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import substitute

SHORTEST_BLOCK = 8
# So many products of two bytes add up to less than 2 ** 24, which a float32 holds exactly.
LONGEST_BLOCK = 256
_USUAL_BLOCK = 64


@dataclass(frozen=True)
class BlockProduct:
    """The sum of `left` times `weights`, over `taps`, the blocks, and `within` each block.

    `left` is 0 past the end of the last block, where the levels of `weights` must not be read.
    It is float32, or else int8 with a `left_scale` for each block. In that case `left_sum` is the
    sum of a block of it, by which the zero point of the weights is taken out.
    """

    left: Expr
    weights: Dequantized
    taps: tuple[Sym, ...]
    block: Sym
    within: Sym
    left_scale: Expr | None = None
    left_sum: Expr | None = None

    @staticmethod
    def of_floats(
        left: Expr, right: Expr, taps: tuple[Sym, ...], depth: Sym, size: int | None = None
    ) -> BlockProduct | None:
        """The sum of `left * right`, if `right` dequantises runs of `size` or more."""
        form = Dequantized.of(right) if right.dtype == F32 else None
        if form is None or form.inside is not None or not isinstance(depth.extent, int):
            return None
        if form.levels.dtype.itemsize > 1:
            return None
        size = size or _block_size(form, depth)
        if size is None or depth not in form.levels.variables:
            return None
        block = sizes.axis(f"{depth.name}b", sizes.ceildiv(depth.extent, size))
        within = sizes.axis(depth.name, size)
        k = block * size + within
        weights, exists = form.at({depth: k}), k < depth.extent
        if weights.varies_along(within):
            return None
        if exists != 1:
            weights = Dequantized(
                guard(exists, weights.levels, 0), *weights.parts()[1:], form.table
            )
        left = guard(exists, substitute(left, {depth: k}), 0)
        return BlockProduct(left, weights, taps, block, within)

    def as_integers(self) -> Expr:
        """The expression for an int8 `left`, which sums each block as integers."""
        assert self.left_scale is not None and self.left_sum is not None
        levels, zero, scale = self.weights.parts()
        products = self.left.cast(I32).apply(Op.MUL, levels.cast(I32))
        raw = reduction(Op.ADD, (self.within,), products).cast(F32)
        centred = raw - zero.cast(F32).apply(Op.MUL, self.left_sum.cast(F32))
        scaled = centred.apply(Op.MUL, scale).apply(Op.MUL, self.left_scale)
        return reduction(Op.ADD, (*self.taps, self.block), scaled)

    @staticmethod
    def of_integers(term: Expr) -> BlockProduct | None:
        """Takes apart what `as_integers` gives."""
        parts = _match(
            term.element,
            (Op.MUL, (Op.MUL, (Op.SUB, (Op.CAST, 0), (Op.MUL, 0, (Op.CAST, 0))), 0), 0),
        )
        if parts is None or parts[0].op is not Op.REDUCE or parts[0].kind is not Op.ADD:
            return None
        raw, zero, left_sum, scale, left_scale = parts
        factors = _match(raw.element, (Op.MUL, (Op.CAST, 0), (Op.CAST, 0)))
        if factors is None or factors[0].dtype != I8 or len(raw.axes) != 1:
            return None
        weights = Dequantized(factors[1], zero.source if zero.op is Op.CAST else zero, scale)
        *taps, block = term.axes
        return BlockProduct(factors[0], weights, (*taps,), block, *raw.axes, left_scale, left_sum)

    @property
    def size(self) -> int:
        assert isinstance(self.within.extent, int)
        return self.within.extent

    def index(self, k: Size, pitch: int) -> dict[Sym, Size]:
        """The block and the place in it, for `k` along a depth whose blocks lie `pitch` apart."""
        return {self.block: k // pitch, self.within: k % pitch}


def _block_size(form: Dequantized, depth: Sym) -> int | None:
    """A run that is too long is cut into equal blocks, which then have the same scale."""
    run = form.block(depth)
    if run is None or run <= LONGEST_BLOCK:
        return run if run and run >= SHORTEST_BLOCK else None
    usual = None if form.varies_along(depth) else _USUAL_BLOCK
    return next((size for size in range(LONGEST_BLOCK, 0, -16) if run % size == 0), usual)


def _match(expr: Expr, pattern: object) -> list[Expr] | None:
    """A pattern is an operator and the patterns of its operands. 0 takes, and gives, anything."""
    if not isinstance(pattern, tuple):
        return [expr]
    if expr.op is not pattern[0]:
        return None
    found = [_match(operand, inner) for operand, inner in zip(expr.operands, pattern[1:])]
    return None if None in found else [part for parts in found for part in parts or ()]
