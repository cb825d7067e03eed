"""The forms that a kernel can take on a CPU. `chains` has one more."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import for_every_choice, is_fixed
from pliant.kernels.ir.kernel import (
    Kernel,
    Pack,
    Stage,
    extent_of,
    reduction_length,
    reductions,
    unravel_axes,
)
from pliant.kernels.ir.loops import Body, BodyBuilder, Buffer, For, Statement, While, map_terms
from pliant.kernels.ir.sizes import Size, Sym, ceildiv, maximum, minimum
from pliant.kernels.ir.terms import substitute
from pliant.kernels.microkernels.tile_sizes import TileSizes
from pliant.kernels.schedule.cpu.operands import Rows
from pliant.kernels.schedule.cpu.quantized import QuantizedGemmEmitter, has_quantized_weights
from pliant.kernels.schedule.cpu.stages import emit_stage, emit_store, stage_cost
from pliant.kernels.schedule.cpu.tiling import GemmEmitter
from pliant.kernels.schedule.cpu.vector_loops import vectorized
from pliant.kernels.schedule.form import Form, Index

_LEAST_ROUTINE_COST = 1024
_STORE_COST = 8
_TRIPS = 8  # Of a loop whose length depends on data.
FEW_ROWS = 2  # Up to here, packing an operand at run time costs more than tiles save.
_TASKS_PER_THREAD = 6
_FEWEST_ROWS_PER_TASK = 24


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
        self.cost = _row_cost(kernel.stages)
        if not kernel.stages:
            self.cost = maximum(_loops_cost(kernel.body), _LEAST_ROUTINE_COST)

    def emit(self, code: BodyBuilder, index: Index) -> None:
        for stage in self.kernel.stages:
            emit_stage(code, stage, index, self.cpu)
        body = vectorized(self.kernel.body, self.cpu)
        code.emit(*map_terms(body, lambda term: substitute(term, index)))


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
        blocks = maximum(ceildiv(self.rows, tile.block_rows), row_tasks(self.rows, others))
        whole_tiles = ceildiv(self.rows, blocks * tile.rows) * tile.rows
        self.height = minimum(whole_tiles, tile.block_rows)
        self.row_block = sizes.axis("rows", ceildiv(self.rows, self.height))
        self.axes = (*self.batch, self.row_block, self.column_block)
        # A tile with few rows waits for its weights as long as a taller one computes.
        area = maximum(self.height, tile.rows) * tile.block_panels * gemm.width
        self.cost = area * reduction_length(self.stage)
        if not gemm.reads_left_in_place() and gemm.dot.group != 2:  # Bytes are widened anyway.
            self.notes = ("its left operand is not evenly spaced in memory, so it is repacked",)
        if not gemm.is_packed and is_fixed(for_every_choice(gemm.contraction.right), weights):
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
        with code.when(self.rows <= FEW_ROWS):
            start = first_panel * gemm.width
            column = sizes.axis("column", minimum(span * gemm.width, gemm.column.extent - start))
            with code.loop(rows.count) as row:
                at = {**batch, **rows.index(row), gemm.column: start + column}
                one_row = replace(Stage.of(substitute(self.stage.terms(), at)), axes=(column,))
                emit_stage(code, one_row, {}, self.cpu)
        with code.otherwise():
            gemm.multiply(code, batch, rows, first_panel, panels)


def _row_cost(stages: Sequence[Stage]) -> Size:
    return sizes.total(
        extent_of(stage.axes) * stage_cost(stage) for stage in stages if stage.when is None
    )


def _loops_cost(body: Body) -> Size:
    """Each loop is taken to be as long as it is the first time."""

    def cost(statement: Statement) -> Size:
        if isinstance(statement, While):
            return _TRIPS * _loops_cost(statement.body)
        if not isinstance(statement, For):
            return _STORE_COST
        stop = statement.stop
        if isinstance(stop, Sym):
            first = {variable: 0 for variable in stop.variables if variable.is_axis}
            stop = _TRIPS if stop.reads_memory else substitute(stop, first)
        return stop * _loops_cost(statement.body)

    return sizes.total(map(cost, body))


def row_tasks(rows: Size, other_tasks: Size) -> Size:
    """Into how many parts to cut `rows`, so that there are tasks enough to balance the threads."""
    wanted = ceildiv(_TASKS_PER_THREAD * (sizes.THREADS - 1), other_tasks)
    return minimum(wanted, rows // _FEWEST_ROWS_PER_TASK)
