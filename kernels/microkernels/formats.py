"""How quantised weights lie in a panel, so that a microkernel can unpack them in registers.

Each column of a block fills a few 32-bit words. A word has a slot for each element that the
instruction takes at once, and each slot holds several levels. The levels at one height in their
slots make a plane: one shift and one mask give the operand for one step along the depth.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pliant.kernels.base.dtypes import F32, I8, I32, U8, U16, DType, dtype_name
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import sizes
from pliant.kernels.ir.blocks import BlockProduct
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, scalar
from pliant.kernels.ir.sizes import Size
from pliant.kernels.microkernels.dots import Dot, choose_dot


@dataclass(frozen=True)
class WeightFormat:
    """Levels of `dtype` in blocks of `block`, in panels of `width` columns, for `dot` to read.

    They are stored without a sign, unless `dot` wants whole signed bytes. That adds `shift` to each
    level, and so to the zero point. None is then over `largest`.
    """

    dtype: DType
    block: int
    width: int
    dot: Dot
    left_type: DType
    is_stored_signed: bool
    shift: int
    largest: int

    @staticmethod
    def of(product: BlockProduct, width: int, cpu: Cpu, seven_bit: bool = False) -> WeightFormat:
        dtype = product.weights.levels.dtype
        low, high = (-64, 64) if seven_bit else (int(limits(dtype).min), int(limits(dtype).max))
        rights = [F32] if product.left.dtype == F32 else [U8, I8]
        dot, left, right = choose_dot(cpu, product.left.dtype, rights, high - low)
        is_signed = right == I8 and high - low > 127
        shift = -low if not is_signed else 0 if dtype == I8 else -128
        return WeightFormat(dtype, product.size, width, dot, left, is_signed, shift, high + shift)

    @property
    def bits(self) -> int:
        return int(limits(self.dtype).bits)

    @property
    def planes(self) -> int:
        return 32 // self.dot.group // self.bits

    @property
    def words(self) -> int:
        """Of one column of one block."""
        return -(-self.block * self.bits // 32)

    @property
    def pitch(self) -> int:
        """The length of a block, padded to whole words."""
        return self.words * 32 // self.bits

    @property
    def slot_type(self) -> DType:
        """That of a panel's elements."""
        return {1: I32, 2: U16, 4: U8}[self.dot.group]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one block of a panel: its words, its columns, and a word's slots."""
        return self.words, self.width, self.dot.group

    def pack(self, level: Callable[[Size], Expr], word: Size, slot: Size) -> Expr:
        """One slot, from the `level` at each place in its column of the block."""
        fields = []
        for plane in range(self.planes):
            stored = level((word * self.planes + plane) * self.dot.group + slot).cast(
                self.slot_type
            )
            if self.shift:
                stored = (stored + self.shift) & (1 << self.bits) - 1
            fields.append(stored << plane * self.bits if plane else stored)
        return sum(fields[1:], fields[0])

    def stored(self, slot: Expr, plane: Size) -> Expr:
        """A level as it is stored, as an int32."""
        if self.planes == 1:
            return slot.bitcast(I8 if self.is_stored_signed else U8).cast(I32)
        return self.field(slot, plane).cast(I32)

    def field(self, slot: Expr, plane: Size) -> Expr:
        """One of the several levels in a slot, in a slot of its own."""
        return (slot >> scalar(plane * self.bits, slot.dtype)) & (1 << self.bits) - 1

    def read(self, slot_at: Callable[[Size, Size], Expr], k: Size) -> Expr:
        """The level at place `k` of a block, as an int32. `slot_at` takes a word and a slot."""
        word, plane, slot = sizes.unravel(k, (self.words, self.planes, self.dot.group))
        return self.stored(slot_at(word, slot), plane) - self.shift

    def describe(self, product: BlockProduct) -> str:
        """In the user's terms."""
        weights = product.weights
        levels = f"{self.bits}-bit codes" if weights.table else dtype_name(self.dtype)
        if weights.varies_along(*product.taps, product.block):
            return f"{levels} in blocks of {self.block}"
        return f"{levels} by column" if weights.scale.variables else levels
