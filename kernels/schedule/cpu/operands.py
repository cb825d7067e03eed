"""A contraction's operands, in the layout in which the GEMM microkernel reads them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from pliant.kernels.base.dtypes import DType
from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import Contraction, choice_of, for_every_choice, is_fixed
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, guard, loads, scalar, select
from pliant.kernels.ir.kernel import Pack, Stage, extent_of, unravel_axes
from pliant.kernels.ir.loops import (
    PADDING,
    BodyBuilder,
    Buffer,
    Prefetch,
    Store,
    address,
    element_at,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import is_zero
from pliant.kernels.ir.sizes import Size, ceildiv
from pliant.kernels.ir.terms import substitute, walk
from pliant.kernels.microkernels.dots import choose_dot
from pliant.kernels.microkernels.tile_sizes import TileSizes
from pliant.kernels.schedule.form import Index

CACHE_LINE = 64
_WIDEST_IN_PLACE = 128  # Columns. Rows that lie further apart would crowd each other in the cache.


@dataclass(frozen=True)
class Rows:
    """`count` rows, at most `limit`. `index` gives the row axes' values for each."""

    count: Size
    limit: Size
    index: Callable[[Size], Index]


@dataclass(frozen=True)
class Span:
    """`count` indices, from `first` on."""

    first: Size
    count: Size


@dataclass(frozen=True)
class Left:
    """The buffer to read from, its step along the depth, and where each (row, tap) starts.

    `padding` is what a row outside the buffer holds, if that is not zeros. `by_block` has the
    scales and offsets of a quantised operand, by row, tap and block.
    """

    buffer: Buffer
    step: Size
    start: Callable[[Size, Size], Expr]
    padding: Expr | None = None
    by_block: tuple[Buffer, ...] = ()


class Operands:
    """The operands of a stage's contraction. The right one is packed into panels.

    Weights are packed when the model is compiled, once for each index of the `batch` axes, of which
    the first may be the `choice` of a slice. Any other right operand is packed into scratch at run
    time, `panels_held` panels at a time (by default all of them). Where the condition `is_used` is
    false, scratch takes no room. Where `may_keep` is false, panels that one call sums whole take
    turns in the room of one.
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
        may_keep: Size = 1,
    ) -> None:
        contraction = Contraction.of(stage.product)
        assert stage.product is not None and contraction is not None
        self.sum, self.name, self.stage, self.tile, self.cpu = stage.product, name, stage, tile, cpu
        self.weights, self.seven_bit, self.is_used = weights, seven_bit, is_used
        self.column = stage.axes[-1]
        self.lanes = cpu.lanes * 4 // self.sum.dtype.itemsize
        self.width = tile.vectors * self.lanes
        self.panels = ceildiv(self.column.extent, self.width)
        self.panels_held = self.panels if panels_held is None else panels_held
        self.contraction = self._as_multiplied(contraction)
        self.taps = extent_of(contraction.taps)
        self.depth = ceildiv(self.contraction.depth.extent, self.group)
        self.is_shallow = (
            self.taps == 1 and isinstance(self.depth, int) and self.depth <= tile.depth
        )
        self.is_packed = self._can_pack(contraction)
        self.holds_all_panels = self.is_packed or panels_held is None
        used = contraction.right.variables.intersection(stage.axes[:-1]) if self.is_packed else ()
        self.choice = choice_of(contraction.right) if self.is_packed else {}
        self.batch = (*self.choice, *sorted(used, key=lambda axis: axis.name))
        stored, line = self._line(contraction)
        if self.is_packed:
            self.packed = self._packed("weights", stored, line)
        else:
            slots = (
                sizes.choose(may_keep, self.panels_held, 1) if self.is_shallow else self.panels_held
            )
            shape = (slots, self.taps, self.depth, *line)
            self.packed = self._scratch("right", self.contraction.right.dtype, shape)

    def _as_multiplied(self, contraction: Contraction) -> Contraction:
        """Sets `dot`, and `group`: how many elements of the depth one step of a call takes."""
        left, right = contraction.left, contraction.right
        is_seven_bit = right.op is Op.LOAD and right.tensor in self.seven_bit
        largest = 64 if is_seven_bit else 255
        self.dot, *types = choose_dot(self.cpu, left.dtype, [right.dtype], largest)
        self.group = self.dot.group
        return replace(contraction, left=left.cast(types[0]), right=right.cast(types[1]))

    def _can_pack(self, contraction: Contraction) -> bool:
        right = for_every_choice(contraction.right)
        return is_fixed(right, self.weights) and not contraction.widens_right

    def _line(self, contraction: Contraction) -> tuple[DType, Sequence[int]]:
        """The type and the shape of what a panel holds for one step."""
        right = contraction.right
        stored = self.weights.get(right.tensor) if right.op is Op.LOAD else None
        return right.dtype if stored is None else stored, (self.width, self.group)

    def _packed(self, role: str, dtype: DType, line: Sequence[int]) -> Buffer:
        batch = (axis.extent for axis in self.batch)
        shape = (*batch, self.panels, self.taps, self.depth, *line)
        return Buffer(f"{self.name}_{role}", dtype, shape)

    def _pack(self, buffer: Buffer, element: Callable[..., Expr]) -> Pack:
        shape = buffer.shape[len(self.batch) :]
        axes = [0 if n == 1 else sizes.axis(f"pack{dim}", n) for dim, n in enumerate(shape)]
        return Pack((*self.batch, *axes), for_every_choice(element(*axes)).cast(buffer.dtype))

    def _scratch(self, role: str, dtype: DType, shape: Sequence[Size]) -> Buffer:
        sized = (shape[0] * self.is_used, *shape[1:])
        return Buffer(f"{self.name}_{role}", dtype, sized, scope="scratch")

    def packs(self) -> dict[Buffer, Pack]:
        return {self.packed: self._pack(self.packed, self._right_element)} if self.is_packed else {}

    def formats(self) -> tuple[str, ...]:
        return ()

    def _right_element(self, panel: Size, tap: Size, word: Size, lane: Size, byte: Size) -> Expr:
        contraction = self.contraction
        column, k = panel * self.width + lane, word * self.group + byte
        index = {self.column: column, contraction.depth: k, **self._tap_index(tap)}
        inside = (column < self.column.extent) * (k < contraction.depth.extent)
        return guard(inside, substitute(contraction.right, index), 0)

    def _tap_index(self, tap: Size) -> Index:
        return unravel_axes(tap, self.contraction.taps)

    def reads_right_in_place(self) -> bool:
        """Whether it can serve as a panel, as attention's values can. A long one that many blocks
        of rows read is packed all the same, so that they read it in order.
        """
        right, columns = self.contraction.right, self.column.extent
        if self.is_packed or right.op is not Op.LOAD or self.group > 1 or self.contraction.taps:
            return False
        steps = [access.step(address(right), a) for a in (self.contraction.depth, self.column)]
        is_narrow = isinstance(columns, int) and columns <= _WIDEST_IN_PLACE
        return is_narrow and columns % self.width == 0 and steps == [columns, 1]

    def pack_right(self, code: BodyBuilder, index: Index, panel: Size, slot: Size) -> None:
        if self.is_packed or (self.is_shallow and self.reads_right_in_place()):
            return
        if not self._is_transposed():
            self._pack_rows(code, index, panel, slot, 0)
            return
        # One vector of columns at a time, so that the operand's lines are used up at once.
        lanes, squares = self.lanes, self.depth // self.lanes
        with code.loops([self.tile.vectors, self.taps, squares]) as (v, tap, square):
            self._prefetch_right(code, index, panel + 1, v * squares + square)
            with code.loop(lanes, "vectorize", lanes) as i:
                places = [(tap, square * lanes + k, v * lanes + i, 0) for k in range(lanes)]
                targets = tuple(self.packed[slot, *place] for place in places)
                values = tuple(self._repeating_last_column(panel, *place) for place in places)
                code.emit(Store(targets, substitute(values, index)))
        if self.depth % lanes != 0:
            self._pack_rows(code, index, panel, slot, squares * lanes)

    def _pack_rows(
        self, code: BodyBuilder, index: Index, panel: Size, slot: Size, first: Size
    ) -> None:
        """A whole row of the panel at a time, which reads neighbouring cache lines."""
        with code.loops([self.taps, self.depth - first, self.group]) as (tap, word, byte):
            with code.loop(self.width, "vectorize", self.lanes) as i:
                place = tap, first + word, i, byte
                element = substitute(self._right_element(panel, *place), index)
                code.set(self.packed[slot, *place], element)

    def _prefetch_right(self, code: BodyBuilder, index: Index, panel: Size, square: Size) -> None:
        """A share of a dense transposed panel, in several streams, since one is read slowly."""
        contraction, lanes, streams = self.contraction, self.lanes, self.tile.vectors
        corner = {**index, self.column: panel * self.width, contraction.depth: 0}
        for element in loads(contraction.right):
            if access.step(address(element), self.column) == self.depth and not contraction.taps:
                start = substitute(address(element), corner) + square * lanes * lanes // streams
                share = range(0, lanes * lanes // streams, CACHE_LINE // element.dtype.itemsize)
                places = (start + s * lanes * self.depth + k for k in share for s in range(streams))
                code.emit(Prefetch(tuple(element_at(element.tensor, place) for place in places)))

    def _is_transposed(self) -> bool:
        """Whether whole vectors of it lie along the depth. A square of those turns in registers."""
        right, depth = self.contraction.right, self.contraction.depth
        if self.group > 1 or estimate(depth.extent) < self.lanes:
            return False
        steps = {access.step(address(e), depth) for e in loads(right) if self.column in e.variables}
        return steps == {1} and all(term.op is not Op.GUARD for term in walk(right))

    def _repeating_last_column(self, panel: Size, tap: Size, k: Size, lane: Size, _: Size) -> Expr:
        """Unlike a guard, that lets every lane load. No result is taken from the repeats."""
        column = sizes.minimum(panel * self.width + lane, self.column.extent - 1)
        index = {self.column: column, self.contraction.depth: k, **self._tap_index(tap)}
        return substitute(self.contraction.right, index)

    def reads_left_in_place(self) -> bool:
        padded, contraction = self.contraction.padded_load(), self.contraction
        step = None if padded is None else access.step(address(padded[1]), contraction.depth)
        is_even = step == 1 if self.dot.group > 1 else step is not None
        return is_even and contraction.depth.extent % self.group == 0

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

            padding = None if padded[0] == 1 else self._padding(code)
            return Left(padded[1].tensor, substitute(linear[0], index), start_of, padding)
        shape = (rows.limit, self.taps, self.depth * self.group)
        staged = self._scratch("left", contraction.left.dtype, shape)
        with code.loops([rows.count, self.taps]) as (row, tap):
            with code.loop(shape[-1], "vectorize", self.lanes * self.dot.group) as k:
                at = {**index, **rows.index(row), **self._tap_index(tap), contraction.depth: k}
                element = guard(k < contraction.depth.extent, substitute(contraction.left, at), 0)
                code.set(staged[row, tap, k], element)
        return Left(staged, 1, lambda row, tap: scalar(address(staged[row, tap, 0])))

    def _padding(self, code: BodyBuilder) -> Expr | None:
        if is_zero(fill := self.contraction.padding):
            return None
        length = sizes.minimum(self.depth, self.tile.depth) * self.group
        row = self._scratch("padding", fill.dtype, (length,))
        with code.loop(length, "vectorize", self.lanes * self.group) as k:
            code.set(row[k], fill)
        return row[0]
