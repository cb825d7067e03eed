"""Pools over sliding windows, whole images and regions of interest, and the inverse of MaxPool."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Ints, int_list, look_up, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.windows import window_over
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import pooling, roi_pooling
from pliant.compiler.library.checks import check_indices, check_rank, check_shape
from pliant.compiler.library.windows import spatial_shape
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir.operators import Op


@op("MaxPool")
def max_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: Sequence[bool],
) -> list[Value]:
    one_of(g, "storage_order", storage_order, 0, 1)
    lengths = spatial_shape(g, x)
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    wide = tensors.widen(g, x)
    peaks = pooling.pool(g, Op.MAX, wide, window)
    y = tensors.cast(g, peaks, x.dtype)
    if not outputs[1:]:
        return [y]
    return [y, pooling.max_indices(g, wide, peaks, window, column_major=bool(storage_order))]


@op("AveragePool")
def average_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    lengths = spatial_shape(g, x)
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return pooling.average_pool(g, x, window, counts_padding=bool(count_include_pad))


@op("LpPool")
def lp_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: float = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    lengths = spatial_shape(g, x)
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return pooling.lp_pool(g, x, window, p)


@op("GlobalAveragePool")
def global_average_pool(g: Graph, x: Value) -> Value:
    return pooling.global_average_pool(g, x)


@op("GlobalMaxPool")
def global_max_pool(g: Graph, x: Value) -> Value:
    return pooling.global_max_pool(g, x)


@op("GlobalLpPool")
def global_lp_pool(g: Graph, x: Value, *, p: float = 2) -> Value:
    return pooling.global_lp_pool(g, x, p)


@op("MaxUnpool")
def max_unpool(
    g: Graph,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    rank = len(spatial_shape(g, x))
    kernel = int_list(g, "kernel_shape", kernel_shape, rank, 1)
    strides = int_list(g, "strides", strides, rank, 1)
    pads = int_list(g, "pads", pads, 2 * rank, 0)
    if output_shape is None:
        lengths = (
            (count - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[rank + axis]
            for axis, count in enumerate(x.shape[2:])
        )
        shape = [*x.shape[:2], *map(g.dim, lengths)]
    else:
        shape = [*map(g.dim, g.integers(check_shape(g, "output_shape", output_shape, [x.rank])))]
    return pooling.max_unpool(g, x, check_shape(g, "I", indices, x.shape), shape)


@op("RoiAlign")
def roi_align(
    g: Graph,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    mapping = coordinate_transformation_mode or (
        "half_pixel" if opset >= 16 else "output_half_pixel"
    )
    one_of(g, "coordinate_transformation_mode", mapping, "half_pixel", "output_half_pixel")
    kind = look_up(g, "mode", mode, {"avg": Op.ADD, "max": Op.MAX})
    batch = check_rank(g, "X", x, 4)[0]
    (regions,) = check_rank(g, "batch_indices", batch_indices, 1)
    bins = int_list(g, "the output's size", (output_height, output_width), 2, 1)
    images = check_indices(g, "batch_indices", batch_indices, batch)
    wide, boxes = tensors.widen(g, x), tensors.widen(g, check_shape(g, "rois", rois, (regions, 4)))
    y = roi_pooling.roi_align(
        g, wide, boxes, images, bins, kind, spatial_scale, sampling_ratio, mapping == "half_pixel"
    )
    return tensors.cast(g, y, x.dtype)


@op("MaxRoiPool")
def max_roi_pool(
    g: Graph, x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    batch = check_rank(g, "X", x, 4)[0]
    regions, _ = check_rank(g, "rois", rois, 2)
    bins = int_list(g, "pooled_shape", pooled_shape, 2, 1)
    wide, boxes = tensors.widen(g, x), tensors.widen(g, check_shape(g, "rois", rois, (regions, 5)))
    images = check_indices(
        g, "the first column of rois", tensors.cast(g, tensors.pick(g, boxes, 1, 0), I64), batch
    )

    y = roi_pooling.roi_max_pool(g, wide, boxes, images, bins, spatial_scale)
    return tensors.cast(g, y, x.dtype)
