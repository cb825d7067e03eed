"""A kernel's loops, and the steps that rearrange them without changing its results."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from pliant._errors import ScheduleError
from pliant.kernels import sizes
from pliant.kernels.expr import holds
from pliant.kernels.kernel import Kernel, Procedure, buffers_in, extent_of, reductions
from pliant.kernels.loops import Body, Code, For, If, format_body
from pliant.kernels.schedule.forms import Elements, Form, form_of
from pliant.kernels.schedule.tiling import MAX_TILE_ROWS, TileSizes, default_tile_sizes
from pliant.kernels.sizes import Size, Sym
from pliant.kernels.target import Target
from pliant.kernels.terms import substitute

_MAX_UNROLL = 64
_WIDTHS = (2, 4, 8, 16, 32, 64)
_TASK_COST = 1 << 16  # About 2 µs of work, which is several times what a fork and join take.


@dataclass(frozen=True)
class Loop:
    """A handle. `kind` is "serial", "parallel", "vectorize", "unroll" or "reduction"."""

    var: Sym
    kind: str = "serial"
    width: int = 1

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def extent(self) -> Size:
        return self.var.extent


class Schedule:
    """Every step is recorded in `trace`, as its name and then its arguments."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.trace: list[list[Any]] = []
        products = [stage for stage in kernel.stages if stage.product is not None]
        self._start([default_tile_sizes(stage.axes[-1].extent, target.cpu) for stage in products])

    def _start(self, tiles: list[TileSizes]) -> None:
        self.tiles = tiles
        self.form: Form = form_of(self.kernel, tiles, self.target.cpu)
        self._loops = [Loop(axis) for axis in self.form.axes]
        self._index: dict[Sym, Size] = {axis: axis for axis in self.form.axes}
        self._slack: list[Size] = []  # An iteration only counts if none of these is negative.

    def loops(self) -> list[Loop]:
        """Outermost first. The axes of reductions come last, and cannot be rearranged."""
        found = reductions(tuple(stage.store.values for stage in self.kernel.stages))
        summed = dict.fromkeys(axis for term in found for axis in term.operands[1])
        return [*self._loops, *(Loop(axis, "reduction") for axis in summed)]

    def tile(self, product: int = 0, **changes: int) -> None:
        """Set fields of a product's `TileSizes`. They decide the loops, so this comes first."""
        if not 0 <= product < len(self.tiles):
            raise ScheduleError(f"tile: this kernel has {len(self.tiles)} products")
        if any(step[0] != "tile" for step in self.trace):
            raise ScheduleError("tile: it decides which loops there are, so it must come first")
        known = asdict(self.tiles[product])
        for name, value in changes.items():
            limit = {"rows": MAX_TILE_ROWS, "vectors": 8}.get(name, 4096)
            if name not in known or not isinstance(value, int) or not 1 <= value <= limit:
                raise ScheduleError(
                    f"tile: {name}={value!r}", f"set {', '.join(known)}; 1 to {limit}"
                )
        tiles = list(self.tiles)
        tiles[product] = replace(tiles[product], **changes)
        self._start(tiles)
        self.trace.append(["tile", product, changes])

    def split(self, loop: Loop | str, factor: int) -> tuple[Loop, Loop]:
        position = self._position("split", loop)
        if not isinstance(factor, int) or factor < 1:
            raise ScheduleError(f"split: the factor must be a positive integer, not {factor!r}")
        old = self._loops[position]
        outer = sizes.axis(f"{old.name}.o", sizes.ceildiv(old.extent, factor))
        inner = sizes.axis(f"{old.name}.i", factor)
        self._substitute({old.var: outer * factor + inner})
        if old.extent % factor != 0:
            self._slack.append(old.extent - 1 - outer * factor - inner)
        self._loops[position : position + 1] = parts = Loop(outer), Loop(inner)
        self.trace.append(["split", old.name, factor])
        return parts

    def fuse(self, *loops: Loop | str) -> Loop:
        positions = [self._position("fuse", loop) for loop in loops]
        if not positions or positions != list(range(positions[0], positions[-1] + 1)):
            raise ScheduleError("fuse: the loops must be adjacent, outermost first", "reorder them")
        axes = tuple(self._loops[position].var for position in positions)
        if len(axes) > 1:
            fused = sizes.axis("_".join(axis.name for axis in axes), extent_of(axes))
            self._substitute(dict(zip(axes, sizes.unravel(fused, [a.extent for a in axes]))))
            self._loops[positions[0] : positions[-1] + 1] = [Loop(fused)]
            self.trace.append(["fuse", *(axis.name for axis in axes)])
        return self._loops[positions[0]]

    def reorder(self, *loops: Loop | str) -> None:
        """Put `loops` in this order, in the places that they hold now."""
        positions = [self._position("reorder", loop) for loop in loops]
        if len(set(positions)) < len(positions):
            raise ScheduleError("reorder: a loop is named twice")
        moved = [self._loops[position] for position in positions]
        for position, loop in zip(sorted(positions), moved):
            self._loops[position] = loop
        self.trace.append(["reorder", *(loop.name for loop in moved)])

    def parallel(self, loop: Loop | str) -> None:
        """Share a loop out between the threads. It becomes the outermost."""
        position = self._mark("parallel", loop)
        self._loops.insert(0, self._loops.pop(position))

    def vectorize(self, loop: Loop | str, width: int | None = None) -> None:
        self._position("vectorize", loop)
        if not isinstance(self.form, Elements):
            raise ScheduleError("vectorize: this kernel's inner loops are already vectorised")
        if width is not None and width not in _WIDTHS:
            raise ScheduleError(f"vectorize: the width must be one of {_WIDTHS}, not {width!r}")
        self._mark("vectorize", loop, width or self.target.cpu.lanes)

    def unroll(self, loop: Loop | str) -> None:
        extent = self._loops[self._position("unroll", loop)].extent
        copies = extent * extent_of(tuple(x.var for x in self._loops if x.kind == "unroll"))
        if not isinstance(copies, int) or copies > _MAX_UNROLL:
            raise ScheduleError(
                f"unroll: that makes {copies} copies", f"split to {_MAX_UNROLL} or less"
            )
        self._mark("unroll", loop)

    def _mark(self, kind: str, loop: Loop | str, *width: int) -> int:
        position = self._position(kind, loop)
        if kind != "unroll" and any(other.kind == kind for other in self._loops):
            raise ScheduleError(f"{kind}: only one loop can be", "fuse the loops first")
        self._loops[position] = Loop(self._loops[position].var, kind, *width)
        self.trace.append([kind, self._loops[position].name, *width])
        return position

    def _position(self, step: str, loop: Loop | str) -> int:
        name = loop.name if isinstance(loop, Loop) else loop
        for position, candidate in enumerate(self.loops()):
            if candidate.name == name and candidate.kind == "reduction":
                raise ScheduleError(
                    f"{step}: {name} is summed over, so its steps are not independent"
                )
            if candidate.name == name and candidate.kind != "serial":
                raise ScheduleError(f"{step}: {name} is already marked {candidate.kind}")
            if candidate.name == name:
                return position
        names = ", ".join(candidate.name for candidate in self.loops())
        raise ScheduleError(f"{step}: there is no loop {name!r}", f"the loops are {names}")

    def _substitute(self, values: dict[Sym, Size]) -> None:
        self._index = {axis: substitute(index, values) for axis, index in self._index.items()}
        self._slack = [substitute(slack, values) for slack in self._slack]

    def lower(self) -> Procedure:
        code = Code("f")
        self.form.emit(code, self._index)
        body, cost, slack = code.finish(), self.form.cost, list(self._slack)
        for loop in reversed(self._loops):
            own = [size for size in slack if isinstance(size, Sym) and loop.var in size.variables]
            slack = [size for size in slack if size not in own]
            grain = sizes.ceildiv(_TASK_COST, cost) if loop.kind == "parallel" else loop.width
            body, cost = _loop(loop, own, grain, body), cost * loop.extent
        packs, used = self.form.packs(), set(buffers_in(body, "global"))
        inputs = [buffer for buffer in (*self.kernel.inputs, *packs) if buffer in used]
        buffers = (*inputs, *self.kernel.outputs)
        return Procedure(buffers, self.kernel.sizes, body, packs, self.form.notes)

    def __str__(self) -> str:
        return "\n".join(format_body(self.lower().body))


def _loop(loop: Loop, slack: list[Size], width: Size, body: Body) -> Body:
    """The tail of a split shortens the loop where it can, and is tested for where it cannot."""
    stop = loop.extent
    for size in slack:
        linear = sizes.split_linear(size, loop.var)
        if linear is not None and linear[0] == -1 and loop.kind != "unroll":
            stop = sizes.minimum(stop, linear[1] + 1)
        else:
            body = (If(holds(size >= 0), body),)
    return (For(loop.var, stop, body, loop.kind, width),)
