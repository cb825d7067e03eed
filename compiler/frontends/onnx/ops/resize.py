"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pliant.compiler.frontends.onnx.ops._checks import shaped
from pliant.compiler.frontends.onnx.ops.interpolation import (
    Taps,
    clamped,
    cubic,
    is_inside,
    neighbour,
    require_pixels,
    rounded_to,
    tent,
    weighted,
    working_type,
)
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32, STRING, DType
from pliant.kernels.ir import sizes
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

_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_MAPPINGS = (
    *_HALF_PIXEL,
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_NEAR_TIE = 1e-6  # As in ONNX Runtime, so that a scale such as 0.6 meets the ties that it means.
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: _round(x, lambda excess: excess > _NEAR_TIE),
    "round_prefer_ceil": lambda x: _round(x, lambda excess: excess >= -_NEAR_TIE),
    "floor": lambda x: x.apply(Op.FLOOR),
    "ceil": lambda x: x.apply(Op.CEIL),
}
# The same for n / d, where no float could tell a tie from a near miss.
_EXACT_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "round_prefer_floor": lambda n, d: sizes.ceildiv(2 * n - d, 2 * d),
    "round_prefer_ceil": lambda n, d: sizes.floordiv(2 * n + d, 2 * d),
    "floor": sizes.floordiv,
    "ceil": sizes.ceildiv,
}
_LONGEST = 1 << 40
_FINEST = 256  # A scale that is a multiple of one over this is taken to be exact.
_TAPS_UNROLLED = 4


@dataclass(frozen=True)
class _Scale:
    """`fraction` is `value` if `is_exact`. A float such as 0.6 only stands for some fraction."""

    value: Expr
    fraction: tuple[Size, Size]
    is_exact: Condition = 1
    whole: int | None = None  # The scale, if it is known to be whole.


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `length` to `count`."""

    dim: int
    length: Size
    count: Size
    scale: _Scale
    mapping: str
    region: Sequence[Expr]

    def position(self, index: Size, dtype: DType = F32) -> Expr:
        """Where a result lies in the input."""
        i, length, count = (scalar(size, dtype) for size in (index, self.length, self.count))
        scale, is_alone = self.scale.value.cast(dtype), sizes.equal(self.count, 1)
        centred = (i + 0.5) / scale - 0.5
        match self.mapping:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return length / 2 * (1 - count / (scale * length)) + centred
            case "pytorch_half_pixel":
                return select(is_alone, 0, centred)
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "asymmetric":
                return i / scale
            case "align_corners":
                return select(is_alone, 0, i * (length - 1) / (count - 1))
        start, end = (bound.cast(dtype) for bound in self.region)
        spread = start * (length - 1) + i * (end - start) * (length - 1) / (count - 1)
        return select(is_alone, (start + end) * 0.5 * (length - 1), spread)

    def exact_position(self, i: Size) -> tuple[Condition, Size, Size]:
        """Whether `position` is a known fraction, and then its numerator and denominator."""
        if self.mapping == "align_corners":
            return 1, i * (self.length - 1), sizes.maximum(self.count - 1, 1)
        if self.mapping == "tf_crop_and_resize":
            return 0, 0, 1
        top, bottom = self.scale.fraction
        centre = (2 * i + 1) * bottom
        numerators = {
            "half_pixel": centre - top,
            "half_pixel_symmetric": centre - top + self.length * top - self.count * bottom,
            "pytorch_half_pixel": sizes.choose(sizes.equal(self.count, 1), 0, centre - top),
            # As everywhere, an axis whose scale is 1 stays as it is.
            "tf_half_pixel_for_nn": centre - sizes.equal(top, bottom) * top,
            "asymmetric": centre - bottom,
        }
        return self.scale.is_exact, numerators[self.mapping], 2 * top


def _round(position: Expr, goes_up: Callable[[Expr], Expr]) -> Expr:
    """`goes_up` decides by how far the position is past the middle between two pixels."""
    below = position.apply(Op.FLOOR)
    return select(goes_up(position - below - 0.5), below + 1, below)


def _whole(g: Graph, number: Expr) -> Size:
    return g.dim(g.integer(g.compute((), lambda: clamped(number, _LONGEST))))


def _scaled(g: Graph, length: Size, scale: Expr, mapping: str) -> tuple[Size, _Scale]:
    """Also gives the new length."""
    product = scalar(length, F32) * scale
    # In float32 the symmetric mapping loses its ties to cancellation, so any fraction does better.
    finest = 1 << 28 if mapping == "half_pixel_symmetric" else _FINEST
    if scale.op is not Op.CONST:
        error = fail(F32, g.message("a scale must be positive and finite"))
        count = _whole(g, guard((scale > 0) & (scale < _LONGEST), product, error))
        steps = clamped(scale * finest, _LONGEST)
        return count, _Scale(scale, (steps.as_index(), finest), steps.cast(F32).eq(scale * finest))
    if not 0 < scale.value < _LONGEST:
        raise g.error(f"a scale is {scale.value}, but must be positive and finite")
    top, bottom = float(scale.value).as_integer_ratio()
    # With a finer scale, the product may round up to an integer in float32.
    count = sizes.floordiv(length * top, bottom) if bottom <= _FINEST else _whole(g, product)
    if bottom > finest:
        return count, _Scale(scale, (1, 1), is_exact=0)
    return count, _Scale(scale, (top, bottom), whole=top if bottom == 1 else None)


def _sized(
    lengths: Sequence[Size], counts: Sequence[Size], policy: str
) -> list[tuple[Size, _Scale]]:
    """For each axis its new length and its scale."""

    def scale(count: Size, length: Size) -> _Scale:
        times, rest = sizes.divide(count, length) if length != 0 else (1, count)
        whole = times if isinstance(times, int) and times > 0 and rest == 0 else None
        return _Scale(scalar(count, F32) / scalar(length, F32), (count, length), whole=whole)

    if policy == "stretch":
        return [*zip(counts, map(scale, counts, lengths))]
    top, bottom = counts[0], lengths[0]
    for count, length in zip(counts[1:], lengths[1:]):
        excess = count * bottom - top * length
        wins = sizes.non_negative((excess if policy == "not_smaller" else -excess) - 1)
        top, bottom = sizes.choose(wins, count, top), sizes.choose(wins, length, bottom)
    rounded = (_EXACT_ROUNDINGS["round_prefer_ceil"](n * top, bottom) for n in lengths)
    return [(sizes.maximum(count, 0), scale(top, bottom)) for count in rounded]


def _nearest(g: Graph, x: Value, axis: _Axis, rounding: str) -> Value:
    shape, dim = tensors.replaced(x.shape, axis.dim, axis.count), axis.dim
    floors = rounding in ("floor", "by_scale") and axis.mapping in (
        "asymmetric",
        "tf_half_pixel_for_nn",
    )
    rounds = rounding.startswith("round") and axis.mapping in _HALF_PIXEL
    if (ratio := axis.scale.whole) and (floors or rounds):
        return g.compute(shape, lambda *i: x[tensors.replaced(i, dim, i[dim] // ratio)])
    require_pixels(g, axis.length, axis.count)

    def source(i: Size, rounding: str) -> Expr:
        if rounding == "by_scale":
            return select(axis.scale.value < 1, source(i, "ceil"), source(i, "floor"))
        is_exact, numerator, denominator = axis.exact_position(i)
        exact = scalar(_EXACT_ROUNDINGS[rounding](numerator, denominator))
        near = clamped(_ROUNDINGS[rounding](axis.position(i)), axis.length - 1)
        return select(is_exact, minimum(maximum(exact, 0), scalar(axis.length - 1)), near)

    sources = g.compute([axis.count], lambda i: source(i, rounding))
    return g.compute(shape, lambda *i: x[tensors.replaced(i, dim, sources[i[dim]].as_index())])


def _filter_taps(
    g: Graph,
    axis: _Axis,
    weigh: Callable[[Expr], Expr],
    reach: int,
    dtype: DType,
    antialias: int,
    exclude_outside: int,
) -> Taps:
    """Antialiasing widens a filter of radius `reach` to the distance between two results."""
    narrowing: Expr = const(1, dtype)
    radius: Size = reach
    if antialias and not axis.scale.whole:
        scale = axis.scale.value
        narrowing = select((scale > 0) & (scale < 1), scale, 1).cast(dtype)
        radius = _whole(g, (reach / narrowing).apply(Op.CEIL))

    def tap(i: Size, t: Size) -> tuple[Expr, Expr]:
        position = axis.position(i, dtype)
        pixel = neighbour(position, t, radius)
        weight = weigh((pixel - position) * narrowing)
        return pixel, select(
            is_inside(pixel, axis.length), weight, 0
        ) if exclude_outside else weight

    taps = Taps.tabulate(g, (axis.count, 2 * radius), axis.length, tap)
    if not antialias and not exclude_outside:
        return taps
    totals = tensors.reduce_over(g, Op.ADD, taps.weights, [1])
    return Taps(taps.indices, tensors.elementwise(g, operator.truediv, taps.weights, totals))


def _filtered(g: Graph, x: Value, axis: _Axis, taps: Taps, drops_pixels: bool) -> Value:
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


def _extrapolated(g: Graph, y: Value, axes: Sequence[_Axis], filler: float) -> Value:
    def element(*i: Size) -> Expr:
        inside = (is_inside(axis.position(i[axis.dim]), axis.length) for axis in axes)
        return select(functools.reduce(operator.and_, inside), y[i], filler)

    return g.compute(y.shape, element)


@op("Resize", since=11)
def resize(
    g: Graph,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    new_sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    mapping, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    one_of(g, "coordinate_transformation_mode", mapping, *_MAPPINGS)
    one_of(g, "keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    one_of(g, "mode", mode, "nearest", *(() if x.dtype == STRING else ("linear", "cubic")))
    one_of(g, "nearest_mode", nearest_mode, *_ROUNDINGS)
    dims = [tensors.normal_axis(g, axis, x.rank) for axis in axes or range(x.rank)]
    if len(set(dims)) < len(dims):
        raise g.error(f"axes is {list(axes)}, which names an axis twice")
    lengths = [x.shape[dim] for dim in dims]
    if new_sizes is not None and new_sizes.size != 0:
        if scales is not None:
            g.require(sizes.is_zero(scales.size), "only one of scales and sizes may be given")
        counts = g.integers(shaped(g, "sizes", new_sizes, [len(dims)]))
        plans = _sized(lengths, [*map(g.dim, counts)], policy)
    elif scales is not None:
        given = shaped(g, "scales", scales, [len(dims)])
        plans = [_scaled(g, length, given[i], mapping) for i, length in enumerate(lengths)]
    else:
        raise g.error("either scales or sizes must be given")
    crops, bounds = mapping == "tf_crop_and_resize", []
    if crops:
        if roi is None:
            raise g.error("tf_crop_and_resize needs roi")
        bounds = [shaped(g, "roi", roi, [2 * len(dims)])[i] for i in range(2 * len(dims))]
    changed = [
        _Axis(dim, x.shape[dim], count, scale, mapping, bounds[i :: len(dims)])
        for i, (dim, (count, scale)) in enumerate(zip(dims, plans))
        if scale.whole != 1 or crops
    ]
    if not changed:
        return x

    y = x if mode == "nearest" else tensors.cast(g, x, working_type(x.dtype))
    weigh = tent if mode == "linear" else functools.partial(cubic, a=cubic_coeff_a)
    reach = 1 if mode == "linear" else 2
    for axis in reversed(changed):
        if mode == "nearest":
            y = _nearest(g, y, axis, nearest_mode)
        else:
            taps = _filter_taps(g, axis, weigh, reach, y.dtype, antialias, exclude_outside)
            y = _filtered(g, y, axis, taps, bool(exclude_outside))
    if crops:
        y = _extrapolated(g, y, changed, extrapolation_value)
    return y if mode == "nearest" else rounded_to(g, y, x.dtype)


@op("Resize", since=10)
@op("Upsample", since=7)
def upsample(g: Graph, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The early form, whose nearest pixel rounds up on an axis that shrinks and down elsewhere."""
    one_of(g, "mode", mode, "nearest", "linear")
    if mode == "linear":
        return resize(g, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric")
    scales = shaped(g, "scales", scales, [x.rank])
    for dim, length in enumerate(x.shape):
        count, scale = _scaled(g, length, scales[dim], "asymmetric")
        x = _nearest(g, x, _Axis(dim, length, count, scale, "asymmetric", ()), "by_scale")
    return x
