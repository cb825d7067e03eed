"""A contraction's operands, in the layout in which the GEMM microkernel reads them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from pliant.kernels.base.dtypes import DType
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import Expr, guard, loads, scalar, select
from pliant.kernels.ir.kernel import Pack, Stage, extent_of, unravel_axes
from pliant.kernels.ir.loops import PADDING, BodyBuilder, Buffer, address
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, ceildiv
from pliant.kernels.ir.terms import substitute
from pliant.kernels.microkernels.tile_sizes import TileSizes
from pliant.kernels.schedule.form import Index


@dataclass(frozen=True)
class Rows:
    """`count` rows, at most `limit`. `index` gives the row axes' values for each."""

    count: Size
    limit: Size
    index: Callable[[Size], Index]


@dataclass(frozen=True)
class Left:
    """The buffer to read from, its step along the depth, and where each (row, tap) starts."""

    buffer: Buffer
    step: Size
    start: Callable[[Size, Size], Expr]


class Operands:
    """The operands of a stage's contraction. The right one is packed into panels.

    Weights are packed when the model is compiled, once for each index of the `batch` axes. Any
    other right operand is packed into scratch at run time, `panels_held` panels at a time (by
    default all of them). Where the condition `is_used` is false, scratch takes no room.
    """

    def __init__(
        self,
        name: str,
        stage: Stage,
        tile: TileSizes,
        cpu: Cpu,
        weights: Mapping[Buffer, DType],
        seven_bit: Collection[Buffer] = (),
        panels_held: int | None = None,
        is_used: Size = 1,
    ) -> None:
        contraction = Contraction.of(stage.product)
        assert stage.product is not None and contraction is not None
        self.sum, right = stage.product, contraction.right
        is_seven_bit = right.op is Op.LOAD and right.tensor in seven_bit
        self.contraction = contraction = contraction.as_multiplied(cpu, is_seven_bit)
        self.name, self.stage, self.tile, self.cpu = name, stage, tile, cpu
        self.is_used = is_used
        self.column = stage.axes[-1]
        self.width = tile.vectors * cpu.lanes
        self.panels = ceildiv(self.column.extent, self.width)
        self.panels_held = self.panels if panels_held is None else panels_held
        self.taps = extent_of(contraction.taps)
        self.depth = ceildiv(contraction.depth.extent, contraction.group)
        self.is_packed = all(element.tensor in weights for element in loads(right)) and all(
            v.is_axis and isinstance(v.extent, int) for v in right.variables
        )
        self.holds_all_panels = self.is_packed or panels_held is None
        used = right.variables - {self.column, contraction.depth, *contraction.taps}
        self.batch = tuple(sorted(used, key=lambda axis: axis.name)) if self.is_packed else ()
        panel = (self.taps, self.depth, self.width, contraction.group)
        if self.is_packed:
            stored = weights[right.tensor] if right.op is Op.LOAD else right.dtype
            shape = (*(axis.extent for axis in self.batch), self.panels, *panel)
            self.packed = Buffer(f"{name}_weights", stored, shape)
        else:
            shape = (self.panels_held, *panel)
            self.packed = self._scratch("right", contraction.right.dtype, shape)

    def _scratch(self, role: str, dtype: DType, shape: Sequence[Size]) -> Buffer:
        sized = (shape[0] * self.is_used, *shape[1:])
        return Buffer(f"{self.name}_{role}", dtype, sized, scope="scratch")

    def packs(self) -> dict[Buffer, Pack]:
        if not self.is_packed:
            return {}
        shape = self.packed.shape[len(self.batch) :]
        axes = [0 if n == 1 else sizes.axis(f"pack{dim}", n) for dim, n in enumerate(shape)]
        element = self._right_element(*axes).cast(self.packed.dtype)
        return {self.packed: Pack((*self.batch, *axes), element)}

    def _right_element(self, panel: Size, tap: Size, word: Size, lane: Size, byte: Size) -> Expr:
        contraction = self.contraction
        column, k = panel * self.width + lane, word * contraction.group + byte
        index = {self.column: column, contraction.depth: k, **self._tap_index(tap)}
        inside = (column < self.column.extent) * (k < contraction.depth.extent)
        return guard(inside, substitute(contraction.right, index), 0)

    def _tap_index(self, tap: Size) -> Index:
        return unravel_axes(tap, self.contraction.taps)

    def pack_right(self, code: BodyBuilder, index: Index, first: Size, count: Size) -> None:
        if self.is_packed:
            return
        # One vector of columns at a time, so that a transposed operand's lines are used up at once.
        lanes = self.cpu.lanes
        shape = [count, self.tile.vectors, self.taps, self.depth, self.contraction.group]
        with (
            code.loops(shape) as (p, v, tap, word, byte),
            code.loop(lanes, "vectorize", lanes) as i,
        ):
            element = self._right_element(first + p, tap, word, v * lanes + i, byte)
            code.set(self.packed[p, tap, word, v * lanes + i, byte], substitute(element, index))

    def reads_left_in_place(self) -> bool:
        padded, contraction = self.contraction.padded_load(), self.contraction
        step = None if padded is None else access.step(address(padded[1]), contraction.depth)
        if contraction.group > 1:
            return step == 1 and contraction.depth.extent % contraction.group == 0
        return step is not None

    def left(self, code: BodyBuilder, index: Index, rows: Rows) -> Left:
        contraction = self.contraction
        if self.reads_left_in_place():
            padded = contraction.padded_load()
            assert padded is not None
            linear = sizes.split_linear(address(padded[1]), contraction.depth)
            assert linear is not None
            start = select(padded[0], scalar(linear[1]), PADDING)

            def start_of(row: Size, tap: Size) -> Expr:
                return substitute(start, {**index, **rows.index(row), **self._tap_index(tap)})

            return Left(padded[1].tensor, substitute(linear[0], index), start_of)
        shape = (rows.limit, self.taps, self.depth * contraction.group)
        staged = self._scratch("left", contraction.left.dtype, shape)
        with code.loops([rows.count, self.taps]) as (row, tap):
            with code.loop(shape[-1], "vectorize", self.cpu.lanes * contraction.group) as k:
                at = {**index, **rows.index(row), **self._tap_index(tap), contraction.depth: k}
                element = guard(k < contraction.depth.extent, substitute(contraction.left, at), 0)
                code.set(staged[row, tap, k], element)
        return Left(staged, 1, lambda row, tap: scalar(address(staged[row, tap, 0])))
