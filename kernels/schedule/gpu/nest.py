"""A kernel's loops on an OpenCL device, where they are bound to work-groups and work-items."""

from __future__ import annotations

from dataclasses import replace

from pliant.kernels.base.dtypes import F64
from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.base.target import Device
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.grid import DeviceKernel, GridProcedure
from pliant.kernels.microkernels.tile_sizes import TileSizes
from pliant.kernels.schedule.cpu.forms import Elements
from pliant.kernels.schedule.form import Form
from pliant.kernels.schedule.gpu.forms import (
    OwnLoops,
    SharedRows,
    WorkGroupForm,
    is_worth_sharing,
    power_of_two,
)
from pliant.kernels.schedule.gpu.gemm import BlockGemm, default_tile_sizes, fits
from pliant.kernels.schedule.nest import Loop, LoopNest

_USUAL_GROUP = 256
_ROUTINE_GROUP = 16  # For an op written as loops, whose work-items run long and diverge.
_SHORT_ROW = 32


class GpuLoopNest(LoopNest):
    """A loop that is not bound runs in order within each work-item."""

    kernel: DeviceKernel

    @property
    def _device(self) -> Device:
        assert self.target.device is not None
        return self.target.device

    def _default_tiles(self) -> list[TileSizes]:
        stages = self.kernel.stages
        is_product = (
            len(stages) == 1 and stages[0].product is not None and stages[0].product.dtype != F64
        )
        return [default_tile_sizes(self.kernel, self._device)] if is_product else []

    def _form_for(self, tiles: list[TileSizes]) -> Form:
        kernel, device = self.kernel, self._device
        if tiles and not fits(tiles[0], device):
            raise ScheduleError(
                f"tile: the device has {device.group_size} work-items to a group and"
                f" {device.local_bytes:,} bytes of local memory",
                "choose a smaller block or depth",
            )
        if tiles:
            return BlockGemm(kernel, tiles[0], device)
        if len(kernel.stages) != 1:
            return (
                SharedRows(kernel.axes, kernel.stages, device)
                if kernel.stages
                else OwnLoops(kernel)
            )
        (stage,) = kernel.stages
        if is_worth_sharing(stage):
            return SharedRows(stage.axes, [replace(stage, axes=())], device)
        return Elements(stage)

    def bind(self, loop: Loop | str, level: str) -> None:
        extent = self._loops[self._position("bind", loop)].extent
        if level not in ("group", "item"):
            raise ScheduleError(f'bind: the level must be "group" or "item", not {level!r}')
        if any(other.kind == level for other in self._loops):
            raise ScheduleError(f"bind: only one loop can be bound to {level}", "fuse them first")
        if level == "item" and isinstance(self.form, WorkGroupForm):
            raise ScheduleError("bind: this kernel's inner loops already use the work-items")
        limit = self._device.group_size
        if level == "item" and not (isinstance(extent, int) and 1 <= extent <= limit):
            raise ScheduleError(
                f"bind: that makes {extent} work-items to a group", f"split to {limit} or less"
            )
        old = self._loops.pop(self._position("bind", loop))
        width = extent if level == "item" and isinstance(extent, int) else 1
        outside = level == "item" and any(other.kind == "group" for other in self._loops)
        self._loops.insert(int(outside), replace(old, kind=level, width=width))
        self._trace.append(["bind", old.name, level])

    def parallel(self, loop: Loop | str) -> None:
        raise ScheduleError("parallel: this kernel runs on a device", "use bind")

    def vectorize(self, loop: Loop | str, width: int | None = None) -> None:
        raise ScheduleError("vectorize: this kernel runs on a device", "use bind")

    def lower(self) -> GridProcedure:
        if isinstance(self.form, WorkGroupForm):
            self.form.repeats = any(x.kind != "group" and x.extent != 1 for x in self._loops)
        plain = super().lower()
        return GridProcedure(
            plain.buffers,
            plain.sizes,
            plain.body,
            plain.packs,
            constants=self.kernel.constants,
            shares_scratch=isinstance(self.form, WorkGroupForm),
        )

    def _apply_default(self) -> None:
        """Neighbouring work-items take neighbouring elements, so that their accesses coalesce."""
        loops, form = list(self._loops), self.form
        if isinstance(form, WorkGroupForm):
            self.bind(self.fuse(*loops), "group")
            return
        run = len(loops)
        if isinstance(form, Elements):
            run = access.fusable(form.axes, form.stage.store.terms())
        if estimate(sizes.product(loop.extent for loop in loops[-run:])) < _SHORT_ROW:
            run = len(loops)
        inner = self.fuse(*loops[-run:])
        limit = _USUAL_GROUP if isinstance(form, Elements) else _ROUTINE_GROUP
        size = _group_size(inner.extent, min(limit, self._device.group_size))
        chunks, items = self.split(inner, size)
        self.bind(self.fuse(*loops[:-run], chunks), "group")
        self.bind(items, "item")


def _group_size(extent: sizes.Size, limit: int) -> int:
    """A smaller group is better if it leaves no work-item idle."""
    size = power_of_two(estimate(extent), limit)
    return next((n for n in (size, size // 2, size // 4) if n >= 64 and extent % n == 0), size)
