"""Ops that take elements in order of size: TopK and NonMaxSuppression."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import sorting
from pliant.compiler.library.boxes import non_max_suppression
from pliant.compiler.library.checks import check_rank, check_shape, only_element
from pliant.kernels.base.dtypes import F32, I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import const


@op("TopK")
def top_k(
    g: Graph, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    axis = tensors.normal_axis(g, axis, x.rank)
    count = g.dim(g.integer(k), "k is {0}, but must not be negative")
    return (sorting.top_k if sorted else sorting.top_k_unsorted)(g, x, axis, count, bool(largest))


@op("NonMaxSuppression")
def non_max_suppression_(
    g: Graph,
    boxes: Value,
    scores: Value,
    max_boxes: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    one_of(g, "center_point_box", center_point_box, 0, 1)
    batch, _, count = check_rank(g, "scores", scores, 3)
    boxes = check_shape(g, "boxes", boxes, (batch, count, 4))
    limit = 0 if max_boxes is None else sizes.minimum(sizes.maximum(g.integer(max_boxes), 0), count)
    if limit == 0:
        return tensors.full(g, (0, 3), 0, I64)
    iou = (
        const(0, F32) if iou_threshold is None else only_element(g, iou_threshold, "iou_threshold")
    )
    floor = None if score_threshold is None else only_element(g, score_threshold, "score_threshold")

    return non_max_suppression(g, boxes, scores, limit, iou, floor, centred=bool(center_point_box))
