"""The GEMM microkernel: the register tile inside every matrix product and convolution.

It is a function of its own that leaves its sums in memory, for an ordinary loop to finish. That
costs under 2% from a depth of 128, and lets all the kernels of a model share a few of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import BF16, DType
from pliant.kernels.base.llvm_builder import (
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Module,
    Type,
    Value,
    Variable,
)
from pliant.kernels.base.llvm_types import cast, memory_type
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir.loops import MAX_TILE_DEPTH, PADDING, MicrokernelCall
from pliant.kernels.microkernels.dots import DOTS

# A core reads memory 20 to 30% faster from several places at once than from one.
_STREAMS = 4
_CACHE_LINE = 64
_ZEROS = "tile_zeros"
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
    "padding": PTR,
}
LeftRow: TypeAlias = tuple[Value, Value | int]  # Where a row starts, and its step.


@dataclass(frozen=True)
class Microkernel:
    """One variant. The fields are fixed in its code, and `params` are passed on each call."""

    max_rows: int
    columns: int
    panels: int
    dot: str
    left_type: DType
    right_type: DType
    ahead_streams: int
    dense_left: bool  # Whether `left_step` is 1.

    params: ClassVar[dict[str, Type]] = _PARAMS

    @classmethod
    def of(cls, call: MicrokernelCall, **more: Any) -> Self:
        shape = call.max_rows, call.columns, call.panels
        types = call.left.dtype, call.right.dtype
        return cls(*shape, call.dot, *types, call.ahead_streams, call.left_step == 1, **more)

    @property
    def name(self) -> str:
        shape = f"{self.max_rows}x{self.columns}x{self.panels}"
        types = f"{self.left_type.name}_{self.right_type.name}"
        step = "dense" if self.dense_left else "strided"
        return f"tile_{shape}_{self.dot}_{types}_{step}{self.ahead_streams}"

    def define(self, module: Module, cpu: Cpu) -> None:
        zeros = f"[{MAX_TILE_DEPTH} x i64] zeroinitializer"
        module.definitions[_ZEROS] = f"@{_ZEROS} = internal global {zeros}, align 64"
        with module.function(self.name, VOID, list(self.params.values())) as f:
            args = dict(zip(self.params, f.params))
            for rows in f.switch(args["rows"], range(1, self.max_rows + 1)):
                self.tile(f, cpu, args, rows).emit()

    def tile(self, f: FunctionBuilder, cpu: Cpu, args: dict[str, Value], rows: int) -> Tile:
        return Tile(f, self, cpu, args, rows)


class Tile:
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
        self.dot = DOTS[microkernel.dot]
        self.word = memory_type(microkernel.left_type) if self.dot.group == 1 else I32
        self.lanes = cpu.lanes * 32 // self.word.bits
        self.vector = self.word.vector(self.lanes)
        # The panel and the column at which each vector of a row starts.
        self.columns = [
            (panel, column)
            for panel in range(max(microkernel.panels, 1))
            for column in range(0, microkernel.columns, self.lanes)
        ]
        self.ahead = f.variable(args["ahead"])

    def emit(self) -> None:
        f, sums = self.f, self.accumulators()
        for tap, lefts in self.taps():
            self.add_tap(sums, lefts, tap)
        # Earlier blocks' sums are added last, so that they do not round each term of this one.
        with f.when(self.args["accumulate"].ne(0)):
            for total, place in zip(sums, self.results()):
                total.set(total.get() + f.load(total.type, place))
        for total, place in zip(sums, self.results()):
            f.store(total.get(), place)

    def taps(self) -> Iterator[tuple[Value, list[LeftRow]]]:
        with self.f.loop(0, self.args["taps"]) as tap:
            yield tap, [self.left_row(tap, row) for row in range(self.rows)]

    def results(self) -> list[Value]:
        """Where each accumulator goes."""
        return [
            self.args["result"].at(self.args["result_step"] * row + v * self.lanes, self.word)
            for row in range(self.rows)
            for v in range(len(self.columns))
        ]

    def accumulators(self) -> list[Variable]:
        count = self.rows * len(self.columns)
        return [self.f.variable(self.f.constant(self.vector, 0)) for _ in range(count)]

    def add_tap(self, sums: list[Variable], lefts: list[LeftRow], tap: Value) -> None:
        f, depth, panels = self.f, self.args["depth"], self.microkernel.panels
        parts = 2 * _STREAMS if self.rows == panels == 1 else _STREAMS // (panels or _STREAMS)

        def step(k: Value) -> None:
            places = self.places_of((tap * depth + k) * self.args["right_step"], self.dot.group)
            self.multiply_add(sums, lefts, k, [self.right_vector(place) for place in places])

        done = f.constant(I64, 0)
        if parts > 1:
            part = depth.apply("udiv", parts)
            with f.loop(0, part) as first:
                for number in range(parts):
                    step(first + part * number)
            done = part * parts
        elif self.takes_two_steps():  # But one prefetch must not pass over a cache line.
            done = (self.args["ahead_step"] <= _CACHE_LINE // 2).select(depth & -2, 0)
            with f.loop(0, done, 2) as k:
                step(k)
                step(k + 1)
                self.prefetch(steps=2)
        with f.loop(done, depth) as k:
            step(k)
            self.prefetch()

    def takes_two_steps(self) -> bool:
        """Fewer instructions leave more of the core to its other hardware thread.

        With more steps, or with other vectors than AVX2's, LLVM spills registers.
        """
        kernel = self.microkernel
        is_plain = self.dot.group == 1 and kernel.dense_left and self.cpu.lanes == 8
        return is_plain and self.rows >= kernel.max_rows - 1

    def left_row(self, tap: Value, row: int) -> LeftRow:
        start = self.f.load(I64, self.args["starts"], tap * self.args["starts_step"] + row)
        real, step = start.ne(PADDING), self.args["left_step"]
        inside = self.args["left"].at(start, memory_type(self.microkernel.left_type))
        given = self.args["padding"]
        pointer = real.select(inside, given.eq(0).select(self.f.address_of(_ZEROS), given))
        return pointer, 1 if self.microkernel.dense_left else real.select(step, 0)

    def places_of(self, line: Value, per_column: int) -> list[Value]:
        """Where each vector of one line of the right operand lies."""
        element, right = memory_type(self.microkernel.right_type), self.args["right"]
        return [
            right.at(line + self.args["panel_step"] * panel + column * per_column, element)
            for panel, column in self.columns
        ]

    def multiply_add(
        self,
        sums: list[Variable],
        lefts: list[LeftRow],
        k: Value,
        columns: list[Value],
        in_halves: bool = False,
    ) -> None:
        add = self.dot.first_step if in_halves else self.dot.added
        for row, (pointer, step) in enumerate(lefts):
            factor = self.f.load(self.word, pointer, k * step).splat(self.lanes)
            for total, column in zip(sums[row * len(columns) :], columns):
                total.set(add(total.get(), factor, self.microkernel.left_type, column))

    def right_vector(self, place: Value) -> Value:
        stored, wanted = self.microkernel.right_type, self.microkernel.left_type
        values = self.load(place, stored, wanted, self.lanes * self.dot.group)
        return values.convert("bitcast", self.vector)

    def load(self, place: Value, stored: DType, wanted: DType, count: int) -> Value:
        """Elements that may be stored in a narrower type than is wanted."""
        values = self.f.load(memory_type(stored).vector(count), place)
        if stored == BF16:
            wide = values.convert("zext", I32.vector(count)) << 16
            return wide.convert("bitcast", builder.F32.vector(count))
        return cast(values, stored, wanted) if stored.itemsize < wanted.itemsize else values

    def prefetch(self, steps: int = 1) -> None:
        """Prefetches later weights into the second-level cache, since the first is in use."""
        place = self.ahead.get()
        for stream in range(self.microkernel.ahead_streams):
            self.f.prefetch(place.at(self.args["ahead_gap"] * stream), level=2)
        self.ahead.set(place.at(self.args["ahead_step"] * steps))
