"""What a user's schedule function is given. Every member of `Schedule` is public for ever."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pliant.kernels.ir.sizes import Shape
from pliant.kernels.schedule.nest import Loop, LoopNest
from pliant.kernels.schedule.trace import TraceStep


class Schedule:
    """One kernel's loops, which start out serial. A step takes a loop or its name, and raises
    `ScheduleError`, changing nothing, if it could change a result.
    """

    def __init__(self, nest: LoopNest, task_name: str, op_types: tuple[str, ...]) -> None:
        self.task_name, self.op_types = task_name, op_types
        self._nest = nest

    @property
    def target(self) -> str:
        return str(self._nest.target)

    @property
    def input_shapes(self) -> list[tuple[int | str, ...]]:
        """A dim that is only known at run time is a formula."""
        return [_public_shape(buffer.shape) for buffer in self._nest.kernel.inputs]

    @property
    def output_shapes(self) -> list[tuple[int | str, ...]]:
        return [_public_shape(buffer.shape) for buffer in self._nest.kernel.outputs]

    @property
    def tiles(self) -> list[dict[str, int]]:
        """For each product that is computed in tiles, the sizes that `tile` sets."""
        return self._nest.tiles

    @property
    def trace(self) -> list[TraceStep]:
        """The steps so far, fit for JSON: each is its name, and then its arguments."""
        return self._nest.trace

    def loops(self) -> list[Loop]:
        """Outermost first. The axes of reductions come last, and cannot be rearranged."""
        return self._nest.loops()

    def replay(self, trace: str | Sequence[Sequence[Any]]) -> None:
        """Take the steps of a trace, or of its JSON: all of them, or none."""
        self._nest.replay(trace)

    def default(self) -> None:
        """Take the steps that the kernel gets when nobody schedules it."""
        self._nest.default()

    def algorithm(self, name: str) -> None:
        """Sum the kernel's products in register "tiles", or by plain "loops"."""
        self._nest.algorithm(name)

    def tile(self, product: int = 0, **sizes: int) -> None:
        """Change some of the sizes in `tiles[product]`."""
        self._nest.tile(product, **sizes)

    def split(self, loop: Loop | str, factor: int) -> tuple[Loop, Loop]:
        """Gives NAME.o and NAME.i. Of a marked loop, the outer one stays parallel, or the inner
        one vectorised.
        """
        return self._nest.split(loop, factor)

    def fuse(self, *loops: Loop | str) -> Loop:
        """Make one loop of adjacent ones, which are given outermost first."""
        return self._nest.fuse(*loops)

    def reorder(self, *loops: Loop | str) -> None:
        """Put `loops` in this order, in the places that they hold now."""
        self._nest.reorder(*loops)

    def parallel(self, loop: Loop | str) -> None:
        """Share a loop out between the threads. It becomes the outermost."""
        self._nest.parallel(loop)

    def vectorize(self, loop: Loop | str, width: int | None = None) -> None:
        """Take `width` iterations at once. It becomes the innermost."""
        self._nest.vectorize(loop, width)

    def bind(self, loop: Loop | str, level: str) -> None:
        """Spread a loop over a device's work-groups ("group"), or a group's work-items ("item")."""
        self._nest.bind(loop, level)

    def unroll(self, loop: Loop | str) -> None:
        """Write out each iteration of a loop whose extent is a constant."""
        self._nest.unroll(loop)

    def __str__(self) -> str:
        return self._nest.lower().text


def _public_shape(shape: Shape) -> tuple[int | str, ...]:
    return tuple(dim if isinstance(dim, int) else str(dim) for dim in shape)
