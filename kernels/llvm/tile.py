"""The register tile: the inner loop of every matrix product and convolution. See `loops.Tile`.

It is a function of its own that leaves its sums in memory, for an ordinary loop to finish. That
costs under 2% from a depth of 128, and lets all the kernels of a model share a few tiles.
"""

from __future__ import annotations

from dataclasses import dataclass

from pliant._dtypes import BF16, F16, F32, DType
from pliant.kernels.llvm import builder, scalars
from pliant.kernels.llvm.builder import I16, I32, I64, PTR, VOID, Function, Module, Value, Variable
from pliant.kernels.loops import MAX_STREAMING_ROWS, MAX_TILE_DEPTH, PADDING
from pliant.kernels.target import Cpu

# A core reads memory about 30% faster from 8 places at once than from one (Ice Lake).
_STREAMS = 8
_ZEROS = "tile_zeros"
_PARAMS = {
    "result": PTR,
    "result_step": I64,
    "accumulate": I64,
    "left": PTR,
    "starts": PTR,
    "left_step": I64,
    "right": PTR,
    "right_step": I64,
    "ahead": PTR,
    "ahead_step": I64,
    "ahead_gap": I64,
    "rows": I64,
    "taps": I64,
    "depth": I64,
}


@dataclass(frozen=True)
class TileFunction:
    max_rows: int
    starts_width: int
    columns: int
    left_type: DType
    right_type: DType
    ahead_streams: int
    dense_left: bool  # Whether `left_step` is 1.

    params = tuple(_PARAMS)

    @property
    def name(self) -> str:
        shape = f"{self.max_rows}of{self.starts_width}x{self.columns}"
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
    """The tile for one count of rows."""

    def __init__(
        self, f: Function, tile: TileFunction, cpu: Cpu, args: dict[str, Value], rows: int
    ) -> None:
        self.f, self.tile, self.cpu, self.args, self.rows = f, tile, cpu, args, rows
        self.word = builder.F32 if tile.left_type == F32 else I32
        self.vector = self.word.vector(cpu.lanes)
        self.vectors = tile.columns // cpu.lanes

    def emit(self) -> None:
        f, args = self.f, self.args
        places = [
            args["result"].at(args["result_step"] * row + v * self.cpu.lanes, self.word)
            for row in range(self.rows)
            for v in range(self.vectors)
        ]
        sums = [f.variable(f.constant(self.vector, 0)) for _ in places]
        with f.when(args["accumulate"].ne(0)):
            for total, place in zip(sums, places):
                total.set(f.load(self.vector, place))
        element = scalars.memory_type(self.tile.right_type)
        ahead, step, depth = f.variable(args["ahead"]), args["right_step"], args["depth"]
        with f.loop(0, args["taps"]) as tap:
            lefts = [self.left_row(tap, row) for row in range(self.rows)]
            right = args["right"].at(tap * depth * step, element)
            done = f.constant(I64, 0)
            if self.rows <= MAX_STREAMING_ROWS:
                streams = _STREAMS if self.rows == 1 else _STREAMS // 2
                part = args["ahead_step"].eq(0).select(depth.apply("udiv", streams), 0)
                with f.loop(0, part) as first:
                    for k in (first + part * stream for stream in range(streams)):
                        self.multiply_add(sums, right.at(k * step, element), lefts, k)
                done = part * streams
            with f.loop(done, depth) as k:
                self.multiply_add(sums, right.at(k * step, element), lefts, k)
                self.prefetch(ahead)
        for total, place in zip(sums, places):
            f.store(total.get(), place)

    def left_row(self, tap: Value, row: int) -> tuple[Value, Value | int]:
        """Where a row starts, and its step. Padding reads zeros."""
        start = self.f.load(I64, self.args["starts"], tap * self.tile.starts_width + row)
        real, step = start.ne(PADDING), self.args["left_step"]
        inside = self.args["left"].at(start, scalars.memory_type(self.tile.left_type))
        pointer = real.select(inside, self.f.address_of(_ZEROS))
        return pointer, 1 if self.tile.dense_left else real.select(step, 0)

    def multiply_add(
        self, sums: list[Variable], right: Value, lefts: list[tuple[Value, Value | int]], k: Value
    ) -> None:
        columns = [self.right_vector(right, v) for v in range(self.vectors)]
        for row, (pointer, step) in enumerate(lefts):
            factor = self.f.load(self.word, pointer, k * step).splat(self.cpu.lanes)
            for total, column in zip(sums[row * self.vectors :], columns):
                if self.word.is_float:
                    total.set(self.f.intrinsic("fmuladd", factor, column, total.get()))
                else:
                    total.set(self.dot_of_bytes(total.get(), factor, column))

    def right_vector(self, right: Value, index: int) -> Value:
        if self.tile.right_type not in (BF16, F16):
            return self.f.load(self.vector, right, index)
        bits = self.f.load(I16.vector(self.cpu.lanes), right, index)
        if self.tile.right_type == F16:
            return scalars.cast(bits, F16, F32)
        return (bits.convert("zext", I32.vector(self.cpu.lanes)) << 16).convert(
            "bitcast", self.vector
        )

    def dot_of_bytes(self, total: Value, left: Value, right: Value) -> Value:
        """Adds the products of the four bytes in each lane."""
        f, lanes = self.f, self.cpu.lanes
        signed = self.tile.left_type.kind == "i", self.tile.right_type.kind == "i"
        if self.cpu.has_byte_dot and signed[0] != signed[1]:
            pair = (right, left) if signed[0] else (left, right)
            as_bytes = [x.convert("bitcast", builder.I8.vector(4 * lanes)) for x in pair]
            return f.call(self.vector, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total, *as_bytes)
        for odd in False, True:  # As 16-bit pairs, which x86 multiplies and adds in one step.
            a, b = (self.bytes_of(x, sign, odd) for x, sign in zip((left, right), signed))
            products = a * b
            for first in 0, 1:
                total = total + products.shuffle(products, range(first, 2 * lanes, 2))
        return total

    def bytes_of(self, words: Value, signed: bool, odd: bool) -> Value:
        halves = words.convert("bitcast", I16.vector(2 * self.cpu.lanes))
        high = halves if odd else halves << 8
        return high.apply("ashr" if signed else "lshr", 8).convert(
            "sext", I32.vector(halves.type.lanes)
        )

    def prefetch(self, ahead: Variable) -> None:
        """Into the second-level cache: weights arrive cold, and the first level is in use."""
        place, flags = ahead.get(), [self.f.constant(I32, flag) for flag in (0, 2, 1)]
        for stream in range(self.tile.ahead_streams):
            self.f.call(VOID, "llvm.prefetch.p0", place.at(self.args["ahead_gap"] * stream), *flags)
        ahead.set(place.at(self.args["ahead_step"]))
