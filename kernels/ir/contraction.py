"""Finds a contraction, the sum of products in a matmul or convolution, and takes it apart."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pliant.kernels.base.dtypes import F32, I8, I16, I32, U8
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym


@dataclass(frozen=True)
class Contraction:
    """The sum of `left * right` over `taps` and `depth`. Bytes are summed as int32.

    `depth` is the innermost summed axis, the K of a GEMM. `taps` are any others, such as the
    positions in a convolution's window.
    """

    left: Expr
    right: Expr
    taps: tuple[Sym, ...]
    depth: Sym

    @staticmethod
    def of(term: Expr | None) -> Contraction | None:
        if term is None or term.op is not Op.REDUCE:
            return None
        if term.kind is not Op.ADD or term.element.op is not Op.MUL:
            return None
        left, right = term.element.left, term.element.right
        if term.dtype == I32 and left.op is Op.CAST and right.op is Op.CAST:
            left, right = left.source, right.source
            if left.dtype not in (I8, U8) or right.dtype not in (I8, U8):
                return None
        elif term.dtype != F32:
            return None
        return Contraction(left, right, term.axes[:-1], term.axes[-1])

    @property
    def group(self) -> int:
        """How many steps of `depth` a microkernel takes at once: those that fill 32 bits."""
        return 4 // self.left.dtype.itemsize

    def as_multiplied(self, cpu: Cpu, seven_bit: bool) -> Contraction:
        """Bytes become int16, unless the CPU sums products of unsigned and signed ones exactly.

        AVX2 does that only for a `seven_bit` right operand, since it clamps each pair to int16.
        """
        left, right = self.left, self.right
        exact = cpu.has_byte_dot or (seven_bit and "avx2" in cpu.features)
        if left.dtype == F32 or (exact and left.dtype != right.dtype):
            return self
        return replace(self, left=left.cast(I16), right=right.cast(I16))

    def padded_load(self) -> tuple[Size, Expr] | None:
        """A condition and a load, if `left` is that load where the condition holds and else 0.

        Both the condition and the load's address are safe to compute in the padding too.
        """
        condition: Size = 1
        left = self.left
        if left.op is Op.GUARD and len(loads(left)) > 1:  # An index is looked up under the guard.
            return None
        while left.op is Op.GUARD and left.condition.op is Op.TEST:
            test, left, otherwise = left.condition, left.then, left.otherwise
            if otherwise.op is not Op.CONST or otherwise.value != 0 or self.depth in test.variables:
                return None
            condition = condition * test.size
        return (condition, left) if left.op is Op.LOAD else None

    def window(self) -> Expr | None:
        """The load of the input, if this is an ungrouped float32 convolution with zero padding and
        constant weights: input[n, channel, *places] * weights[filter, channel, *taps].
        """
        padded, right = self.padded_load(), self.right
        if padded is None or right.op is not Op.LOAD or right.tensor.data is None or not self.taps:
            return None
        (condition, pixel), summed = padded, (self.depth, *self.taps)
        if (
            pixel.dtype != F32
            or pixel.tensor.rank != len(summed) + 1
            or right.indices[1:] != summed
        ):
            return None
        whole = (pixel.tensor.shape[1], *right.tensor.shape[2:]) == tuple(a.extent for a in summed)
        inside = sizes.product(map(sizes.in_range, pixel.indices[2:], pixel.tensor.shape[2:]))
        plain = pixel.indices[1] is self.depth and right.tensor.shape[1] == self.depth.extent
        return pixel if whole and plain and condition in (1, inside) else None
