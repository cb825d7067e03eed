"""The forms that a kernel can take on a CPU. `form_of` chooses one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import Contraction, is_fixed
from pliant.kernels.ir.expr import Expr, reduction, replace_loads, select
from pliant.kernels.ir.kernel import (
    Kernel,
    Pack,
    Stage,
    extent_of,
    reduction_length,
    reductions,
    unravel_axes,
)
from pliant.kernels.ir.loops import BodyBuilder, Buffer, Store, map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym, ceildiv, maximum, minimum
from pliant.kernels.ir.terms import rewrite, substitute
from pliant.kernels.microkernels.tile_sizes import MAX_BLOCK_PANELS, TileSizes
from pliant.kernels.schedule.cpu.operands import Rows
from pliant.kernels.schedule.cpu.quantized import QuantizedGemmEmitter, has_quantized_weights
from pliant.kernels.schedule.cpu.stages import emit_stage, emit_store, stage_cost
from pliant.kernels.schedule.cpu.tiling import GemmEmitter
from pliant.kernels.schedule.form import Form, Index

_ROUTINE_COST = 1024
_FEW_ROWS = 2  # Up to here, packing an operand at run time costs more than tiles save.
_TASKS_PER_THREAD = 6
_FEWEST_ROWS_PER_TASK = 24
_LONG_ROW = 512


class Elements(Form):
    """One stage: each index is one element of each result."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.axes, self.cost = stage, stage.axes, stage_cost(stage)
        if stage.axes and not reductions(stage.store.values):
            if access.scattered_loads(stage.store.terms(), stage.axes[-1]):
                self.notes = ("steps across an operand's rows, an element at a time",)

    def emit(self, code: BodyBuilder, index: Index) -> None:
        emit_store(code, self.stage.store, index)


class RowChain(Form):
    """Each index is a row, which goes through all the stages, or through an op's own loops."""

    def __init__(self, kernel: Kernel, cpu: Cpu) -> None:
        self.kernel, self.cpu, self.axes = kernel, cpu, kernel.axes
        self.cost = _row_cost(kernel.stages) if kernel.stages else _ROUTINE_COST

    def emit(self, code: BodyBuilder, index: Index) -> None:
        for stage in self.kernel.stages:
            emit_stage(code, stage, index, self.cpu)
        code.emit(*map_terms(self.kernel.body, lambda term: substitute(term, index)))


class GemmForm(Form):
    """One contraction with its epilogue: each index is a block of rows by a block of columns."""

    def __init__(self, kernel: Kernel, tile: TileSizes, cpu: Cpu) -> None:
        (self.stage,) = kernel.stages
        self.tile, self.cpu, self.reverse_panel_order = tile, cpu, kernel.reverse_panel_order
        weights = dict(kernel.weights)
        kind = QuantizedGemmEmitter if has_quantized_weights(self.stage, weights) else GemmEmitter
        self.gemm = gemm = kind(
            "t", self.stage, tile, cpu, weights, kernel.seven_bit, tile.block_panels
        )
        right = gemm.contraction.right.variables
        self.batch = tuple(axis for axis in self.stage.axes[:-1] if axis in right)
        self.row_axes = tuple(axis for axis in self.stage.axes[:-1] if axis not in right)
        self.rows = extent_of(self.row_axes)
        self.column_block = sizes.axis("columns", ceildiv(gemm.panels, tile.block_panels))
        others = extent_of(self.batch) * self.column_block.extent
        blocks = maximum(ceildiv(self.rows, tile.block_rows), _row_tasks(self.rows, others))
        whole_tiles = ceildiv(self.rows, blocks * tile.rows) * tile.rows
        self.height = minimum(whole_tiles, tile.block_rows)
        self.row_block = sizes.axis("rows", ceildiv(self.rows, self.height))
        self.axes = (*self.batch, self.row_block, self.column_block)
        # A tile with few rows waits for its weights as long as a taller one computes.
        area = maximum(self.height, tile.rows) * tile.block_panels * gemm.width
        self.cost = area * reduction_length(self.stage)
        if not gemm.reads_left_in_place() and gemm.dot.group != 2:  # Bytes are widened anyway.
            self.notes = ("its left operand is not evenly spaced in memory, so it is repacked",)
        if not gemm.is_packed and is_fixed(gemm.contraction.right, weights):
            self.notes += ("no tile reads its weights as they are, so each run unpacks them",)

    def packs(self) -> dict[Buffer, Pack]:
        return self.gemm.packs()

    def formats(self) -> tuple[str, ...]:
        return self.gemm.formats()

    def _in_panel_order(self, block: Size) -> Size:
        """On the odd trips of a model's loop, each thread takes its share of the weights backward,
        and so starts on those that are still in its cache.
        """
        blocks = self.column_block.extent
        share = ceildiv(blocks, sizes.THREADS)
        first = block // share * share
        return sizes.choose(
            self.reverse_panel_order, first + minimum(first + share, blocks) - 1 - block, block
        )

    def emit(self, code: BodyBuilder, index: Index) -> None:
        gemm, span = self.gemm, self.tile.block_panels
        first_row, first_panel = (
            index[self.row_block] * self.height,
            self._in_panel_order(index[self.column_block]) * span,
        )
        rows = Rows(
            minimum(self.height, self.rows - first_row),
            minimum(self.rows, self.tile.block_rows),
            lambda row: unravel_axes(first_row + row, self.row_axes),
        )
        panels = span if gemm.panels % span == 0 else minimum(span, gemm.panels - first_panel)
        batch = {axis: index[axis] for axis in self.batch}
        if gemm.is_packed:
            gemm.multiply(code, batch, rows, first_panel, panels)
            return
        with code.when(self.rows <= _FEW_ROWS):
            start = first_panel * gemm.width
            column = sizes.axis("column", minimum(span * gemm.width, gemm.column.extent - start))
            with code.loop(rows.count) as row:
                at = {**batch, **rows.index(row), gemm.column: start + column}
                one_row = replace(Stage.of(substitute(self.stage.terms(), at)), axes=(column,))
                emit_stage(code, one_row, {}, self.cpu)
        with code.otherwise():
            gemm.pack_right(code, batch, first_panel, panels)
            gemm.multiply(code, batch, rows, first_panel, panels)


class ContractionChain(Form):
    """A row chain that holds contractions, such as attention. It takes a few rows at a time through
    every stage, so that the scores never leave the cache.
    """

    def __init__(self, kernel: Kernel, row: Sym, tiles: Sequence[TileSizes], cpu: Cpu) -> None:
        self.row, self.cpu, self.plain = row, cpu, RowChain(kernel, cpu)
        self.block_rows = max(tile.block_rows for tile in tiles)
        self.local = sizes.axis("local", self.block_rows)
        self.in_tiles = 1 if kernel.weights else row.extent > _FEW_ROWS
        self.held = minimum(row.extent, self.block_rows)
        stages = [_with_scale_hoisted(stage, kernel.stages) for stage in kernel.stages]
        self.stages = [Stage.of(replace_loads(s.terms(), self._per_row)) for s in stages]
        contractions = [stage for stage in self.stages if stage.product is not None]
        weights = dict(kernel.weights)
        self.gemms = {
            stage: GemmEmitter(f"t{number}", stage, tile, cpu, weights, is_used=self.in_tiles)
            for number, (stage, tile) in enumerate(zip(contractions, tiles, strict=True))
        }
        batch = tuple(axis for axis in kernel.axes if axis is not row)
        shares = maximum(_row_tasks(row.extent, extent_of(batch)), 1)
        self.height = ceildiv(row.extent, shares * tiles[0].rows) * tiles[0].rows
        self.share = sizes.axis("rows", ceildiv(row.extent, self.height))
        self.axes = (*batch, self.share)
        self.cost = minimum(self.height, row.extent) * self.plain.cost

    def packs(self) -> dict[Buffer, Pack]:
        return {b: pack for gemm in self.gemms.values() for b, pack in gemm.packs().items()}

    def _per_row(self, element: Expr) -> Expr:
        old = element.tensor
        if old.scope == "global":
            return element
        shape = (self.held * self.in_tiles, *old.shape)
        rows = Buffer(f"{old.name}_rows", old.dtype, shape, scope="scratch")
        return rows[self.local, *element.indices]

    def emit(self, code: BodyBuilder, index: Index) -> None:
        batch = {axis: index[axis] for axis in self.axes[:-1]}
        start = index[self.share] * self.height
        count = minimum(self.height, self.row.extent - start)
        if self.in_tiles == 1:  # Plain loops, even dead ones, would keep the unpacked weights too.
            self._in_tiles(code, batch, start, count)
            return
        with code.when(sizes.is_zero(self.in_tiles)), code.loop(count) as row:
            self.plain.emit(code, {**batch, self.row: start + row})
        with code.otherwise():
            self._in_tiles(code, batch, start, count)

    def _in_tiles(self, code: BodyBuilder, batch: Index, start: Size, count: Size) -> None:
        for gemm in self.gemms.values():
            gemm.pack_right(code, batch, 0, gemm.panels)
        with code.loop(ceildiv(count, self.block_rows)) as block:
            first = block * self.block_rows
            rows = Rows(
                minimum(self.block_rows, count - first),
                self.held,
                lambda row: {self.row: start + first + row, self.local: row},
            )
            for group in self._stage_groups():
                if group[0] in self.gemms:
                    gemm, outer = self.gemms[group[0]], group[0].axes[:-1]
                    with code.loops([axis.extent for axis in outer]) as at:
                        self._multiply(code, gemm, {**batch, **dict(zip(outer, at))}, rows)
                    continue
                with code.loop(rows.count) as row:
                    for stage in group:
                        emit_stage(code, stage, {**batch, **rows.index(row)}, self.cpu)

    def _multiply(self, code: BodyBuilder, gemm: GemmEmitter, index: Index, rows: Rows) -> None:
        """One contraction of the chain, in blocks of its own sizes."""
        height, span = gemm.tile.block_rows, gemm.tile.block_panels
        parts = 1 if height == self.block_rows else ceildiv(rows.count, height)
        groups = 1 if span == MAX_BLOCK_PANELS else ceildiv(gemm.panels, span)
        with code.loops([parts, groups]) as (part, group):
            top, first = part * height, group * span
            count = rows.count if parts == 1 else minimum(height, rows.count - top)
            own = Rows(count, minimum(rows.limit, height), lambda row: rows.index(top + row))
            gemm.multiply(
                code,
                index,
                own,
                first,
                gemm.panels if groups == 1 else minimum(span, gemm.panels - first),
            )

    def _stage_groups(self) -> list[list[Stage]]:
        """Groups the stages that share one loop over the rows.

        A long row goes through consecutive plain stages alone, to stay in the nearest cache. Short
        rows take each stage together, so that the CPU can overlap their reductions.
        """
        groups: list[list[Stage]] = []
        length = extent_of(self.stages[0].axes)
        for stage in self.stages:
            plain = groups and stage.product is None and groups[-1][0].product is None
            if plain and sizes.estimate(length) >= _LONG_ROW:
                groups[-1].append(stage)
            else:
                groups.append([stage])
        return groups


def form_of(kernel: Kernel, tiles: Sequence[TileSizes], cpu: Cpu) -> Form:
    """`tiles` has an entry for each contraction. If it is empty, plain loops sum them."""
    if len(kernel.stages) == 1:
        return GemmForm(kernel, tiles[0], cpu) if tiles else Elements(kernel.stages[0])
    contractions = [Contraction.of(stage.product) for stage in kernel.stages]
    rows = [a for a in kernel.axes if not any(p and a in p.right.variables for p in contractions)]
    return (
        ContractionChain(kernel, rows[-1], tiles, cpu) if tiles and rows else RowChain(kernel, cpu)
    )


def _with_scale_hoisted(stage: Stage, chain: Sequence[Stage]) -> Stage:
    """Rewrites sum(p * scale * v) as sum(p * v) * scale, where p is a softmax's exponential.

    That takes far fewer multiplications. Since p is at most 1, the unscaled sum can only overflow
    if v is near the largest float32.
    """
    contraction = Contraction.of(stage.product)
    if stage.product is None or contraction is None or contraction.left.op is not Op.MUL:
        return stage
    term, scale, summed = contraction.left.left, contraction.left.right, stage.product.axes
    stored = (pair for other in chain for pair in zip(other.store.targets, other.store.values))
    powers = [target.tensor for target, value in stored if value.op is Op.EXP_FLUSH]
    if (
        term.op is not Op.LOAD
        or term.tensor not in powers
        or not scale.variables.isdisjoint(summed)
    ):
        return stage
    sums = reduction(Op.ADD, summed, term * contraction.right)
    scale = select(extent_of(summed) > 0, scale, 0)  # The scale of an empty row is 1 / 0.
    values = rewrite(stage.store.values, replacements={stage.product: sums * scale})
    return Stage(stage.axes, Store(stage.store.targets, values), sums)


def _row_cost(stages: Sequence[Stage]) -> Size:
    return sizes.total(
        extent_of(stage.axes) * stage_cost(stage) for stage in stages if stage.when is None
    )


def _row_tasks(rows: Size, other_tasks: Size) -> Size:
    """Into how many parts to cut `rows`, so that there are tasks enough to balance the threads."""
    wanted = ceildiv(_TASKS_PER_THREAD * (sizes.THREADS - 1), other_tasks)
    return minimum(wanted, rows // _FEWEST_ROWS_PER_TASK)
