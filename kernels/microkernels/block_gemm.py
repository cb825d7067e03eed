"""The GEMM microkernel for quantised weights, which unpacks them in registers.

Each block of the depth has sums of its own, which are scaled and added to the tile's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import F32, DType
from pliant.kernels.base.llvm_builder import I32, I64, PTR, FunctionBuilder, Type, Value, Variable
from pliant.kernels.base.llvm_types import memory_type
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir.loops import BlockMicrokernelCall, MicrokernelCall
from pliant.kernels.ir.quantized import TABLE_SIZE
from pliant.kernels.microkernels.gemm import LeftRow, Microkernel, Tile

_STREAM_AHEAD = 3072  # Bytes. Unpacking keeps the CPU from reading far enough ahead by itself.
_PARAMS = {
    "scales": PTR,
    "zeros": PTR,
    "scales_panel_step": I64,
    "table": PTR,
    "left_scales": PTR,
    "left_offsets": PTR,
    "left_scales_step": I64,
}


@dataclass(frozen=True, kw_only=True)
class BlockMicrokernel(Microkernel):
    """`BlockMicrokernelCall` says what the fields mean. A type is None if there is no array."""

    bits: int
    words: int
    largest: int
    zero: int
    scale_type: DType | None
    zero_type: DType | None
    has_table: bool

    params: ClassVar[dict[str, Type]] = Microkernel.params | _PARAMS

    @classmethod
    def of(cls, call: MicrokernelCall, **more: Any) -> Self:
        assert isinstance(call, BlockMicrokernelCall)
        return super().of(
            call,
            bits=call.bits,
            words=call.words,
            largest=call.largest,
            zero=call.zero if call.left_scales is None else 0,
            scale_type=None if call.scales is None else call.scales.dtype,
            zero_type=None if call.zeros is None else call.zeros.dtype,
            has_table=call.table is not None,
        )

    @property
    def name(self) -> str:
        zero = "table" if self.has_table else self.zero_type or str(self.zero).replace("-", "minus")
        levels = f"{self.bits}bits_to{self.largest}_{self.words}words"
        return f"{super().name}_{levels}_{self.scale_type}_{zero}"

    def tile(self, f: FunctionBuilder, cpu: Cpu, args: dict[str, Value], rows: int) -> Tile:
        return _BlockTile(f, self, cpu, args, rows)


class _BlockTile(Tile):
    microkernel: BlockMicrokernel

    @property
    def floats(self) -> Type:
        return builder.F32.vector(self.cpu.lanes)

    def emit(self) -> None:
        """A block's sums take all the registers, so the tile's own stay in memory."""
        f, depth = self.f, self.args["depth"]
        with f.when(self.args["accumulate"].eq(0)):
            for place in self.results():
                f.store(f.constant(self.floats, 0), place)
        for tap, lefts in self.taps():
            with f.loop(0, depth) as block:
                number = tap * depth + block
                self.add_scaled(self.block_sums(lefts, block, number), number)

    def block_sums(self, lefts: list[LeftRow], block: Value, number: Value) -> list[Variable]:
        """`number` counts the blocks of this call, and `block` those of one tap."""
        f, kernel, widen = self.f, self.microkernel, self.dot.widen
        planes, per_word = 32 // self.dot.group // kernel.bits, 4 // kernel.right_type.itemsize
        sums = self.accumulators()
        zeros = self.parameters("zeros", kernel.zero_type, number) if self.word.is_float else []
        if not self.word.is_float and kernel.zero_type is None:
            for position, total in enumerate(sums):
                total.set(self.of_row("left_offsets", I32, position // len(self.columns), number))

        def add_word(totals: list[Variable], word: Value, in_halves: bool) -> None:
            line = number * self.args["right_step"] + word * (kernel.columns * per_word)
            places = self.places_of(line, per_word)
            words = [f.load(I32.vector(self.cpu.lanes), place) for place in places]
            if kernel.panels:
                for place in places[:: 16 // self.cpu.lanes]:
                    f.prefetch(place.at(_STREAM_AHEAD), level=1)
            for plane in range(planes):
                columns = [self.unpacked(bits, plane, planes) for bits in words]
                if zeros:
                    columns = [column - zero for column, zero in zip(columns, zeros)]
                k = (block * kernel.words + word) * planes + plane
                self.multiply_add(totals, lefts, k, columns, in_halves)
            self.prefetch()

        most = self.dot.steps(kernel.left_type, kernel.largest) // planes
        if widen is None or most < 2:
            with f.loop(0, kernel.words) as word:
                add_word(sums, word, in_halves=False)
            return sums
        # Small levels can be summed in 16 bits for a while, which saves one instruction in three.
        run = next(n for n in range(most, 0, -1) if kernel.words % n == 0)
        with f.loop(0, kernel.words, run) as first:
            halves = self.accumulators()
            with f.loop(0, run) as word:
                add_word(halves, first + word, in_halves=True)
            for total, part in zip(sums, halves):
                total.set(total.get() + widen(part.get()))
        return sums

    def unpacked(self, words: Value, plane: int, planes: int) -> Value:
        """One plane of levels, as the instruction takes them."""
        kernel, slot = self.microkernel, 32 // self.dot.group
        mask = sum((1 << kernel.bits) - 1 << start for start in range(0, 32, slot))
        shifted = words.apply("lshr", plane * kernel.bits)
        levels = shifted if planes == 1 else shifted & mask
        if not self.word.is_float:
            return levels
        if kernel.has_table:
            return self.looked_up(shifted, self.args["table"])
        if kernel.bits <= 4 and self.cpu.lanes == TABLE_SIZE:  # One step in place of three.
            entries = self.f.lane_numbers(words.type) & mask
            return self.permuted(self.centred(entries), shifted)
        return self.centred(levels)

    def centred(self, levels: Value) -> Value:
        return levels.convert("sitofp", self.vector) - self.microkernel.zero

    def looked_up(self, indices: Value, table: Value) -> Value:
        """The entries at the low four bits of `indices`."""
        f, lanes = self.f, self.cpu.lanes
        if lanes == TABLE_SIZE:
            return self.permuted(f.load(self.vector, table), indices)
        if lanes == TABLE_SIZE // 2:
            low, high = (self.permuted(f.load(self.vector, table, i), indices) for i in (0, 1))
            return (indices << 28 < 0).select(high, low)
        places = table.at(indices & TABLE_SIZE - 1, self.word)
        name = f"llvm.masked.gather.{self.vector.suffix}.{places.type.suffix}"
        every, nothing = f.constant(builder.I1.vector(lanes), 1), f.constant(self.vector, 0)
        return f.call(self.vector, name, places, f.constant(I32, 4), every, nothing)

    def permuted(self, entries: Value, indices: Value) -> Value:
        name = "avx512.permvar.sf.512" if self.cpu.lanes == 16 else "avx2.permps"
        return self.f.call(self.vector, f"llvm.x86.{name}", entries, indices)

    def add_scaled(self, sums: list[Variable], number: Value) -> None:
        f, kernel, is_integer = self.f, self.microkernel, not self.word.is_float
        scales = self.parameters("scales", kernel.scale_type, number)
        zeros = self.parameters("zeros", kernel.zero_type, number) if is_integer else []
        count, places = len(self.columns), self.results()
        for row in range(self.rows):
            by_row = [self.of_row("left_scales", builder.F32, row, number)] if is_integer else []
            if zeros:
                left_sum = self.of_row("left_offsets", I32, row, number)
                negated = f.emit(self.floats, f"fneg {left_sum.convert('sitofp', self.floats)}")
            for vector in range(count):
                term = sums[row * count + vector].get().convert("sitofp", self.floats)
                if zeros:
                    term = f.intrinsic("fmuladd", zeros[vector], negated, term)
                *first, last = [*scales[vector : vector + 1], *by_row] or [term.like(1)]
                place = places[row * count + vector]
                term = term * first[0] if first else term
                f.store(f.intrinsic("fmuladd", term, last, f.load(self.floats, place)), place)

    def parameters(self, name: str, stored: DType | None, number: Value) -> list[Value]:
        """The scales or zero points of one block, as a vector of floats for each of a row's."""
        if stored is None:
            return []
        line, step = number * self.microkernel.columns, self.args["scales_panel_step"]
        places = (
            self.args[name].at(line + step * panel + column, memory_type(stored))
            for panel, column in self.columns
        )
        return [self.load(place, stored, F32, self.cpu.lanes) for place in places]

    def of_row(self, name: str, kind: Type, row: int, number: Value) -> Value:
        index = self.args["left_scales_step"] * row + number
        return self.f.load(kind, self.args[name], index).splat(self.cpu.lanes)
