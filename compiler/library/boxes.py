"""Non-maximum suppression of bounding boxes."""

from __future__ import annotations

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.heap import Heap, sort_key
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import F32, I32, I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, holds, maximum, minimum, reduce, scalar
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_BLOCK = 32  # A box is compared with so many chosen ones at once.


def non_max_suppression(
    g: Graph, boxes: Value, scores: Value, limit: Size, iou: Expr, floor: Expr | None, centred: bool
) -> Value:
    """Choose up to `limit` boxes of each batch and class, as rows of (batch, class, box).

    `boxes` is [batch, box, 4], and `scores` is [batch, class, box]. Boxes whose score is above
    `floor` are taken best first, unless their intersection over union with a chosen box is above
    `iou`. A box is two opposite corners, or if `centred` a centre and a size.
    """
    batch, classes, count = scores.shape
    lists = (batch, classes)
    with g.routine([(I64, (*lists, limit)), (I64, lists)], lists) as code:
        chosen, chosen_counts = code.outputs
        code.require((iou >= 0) & (iou <= 1), g.message("iou_threshold must lie between 0 and 1"))
        heap = Heap(code, I32, count, best_first=True)
        with code.loop(count) as box:
            score = scores[*code.indices, box]
            with code.when(holds(1) if floor is None else score > floor):
                heap.append(sort_key(score), box)
        heap.heapify()
        kept, chosen_count = code.scratch(F32, (4, limit)), code.variable(0)
        with code.while_((heap.size > 0) & (chosen_count < scalar(limit))):
            box = heap.pop()
            corners = [*map(code.variable, _corners(boxes, code.indices[0], box, centred))]
            compared, is_free = code.variable(0), code.variable(holds(1))
            with code.while_(is_free & (compared < chosen_count)):
                first, block = (
                    compared.as_index(),
                    minimum(chosen_count - compared, _BLOCK).as_index(),
                )
                clashes = reduce(
                    Op.MAX,
                    [sizes.maximum(block, 0)],
                    lambda k: _overlaps(
                        corners, [kept[side, first + k] for side in range(4)], iou
                    ).cast(I32),
                )
                code.emit(Store((is_free, compared), (clashes <= 0, compared + _BLOCK)))
            with code.when(is_free):
                place = tuple(kept[side, chosen_count.as_index()] for side in range(4))
                code.emit(Store(place, tuple(corners)))
                code.set(chosen[*code.indices, chosen_count.as_index()], box)
                code.set(chosen_count, chosen_count + 1)
        code.set(chosen_counts[code.indices], chosen_count)

    total = g.dim(g.integer(reduce_over(g, Op.ADD, chosen_counts, (0, 1), keep=False)))
    with g.routine([(I64, (total, 3))]) as code:
        row = code.variable(0)
        with code.loops(lists) as at, code.loop(chosen_counts[at].as_index()) as i:
            for column, number in enumerate((*map(scalar, at), chosen[*at, i])):
                code.set(code.outputs[0][row.as_index(), column], number)
            code.set(row, row + 1)
    return code.outputs[0]


def _corners(boxes: Value, n: Size, box: Size, centred: bool) -> list[Expr]:
    """The low end on both axes, and then the high end."""
    pairs = [(boxes[n, box, axis], boxes[n, box, axis + 2]) for axis in (0, 1)]
    if centred:
        return [middle + extent * half for half in (-0.5, 0.5) for middle, extent in pairs]
    return [end(a, b) for end in (minimum, maximum) for a, b in pairs]


def _overlaps(a: list[Expr], b: list[Expr], threshold: Expr) -> Expr:
    height, width = (minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]) for i in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return (height > 0) & (width > 0) & (shared / (first + second - shared) > threshold)
