"""A product's operands, in the form in which the register tile reads them."""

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
    """The buffer that tiles read, its step along the depth, and where each (row, tap) starts."""

    buffer: Buffer
    step: Size
    start: Callable[[Size, Size], Expr]


class Operands:
    """Those of a stage's product. `batch` are the axes other than the column that `right` uses.

    Weights are packed when the model is compiled. Any other right operand is packed into scratch,
    `panels_held` panels at a time (by default all of them). Scratch is empty unless `is_used`.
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
        product = Contraction.of(stage.product)
        assert stage.product is not None and product is not None
        self.sum, right = stage.product, product.right
        product = product.as_multiplied(cpu, right.op is Op.LOAD and right.tensor in seven_bit)
        self.name, self.stage, self.product, self.tile, self.cpu = name, stage, product, tile, cpu
        self.is_used = is_used
        self.column = stage.axes[-1]
        self.width = tile.vectors * cpu.lanes
        self.panels = ceildiv(self.column.extent, self.width)
        self.panels_held = self.panels if panels_held is None else panels_held
        self.taps = extent_of(product.taps)
        self.depth = ceildiv(product.depth.extent, product.group)
        self.is_packed = all(element.tensor in weights for element in loads(right)) and all(
            v.is_axis and isinstance(v.extent, int) for v in right.variables
        )
        self.holds_all_panels = self.is_packed or panels_held is None
        used = right.variables - {self.column, product.depth, *product.taps}
        self.batch = tuple(sorted(used, key=lambda axis: axis.name)) if self.is_packed else ()
        panel = (self.taps, self.depth, self.width, product.group)
        if self.is_packed:
            stored = weights[right.tensor] if right.op is Op.LOAD else right.dtype
            shape = (*(axis.extent for axis in self.batch), self.panels, *panel)
            self.packed = Buffer(f"{name}_weights", stored, shape)
        else:
            shape = (self.panels_held, *panel)
            self.packed = self._scratch("right", product.right.dtype, shape)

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
        product = self.product
        column, k = panel * self.width + lane, word * product.group + byte
        index = {self.column: column, product.depth: k, **self._tap_index(tap)}
        inside = (column < self.column.extent) * (k < product.depth.extent)
        return guard(inside, substitute(product.right, index), 0)

    def _tap_index(self, tap: Size) -> Index:
        return unravel_axes(tap, self.product.taps)

    def pack_right(self, code: BodyBuilder, index: Index, first: Size, count: Size) -> None:
        if self.is_packed:
            return
        # One vector of columns at a time, so that a transposed operand's lines are used up at once.
        lanes = self.cpu.lanes
        shape = [count, self.tile.vectors, self.taps, self.depth, self.product.group]
        with (
            code.loops(shape) as (p, v, tap, word, byte),
            code.loop(lanes, "vectorize", lanes) as i,
        ):
            element = self._right_element(first + p, tap, word, v * lanes + i, byte)
            code.set(self.packed[p, tap, word, v * lanes + i, byte], substitute(element, index))

    def reads_left_in_place(self) -> bool:
        padded, product = self.product.padded_load(), self.product
        step = None if padded is None else access.step(address(padded[1]), product.depth)
        if product.group > 1:
            return step == 1 and product.depth.extent % product.group == 0
        return step is not None

    def left(self, code: BodyBuilder, index: Index, rows: Rows) -> Left:
        product = self.product
        if self.reads_left_in_place():
            padded = product.padded_load()
            assert padded is not None
            linear = sizes.split_linear(address(padded[1]), product.depth)
            assert linear is not None
            start = select(padded[0], scalar(linear[1]), PADDING)

            def start_of(row: Size, tap: Size) -> Expr:
                return substitute(start, {**index, **rows.index(row), **self._tap_index(tap)})

            return Left(padded[1].tensor, substitute(linear[0], index), start_of)
        shape = (rows.limit, self.taps, self.depth * product.group)
        staged = self._scratch("left", product.left.dtype, shape)
        with code.loops([rows.count, self.taps]) as (row, tap):
            with code.loop(shape[-1], "vectorize", self.cpu.lanes * product.group) as k:
                at = {**index, **rows.index(row), **self._tap_index(tap), product.depth: k}
                element = guard(k < product.depth.extent, substitute(product.left, at), 0)
                code.set(staged[row, tap, k], element)
        return Left(staged, 1, lambda row, tap: scalar(address(staged[row, tap, 0])))
