"""Transposed convolution, as a few plain convolutions whose results are interleaved.

Along one axis, the results that lie a stride apart form a phase. All results of a phase meet the
same taps of the kernel: a first one, and every `period`-th after it. So a phase is a plain
convolution of stride 1 with those taps. The `forward` window is that of the convolution which is
being transposed: it slides over this op's result, and stops at each element of this op's input.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_shape, divide_exactly
from pliant.compiler.library.convolution import add_bias, convolve
from pliant.compiler.library.reductions import reduce_over
from pliant.compiler.library.windows import SamePadding, Window, WindowAxis
from pliant.kernels.base.dtypes import I32
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, guard
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size


def forward_window(
    g: Graph,
    counts: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[int, int]] | SamePadding,
    output_padding: Sequence[int],
    lengths: Sequence[Size] = (),
) -> Window:
    """`counts` is the input's spatial shape. Padding is cropped off the result.

    With `SamePadding`, the result's spatial shape is `lengths`, or else `counts` times `strides`.
    """
    axes = []
    for axis, (count, taps, stride, dilation) in enumerate(zip(counts, kernel, strides, dilations)):
        g.require(sizes.non_negative(taps - 1), "the kernel has a size of {0}", taps)
        full = (count - 1) * stride + (taps - 1) * dilation + 1 + output_padding[axis]
        if isinstance(padding, SamePadding):
            length = lengths[axis] if lengths else count * stride
            before, after = padding.split(sizes.maximum(full - length, 0))
        else:
            before, after = padding[axis]
            length = full - before - after
        length = g.dim(length, f"the result would have {{0}} on axis {axis + 2}")
        axes.append(WindowAxis(length, taps, stride, dilation, before, after, count))
    return Window(tuple(axes))


def convolve_transposed(
    g: Graph, x: Value, w: Value, forward: Window, groups: int, bias: Value | None, bias_name: str
) -> Value:
    """`w` is [channels, filters of a group, *taps]. Neither it nor `x` may have a narrow type.

    Phases with equally many taps are computed side by side, as the channels of one plain
    convolution. Filling up the shorter phases with zeros would need only one convolution in all,
    but would turn the neighbours of an infinity into NaN.
    """
    channels = g.same(
        x.shape[1], w.shape[0], "the input has {0} channels, but the weights take {1}"
    )
    depth, width = divide_exactly(g, channels, groups, "channels", "groups"), w.shape[1]
    if bias is not None:
        bias = tensors.reshape(
            g, check_shape(g, bias_name, bias, [groups * width]), (groups, width)
        )
    classes = list(itertools.product(*map(_phases, forward.axes)))

    def columns_of(axes: Sequence[_Phases]) -> Shape:
        return groups, *(phases.count for phases in axes), width

    def convolved(axes: Sequence[_Phases], skips_padding: bool) -> Value:
        window, columns = Window(tuple(phases.back for phases in axes)), columns_of(axes)
        filters = sizes.product(columns)

        def weight(column: Size, c: Size, *tap: Size) -> Expr:
            group, *phase, m = sizes.unravel(column, columns)
            return w[group * depth + c, m, *map(_Phases.tap, axes, phase, tap)]

        rearranged = g.compute((filters, depth, *window.taps), weight)
        phased = convolve(g, x, rearranged, window, groups, x.dtype, skips_padding)
        if bias is None:
            return phased
        repeated = g.compute(columns, lambda *i: bias[i[0], i[-1]])
        return add_bias(g, bias_name, phased, tensors.reshape(g, repeated, [filters]))

    # The op itself has no padding of zeros, so ours must not be multiplied by an infinite weight.
    parts = control.branch(
        g,
        _is_finite(g, w),
        lambda: [convolved(axes, False) for axes in classes],
        lambda: [convolved(axes, True) for axes in classes],
    )

    def interleaved(n: Size, channel: Size, *at: Size) -> Expr:
        group, m = sizes.unravel(channel, (groups, width))
        is_hit, firsts, places = zip(*map(_locate, forward.axes, at))
        result = const(0, x.dtype) if bias is None else bias[group, m].cast(x.dtype)
        for axes, part in zip(classes, parts):
            phase = [first - phases.first for first, phases in zip(firsts, axes)]
            is_here = sizes.product((*is_hit, *map(sizes.in_range, phase, columns_of(axes)[1:])))
            column = sizes.ravel((group, *phase, m), columns_of(axes))
            result = guard(is_here, part[n, column, *places], result)
        return result

    return g.compute(
        (x.shape[0], groups * width, *(axis.length for axis in forward.axes)), interleaved
    )


@dataclass(frozen=True)
class _Phases:
    """The `count` phases of one axis whose first taps are `first`, `first + 1` and so on.

    They have equally many taps, so one window over the input, `back`, serves them all.
    """

    first: Size
    count: Size
    period: int
    back: WindowAxis

    def tap(self, phase: Size, back_tap: Size) -> Size:
        """The tap of the kernel that a tap of `back` stands for. Their order is reversed."""
        return self.first + phase + (self.back.taps - 1 - back_tap) * self.period


def _phases(forward: WindowAxis) -> list[_Phases]:
    """Up to two groups of phases: those that have one tap more than the rest, and the rest."""
    common = math.gcd(forward.stride, forward.dilation)
    period, dilation = forward.stride // common, forward.dilation // common
    fewest = sizes.floordiv(forward.taps, period)
    longer = forward.taps - fewest * period
    lag = _lag(forward)
    places = sizes.ceildiv(forward.length + forward.before % forward.stride, forward.stride) + lag
    found = []
    for first, count, taps in (0, longer, fewest + 1), (longer, period - longer, fewest):
        if count != 0 and taps != 0:
            before = (taps - 1) * dilation - sizes.floordiv(forward.before, forward.stride) + lag
            back = WindowAxis(forward.count, taps, 1, dilation, before, 0, places, overhangs=True)
            found.append(_Phases(first, sizes.maximum(count, 0), period, back))
    return found


def _lag(forward: WindowAxis) -> int:
    """The most whole strides that the first tap of a phase lies from the kernel's start."""
    period = forward.stride // math.gcd(forward.stride, forward.dilation)
    return (period - 1) * forward.dilation // forward.stride


def _locate(forward: WindowAxis, index: Size) -> tuple[Size, Size, Size]:
    """For the result at `index`: whether any tap reaches it, its phase, and its place in that."""
    common = math.gcd(forward.stride, forward.dilation)
    period = forward.stride // common
    uncropped = index + forward.before % forward.stride
    place, rest = sizes.floordiv(uncropped, forward.stride), uncropped % forward.stride
    first = sizes.floordiv(rest, common) * pow(forward.dilation // common, -1, period) % period
    if lag := _lag(forward):
        place += lag - sizes.floordiv(first * forward.dilation, forward.stride)
    return sizes.is_zero(rest % common), first, place


def _is_finite(g: Graph, x: Value) -> Size:
    if (data := g.data(x)) is not None:
        return int(np.isfinite(data).all())
    flags = tensors.elementwise(g, lambda v: (abs(v) < math.inf).cast(I32), x)
    return sizes.non_negative(g.integer(reduce_over(g, Op.MIN, flags, range(x.rank))) - 1)
