"""The loops round the GEMM microkernel: blocking for the caches, and prefetching."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from pliant.kernels.base.dtypes import FLOATS, I64, DType
from pliant.kernels.base.process import cached_property
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, guard, select
from pliant.kernels.ir.loops import (
    MAX_TILE_DEPTH,
    BodyBuilder,
    Buffer,
    MicrokernelCall,
    Store,
    address,
    element_at,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, ceildiv, minimum
from pliant.kernels.ir.terms import substitute
from pliant.kernels.schedule.cpu.epilogues import SQUARE, Epilogue
from pliant.kernels.schedule.cpu.operands import CACHE_LINE, Left, Operands, Rows, Span
from pliant.kernels.schedule.cpu.shallow import ShallowProduct
from pliant.kernels.schedule.form import Index

_MAX_TAPS_AT_ONCE = 64
_MAX_AHEAD_STREAMS = 4
_MAX_STREAMED = 4  # The most rows, and the most panels, in a tile that is bound by memory.
_LARGE_WEIGHTS = 1 << 18  # In bytes. Those of a model's layers then rarely all stay in a cache.
_STARTS_AT_ONCE = 8


class Iteration(NamedTuple):
    """Iteration `number` of a loop of `total`."""

    number: Size
    total: Size

    @property
    def is_last(self) -> Size:
        return sizes.equal(self.number, self.total - 1)


class Packing(NamedTuple):
    """Whether a right operand `is_due` to be packed now, and whether later rows will read it."""

    is_due: Size
    is_kept: Size


_USED_ONCE = Packing(is_due=1, is_kept=0)


@dataclass(frozen=True)
class Block:
    """A cache block of the sum: `taps` taps from `tap` on, by `depth` steps from `word` on.

    `in_place` is whether the right operand is read where it lies, if it can be.
    """

    iteration: Iteration
    tap: Size
    taps: Size
    word: Size
    depth: Size
    in_place: Size


class GemmEmitter(Operands):
    """Emits a stage's contraction: loops over blocks of the sum, panels, and tiles of rows."""

    def _blocks(self) -> tuple[int, Size, Size]:
        """The taps and the depth that one call takes, and how many calls cover the whole depth."""
        limit = max(min(self.tile.depth, MAX_TILE_DEPTH) * self.dot.group // self.group, 1)
        if not isinstance(self.depth, int):
            return 1, limit, sizes.maximum(ceildiv(self.depth, limit), 1)
        parts = -(-self.depth // limit)
        taps = min(limit // self.depth or 1, _MAX_TAPS_AT_ONCE, estimate(self.taps))
        return max(taps, 1), -(-self.depth // parts), parts

    def _most_blocks(self) -> Size:
        tap_block, _, depth_blocks = self._blocks()
        return sizes.maximum(ceildiv(self.taps, tap_block), 1) * depth_blocks

    def multiply(
        self,
        code: BodyBuilder,
        index: Index,
        rows: Rows,
        first: Size,
        count: Size,
        terms: Span | None = None,
        packing: Packing = _USED_ONCE,
    ) -> None:
        """Compute and store `rows` of the `count` panels from `first` on.

        `terms` are the steps along the depth that are not known to add 0.
        """
        shallow = ShallowProduct(self, self.epilogue)
        done = shallow.panels(rows, first, count) if terms is None else 0
        if done != 0:
            with code.loop(done) as p:
                place = self._ready(code, index, first, p, packing.is_due, packing.is_kept)
                shallow.emit(code, index, rows, first + p, place)
        with code.when(done == 0 or done < count):
            self._by_calls(code, index, rows, first + done, count - done, terms, packing)

    def _ready(
        self, code: BodyBuilder, index: Index, first: Size, p: Size, is_due: Size, is_kept: Size
    ) -> Shape:
        """Packs panel `first + p` if that is due, and gives its place among the packed ones."""
        slot = first + p if self.holds_all_panels else p
        if not self.is_packed:  # A panel that is used at once stays in the nearest cache.
            slot *= is_kept if self.is_shallow else 1
            with code.when(0 if self.reads_right_in_place() else is_due):
                self.pack_right(code, index, first + p, slot)
        return (*({**index, **self.choice}[axis] for axis in self.batch), slot)

    def _by_calls(
        self,
        code: BodyBuilder,
        index: Index,
        rows: Rows,
        first: Size,
        count: Size,
        terms: Span | None,
        packing: Packing,
    ) -> None:
        left = self.left(code, index, rows)
        tap_block, depth_block, depth_blocks = self._blocks()
        if terms is not None and depth_blocks != 1:
            depth_blocks = sizes.maximum(ceildiv(terms.count, depth_block), 1)
        terms = terms or Span(0, self.depth)
        blocks = sizes.maximum(ceildiv(self.taps, tap_block), 1) * depth_blocks
        starts = self._scratch("starts", I64, (tap_block, _padded_starts(rows.limit)))
        with code.loop(blocks) as number:
            tap, word = number // depth_blocks * tap_block, number % depth_blocks * depth_block
            taps = minimum(tap_block, self.taps - tap)
            depth = minimum(depth_block, terms.count - word)
            in_place = 1 if self.is_shallow else sizes.is_zero(packing.is_kept)
            block = Block(Iteration(number, blocks), tap, taps, terms.first + word, depth, in_place)
            with (
                code.loop(_padded_starts(rows.count), "vectorize", _STARTS_AT_ONCE) as r,
                code.loop(taps) as t,
            ):
                code.set(starts[t, r], left.start(minimum(r, rows.count - 1), tap + t))
            start = (tap, block.word, *[0] * (self.packed.rank - len(self.batch) - 3))
            with code.loop(count) as p:
                is_due = packing.is_due * sizes.is_zero(number)
                place = self._ready(code, index, first, p, is_due, packing.is_kept)
                right = self.packed[*place, *start]
                self._panel(
                    code, index, rows, left, right, starts, block, first, Iteration(p, count)
                )

    def _panel(
        self,
        code: BodyBuilder,
        index: Index,
        rows: Rows,
        left: Left,
        right: Expr,
        starts: Buffer,
        block: Block,
        first: Size,
        panel: Iteration,
    ) -> None:
        """Run down the rows for one block of one panel."""
        p, epilogue = panel.number, self.epilogue
        whole_sum = block.iteration.total == 1 and not epilogue.is_turned
        wide = self._widen(code, right, block, rows)
        # With one block a tile is finished at once, while its sums are still in the nearest cache.
        held = minimum(self.tile.rows, rows.limit) if whole_sum else rows.limit
        held = ceildiv(held, SQUARE) * SQUARE if epilogue.is_turned else held
        slots, slot = (1, 0) if whole_sum and not self.is_packed else (self.panels_held, p)
        sums = self._scratch("sums", self.sum.dtype, (held, slots, self.width))
        tiles = ceildiv(rows.count, self.tile.rows)
        height = ceildiv(rows.count, tiles)  # Even heights: 7 rows are 4 and 3, not 6 and 1.
        with code.loop(tiles) as t:
            top = t * height
            row, count = 0 if whole_sum else top, minimum(height, rows.count - top)
            call = MicrokernelCall(
                result=sums[row, slot, 0],
                result_step=sums.strides[0],
                accumulate=block.iteration.number,
                left=element_at(left.buffer, block.word * left.step * self.group),
                left_step=left.step,
                starts=starts[0, top],
                starts_step=starts.strides[0],
                right=right,
                right_step=self._line_size,
                rows=count,
                max_rows=self.tile.rows,
                columns=self.width,
                taps=block.taps,
                depth=block.depth,
                ahead=right,
                dot=self.dot.name,
                padding=left.padding,
            )
            if self.is_packed:
                with code.when(block.iteration.is_last), code.loop(count) as r:
                    epilogue.prefetch(code, {**index, **rows.index(top + r)}, first + p)
                call = self._completed(call, left, block, top)
                self._call_on_packed_weights(
                    code, call, wide, rows, block, panel, Iteration(t, tiles)
                )
            elif self.reads_right_in_place():
                with code.when(block.in_place):
                    code.emit(self._in_place(call, index, first + p, block))
                with code.otherwise():
                    code.emit(call)
            else:
                code.emit(call)
            if summation.may_drift(Op.ADD, sums.dtype, self._most_blocks()):
                self._carry(code, sums, row, count, slot, block.iteration)
            if not epilogue.is_turned:
                with code.when(block.iteration.is_last), code.loop(count) as r:
                    at = {**index, **rows.index(top + r)}
                    epilogue.of_row(code, at, first + p, lambda c: sums[row + r, slot, c])
        if epilogue.is_turned:
            turned = self._scratch("turned", sums.dtype, (self.width, held))
            with code.when(block.iteration.is_last):
                epilogue.of_block(
                    code, index, rows, first + p, lambda r, c: sums[r, slot, c], turned
                )

    @cached_property
    def epilogue(self) -> Epilogue:
        # Two vectors at once overlap the long chains of an activation.
        lanes = self.lanes * (2 - self.tile.vectors % 2)
        return Epilogue(self.stage, self.width, lanes, self._finished)

    def _in_place(
        self, call: MicrokernelCall, index: Index, panel: Size, block: Block
    ) -> MicrokernelCall:
        """The operand may come from memory, which is faster in several streams."""
        corner = {self.column: panel * self.width, self.contraction.depth: block.word}
        right = substitute(self.contraction.right, {**index, **corner})
        return replace(call, right=right, right_step=self.column.extent, ahead=right, panels=1)

    def _completed(
        self, call: MicrokernelCall, left: Left, block: Block, top: Size
    ) -> MicrokernelCall:
        """With all that it needs to read packed weights. `top` is the tile's first row."""
        return call

    def _on_widened(self, call: MicrokernelCall, wide: Expr) -> MicrokernelCall:
        return replace(call, right=wide)

    def _finished(self, total: Expr) -> Expr:
        """The value of the contraction, from what the microkernel has summed."""
        return total

    def _carry(
        self, code: BodyBuilder, sums: Buffer, top: Size, count: Size, slot: Size, block: Iteration
    ) -> None:
        """Keeps a sum of very many blocks from drifting. The last block leaves it all in `sums`."""
        is_long = self._most_blocks() > summation.TERMS_PER_CARRY
        totals = self._scratch("totals", sums.dtype, (sums.shape[0] * is_long, *sums.shape[1:]))
        with (
            code.when(is_long),
            code.loop(count) as r,
            code.loop(self.width, "vectorize", self.cpu.lanes) as c,
        ):
            total, partial = totals[top + r, slot, c], sums[top + r, slot, c]
            rounded, lost = summation.carry(guard(block.number > 0, total, 0), partial)
            code.emit(Store((total, partial), (rounded, select(block.is_last, rounded, lost))))

    def _size(self, block: Block) -> Size:
        """In elements of a packed panel."""
        return block.taps * block.depth * self._line_size

    @property
    def _line_size(self) -> Size:
        return self.packed.strides[len(self.batch) + 2]

    @property
    def _panel_size(self) -> Size:
        return self.packed.strides[len(self.batch)]

    def _widens_once(self, rows: Size) -> Size:
        return rows > 2 * self.tile.rows

    def _widen(self, code: BodyBuilder, right: Expr, block: Block, rows: Rows) -> Expr | None:
        """Widens a block of narrow weights into scratch, if enough tiles of rows will read it.

        Widening inside the microkernel would compete with its FMAs for the same ports.
        """
        dtype = self.contraction.right.dtype
        if self.packed.dtype == dtype:
            return None
        wide = self._wide(dtype, rows)
        with (
            code.when(self._widens_once(rows.count)),
            code.loop(self._size(block), "vectorize", self.cpu.lanes * self.group) as i,
        ):
            code.set(wide[i], element_at(self.packed, address(right) + i).cast(dtype))
        return wide[0]

    def _wide(self, dtype: DType, rows: Rows) -> Buffer:
        taps, depth, _ = self._blocks()
        size = taps * depth * self.width * self.group
        return self._scratch("wide", dtype, (size * self._widens_once(rows.limit),))

    def _call_on_packed_weights(
        self,
        code: BodyBuilder,
        call: MicrokernelCall,
        wide: Expr | None,
        rows: Rows,
        block: Block,
        panel: Iteration,
        row_tile: Iteration,
    ) -> None:
        """With few rows, memory is the limit, and it is faster in several streams. So a call for
        the fewest reads several panels at once, and any other lone tile prefetches in several.
        """
        span = min(estimate(self.panels_held), self.tile.rows, _MAX_STREAMED)
        few = min(self.tile.rows // span, _MAX_STREAMED)
        with code.when((rows.count <= few) * (panel.number // span * span + span <= panel.total)):
            with code.when(sizes.is_zero(panel.number % span)):
                code.emit(replace(call, max_rows=few, panels=span, panel_step=self._panel_size))
        with code.otherwise():
            usual = self._with_prefetch(call, block, panel, row_tile)
            special = []
            if wide is not None:
                special += [(self._widens_once(rows.count), self._on_widened(usual, wide))]
            if self._waits_for_memory and usual.ahead_streams < _MAX_AHEAD_STREAMS:
                lone = self._with_prefetch(call, block, panel, row_tile, _MAX_AHEAD_STREAMS)
                special += [(rows.count <= self.tile.rows, lone)]
            with ExitStack() as others:
                for condition, variant in special:
                    with code.when(condition):
                        code.emit(variant)
                    others.enter_context(code.otherwise())
                code.emit(usual)

    @property
    def _waits_for_memory(self) -> bool:
        """Whether a lone tile does. Quantised weights take longer to unpack than to read."""
        dtype = self.packed.dtype
        return dtype in FLOATS and estimate(self.packed.size) * dtype.itemsize >= _LARGE_WEIGHTS

    def _with_prefetch(
        self,
        call: MicrokernelCall,
        block: Block,
        panel: Iteration,
        row_tile: Iteration,
        streams: int = 0,
    ) -> MicrokernelCall:
        """`call`, made to prefetch its share of the next block of weights."""
        here, size = address(call.right), self._size(block)
        panel_size, start = self._panel_size, call.right.indices[: len(self.batch) + 1]
        # Next comes this block of the next panel, the first panel's next, or the next task.
        next_task = sizes.dot(start, self.packed.strides[: len(start)]) + panel_size
        next_block = here + size - panel.number * panel_size
        onward = sizes.choose(block.iteration.is_last, next_task, next_block)
        ahead = sizes.choose(panel.is_last, onward, here + panel_size)
        itemsize = self.packed.dtype.itemsize
        row_bytes = self.width * min(
            self.group * itemsize, self.sum.dtype.itemsize
        )  # Between two prefetches.
        streams = streams or min(-(-row_bytes // CACHE_LINE), _MAX_AHEAD_STREAMS)
        step = ceildiv(row_bytes, row_tile.total * streams)
        fetched = row_tile.number * (size * itemsize // row_bytes) * step // itemsize
        return replace(
            call,
            ahead=element_at(self.packed, ahead + fetched),
            ahead_streams=streams,
            ahead_step=step,
            ahead_gap=size * itemsize // streams,
        )


def _padded_starts(rows: Size) -> Size:
    """The table of where rows start is filled by whole vectors."""
    return ceildiv(rows, _STARTS_AT_ONCE) * _STARTS_AT_ONCE
