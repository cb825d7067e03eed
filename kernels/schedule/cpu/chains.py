"""The form of a row chain that holds contractions, such as attention."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, reduction, replace_loads, select
from pliant.kernels.ir.kernel import Kernel, Pack, Stage, extent_of, unravel_axes
from pliant.kernels.ir.loops import BodyBuilder, Buffer, Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym, ceildiv, maximum, minimum
from pliant.kernels.ir.terms import free_variables, rewrite, substitute
from pliant.kernels.microkernels.tile_sizes import MAX_BLOCK_PANELS, TileSizes
from pliant.kernels.schedule.cpu.forms import FEW_ROWS, RowChain, row_tasks
from pliant.kernels.schedule.cpu.masks import Masking
from pliant.kernels.schedule.cpu.operands import Rows, Span
from pliant.kernels.schedule.cpu.stages import emit_stage
from pliant.kernels.schedule.cpu.tiling import GemmEmitter, Packing
from pliant.kernels.schedule.form import Form, Index

_LONG_ROW = 512
_SKIPPED_KEYS = 64  # A mask is searched in blocks of about this many.


def chain_form(kernel: Kernel, tiles: Sequence[TileSizes], cpu: Cpu) -> Form:
    """A tile's rows are the queries, and the heads that share a head of keys."""
    queries = [axis for axis in kernel.axes if axis not in free_variables(_rights(kernel))][-1:]
    for head in reversed([axis for axis in kernel.axes if axis not in queries]):
        if tiles and (grouped := _by_groups(kernel, head)):
            return ContractionChain(grouped[0], (*queries, grouped[1]), tiles, cpu)
    if tiles and queries:
        return ContractionChain(kernel, tuple(queries), tiles, cpu)
    return RowChain(kernel, cpu)


def _rights(kernel: Kernel) -> tuple[Expr, ...]:
    products = (Contraction.of(stage.product) for stage in kernel.stages)
    return tuple(product.right for product in products if product)


def _by_groups(kernel: Kernel, head: Sym) -> tuple[Kernel, Sym] | None:
    """With `head` split in two, so that no right operand depends on the inner axis."""
    if not isinstance(head.extent, int):
        return None
    for size in (n for n in range(min(head.extent, 256), 1, -1) if head.extent % n == 0):
        outer, inner = sizes.axis(head.name, head.extent // size), sizes.axis("member", size)
        index = {head: inner if size == head.extent else outer * size + inner}
        if inner not in free_variables(substitute(_rights(kernel), index)):
            stages = tuple(Stage.of(substitute(stage.terms(), index)) for stage in kernel.stages)
            axes = (*(outer if axis is head else axis for axis in kernel.axes), inner)
            return replace(kernel, axes=axes, stages=stages), inner
    return None


class ContractionChain(Form):
    """Takes a few rows at a time through every stage, so that the scores stay in the cache."""

    def __init__(
        self, kernel: Kernel, row_axes: tuple[Sym, ...], tiles: Sequence[TileSizes], cpu: Cpu
    ) -> None:
        self.row_axes, self.cpu, self.plain = row_axes, cpu, RowChain(kernel, cpu)
        self.rows = extent_of(row_axes)
        self.block_rows = max(tile.block_rows for tile in tiles)
        self.local = sizes.axis("local", self.block_rows)
        is_grouped = any(axis.name == "member" for axis in row_axes)
        self.in_tiles = 1 if kernel.weights or is_grouped else self.rows > FEW_ROWS
        self.held = minimum(self.rows, self.block_rows)
        stages = [_with_scale_hoisted(stage, kernel.stages) for stage in kernel.stages]
        self.stages = [Stage.of(replace_loads(s.terms(), self._per_row)) for s in stages]
        contractions = [stage for stage in self.stages if stage.product is not None]
        weights = dict(kernel.weights)
        self.gemms = {
            stage: GemmEmitter(
                f"t{number}",
                stage,
                tile,
                cpu,
                weights,
                is_used=self.in_tiles,
                may_keep=self.rows > self.block_rows,
            )
            for number, (stage, tile) in enumerate(zip(contractions, tiles, strict=True))
        }
        is_plain = all(gemm.dot.group == 1 and not gemm.is_packed for gemm in self.gemms.values())
        self.masking = Masking.of(self.stages) if is_plain else None
        batch = tuple(axis for axis in kernel.axes if axis not in row_axes)
        shares = maximum(row_tasks(self.rows, extent_of(batch)), 1)
        self.height = ceildiv(self.rows, shares * tiles[0].rows) * tiles[0].rows
        if is_grouped:  # Rather than leave threads idle, several read one head of keys.
            spare = maximum(sizes.THREADS // maximum(extent_of(batch), 1), 1)
            self.height = minimum(self.height, ceildiv(self.rows, spare))
        self.share = sizes.axis("rows", ceildiv(self.rows, self.height))
        self.axes = (*batch, self.share)
        self.cost = minimum(self.height, self.rows) * self.plain.cost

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
        count = minimum(self.height, self.rows - start)
        if self.in_tiles == 1:  # Plain loops, even dead ones, would keep the unpacked weights too.
            self._in_tiles(code, batch, start, count)
            return
        with code.when(sizes.is_zero(self.in_tiles)), code.loop(count) as row:
            self.plain.emit(code, {**batch, **unravel_axes(start + row, self.row_axes)})
        with code.otherwise():
            self._in_tiles(code, batch, start, count)

    def _in_tiles(self, code: BodyBuilder, batch: Index, start: Size, count: Size) -> None:
        # One block of rows packs each panel as it comes to it. Several share them all.
        is_alone = count <= self.block_rows
        packing = Packing(is_alone, sizes.is_zero(is_alone))
        for gemm in self.gemms.values():
            with code.when(packing.is_kept), code.loop(gemm.panels) as panel:
                gemm.pack_right(code, batch, panel, panel)
        with code.loop(ceildiv(count, self.block_rows)) as block:
            first = block * self.block_rows
            rows = Rows(
                minimum(self.block_rows, count - first),
                self.held,
                lambda row: {**unravel_axes(start + first + row, self.row_axes), self.local: row},
            )
            span = self._seen(code, batch, rows)
            for group in self._stage_groups():
                if group[0] in self.gemms:
                    panels, terms = self._needed(group[0], span)
                    outer = group[0].axes[:-1]
                    with code.loops([axis.extent for axis in outer]) as at:
                        index = {**batch, **dict(zip(outer, at))}
                        self._multiply(
                            code, self.gemms[group[0]], index, rows, panels, terms, packing
                        )
                    continue
                with code.loop(rows.count) as row:
                    for stage in group:
                        own = self.masking.within(stage, span) if self.masking and span else stage
                        emit_stage(code, own, {**batch, **rows.index(row)}, self.cpu)

    def _seen(self, code: BodyBuilder, batch: Index, rows: Rows) -> Span | None:
        if (masking := self.masking) is None:
            return None

        def distinct_rows() -> Iterator[Index]:
            used = [axis for axis in self.row_axes if axis in masking.hidden.variables]
            with code.loop(rows.count if used else 1) as row:
                index, before = rows.index(row), rows.index(row - 1)
                is_same = sizes.product(sizes.equal(index[a], before[a]) for a in used)
                with code.when(sizes.is_zero(row) | sizes.is_zero(is_same)):
                    yield {**batch, **index}

        width = self.gemms[self.stages[0]].width
        return masking.seen(code, distinct_rows(), -(-_SKIPPED_KEYS // width) * width)

    def _needed(self, stage: Stage, seen: Span | None) -> tuple[Span, Span | None]:
        """The panels of a contraction that matter, and the terms of its sum, if not all do."""
        gemm = self.gemms[stage]
        if seen and stage is self.stages[0]:
            return Span(seen.first // gemm.width, ceildiv(seen.count, gemm.width)), None
        is_by_key = self.masking and gemm.contraction.depth in self.masking.keys_of(stage.product)
        return Span(0, gemm.panels), seen if is_by_key else None

    def _multiply(
        self,
        code: BodyBuilder,
        gemm: GemmEmitter,
        index: Index,
        rows: Rows,
        panels: Span,
        terms: Span | None,
        packing: Packing,
    ) -> None:
        """One contraction of the chain, in blocks of its own sizes."""
        height, span = gemm.tile.block_rows, gemm.tile.block_panels
        parts = 1 if height == self.block_rows else ceildiv(rows.count, height)
        groups = 1 if span == MAX_BLOCK_PANELS else ceildiv(panels.count, span)
        with code.loops([parts, groups]) as (part, group):
            top, done = part * height, group * span
            count = rows.count if parts == 1 else minimum(height, rows.count - top)
            own = Rows(count, minimum(rows.limit, height), lambda row: rows.index(top + row))
            width = panels.count if groups == 1 else minimum(span, panels.count - done)
            gemm.multiply(code, index, own, panels.first + done, width, terms, packing)

    def _stage_groups(self) -> list[list[Stage]]:
        """Groups the stages that share one loop over the rows.

        A long row goes through consecutive plain stages alone, to stay in the nearest cache. Short
        rows take each stage together, so that the CPU can overlap their reductions.
        """
        groups: list[list[Stage]] = []
        length = extent_of(self.stages[0].axes)
        for stage in self.stages:
            plain = groups and stage.product is None and groups[-1][0].product is None
            if plain and estimate(length) >= _LONG_ROW:
                groups[-1].append(stage)
            else:
                groups.append([stage])
        return groups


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
