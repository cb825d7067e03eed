"""A kernel's loops, and the steps that rearrange them without changing its results.

This is the compiler's side of scheduling. Users take the same steps through a `Schedule`.
"""

from __future__ import annotations

import copy
import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.base.target import Target
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import holds
from pliant.kernels.ir.kernel import (
    Kernel,
    Procedure,
    buffers_in,
    extent_of,
    reductions,
    unravel_axes,
)
from pliant.kernels.ir.loops import Body, BodyBuilder, For, If
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import substitute
from pliant.kernels.microkernels.tile_sizes import (
    MAX_BLOCK_PANELS,
    MAX_TILE_ROWS,
    TileSizes,
)
from pliant.kernels.schedule.form import Form
from pliant.kernels.schedule.trace import FORM_STEPS, TraceStep, parse_trace

_LOOP_STEPS = ("split", "fuse", "reorder", "parallel", "vectorize", "unroll", "bind")
_STEPS = ("default", *FORM_STEPS, *_LOOP_STEPS)
_ONCE = sizes.axis("once", 1)  # Stands in if a kernel has no loops, so `loops()[0]` always works.
_TILE_LIMITS = {"rows": MAX_TILE_ROWS, "vectors": 8, "block_panels": MAX_BLOCK_PANELS}
_MAX_FACTOR = 1 << 20
_MAX_UNROLL = 64
_TASK_COST = 1 << 16  # About 2 µs of work, which is several times what a fork and join take.


@dataclass(frozen=True, repr=False)
class Loop:
    """A handle on one loop. `kind` is "serial", "parallel", "vectorize", "unroll", "reduction",
    or on a device "group" or "item".
    """

    _var: Sym
    kind: str = "serial"
    width: int = 1

    @property
    def name(self) -> str:
        return self._var.name

    @property
    def extent(self) -> Size:
        """An int, or a size that is only known at run time and prints as its formula."""
        return self._var.extent

    def __repr__(self) -> str:
        return f"<{self.kind} loop {self.name} in range({self.extent})>"


def axis_of(loop: Loop) -> Sym:
    """Its variable. This is not a member, since users see the members of a `Loop`."""
    return loop._var


class LoopNest(ABC):
    """One kernel's loops, which start out serial. `Schedule` says what each step does.

    A subclass for each kind of target chooses the form, and maps loops to the hardware.
    """

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self._trace: list[TraceStep] = []
        self._start(self._default_tiles())

    @abstractmethod
    def _default_tiles(self) -> list[TileSizes]:
        """One for each contraction that a microkernel can compute."""

    @abstractmethod
    def _form_for(self, tiles: list[TileSizes]) -> Form: ...

    @abstractmethod
    def _apply_default(self) -> None: ...

    @abstractmethod
    def parallel(self, loop: Loop | str) -> None: ...

    @abstractmethod
    def vectorize(self, loop: Loop | str, width: int | None = None) -> None: ...

    @abstractmethod
    def bind(self, loop: Loop | str, level: str) -> None: ...

    def _start(self, tiles: list[TileSizes]) -> None:
        self._tiles = tiles
        self.form = self._form_for(tiles)
        self._loops = [Loop(axis) for axis in self.form.axes or (_ONCE,)]
        self._index: dict[Sym, Size] = {axis: axis for axis in self.form.axes}
        # From splits that leave a tail: an iteration runs only if none of these is negative.
        self._slack: list[Size] = []

    @property
    def tiles(self) -> list[dict[str, int]]:
        return [asdict(tile) for tile in self._tiles]

    @property
    def trace(self) -> list[TraceStep]:
        return copy.deepcopy(self._trace)

    @property
    def loop_steps(self) -> list[TraceStep]:
        """The part of the trace that arranges the loops, rather than choosing the form."""
        return [step for step in self.trace if step[0] not in FORM_STEPS]

    def loops(self) -> list[Loop]:
        found = reductions(tuple(stage.store.values for stage in self.kernel.stages))
        summed = dict.fromkeys(axis for term in found for axis in term.axes)
        return [*self._loops, *(Loop(axis, "reduction") for axis in summed)]

    def replay(self, trace: str | Sequence[Sequence[Any]]) -> None:
        with self._all_or_nothing():
            for name, *arguments in parse_trace(trace):
                if name not in _STEPS:
                    raise ScheduleError(f"there is no step {name!r}", f"use {', '.join(_STEPS)}")
                step = getattr(self, name)
                named = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
                try:
                    inspect.signature(step).bind(*arguments, **named)
                except TypeError as error:
                    raise ScheduleError(f"{name}: {error}") from None
                step(*arguments, **named)

    def default(self) -> None:
        if self.loop_steps:
            raise ScheduleError("default: the loops have been rearranged already", "call it first")
        if self.form.axes:
            self._apply_default()

    def algorithm(self, name: str) -> None:
        if name not in ("tiles", "loops"):
            raise ScheduleError(f'algorithm: choose "tiles" or "loops", not {name!r}')
        usual = self._default_tiles()
        if not usual:
            raise ScheduleError("algorithm: this kernel has no product")
        self._restart(["algorithm", name], (self._tiles or usual) if name == "tiles" else [])

    def tile(self, product: int = 0, **sizes: int) -> None:
        if not is_within(product, 0, len(self._tiles) - 1):
            count = len(self._tiles)
            raise ScheduleError(f"tile: there is no product {product!r}, of {count} in tiles")
        known = self.tiles[product]
        for name, value in sizes.items():
            if name not in known:
                raise ScheduleError(f"tile: there is no size {name!r}", f"set {', '.join(known)}")
            if not is_within(value, 1, limit := _TILE_LIMITS.get(name, 4096)):
                raise ScheduleError(f"tile: {name} must be from 1 to {limit}, not {value!r}")
        changes = {name: int(value) for name, value in sizes.items()}
        tiles = list(self._tiles)
        tiles[product] = replace(tiles[product], **changes)
        self._restart(["tile", int(product), changes], tiles)

    def _restart(self, step: TraceStep, tiles: list[TileSizes]) -> None:
        """Starts over with other tiles. They decide the loops, so the loop steps are replayed."""
        later = self.loop_steps
        with self._all_or_nothing():
            self._trace = [*(old for old in self._trace if old[0] in FORM_STEPS), step]
            self._start(tiles)
            try:
                self.replay(later)
            except ScheduleError as error:
                raise ScheduleError(
                    f"{step[0]}: it changes loops that earlier steps used ({error.message})",
                    "call it first",
                ) from None

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = {k: copy.copy(v) if isinstance(v, list) else v for k, v in vars(self).items()}
        try:
            yield
        except ScheduleError:
            vars(self).update(before)
            raise

    def split(self, loop: Loop | str, factor: int) -> tuple[Loop, Loop]:
        position = self._position("split", loop, may_be=("parallel", "vectorize"))
        if not is_within(factor, 1, _MAX_FACTOR):
            raise ScheduleError(f"split: the factor must be 1 to {_MAX_FACTOR}, not {factor!r}")
        old, factor = self._loops[position], int(factor)
        outer = sizes.axis(f"{old.name}.o", sizes.ceildiv(old.extent, factor))
        inner = sizes.axis(f"{old.name}.i", factor)
        self._substitute({old._var: outer * factor + inner})
        if old.extent % factor != 0:
            self._slack.append(old.extent - 1 - outer * factor - inner)
        if old.kind == "vectorize":
            parts = Loop(outer), replace(old, _var=inner)
        else:
            parts = replace(old, _var=outer), Loop(inner)
        self._loops[position : position + 1] = parts
        self._trace.append(["split", old.name, factor])
        return parts

    def fuse(self, *loops: Loop | str) -> Loop:
        positions = [self._position("fuse", loop) for loop in loops]
        if not positions or positions != list(range(positions[0], positions[-1] + 1)):
            raise ScheduleError("fuse: the loops must be adjacent, outermost first", "reorder them")
        axes = tuple(self._loops[position]._var for position in positions)
        if len(axes) > 1:
            fused = sizes.axis("_".join(axis.name for axis in axes), extent_of(axes))
            self._substitute(unravel_axes(fused, axes))
            self._loops[positions[0] : positions[-1] + 1] = [Loop(fused)]
            self._trace.append(["fuse", *(axis.name for axis in axes)])
        return self._loops[positions[0]]

    def reorder(self, *loops: Loop | str) -> None:
        positions = [self._position("reorder", loop) for loop in loops]
        if len(set(positions)) < len(positions):
            raise ScheduleError("reorder: a loop is named twice")
        moved = [self._loops[position] for position in positions]
        for position, loop in zip(sorted(positions), moved):
            self._loops[position] = loop
        self._trace.append(["reorder", *(loop.name for loop in moved)])

    def unroll(self, loop: Loop | str) -> None:
        extent = self._loops[self._position("unroll", loop)].extent
        copies = extent * extent_of(tuple(x._var for x in self._loops if x.kind == "unroll"))
        if not isinstance(copies, int) or copies > _MAX_UNROLL:
            raise ScheduleError(
                f"unroll: that makes {copies} copies", f"split to {_MAX_UNROLL} or less"
            )
        self._mark("unroll", loop)

    def _mark(self, kind: str, loop: Loop | str, *width: int) -> int:
        position = self._position(kind, loop, may_be=(kind,))
        others = self._loops[:position] + self._loops[position + 1 :]
        if kind != "unroll" and any(other.kind == kind for other in others):
            raise ScheduleError(f"{kind}: only one loop can be", "fuse the loops first")
        self._loops[position] = Loop(self._loops[position]._var, kind, *width)
        self._trace.append([kind, self._loops[position].name, *width])
        return position

    def _position(self, step: str, loop: Loop | str, may_be: tuple[str, ...] = ()) -> int:
        name = loop.name if isinstance(loop, Loop) else loop
        for position, candidate in enumerate(self.loops()):
            if candidate.name == name and candidate.kind == "reduction":
                raise ScheduleError(
                    f"{step}: {name} is summed over, so its steps are not independent"
                )
            if candidate.name == name and candidate.kind not in ("serial", *may_be):
                raise ScheduleError(f"{step}: {name} is already marked {candidate.kind}")
            if candidate.name == name:
                return position
        names = ", ".join(candidate.name for candidate in self.loops())
        raise ScheduleError(f"{step}: there is no loop {name!r}", f"the loops are {names}")

    def _substitute(self, values: dict[Sym, Size]) -> None:
        self._index = {axis: substitute(index, values) for axis, index in self._index.items()}
        self._slack = [substitute(slack, values) for slack in self._slack]

    def lower(self) -> Procedure:
        """The form's body, inside the loops as they now stand."""
        code = BodyBuilder("f")
        self.form.emit(code, self._index)
        body, cost, slack = code.finish(), self.form.cost, list(self._slack)
        for loop in reversed(self._loops):
            own = [size for size in slack if isinstance(size, Sym) and loop._var in size.variables]
            slack = [size for size in slack if size not in own]
            grain = sizes.ceildiv(_TASK_COST, cost) if loop.kind == "parallel" else loop.width
            body, cost = self._loop(loop, own, grain, body), cost * loop.extent
        packs, used = self.form.packs(), set(buffers_in(body, "global"))
        inputs = [buffer for buffer in (*self.kernel.inputs, *packs) if buffer in used]
        buffers = (*inputs, *self.kernel.outputs)
        form = self.form
        return Procedure(buffers, self.kernel.sizes, body, packs, form.notes, form.formats())

    def _loop(self, loop: Loop, slack: Sequence[Size], width: Size, body: Body) -> Body:
        """The tail of a split becomes a lower loop bound if it can, or else a test in the body."""
        stop = loop.extent
        for size in slack:
            linear = sizes.split_linear(size, loop._var)
            if linear is not None and linear[0] == -1 and loop.kind != "unroll":
                stop = sizes.minimum(stop, linear[1] + 1)
            else:
                body = (If(holds(size >= 0), body),)
        return (For(loop._var, stop, body, loop.kind, width),)


def is_within(value: Any, low: int, high: int) -> bool:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_whole and low <= int(value) <= high
