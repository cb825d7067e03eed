"""The geometry of a window that slides over the spatial axes, for convolutions and pools.

A tap is one element of the window. A place is one position of the window, and so one result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Operand, guard
from pliant.kernels.ir.sizes import Shape, Size


class SamePadding(Enum):
    """Just enough padding for ceil(length / stride) results. Names the side for an odd element."""

    EXTRA_AFTER = auto()
    EXTRA_BEFORE = auto()

    def split(self, total: Size) -> tuple[Size, Size]:
        """The padding before the input and after it."""
        half = sizes.floordiv(total, 2)
        return (half, total - half) if self is SamePadding.EXTRA_AFTER else (total - half, half)


@dataclass(frozen=True)
class WindowAxis:
    """How a window of `taps` moves along one axis of `length`, stopping at `count` places.

    `before` and `after` are the padding. If it `overhangs`, the window may reach past the padding.
    """

    length: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size
    overhangs: bool = False

    def source(self, place: Size, tap: Size) -> Size:
        """The index in the input that a tap reads. In the padding it is out of range."""
        return place * self.stride + tap * self.dilation - self.before

    def covers(self, source: Size) -> Size:
        """Whether `source` is in the input and not in padding. Only a padded side needs a test."""
        low = 1 if self.before == 0 else sizes.non_negative(source)
        if self.after == 0 and not self.overhangs:
            return low
        return low * sizes.non_negative(self.length - 1 - source)


@dataclass(frozen=True)
class Window:
    axes: tuple[WindowAxis, ...]

    @property
    def taps(self) -> Shape:
        return tuple(axis.taps for axis in self.axes)

    @property
    def counts(self) -> Shape:
        return tuple(axis.count for axis in self.axes)

    def sources(self, place: Sequence[Size], tap: Sequence[Size]) -> Shape:
        return tuple(map(WindowAxis.source, self.axes, place, tap))

    def covers(self, sources: Sequence[Size]) -> Size:
        return sizes.product(map(WindowAxis.covers, self.axes, sources))

    def read(
        self,
        x: Value,
        leading: Sequence[Size],
        place: Sequence[Size],
        tap: Sequence[Size],
        padding: Operand = 0,
    ) -> Expr:
        """What a tap reads, or `padding`. `leading` holds the batch and channel indices."""
        sources = self.sources(place, tap)
        return guard(self.covers(sources), x[*leading, *sources], padding)


def spatial_shape(g: Graph, x: Value) -> Shape:
    if x.rank < 3:
        raise g.error(f"the input is {x.type_text}, but needs batch, channel and spatial axes")
    return x.shape[2:]


def sliding_window(
    g: Graph,
    lengths: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    padding: Sequence[tuple[int, int]] | SamePadding = (),
    ceil_mode: bool = False,
) -> Window:
    """Each sequence has an entry for each spatial axis, or is empty for the default.

    `padding` holds the amounts before and after the input. With `ceil_mode`, a last place that
    only partly fits gives a result too.
    """
    ones, axes = [1] * len(lengths), []
    for axis, (length, taps, stride, dilation) in enumerate(
        zip(lengths, kernel, strides or ones, dilations or ones, strict=True)
    ):
        g.require(sizes.non_negative(taps - 1), "the kernel has a size of {0}", taps)
        span = (taps - 1) * dilation + 1
        if isinstance(padding, SamePadding):
            count, overhangs = sizes.ceildiv(length, stride), False
            before, after = padding.split(sizes.maximum((count - 1) * stride + span - length, 0))
        else:
            before, after = padding[axis] if padding else (0, 0)
            overhangs = ceil_mode and stride > 1
            slack = after - span
            if overhangs:  # Round up, but start no window in the padding at the end.
                slack = sizes.minimum(slack + stride - 1, -1)
            count = sizes.floordiv(length + before + slack + stride, stride)
            text = f"the input has {{0}} on axis {axis + 2}, too few for a window that spans {{1}}"
            g.require(sizes.non_negative(count), text, length, span)
            count = sizes.maximum(count, 0)
        axes.append(WindowAxis(length, taps, stride, dilation, before, after, count, overhangs))
    return Window(tuple(axes))


def unfold(g: Graph, x: Value, axis: int, taps: int, stride: int) -> Value:
    """A view in which `axis` runs over a window's places, and a new last axis over its taps."""
    g.require(min(taps, stride) > 0, "the size {0} and the step {1} must be positive", taps, stride)
    length = x.shape[axis]
    g.require(length >= taps, f"axis {axis} has {{0}}, too few for a window of {taps}", length)
    count = g.dim(sizes.floordiv(length - taps, stride) + 1)
    return g.compute(
        (*tensors.replaced(x.shape, axis, count), taps),
        lambda *i: x[tensors.replaced(i[:-1], axis, i[axis] * stride + i[-1])],
    )
