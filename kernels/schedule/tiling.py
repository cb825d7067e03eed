"""The loops round the register tile: packing, blocking for the caches, and the epilogue."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from pliant._dtypes import F32, I64, DType
from pliant.kernels import access, sizes
from pliant.kernels.expr import Expr, guard, loads, scalar, select
from pliant.kernels.kernel import Pack, Stage, extent_of
from pliant.kernels.loops import (
    MAX_STREAMING_ROWS,
    MAX_TILE_DEPTH,
    PADDING,
    Buffer,
    Code,
    Store,
    Tile,
    address,
    element_at,
)
from pliant.kernels.product import Product
from pliant.kernels.schedule.stages import emit_store
from pliant.kernels.sizes import Size, Sym, ceildiv, minimum
from pliant.kernels.target import Cpu
from pliant.kernels.terms import rewrite, substitute

Index: TypeAlias = Mapping[Sym, Size]
MAX_TILE_ROWS = 8  # Each row needs a pointer in a register of its own.
_MAX_TAPS_AT_ONCE = 64
# A block of weights and the next one fit in any second-level cache, beside this many rows.
_DEFAULT_DEPTH, _DEFAULT_BLOCK_ROWS = 512, 192
_CACHE_LINE = 64
_MAX_AHEAD_STREAMS = 4


@dataclass(frozen=True)
class TileSizes:
    """A tile of `rows` by `vectors` registers, which sums at most `depth` terms at a time.

    A task covers at most `block_rows` rows and `block_panels` panels, each one tile wide.
    """

    rows: int
    vectors: int
    depth: int
    block_rows: int
    block_panels: int


def default_tile_sizes(columns: Size, cpu: Cpu) -> TileSizes:
    def rows_for(vectors: int) -> int:
        return min(MAX_TILE_ROWS if vectors < 4 else 6, (cpu.registers - 1 - vectors) // vectors)

    def cost(vectors: int) -> float:
        """The columns computed, padding included, with a charge for a tile's loads."""
        width = vectors * cpu.lanes
        return -(-sizes.estimate(columns) // width) * width * (1 + 0.2 / vectors)

    vectors = min((4, 3, 2, 1) if cpu.registers == 32 else (2, 1), key=cost)
    panels = max(1, 64 // (vectors * cpu.lanes)) if vectors > 1 else 1
    return TileSizes(rows_for(vectors), vectors, _DEFAULT_DEPTH, _DEFAULT_BLOCK_ROWS, panels)


@dataclass(frozen=True)
class Rows:
    """`count` rows, at most `limit`. `index` gives the row axes' values for each."""

    count: Size
    limit: int
    index: Callable[[Size], Index]


@dataclass(frozen=True)
class _Left:
    """The buffer that tiles read, its step along the depth, and where each (row, tap) starts."""

    buffer: Buffer
    step: Size
    start: Callable[[Size, Size], Expr]


@dataclass(frozen=True)
class _Block:
    """Part `number` of `count` of a panel: `taps` from `tap` on, by `depth` from `word` on.

    It has `size` elements, and the part that is used after it lies at `ahead`.
    """

    number: Size
    count: Size
    panel: Size
    held_panel: Size
    tap: Size
    taps: Size
    word: Size
    depth: Size
    size: Size
    ahead: Size


class Multiplier:
    """Emits a stage's product. `batch` are the axes other than the column that `right` uses.

    Weights are packed when the model is compiled. Any other right operand is packed into scratch,
    `panels_held` panels at a time (by default all of them).
    """

    def __init__(
        self,
        name: str,
        stage: Stage,
        tile: TileSizes,
        cpu: Cpu,
        weights: Mapping[Buffer, DType],
        panels_held: int | None = None,
    ) -> None:
        product = None if stage.product is None else Product.of(stage.product)
        assert product is not None
        self.name, self.stage, self.product, self.tile, self.cpu = name, stage, product, tile, cpu
        self.column = stage.axes[-1]
        self.width = tile.vectors * cpu.lanes
        self.panels = ceildiv(self.column.extent, self.width)
        self.panels_held = self.panels if panels_held is None else panels_held
        self.taps = extent_of(product.taps)
        self.depth = ceildiv(product.depth.extent, product.group)
        right = product.right
        self.is_packed = all(element.tensor in weights for element in loads(right)) and all(
            v.is_axis and isinstance(v.extent, int) for v in right.variables
        )
        used = right.variables - {self.column, product.depth, *product.taps}
        self.batch = tuple(sorted(used, key=lambda axis: axis.name)) if self.is_packed else ()
        panel = (self.taps, self.depth, self.width, product.group)
        if self.is_packed:
            stored = weights[right.tensor] if right.op == "load" else right.dtype
            shape = (*(axis.extent for axis in self.batch), self.panels, *panel)
            self.packed = Buffer(f"{name}_weights", stored, shape)
        else:
            shape = (self.panels_held, *panel)
            self.packed = Buffer(f"{name}_right", right.dtype, shape, scope="scratch")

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
        taps = self.product.taps
        return dict(zip(taps, sizes.unravel(tap, [axis.extent for axis in taps])))

    def pack_right(self, code: Code, index: Index, first: Size, count: Size) -> None:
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

    def _left(self, code: Code, index: Index, rows: Rows) -> _Left:
        product = self.product
        if self.reads_left_in_place():
            padded = product.padded_load()
            assert padded is not None
            linear = sizes.split_linear(address(padded[1]), product.depth)
            assert linear is not None
            start = select(padded[0], scalar(linear[1]), PADDING)

            def start_of(row: Size, tap: Size) -> Expr:
                return substitute(start, {**index, **rows.index(row), **self._tap_index(tap)})

            return _Left(padded[1].tensor, substitute(linear[0], index), start_of)
        shape = (rows.limit, self.taps, self.depth * product.group)
        staged = Buffer(f"{self.name}_left", product.left.dtype, shape, scope="scratch")
        with code.loops([rows.count, self.taps]) as (row, tap):
            with code.loop(shape[-1], "vectorize", self.cpu.lanes) as k:
                at = {**index, **rows.index(row), **self._tap_index(tap), product.depth: k}
                element = guard(k < product.depth.extent, substitute(product.left, at), 0)
                code.set(staged[row, tap, k], element)
        return _Left(staged, 1, lambda row, tap: scalar(address(staged[row, tap, 0])))

    def _blocks(self) -> tuple[int, Size, Size]:
        """How many taps and how much depth a tile takes at once, and the blocks of that depth."""
        limit = min(self.tile.depth, MAX_TILE_DEPTH)
        if not isinstance(self.depth, int):
            return 1, limit, sizes.maximum(ceildiv(self.depth, limit), 1)
        parts = -(-self.depth // limit)
        taps = min(limit // self.depth or 1, _MAX_TAPS_AT_ONCE, sizes.estimate(self.taps))
        return max(taps, 1), -(-self.depth // parts), parts

    def multiply(self, code: Code, index: Index, rows: Rows, first: Size, count: Size) -> None:
        """Compute and store `rows` of the `count` panels from `first` on."""
        left = self._left(code, index, rows)
        tap_block, depth_block, depth_blocks = self._blocks()
        blocks = sizes.maximum(ceildiv(self.taps, tap_block), 1) * depth_blocks
        # With one block a tile is finished at once, while its sums are still in the nearest cache.
        held = (self.tile.rows, 1) if blocks == 1 else (rows.limit, self.panels_held)
        assert self.stage.product is not None
        sums = Buffer(
            f"{self.name}_sums", self.stage.product.dtype, (*held, self.width), scope="scratch"
        )
        with code.loop(blocks) as number, code.loop(count) as p:
            tap, word = number // depth_blocks * tap_block, number % depth_blocks * depth_block
            taps, depth = (
                minimum(tap_block, self.taps - tap),
                minimum(depth_block, self.depth - word),
            )
            panel = (*(index[axis] for axis in self.batch), first + p if self.is_packed else p)
            right = self.packed[*panel, tap, word, 0, 0]
            size = taps * depth * self.width * self.product.group
            # Next comes this block of the next panel, the first panel's next, or the next task.
            panel_size = sizes.product(self.packed.shape[-4:])
            next_panel = address(self.packed[*panel, 0, 0, 0, 0]) + panel_size
            onward = sizes.choose(
                number < blocks - 1, address(right) + size - p * panel_size, next_panel
            )
            ahead = sizes.choose(p < count - 1, address(right) + panel_size, onward)
            block = _Block(number, blocks, first + p, p, tap, taps, word, depth, size, ahead)
            if self.packed.dtype == self.product.right.dtype:
                self._tiles(code, index, rows, left, right, block, sums)
                return
            # Widening takes the FMA's ports, so it is done once where many tiles share the result.
            wide = Buffer(
                f"{self.name}_wide", F32, (tap_block * depth_block * self.width,), scope="scratch"
            )
            with code.when(rows.count <= 2 * self.tile.rows):
                self._tiles(code, index, rows, left, right, block, sums)
            with code.otherwise():
                with code.loop(size, "vectorize", self.cpu.lanes) as i:
                    code.set(wide[i], element_at(self.packed, address(right) + i).cast(F32))
                self._tiles(code, index, rows, left, wide[0], block, sums)

    def _tiles(
        self,
        code: Code,
        index: Index,
        rows: Rows,
        left: _Left,
        right: Expr,
        block: _Block,
        sums: Buffer,
    ) -> None:
        """Run down the rows for one block of one panel. Each tile fetches its share of the next."""
        starts = code.array(I64, (self._blocks()[0], MAX_TILE_ROWS))
        tiles = ceildiv(rows.count, self.tile.rows)
        height = ceildiv(rows.count, tiles)  # Even heights: 7 rows are 4 and 3, not 6 and 1.
        itemsize, row_size = self.packed.dtype.itemsize, self.width * self.product.group
        streams = min(-(-row_size * itemsize // _CACHE_LINE), _MAX_AHEAD_STREAMS) * self.is_packed
        ahead_step = ceildiv(row_size * itemsize, tiles * streams) * (
            rows.count > MAX_STREAMING_ROWS
        )
        with code.loop(tiles) as t:
            top = t * height
            count = minimum(height, rows.count - top)
            with (
                code.loop(block.taps) as tap,
                code.loop(MAX_TILE_ROWS, "vectorize", MAX_TILE_ROWS) as r,
            ):
                code.set(
                    starts[tap, r], left.start(minimum(top + r, rows.count - 1), block.tap + tap)
                )
            row, panel = (0, 0) if block.count == 1 else (top, block.held_panel)
            fetched = t * block.taps * block.depth * ahead_step // itemsize
            tile = Tile(
                result=sums[row, panel, 0],
                result_step=sums.strides[0],
                accumulate=block.number,
                left=element_at(left.buffer, block.word * left.step * self.product.group),
                starts=starts[0, 0],
                left_step=left.step,
                right=right,
                right_step=row_size,
                ahead=element_at(self.packed, block.ahead + fetched),
                ahead_streams=streams,
                ahead_step=ahead_step if streams else 1,
                ahead_gap=block.size * itemsize // streams if streams else 0,
                rows=count,
                max_rows=self.tile.rows,
                columns=self.width,
                taps=block.taps,
                depth=block.depth,
            )
            code.emit(tile)
            with code.when(sizes.equal(block.number, block.count - 1)), code.loop(count) as r:
                at = {**index, **rows.index(top + r)}
                self._finish(code, at, block.panel, lambda c: sums[row + r, panel, c])

    def _finish(self, code: Code, index: Index, panel: Size, total: Callable[[Size], Expr]) -> None:
        """The epilogue, for one row of a tile."""
        columns = self.column.extent
        count = (
            self.width
            if columns % self.width == 0
            else minimum(self.width, columns - panel * self.width)
        )
        store = self.stage.store
        with code.loop(count, "vectorize", self.cpu.lanes) as c:
            values = rewrite(store.values, replacements={self.stage.product: total(c)})
            emit_store(
                code, Store(store.targets, values), {**index, self.column: panel * self.width + c}
            )
