"""A GEMM on a device: blocks of the operands in local memory, and tiles of sums in registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pliant.kernels.base.target import Device
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import Contraction, is_fixed
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, guard
from pliant.kernels.ir.kernel import Kernel, Pack, extent_of, unravel_axes
from pliant.kernels.ir.loops import Barrier, BodyBuilder, Buffer, ItemMicrokernelCall, Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym, ceildiv, minimum
from pliant.kernels.ir.summation import carry, may_drift
from pliant.kernels.ir.terms import rewrite, substitute
from pliant.kernels.microkernels.tile_sizes import TileSizes
from pliant.kernels.schedule.cpu.stages import emit_store
from pliant.kernels.schedule.form import Index
from pliant.kernels.schedule.gpu.forms import WorkGroupForm, power_of_two, strided

_SHORT_DEPTH = 16  # Below this the taps join the depth, so that a block is worth its barriers.
# Carries double a tile's registers, so the depths of most layers do without.
_DEEPEST_PLAIN_SUM = 1024
_TERMS_PER_CARRY = 256


def default_tile_sizes(kernel: Kernel, device: Device) -> TileSizes:
    """A work-item has `rows` by `vectors`, and a work-group `block_rows` by `block_panels`."""
    (stage,) = kernel.stages
    columns = estimate(stage.axes[-1].extent)
    if device.is_cpu:
        wide = device.lanes == 16
        vectors = min(3 if wide and columns % 48 == 0 else 2, -(-columns // device.lanes))
        rows = 8 if wide else 6
        tile = TileSizes(rows, vectors, depth=256, block_rows=16 * rows, block_panels=4)
    else:
        tile = TileSizes(rows=4, vectors=1, depth=16, block_rows=64, block_panels=16)
    panels = power_of_two(-(-columns // (tile.vectors * device.lanes)), tile.block_panels)
    tile = replace(tile, block_panels=panels)
    while not fits(tile, device):
        if tile.depth > 8 and _items(tile) <= device.group_size:
            tile = replace(tile, depth=tile.depth // 2)
        elif tile.block_rows > tile.rows * tile.block_panels:
            tile = replace(tile, block_rows=tile.block_rows // 2)
        elif tile.block_panels > 1:
            tile = replace(tile, block_panels=tile.block_panels // 2)
        else:
            return TileSizes(1, 1, 1, 1, 1)
    return tile


def fits(tile: TileSizes, device: Device) -> bool:
    columns = tile.block_panels * tile.vectors * device.lanes
    elements = (tile.block_rows + tile.rows + columns) * (tile.depth + 1)
    return _items(tile) <= device.group_size and 4 * elements + 128 <= device.local_bytes


def _items(tile: TileSizes) -> int:
    return -(-tile.block_rows // tile.rows) * tile.block_panels


class BlockGemm(WorkGroupForm):
    """One contraction with its epilogue: each index is a block of rows by a block of columns."""

    def __init__(self, kernel: Kernel, tile: TileSizes, device: Device) -> None:
        (self.stage,) = kernel.stages
        contraction = Contraction.of(self.stage.product)
        assert contraction is not None
        self.contraction, self.tile, self.device, self.items = (
            contraction,
            tile,
            device,
            _items(tile),
        )
        *others, self.column = self.stage.axes
        right = contraction.right
        self.batch = tuple(axis for axis in others if axis in right.variables)
        self.row_axes = tuple(axis for axis in others if axis not in right.variables)
        short = sizes.bounds(contraction.depth.extent)[1] < _SHORT_DEPTH
        self.taps = () if short else contraction.taps
        self.depth_axes = (*contraction.taps, contraction.depth) if short else (contraction.depth,)
        self.rows, self.depth = extent_of(self.row_axes), extent_of(self.depth_axes)
        self.width = tile.vectors * device.lanes
        self.height = self.items // tile.block_panels * tile.rows
        self.span = tile.block_panels * self.width
        self.row_block = sizes.axis("rows", ceildiv(self.rows, self.height))
        self.column_block = sizes.axis("columns", ceildiv(self.column.extent, self.span))
        self.axes = (*self.batch, self.row_block, self.column_block)
        weights = dict(kernel.weights)
        self.packed = None
        is_known = is_fixed(right, weights) and isinstance(extent_of(self._summed), int)
        if is_known and not contraction.widens_right:
            # A CPU has no local memory that would be nearer, so its tiles read weights in place.
            width = self.width if device.is_cpu else self.span
            shape = (ceildiv(self.column.extent, width), extent_of(self.taps), self.depth, width)
            batch = (axis.extent for axis in self.batch)
            self.packed = Buffer("weights", right.dtype, (*batch, *shape))

    @property
    def _summed(self) -> tuple[Sym, ...]:
        return (*self.taps, *self.depth_axes)

    def packs(self) -> dict[Buffer, Pack]:
        if self.packed is None:
            return {}
        shape = self.packed.shape[-4:]
        axes = [0 if n == 1 else sizes.axis(f"pack{dim}", n) for dim, n in enumerate(shape)]
        panel, tap, k, lane = axes
        element = self._right({}, tap, k, panel * shape[-1] + lane)
        return {self.packed: Pack((*self.batch, *axes), element)}

    def _right(self, batch: Index, tap: Size, k: Size, column: Size) -> Expr:
        summed = unravel_axes(tap, self.taps) | unravel_axes(k, self.depth_axes)
        at = {**batch, **summed, self.column: column}
        return guard(column < self.column.extent, substitute(self.contraction.right, at), 0)

    def emit(self, code: BodyBuilder, index: Index) -> None:
        tile, contraction = self.tile, self.contraction
        batch = {axis: index[axis] for axis in self.batch}
        top, edge = index[self.row_block] * self.height, index[self.column_block] * self.span
        step = int(min(tile.depth, max(sizes.bounds(self.depth)[1], 1)))
        # An odd row length spreads a column over the banks of local memory, or the sets of a cache.
        left = Buffer("left", contraction.left.dtype, (self.height, step | 1), scope="local")
        assert self.stage.product is not None
        sums = code.array(self.stage.product.dtype, (tile.rows, self.width))
        carries = may_drift(Op.ADD, sums.dtype, extent_of(self._summed), _DEEPEST_PLAIN_SUM)
        totals = code.array(sums.dtype, (tile.rows, self.width)) if carries else None
        blocks = ceildiv(self.depth, step)
        with self.work_items(code) as item:
            row, panel = item // tile.block_panels * tile.rows, item % tile.block_panels
            first_row, first_column = top + row, edge + panel * self.width
            with code.loops(sums.shape) as cell:
                code.set(sums[cell], 0)
                if totals:
                    code.set(totals[cell], 0)
            with code.loops([extent_of(self.taps), blocks]) as (tap, block):
                start = block * step
                depth = step if self.depth % step == 0 else minimum(step, self.depth - start)

                def copy_left(r: Size, k: Size) -> None:
                    at = unravel_axes(minimum(top + r, self.rows - 1), self.row_axes)
                    at |= unravel_axes(tap, self.taps) | unravel_axes(start + k, self.depth_axes)
                    code.set(left[r, k], substitute(contraction.left, {**batch, **at}))

                rows = minimum(self.height, ceildiv(self.rows - top, tile.rows) * tile.rows)
                self._copy(code, item, rows, depth, copy_left, self._runs_along_rows())
                right = self._stage_right(code, item, index, (tap, start, depth, step))
                code.emit(Barrier())
                with code.when((first_row < self.rows) * (first_column < self.column.extent)):
                    operands = (sums[0, 0], left[row, 0], right, step | 1, right.tensor.shape[-1])
                    shape = (tile.rows, tile.vectors, self.device.lanes)
                    code.emit(ItemMicrokernelCall(*operands, *shape, depth=depth))
                    if totals:
                        period = max(_TERMS_PER_CARRY // step, 1)
                        is_due = sizes.is_zero((tap * blocks + block + 1) % period)
                        with code.when(is_due), code.loops(sums.shape) as cell:
                            pair = totals[cell], sums[cell]
                            code.emit(Store(pair, carry(*pair)))
                code.emit(Barrier())
            if totals:
                with code.loops(sums.shape) as cell:
                    code.set(sums[cell], totals[cell] + sums[cell])
            self._epilogue(code, batch, first_row, first_column, sums)

    def _runs_along_rows(self) -> bool:
        if not self.row_axes:
            return False
        left, axes = self.contraction.left, (self.row_axes[-1], self.contraction.depth)
        by_row, by_depth = (access.scattered_loads(left, axis) for axis in axes)
        return by_row < by_depth and not self.device.is_cpu

    def _stage_right(
        self, code: BodyBuilder, item: Sym, index: Index, block: tuple[Size, Size, Size, int]
    ) -> Expr:
        """Copies a block of the right operand to local memory. Gives this item's first element."""
        tap, start, depth, step = block
        batch = {axis: index[axis] for axis in self.batch}
        group, panel = index[self.column_block], item % self.tile.block_panels
        if self.packed is not None and self.device.is_cpu:
            return self.packed[
                *batch.values(), group * self.tile.block_panels + panel, tap, start, 0
            ]
        right = Buffer("right", self.contraction.right.dtype, (step, self.span), scope="local")

        def copy(k: Size, column: Size) -> None:
            if self.packed is None:
                element = self._right(batch, tap, start + k, group * self.span + column)
            else:
                element = self.packed[*batch.values(), group, tap, start + k, column]
            code.set(right[k, column], element)

        axes = (self.contraction.depth, self.column)
        by_depth, by_column = (
            access.scattered_loads(self.contraction.right, axis) for axis in axes
        )
        self._copy(code, item, depth, self.span, copy, self.packed is None and by_depth < by_column)
        return right[0, panel * self.width]

    def _copy(
        self,
        code: BodyBuilder,
        item: Sym,
        height: Size,
        width: Size,
        copy: Callable[[Size, Size], None],
        downwards: bool,
    ) -> None:
        """The work-group copies a block: coalesced on a GPU, and in contiguous runs on a CPU."""
        outer, inner = (width, height) if downwards else (height, width)
        most = 1 if self.device.is_cpu else int(min(sizes.bounds(inner)[1], self.items))
        across = max(n for n in range(1, max(most, 1) + 1) if self.items % n == 0)
        with strided(code, item // across, self.items // across, outer) as slow:
            with strided(code, item % across, across, inner) as fast:
                copy(*((fast, slow) if downwards else (slow, fast)))

    def _epilogue(
        self, code: BodyBuilder, batch: Index, row: Size, column: Size, sums: Buffer
    ) -> None:
        """The epilogue, for a work-item's tile."""
        store = self.stage.store
        with code.loop(minimum(self.tile.rows, self.rows - row)) as r:
            with code.loop(minimum(self.width, self.column.extent - column)) as c:
                values = rewrite(store.values, replacements={self.stage.product: sums[r, c]})
                at = {**batch, **unravel_axes(row + r, self.row_axes), self.column: column + c}
                emit_store(code, Store(store.targets, values), at)
