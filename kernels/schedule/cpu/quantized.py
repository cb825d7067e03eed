"""A contraction whose weights stay quantised in their panels, with their scales beside them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial

from pliant.kernels.base.dtypes import BF16, F16, F32, I8, I32, U8, DType
from pliant.kernels.base.process import cached_property
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction, for_every_choice, is_fixed
from pliant.kernels.ir.expr import Expr, guard, loads
from pliant.kernels.ir.kernel import Pack, Stage
from pliant.kernels.ir.loops import (
    BlockMicrokernelCall,
    BodyBuilder,
    Buffer,
    MicrokernelCall,
    Store,
    address,
    element_at,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size
from pliant.kernels.ir.terms import substitute
from pliant.kernels.microkernels.formats import WeightFormat
from pliant.kernels.schedule.cpu.operands import Left, Rows
from pliant.kernels.schedule.cpu.tiling import Block, GemmEmitter
from pliant.kernels.schedule.form import Index


def has_quantized_weights(stage: Stage, weights: Mapping[Buffer, DType]) -> bool:
    contraction = Contraction.of(stage.product)
    if contraction is None or not is_fixed(for_every_choice(contraction.right), weights):
        return False
    return contraction.in_blocks() is not None


class QuantizedGemmEmitter(GemmEmitter):
    """One step of the depth is a whole block. A scale for a whole column joins the epilogue."""

    def _as_multiplied(self, contraction: Contraction) -> Contraction:
        product = contraction.in_blocks()
        assert product is not None
        is_seven_bit = any(e.tensor in self.seven_bit for e in loads(product.weights.levels))
        self.product = product
        self.format = WeightFormat.of(product, self.width, self.cpu, is_seven_bit)
        self.dot, self.group = self.format.dot, self.format.pitch
        k = sizes.axis(product.within.name, product.block.extent * self.group)
        index = product.index(k, self.group)
        left = guard(index[product.within] < product.size, substitute(product.left, index), 0)
        return Contraction(left.cast(self.format.left_type), contraction.right, product.taps, k)

    def _can_pack(self, contraction: Contraction) -> bool:
        return True

    def _line(self, contraction: Contraction) -> tuple[DType, Sequence[int]]:
        return self.format.slot_type, self.format.shape

    @cached_property
    def scales(self) -> Buffer | None:
        scale = self.product.weights.scale
        if scale.variables.isdisjoint((*self.product.taps, self.product.block)):
            return None
        source = scale.source if scale.op is Op.CAST else scale
        stored = self.weights.get(source.tensor, F32) if source.op is Op.LOAD else F32
        is_read = stored == BF16 or (stored == F16 and self.cpu.converts_float16)
        return self._packed("scales", stored if is_read else F32, (self.width,))

    @cached_property
    def zero(self) -> int | None:
        """The zero point of the stored levels, if it is one whole number."""
        zero = self.product.weights.zero
        if (
            zero.op is not Op.CONST
            or float(zero.value) % 1 != 0
            or abs(float(zero.value)) > 1 << 16
        ):
            return None
        is_small = abs(int(zero.value)) < 256 or self.dot.group == 1  # An offset must fit int32.
        return int(zero.value) + self.format.shift if is_small else None

    @cached_property
    def zeros(self) -> Buffer | None:
        if self.zero is not None:
            return None
        zero, levels = self.product.weights.zero.dtype, self.format.dtype
        is_byte = zero == levels and self.format.shift != 64  # Seven bits bound only the levels.
        byte = I8 if self.format.is_stored_signed else U8
        return self._packed("zeros", byte if is_byte else F32, (self.width,))

    def packs(self) -> dict[Buffer, Pack]:
        _, zero, scale = self.product.weights.parts()
        packs = {self.packed: self._pack(self.packed, self._levels)}
        for buffer, part in (self.scales, scale), (self.zeros, zero.cast(F32) + self.format.shift):
            if buffer is not None:
                packs[buffer] = self._pack(buffer, partial(self._in_panel, part))
        return packs

    def formats(self) -> tuple[str, ...]:
        beside = ["scales"] * bool(self.scales) + ["zero points"] * bool(self.zeros)
        return self.format.describe(self.product), *beside

    def _in_panel(
        self, part: Expr, panel: Size, tap: Size, block: Size, lane: Size, k: Size = 0
    ) -> Expr:
        product, column = self.product, panel * self.width + lane
        index = {self.column: column, product.block: block, product.within: k}
        exists = (column < self.column.extent) * (k < product.size)
        return guard(exists, substitute(part, {**index, **self._tap_index(tap)}), 0)

    def _levels(
        self, panel: Size, tap: Size, block: Size, word: Size, lane: Size, slot: Size
    ) -> Expr:
        level = partial(self._in_panel, self.product.weights.levels, panel, tap, block, lane)
        return self.format.pack(level, word, slot)

    def left(self, code: BodyBuilder, index: Index, rows: Rows) -> Left:
        """The scales and sums of an int8 left operand are laid out for the microkernel too."""
        product, left = self.product, super().left(code, index, rows)
        if product.left_scale is None or product.left_sum is None:
            return left
        shape = (rows.limit, self.taps, self.depth)
        scales = self._scratch("left_scales", F32, shape)
        offsets = self._scratch("left_offsets", I32, shape)
        offset = product.left_sum * (1 if self.zero is None else -self.zero)
        with (
            code.loops([rows.count, self.taps]) as (row, tap),
            code.loop(self.depth, "vectorize", self.cpu.lanes) as block,
        ):
            at = {**index, **rows.index(row), **self._tap_index(tap), product.block: block}
            targets = scales[row, tap, block], offsets[row, tap, block]
            code.emit(Store(targets, substitute((product.left_scale, offset), at)))
        return replace(left, by_block=(scales, offsets))

    def _completed(
        self, call: MicrokernelCall, left: Left, block: Block, top: Size
    ) -> MicrokernelCall:
        place, table = call.right.indices[: len(self.batch) + 3], self.product.weights.table
        scales, zeros = (None if b is None else b[*place, 0] for b in (self.scales, self.zeros))
        by_row = [buffer[top, block.tap, block.word] for buffer in left.by_block]
        return BlockMicrokernelCall(
            **vars(call),
            bits=self.format.bits,
            words=self.format.words,
            largest=self.format.largest,
            zero=self.zero or 0,
            scales=scales,
            zeros=zeros,
            scales_panel_step=self.taps * self.depth * self.width,
            table=None if table is None else table[0],
            left_scales=by_row[0] if by_row else None,
            left_offsets=by_row[1] if by_row else None,
            left_scales_step=self.taps * self.depth,
        )

    def _finished(self, total: Expr) -> Expr:
        return total * self.product.weights.scale if self.scales is None else total

    def _widen(self, code: BodyBuilder, right: Expr, block: Block, rows: Rows) -> Expr | None:
        if self.dot.group == 1:
            return self._dequantized(code, right, block, rows)
        format_, run = self.format, self.width * self.dot.group
        if format_.planes == 1:
            return None
        wide = self._wide(format_.slot_type, rows)
        with (
            code.when(self._widens_once(rows.count)),
            code.loop(block.taps * block.depth * format_.words) as word,
            code.loop(run, "vectorize", self.cpu.lanes * self.dot.group) as i,
        ):
            slot, planes = element_at(self.packed, address(right) + word * run + i), format_.planes
            targets = tuple(wide[(word * planes + plane) * run + i] for plane in range(planes))
            code.emit(Store(targets, tuple(format_.field(slot, plane) for plane in range(planes))))
        return wide[0]

    def _dequantized(self, code: BodyBuilder, right: Expr, block: Block, rows: Rows) -> Expr:
        *panel, first_tap, first = right.indices[: len(self.batch) + 3]
        wide, format_, table = self._wide(F32, rows), self.format, self.product.weights.table
        with (
            code.when(self._widens_once(rows.count)),
            code.loops([block.taps, block.depth, format_.words]) as (tap, number, word),
            code.loop(self.width, "vectorize", self.cpu.lanes) as lane,
        ):
            place = (*panel, first_tap + tap, first + number)
            slot = self.packed[*place, word, lane, 0]
            zero = (self.zero or 0) if self.zeros is None else self.zeros[*place, lane].cast(F32)
            line = ((tap * block.depth + number) * format_.words + word) * format_.planes
            targets, values = [], []
            for plane in range(format_.planes):
                level = format_.stored(slot, plane)
                value = level.cast(F32) - zero if table is None else table[level.as_index()]
                scale = 1 if self.scales is None else self.scales[*place, lane].cast(F32)
                targets.append(wide[(line + plane) * self.width + lane])
                values.append(value * scale)
            code.emit(Store(tuple(targets), tuple(values)))
        return wide[0]

    def _on_widened(self, call: MicrokernelCall, wide: Expr) -> MicrokernelCall:
        planes = self.format.planes
        call = replace(call, right=wide, ahead_step=sizes.ceildiv(call.ahead_step, planes))
        if self.dot.group > 1:
            assert isinstance(call, BlockMicrokernelCall)
            line, words = call.right_step * planes, call.words * planes
            return replace(call, right_step=line, bits=call.bits * planes, words=words)
        plain = MicrokernelCall(**{f.name: getattr(call, f.name) for f in fields(MicrokernelCall)})
        return replace(plain, right_step=self.width, depth=call.depth * self.group)
