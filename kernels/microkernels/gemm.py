"""The GEMM microkernel: the register tile inside every matrix product and convolution.

It is a function of its own that leaves its sums in memory, for an ordinary loop to finish. That
costs under 2% from a depth of 128, and lets all the kernels of a model share a few of them.
"""

from __future__ import annotations

from dataclasses import dataclass

from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import BF16, F16, F32, DType
from pliant.kernels.base.llvm_builder import (
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Module,
    Value,
    Variable,
)
from pliant.kernels.base.llvm_types import cast, memory_type
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir.loops import MAX_TILE_DEPTH, PADDING, MicrokernelCall

# A core reads memory 20 to 30% faster from several places at once than from one.
_STREAMS = 4
_ZEROS = "tile_zeros"
_BYTES_IN_TWO_STEPS = {
    8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}
_PARAMS = {
    "result": PTR,
    "result_step": I64,
    "accumulate": I64,
    "left": PTR,
    "left_step": I64,
    "starts": PTR,
    "starts_step": I64,
    "right": PTR,
    "right_step": I64,
    "rows": I64,
    "taps": I64,
    "depth": I64,
    "ahead": PTR,
    "ahead_step": I64,
    "ahead_gap": I64,
    "panel_step": I64,
}


@dataclass(frozen=True)
class Microkernel:
    """One variant. The fields are fixed in its code, and `params` are passed on each call."""

    max_rows: int
    columns: int
    panels: int
    left_type: DType
    right_type: DType
    ahead_streams: int
    dense_left: bool  # Whether `left_step` is 1.

    params = tuple(_PARAMS)

    @staticmethod
    def of(call: MicrokernelCall) -> Microkernel:
        shape = call.max_rows, call.columns, call.panels
        types = call.left.dtype, call.right.dtype
        return Microkernel(*shape, *types, call.ahead_streams, call.left_step == 1)

    @property
    def name(self) -> str:
        shape = f"{self.max_rows}x{self.columns}x{self.panels}"
        step = "dense" if self.dense_left else "strided"
        return (
            f"tile_{shape}_{self.left_type.name}_{self.right_type.name}_{step}{self.ahead_streams}"
        )

    def define(self, module: Module, cpu: Cpu) -> None:
        zeros = f"[{MAX_TILE_DEPTH} x i32] zeroinitializer"
        module.definitions[_ZEROS] = f"@{_ZEROS} = internal global {zeros}, align 64"
        with module.function(self.name, VOID, list(_PARAMS.values())) as f:
            args = dict(zip(_PARAMS, f.params))
            for rows in f.switch(args["rows"], range(1, self.max_rows + 1)):
                _Body(f, self, cpu, args, rows).emit()


class _Body:
    """Emits the case for one number of rows. Its accumulators stay in registers."""

    def __init__(
        self,
        f: FunctionBuilder,
        microkernel: Microkernel,
        cpu: Cpu,
        args: dict[str, Value],
        rows: int,
    ) -> None:
        self.f, self.microkernel, self.cpu, self.args, self.rows = f, microkernel, cpu, args, rows
        self.word = builder.F32 if microkernel.left_type == F32 else I32
        self.vector = self.word.vector(cpu.lanes)
        self.vectors = microkernel.columns // cpu.lanes * max(microkernel.panels, 1)
        self.group = 4 // microkernel.left_type.itemsize

    def emit(self) -> None:
        f, args, panels = self.f, self.args, self.microkernel.panels
        places = [
            args["result"].at(args["result_step"] * row + v * self.cpu.lanes, self.word)
            for row in range(self.rows)
            for v in range(self.vectors)
        ]
        sums = [f.variable(f.constant(self.vector, 0)) for _ in places]
        ahead, depth = f.variable(args["ahead"]), args["depth"]
        parts = 2 * _STREAMS if self.rows == panels == 1 else _STREAMS // (panels or _STREAMS)
        with f.loop(0, args["taps"]) as tap:
            lefts = [self.left_row(tap, row) for row in range(self.rows)]
            done = f.constant(I64, 0)
            if parts > 1:
                part = depth.apply("udiv", parts)
                with f.loop(0, part) as first:
                    for k in (first + part * number for number in range(parts)):
                        self.multiply_add(sums, lefts, tap, k)
                done = part * parts
            with f.loop(done, depth) as k:
                self.multiply_add(sums, lefts, tap, k)
                self.prefetch(ahead)
        # Earlier blocks' sums are added last, so that they do not round each term of this one.
        with f.when(args["accumulate"].ne(0)):
            for total, place in zip(sums, places):
                total.set(total.get() + f.load(self.vector, place))
        for total, place in zip(sums, places):
            f.store(total.get(), place)

    def left_row(self, tap: Value, row: int) -> tuple[Value, Value | int]:
        """Where a row starts, and its step. Padding reads zeros."""
        start = self.f.load(I64, self.args["starts"], tap * self.args["starts_step"] + row)
        real, step = start.ne(PADDING), self.args["left_step"]
        inside = self.args["left"].at(start, memory_type(self.microkernel.left_type))
        pointer = real.select(inside, self.f.address_of(_ZEROS))
        return pointer, 1 if self.microkernel.dense_left else real.select(step, 0)

    def multiply_add(
        self, sums: list[Variable], lefts: list[tuple[Value, Value | int]], tap: Value, k: Value
    ) -> None:
        line = (tap * self.args["depth"] + k) * self.args["right_step"]
        columns = [
            self.right_vector(line + self.args["panel_step"] * panel + column * self.group)
            for panel in range(max(self.microkernel.panels, 1))
            for column in range(0, self.microkernel.columns, self.cpu.lanes)
        ]
        for row, (pointer, step) in enumerate(lefts):
            factor = self.f.load(self.word, pointer, k * step).splat(self.cpu.lanes)
            for total, column in zip(sums[row * self.vectors :], columns):
                if self.word.is_float:
                    total.set(self.f.intrinsic("fmuladd", factor, column, total.get()))
                else:
                    dot = self.dot_of_pairs if self.group == 2 else self.dot_of_bytes
                    total.set(dot(total.get(), factor, column))

    def right_vector(self, offset: Value) -> Value:
        stored, element = self.microkernel.right_type, memory_type(self.microkernel.right_type)
        place = self.args["right"].at(offset, element)
        values = self.f.load(element.vector(self.cpu.lanes * self.group), place)
        if stored == BF16:
            values = values.convert("zext", I32.vector(self.cpu.lanes)) << 16
        elif stored == F16 or stored.itemsize < self.microkernel.left_type.itemsize:
            values = cast(values, stored, self.microkernel.left_type)
        return values.convert("bitcast", self.vector)

    def dot_of_bytes(self, total: Value, left: Value, right: Value) -> Value:
        """Adds the products of the four bytes in each lane, unsigned by signed."""
        lanes = self.cpu.lanes
        pair = (right, left) if self.microkernel.left_type.kind == "i" else (left, right)
        as_bytes = [x.convert("bitcast", builder.I8.vector(4 * lanes)) for x in pair]
        if self.cpu.has_byte_dot:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            return self.f.call(self.vector, name, total, *as_bytes)
        multiply, add = _BYTES_IN_TWO_STEPS[lanes]
        pairs = self.f.call(builder.I16.vector(2 * lanes), f"llvm.x86.{multiply}", *as_bytes)
        return total + self.f.call(self.vector, f"llvm.x86.{add}", pairs, pairs.like(1))

    def dot_of_pairs(self, total: Value, left: Value, right: Value) -> Value:
        """Adds the products of the two int16 in each lane, which x86 takes in one instruction."""
        count = 2 * self.cpu.lanes
        a, b = (
            x.convert("bitcast", builder.I16.vector(count)).convert("sext", I32.vector(count))
            for x in (left, right)
        )
        products = a * b
        even, odd = (products.shuffle(products, range(first, count, 2)) for first in (0, 1))
        return total + (even + odd)

    def prefetch(self, ahead: Variable) -> None:
        """Prefetches later weights into the second-level cache, since the first is in use."""
        place = ahead.get()
        for stream in range(self.microkernel.ahead_streams):
            self.f.prefetch(place.at(self.args["ahead_gap"] * stream), level=2)
        ahead.set(place.at(self.args["ahead_step"]))
