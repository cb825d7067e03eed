"""Resizing an image. Filters take one axis at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.interpolation import (
    Taps,
    clamped,
    is_inside,
    neighbour,
    require_pixels,
    weighted,
)
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import F32, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate, is_stated
from pliant.kernels.ir.expr import (
    Condition,
    Expr,
    const,
    fail,
    guard,
    maximum,
    minimum,
    reduce,
    scalar,
    select,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


class CoordinateMap(Enum):
    """Where result i lies in the input."""

    HALF_PIXEL = auto()  # (i + 0.5) / scale - 0.5
    HALF_PIXEL_OR_FIRST = auto()  # The same, but an only result lies on the first pixel.
    HALF_PIXEL_SYMMETRIC = auto()  # The same, centred if the new length was rounded.
    HALF_PIXEL_UNSHIFTED = auto()  # (i + 0.5) / scale
    ASYMMETRIC = auto()  # i / scale
    ALIGN_CORNERS = auto()  # The first and last results lie on the first and last pixels.
    CROP = auto()  # They lie on the two ends of a region.


class Rounding(Enum):
    """Which pixel counts as the nearest."""

    HALF_DOWN = auto()
    HALF_UP = auto()
    FLOOR = auto()
    CEIL = auto()
    BY_SCALE = auto()  # CEIL on an axis that shrinks, and otherwise FLOOR.


class AspectRatio(Enum):
    """How the result relates to the lengths that were asked for."""

    STRETCH = auto()  # It has exactly those lengths.
    FIT = auto()  # All axes have one scale, and none is longer than was asked for.
    COVER = auto()  # All axes have one scale, and none is shorter than was asked for.


_HALF_PIXEL = (
    CoordinateMap.HALF_PIXEL,
    CoordinateMap.HALF_PIXEL_OR_FIRST,
    CoordinateMap.HALF_PIXEL_SYMMETRIC,
)
# A position this close to a tie counts as one, since a scale such as 0.6 is not exact in float32.
_NEAR_TIE = 1e-6
_ROUNDINGS: dict[Rounding, Callable[[Expr], Expr]] = {
    Rounding.HALF_DOWN: lambda x: _round(x, lambda excess: excess > _NEAR_TIE),
    Rounding.HALF_UP: lambda x: _round(x, lambda excess: excess >= -_NEAR_TIE),
    Rounding.FLOOR: lambda x: x.apply(Op.FLOOR),
    Rounding.CEIL: lambda x: x.apply(Op.CEIL),
}
# The same roundings of a fraction n / d, in integers, so that ties are found exactly.
_EXACT_ROUNDINGS: dict[Rounding, Callable[[Size, Size], Size]] = {
    Rounding.HALF_DOWN: lambda n, d: sizes.ceildiv(2 * n - d, 2 * d),
    Rounding.HALF_UP: lambda n, d: sizes.floordiv(2 * n + d, 2 * d),
    Rounding.FLOOR: sizes.floordiv,
    Rounding.CEIL: sizes.ceildiv,
}
_LONGEST = 1 << 40
_FINEST = 256  # A scale that is a multiple of 1 / _FINEST is taken to be exact.
_TAPS_UNROLLED = 4


@dataclass(frozen=True)
class Scale:
    """The new length of an axis over its old one, as the float32 `value`.

    If it `is_exact`, then `fraction` holds the same number as a numerator and a denominator.
    """

    value: Expr
    fraction: tuple[Size, Size]
    is_exact: Condition = 1
    whole: int | None = None  # The scale, if it is known to be whole.


@dataclass(frozen=True)
class ResizedAxis:
    """Axis `dim`, resized from `length` to `count`. Only the CROP mapping reads `region`."""

    dim: int
    length: Size
    count: Size
    scale: Scale
    mapping: CoordinateMap
    region: Sequence[Expr]

    def position(self, index: Size, dtype: DType = F32) -> Expr:
        """Where a result lies in the input."""
        i, length, count = (scalar(size, dtype) for size in (index, self.length, self.count))
        scale, is_alone = self.scale.value.cast(dtype), sizes.equal(self.count, 1)
        centred = (i + 0.5) / scale - 0.5
        match self.mapping:
            case CoordinateMap.HALF_PIXEL:
                return centred
            case CoordinateMap.HALF_PIXEL_SYMMETRIC:
                return length / 2 * (1 - count / (scale * length)) + centred
            case CoordinateMap.HALF_PIXEL_OR_FIRST:
                return select(is_alone, 0, centred)
            case CoordinateMap.HALF_PIXEL_UNSHIFTED:
                return (i + 0.5) / scale
            case CoordinateMap.ASYMMETRIC:
                return i / scale
            case CoordinateMap.ALIGN_CORNERS:
                return select(is_alone, 0, i * (length - 1) / (count - 1))
        start, end = (bound.cast(dtype) for bound in self.region)
        spread = start * (length - 1) + i * (end - start) * (length - 1) / (count - 1)
        return select(is_alone, (start + end) * 0.5 * (length - 1), spread)

    def exact_position(self, i: Size) -> tuple[Condition, Size, Size]:
        """Whether `position` is a known fraction, and then its numerator and denominator."""
        if self.mapping is CoordinateMap.ALIGN_CORNERS:
            return 1, i * (self.length - 1), sizes.maximum(self.count - 1, 1)
        if self.mapping is CoordinateMap.CROP:
            return 0, 0, 1
        numerator, denominator = self.scale.fraction
        centre = (2 * i + 1) * denominator
        positions = {
            CoordinateMap.HALF_PIXEL: centre - numerator,
            CoordinateMap.HALF_PIXEL_SYMMETRIC: centre
            - numerator
            + self.length * numerator
            - self.count * denominator,
            CoordinateMap.HALF_PIXEL_OR_FIRST: sizes.choose(
                sizes.equal(self.count, 1), 0, centre - numerator
            ),
            # An axis whose scale is 1 stays as it is, as it does under the other mappings.
            CoordinateMap.HALF_PIXEL_UNSHIFTED: centre
            - sizes.equal(numerator, denominator) * numerator,
            CoordinateMap.ASYMMETRIC: centre - denominator,
        }
        return self.scale.is_exact, positions[self.mapping], 2 * numerator


def from_scale(g: Graph, length: Size, scale: Expr, mapping: CoordinateMap) -> tuple[Size, Scale]:
    """The new length and the `Scale` of an axis whose scale factor is given."""
    product = scalar(length, F32) * scale
    # In float32, cancellation makes the symmetric mapping miss its ties. So for that mapping almost
    # every scale is taken as the exact fraction that its bits spell.
    finest = 1 << 28 if mapping is CoordinateMap.HALF_PIXEL_SYMMETRIC else _FINEST
    if scale.op is not Op.CONST:
        error = fail(F32, g.message("a scale must be positive and finite"))
        count = _as_size(g, guard((scale > 0) & (scale < _LONGEST), product, error))
        steps = clamped(scale * finest, _LONGEST)
        return count, Scale(scale, (steps.as_index(), finest), steps.cast(F32).eq(scale * finest))
    if not 0 < scale.value < _LONGEST:
        raise g.error(f"a scale is {scale.value}, but must be positive and finite")
    numerator, denominator = float(scale.value).as_integer_ratio()
    # With a finer scale, the product may round up to an integer in float32.
    count = (
        sizes.floordiv(length * numerator, denominator)
        if denominator <= _FINEST
        else _as_size(g, product)
    )
    if denominator > finest:
        return count, Scale(scale, (1, 1), is_exact=0)
    return count, Scale(
        scale, (numerator, denominator), whole=numerator if denominator == 1 else None
    )


def from_sizes(
    lengths: Sequence[Size], counts: Sequence[Size], policy: AspectRatio
) -> list[tuple[Size, Scale]]:
    """The new length and the `Scale` of each axis, where the new lengths `counts` are asked for."""

    def scale(count: Size, length: Size) -> Scale:
        times, rest = sizes.divide(count, length) if length != 0 else (1, count)
        whole = times if isinstance(times, int) and times > 0 and rest == 0 else None
        return Scale(scalar(count, F32) / scalar(length, F32), (count, length), whole=whole)

    if policy is AspectRatio.STRETCH:
        return [*zip(counts, map(scale, counts, lengths))]
    numerator, denominator = counts[0], lengths[0]
    for count, length in zip(counts[1:], lengths[1:]):
        excess = count * denominator - numerator * length
        wins = sizes.non_negative((excess if policy is AspectRatio.COVER else -excess) - 1)
        numerator = sizes.choose(wins, count, numerator)
        denominator = sizes.choose(wins, length, denominator)
    rounded = (_EXACT_ROUNDINGS[Rounding.HALF_UP](n * numerator, denominator) for n in lengths)
    return [(sizes.maximum(count, 0), scale(numerator, denominator)) for count in rounded]


def nearest(g: Graph, x: Value, axes: Sequence[ResizedAxis], rounding: Rounding) -> Value:
    """All axes at once, so that only the pixels that are picked are read."""
    counts, picks = {a.dim: a.count for a in axes}, {a.dim: _nearest(g, a, rounding) for a in axes}
    shape = [counts.get(dim, length) for dim, length in enumerate(x.shape)]
    return g.compute(
        shape, lambda *i: x[[picks[d](n) if d in picks else n for d, n in enumerate(i)]]
    )


def in_cheapest_order(axes: Sequence[ResizedAxis]) -> list[ResizedAxis]:
    """The last axis needs gathers, so it has its turn while the image is smallest."""

    def grows(axis: ResizedAxis) -> bool:
        is_fixed = isinstance(axis.count, int) and not is_stated(axis.length)
        return not is_fixed and estimate(axis.count) > estimate(axis.length)

    ordered = sorted(axes, key=lambda axis: axis.dim)
    return [a for a in ordered if not grows(a)] + [a for a in reversed(ordered) if grows(a)]


def _nearest(g: Graph, axis: ResizedAxis, rounding: Rounding) -> Callable[[Size], Size]:
    """The pixel for each result."""
    floors = rounding in (Rounding.FLOOR, Rounding.BY_SCALE) and axis.mapping in (
        CoordinateMap.ASYMMETRIC,
        CoordinateMap.HALF_PIXEL_UNSHIFTED,
    )
    rounds = rounding in (Rounding.HALF_DOWN, Rounding.HALF_UP) and axis.mapping in _HALF_PIXEL
    if (ratio := axis.scale.whole) and (floors or rounds):
        return lambda i: sizes.floordiv(i, ratio)
    require_pixels(g, axis.length, axis.count)

    def source(i: Size, rounding: Rounding) -> Expr:
        if rounding is Rounding.BY_SCALE:
            return select(axis.scale.value < 1, source(i, Rounding.CEIL), source(i, Rounding.FLOOR))
        is_exact, numerator, denominator = axis.exact_position(i)
        exact = scalar(_EXACT_ROUNDINGS[rounding](numerator, denominator))
        near = clamped(_ROUNDINGS[rounding](axis.position(i)), axis.length - 1)
        return select(is_exact, minimum(maximum(exact, 0), scalar(axis.length - 1)), near)

    sources = g.compute([axis.count], lambda i: source(i, rounding))
    return lambda i: sources[i].as_index()


def interpolate(
    g: Graph,
    x: Value,
    axis: ResizedAxis,
    weigh: Callable[[Expr], Expr],
    radius: int,
    antialias: bool,
    exclude_outside: bool,
) -> Value:
    """Resize one axis of a float tensor with a filter: `weigh(distance)`, which is 0 from `radius`.

    Taps outside the image read its border, or with `exclude_outside` have no weight.
    """
    taps = _filter_taps(g, axis, weigh, radius, x.dtype, antialias, exclude_outside)
    return _filtered(g, x, axis, taps, exclude_outside)


def extrapolate(g: Graph, y: Value, axes: Sequence[ResizedAxis], filler: float) -> Value:
    """Put `filler` in place of the results that lie outside the input."""

    def element(*i: Size) -> Expr:
        inside = (is_inside(axis.position(i[axis.dim]), axis.length) for axis in axes)
        return select(functools.reduce(operator.and_, inside), y[i], filler)

    return g.compute(y.shape, element)


def _filter_taps(
    g: Graph,
    axis: ResizedAxis,
    weigh: Callable[[Expr], Expr],
    reach: int,
    dtype: DType,
    antialias: bool,
    exclude_outside: bool,
) -> Taps:
    """Antialiasing widens a filter of radius `reach` to the distance between two results."""
    narrowing: Expr = const(1, dtype)
    radius: Size = reach
    if antialias and not axis.scale.whole:
        scale = axis.scale.value
        narrowing = select((scale > 0) & (scale < 1), scale, 1).cast(dtype)
        radius = _as_size(g, (reach / narrowing).apply(Op.CEIL))

    def tap(i: Size, t: Size) -> tuple[Expr, Expr]:
        position = axis.position(i, dtype)
        pixel = neighbour(position, t, radius)
        weight = weigh((pixel - position) * narrowing)
        if exclude_outside:
            weight = select(is_inside(pixel, axis.length), weight, 0)
        return pixel, weight

    taps = Taps.tabulate(g, (axis.count, 2 * radius), axis.length, tap)
    if not antialias and not exclude_outside:
        return taps
    totals = reduce_over(g, Op.ADD, taps.weights, [1])
    return Taps(taps.indices, tensors.elementwise(g, operator.truediv, taps.weights, totals))


def _filtered(g: Graph, x: Value, axis: ResizedAxis, taps: Taps, drops_pixels: bool) -> Value:
    dim, (count, width) = axis.dim, taps.weights.shape
    if (weights := g.data(taps.weights)) is not None:
        has_zeros = not weights.all()
    else:  # With an even scale, no result lies on a pixel.
        is_between = axis.mapping in _HALF_PIXEL and (axis.scale.whole or 1) % 2 == 0
        has_zeros = drops_pixels or not is_between
    times: Callable[[Expr, Expr], Expr] = weighted if has_zeros else operator.mul

    def element(*i: Size) -> Expr:
        def term(t: Size) -> Expr:
            source = taps.indices[i[dim], t].as_index()
            return times(x[tensors.replaced(i, dim, source)], taps.weights[i[dim], t])

        if isinstance(width, int) and width <= _TAPS_UNROLLED:
            return functools.reduce(operator.add, map(term, range(width)))
        return reduce(Op.ADD, [width], term)

    return g.compute(tensors.replaced(x.shape, dim, count), element)


def _round(position: Expr, goes_up: Callable[[Expr], Expr]) -> Expr:
    """`goes_up` decides by how far the position is past the middle between two pixels."""
    below = position.apply(Op.FLOOR)
    return select(goes_up(position - below - 0.5), below + 1, below)


def _as_size(g: Graph, number: Expr) -> Size:
    """A float that is known only at run time, truncated to a size."""
    return g.dim(g.integer(g.compute((), lambda: clamped(number, _LONGEST))))
