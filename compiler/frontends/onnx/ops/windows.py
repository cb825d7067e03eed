"""The geometry of a window that slides over the spatial axes, for convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Operand, guard
from pliant.kernels.ir.sizes import Shape, Size

Ints: TypeAlias = Sequence[int] | None
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """How a window of `taps` moves along one axis of `length`, stopping at `count` places.

    `before` and `after` are the padding. If it `overhangs`, it may reach even past that.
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
        return place * self.stride + tap * self.dilation - self.before

    def covers(self, source: Size) -> Size:
        """Whether the window finds an element there. Only a padded side needs a test."""
        low = 1 if self.before == 0 else sizes.non_negative(source)
        if self.after == 0 and not self.overhangs:
            return low
        return low * sizes.non_negative(self.length - 1 - source)


@dataclass(frozen=True)
class Window:
    slides: tuple[Slide, ...]

    @property
    def taps(self) -> Shape:
        return tuple(slide.taps for slide in self.slides)

    @property
    def counts(self) -> Shape:
        return tuple(slide.count for slide in self.slides)

    def sources(self, place: Sequence[Size], tap: Sequence[Size]) -> Shape:
        return tuple(map(Slide.source, self.slides, place, tap))

    def covers(self, sources: Sequence[Size]) -> Size:
        return sizes.product(map(Slide.covers, self.slides, sources))

    def read(
        self,
        x: Value,
        leading: Sequence[Size],
        place: Sequence[Size],
        tap: Sequence[Size],
        padding: Operand = 0,
    ) -> Expr:
        sources = self.sources(place, tap)
        return guard(self.covers(sources), x[*leading, *sources], padding)


def spatial_shape(g: Graph, x: Value) -> Shape:
    if x.rank < 3:
        raise g.error(f"the input is {x.type_text}, but needs batch, channel and spatial axes")
    return x.shape[2:]


def per_axis(g: Graph, name: str, given: Ints, count: int, least: int) -> Sequence[int]:
    """An attribute of `count` integers, which default to the least that they may be."""
    if given and (len(given) != count or min(given) < least):
        raise g.error(f"{name} is {list(given)}, but must be {count} integers of {least} or more")
    return given or [least] * count


def split_padding(total: Size, auto_pad: str) -> tuple[Size, Size]:
    half = sizes.floordiv(total, 2)
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def window_over(
    g: Graph,
    lengths: Sequence[Size],
    kernel: Sequence[Size],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    rank = len(lengths)
    if len(kernel) != rank:
        raise g.error(f"the kernel has {len(kernel)} spatial axes, but the input has {rank}")
    one_of(g, "auto_pad", auto_pad := auto_pad or "NOTSET", *AUTO_PADS)
    strides = per_axis(g, "strides", strides, rank, 1)
    dilations = per_axis(g, "dilations", dilations, rank, 1)
    pads = per_axis(g, "pads", pads, 2 * rank, 0)
    if auto_pad != "NOTSET" and any(pads):
        raise g.error(f"pads is {list(pads)}, but auto_pad is {auto_pad}: give only one of them")
    slides = []
    for axis, (length, taps, stride, dilation) in enumerate(
        zip(lengths, kernel, strides, dilations)
    ):
        g.require(sizes.non_negative(taps - 1), "the kernel has a size of {0}", taps)
        span = (taps - 1) * dilation + 1
        before: Size = pads[axis]
        after: Size = pads[rank + axis]
        overhangs = bool(ceil_mode) and stride > 1 and not auto_pad.startswith("SAME")
        if auto_pad.startswith("SAME"):
            count = sizes.ceildiv(length, stride)
            total = sizes.maximum((count - 1) * stride + span - length, 0)
            before, after = split_padding(total, auto_pad)
        else:
            slack = after - span
            if overhangs:  # Round up, but start no window in the padding at the end.
                slack = sizes.minimum(slack + stride - 1, -1)
            count = sizes.floordiv(length + before + slack + stride, stride)
            text = f"the input has {{0}} on axis {axis + 2}, too few for a window that spans {{1}}"
            g.require(sizes.non_negative(count), text, length, span)
            count = sizes.maximum(count, 0)
        slides.append(Slide(length, taps, stride, dilation, before, after, count, overhangs))
    return Window(tuple(slides))
