"""A kernel's loops on a CPU, where they go to threads and to the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.ir.loops import Body, For
from pliant.kernels.ir.sizes import Size
from pliant.kernels.microkernels.tile_sizes import (
    TileSizes,
    default_chain_sizes,
    default_tile_sizes,
)
from pliant.kernels.schedule.cpu.chains import chain_form
from pliant.kernels.schedule.cpu.defaults import apply_default
from pliant.kernels.schedule.cpu.epilogues import is_turned
from pliant.kernels.schedule.cpu.forms import Elements, GemmForm
from pliant.kernels.schedule.cpu.vector_loops import jammed, partitioned
from pliant.kernels.schedule.form import Form
from pliant.kernels.schedule.nest import Loop, LoopNest, axis_of, is_within

_WIDTHS = (2, 4, 8, 16, 32, 64)
_TURNED_ROWS = 384


class CpuLoopNest(LoopNest):
    def _default_tiles(self) -> list[TileSizes]:
        contractions = [stage for stage in self.kernel.stages if stage.product is not None]
        default = default_tile_sizes if len(self.kernel.stages) == 1 else default_chain_sizes
        tiles = [default(stage.axes[-1].extent, self.target.cpu) for stage in contractions]
        if len(self.kernel.stages) == 1 and tiles and is_turned(contractions[0]):
            # Each column is stored on its own, which is fast only in long runs.
            return [replace(tiles[0], block_rows=_TURNED_ROWS)]
        return tiles

    def _form_for(self, tiles: list[TileSizes]) -> Form:
        """`tiles` has an entry for each contraction. If it is empty, plain loops sum them."""
        kernel, cpu = self.kernel, self.target.cpu
        if len(kernel.stages) != 1:
            return chain_form(kernel, tiles, cpu)
        return GemmForm(kernel, tiles[0], cpu) if tiles else Elements(kernel.stages[0])

    def _apply_default(self) -> None:
        apply_default(self)

    def parallel(self, loop: Loop | str) -> None:
        position = self._mark("parallel", loop)
        self._loops.insert(0, self._loops.pop(position))

    def vectorize(self, loop: Loop | str, width: int | None = None) -> None:
        self._position("vectorize", loop, may_be=("vectorize",))
        if not isinstance(self.form, Elements):
            raise ScheduleError("vectorize: this kernel's inner loops are already vectorised")
        if not self.form.axes:
            raise ScheduleError("vectorize: this kernel has only one result")
        if width is not None and not (is_within(width, 2, 64) and width in _WIDTHS):
            raise ScheduleError(f"vectorize: the width must be one of {_WIDTHS}, not {width!r}")
        position = self._mark("vectorize", loop, int(width or self.target.cpu.lanes))
        self._loops.append(self._loops.pop(position))

    def _loop(self, loop: Loop, slack: Sequence[Size], width: Size, body: Body) -> Body:
        usual, rewritten = super()._loop(loop, slack, width, body), None
        if isinstance(self.form, Elements) and loop.kind == "unroll":
            serial = super()._loop(replace(loop, kind="serial"), slack, width, body)
            rewritten = jammed(axis_of(loop), slack, body, serial)
        elif loop.kind == "vectorize" and isinstance(usual[0], For):
            rewritten = partitioned(usual[0])
        return rewritten or usual

    def bind(self, loop: Loop | str, level: str) -> None:
        raise ScheduleError("bind: this kernel runs on the host", "use parallel")
