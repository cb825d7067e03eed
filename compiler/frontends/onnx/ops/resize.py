"""Resize and Upsample."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import look_up, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import resize
from pliant.compiler.library.checks import check_shape
from pliant.compiler.library.interpolation import cubic, rounded_to, tent, working_type
from pliant.compiler.library.resize import AspectRatio, CoordinateMap, ResizedAxis, Rounding
from pliant.kernels.base.dtypes import STRING
from pliant.kernels.ir import sizes

_MAPPINGS = {
    "half_pixel": CoordinateMap.HALF_PIXEL,
    "pytorch_half_pixel": CoordinateMap.HALF_PIXEL_OR_FIRST,
    "half_pixel_symmetric": CoordinateMap.HALF_PIXEL_SYMMETRIC,
    "align_corners": CoordinateMap.ALIGN_CORNERS,
    "asymmetric": CoordinateMap.ASYMMETRIC,
    "tf_half_pixel_for_nn": CoordinateMap.HALF_PIXEL_UNSHIFTED,
    "tf_crop_and_resize": CoordinateMap.CROP,
}
_POLICIES = {
    "stretch": AspectRatio.STRETCH,
    "not_larger": AspectRatio.FIT,
    "not_smaller": AspectRatio.COVER,
}
_ROUNDINGS = {
    "round_prefer_floor": Rounding.HALF_DOWN,
    "round_prefer_ceil": Rounding.HALF_UP,
    "floor": Rounding.FLOOR,
    "ceil": Rounding.CEIL,
}


@op("Resize", since=11)
def resize_(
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
    mapping = look_up(
        g, "coordinate_transformation_mode", coordinate_transformation_mode, _MAPPINGS
    )
    policy = look_up(g, "keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES)
    one_of(g, "mode", mode, "nearest", *(() if x.dtype == STRING else ("linear", "cubic")))
    rounding = look_up(g, "nearest_mode", nearest_mode, _ROUNDINGS)
    dims = [tensors.normal_axis(g, axis, x.rank) for axis in axes or range(x.rank)]
    if len(set(dims)) < len(dims):
        raise g.error(f"axes is {list(axes)}, which names an axis twice")
    lengths = [x.shape[dim] for dim in dims]
    if new_sizes is not None and new_sizes.size != 0:
        if scales is not None:
            g.require(sizes.is_zero(scales.size), "only one of scales and sizes may be given")
        counts = g.integers(check_shape(g, "sizes", new_sizes, [len(dims)]))
        plans = resize.from_sizes(lengths, [*map(g.dim, counts)], policy)
    elif scales is not None:
        given = check_shape(g, "scales", scales, [len(dims)])
        plans = [
            resize.from_scale(g, length, given[i], mapping) for i, length in enumerate(lengths)
        ]
    else:
        raise g.error("either scales or sizes must be given")
    crops, bounds = mapping is CoordinateMap.CROP, []
    if crops:
        if roi is None:
            raise g.error("tf_crop_and_resize needs roi")
        bounds = [check_shape(g, "roi", roi, [2 * len(dims)])[i] for i in range(2 * len(dims))]
    changed = [
        ResizedAxis(dim, x.shape[dim], count, scale, mapping, bounds[i :: len(dims)])
        for i, (dim, (count, scale)) in enumerate(zip(dims, plans))
        if scale.whole != 1 or crops
    ]
    if not changed:
        return x

    if mode == "nearest":
        y = resize.nearest(g, x, changed, rounding)
    else:
        y = tensors.cast(g, x, working_type(x.dtype))
        weigh, radius = (
            (tent, 1) if mode == "linear" else (functools.partial(cubic, a=cubic_coeff_a), 2)
        )
        for axis in resize.in_cheapest_order(changed):
            y = resize.interpolate(
                g, y, axis, weigh, radius, bool(antialias), bool(exclude_outside)
            )
    if crops:
        y = resize.extrapolate(g, y, changed, extrapolation_value)
    return y if mode == "nearest" else rounded_to(g, y, x.dtype)


@op("Resize", since=10)
@op("Upsample")
def upsample(g: Graph, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The early form, whose nearest pixel rounds up on an axis that shrinks and down elsewhere."""
    one_of(g, "mode", mode, "nearest", "linear")
    if mode == "linear":
        return resize_(g, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric")
    scales = check_shape(g, "scales", scales, [x.rank])
    axes = []
    for dim, length in enumerate(x.shape):
        count, scale = resize.from_scale(g, length, scales[dim], CoordinateMap.ASYMMETRIC)
        axes.append(ResizedAxis(dim, length, count, scale, CoordinateMap.ASYMMETRIC, ()))
    return resize.nearest(g, x, axes, Rounding.BY_SCALE)
