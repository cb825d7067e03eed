"""Ops that take elements in order of size, from a binary heap: TopK and NonMaxSuppression."""

from __future__ import annotations

import numpy as np

from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped
from pliant.compiler.frontends.onnx.ops.operands import one_of, only_element
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32, FLOATS, I32, I64, DType, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, guard, holds, maximum, minimum, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def _key_type(dtype: DType) -> DType:
    return (I32 if widened(dtype) == F32 else I64) if dtype in FLOATS else dtype


def _key(element: Expr) -> Expr:
    """An integer that sorts as the element does, with both zeros equal and NaN above all."""
    if element.dtype not in FLOATS:
        return element
    number, dtype = element.cast(widened(element.dtype)), _key_type(element.dtype)
    magnitude = abs(number).bitcast(dtype)
    return select(number.ne(number), np.iinfo(dtype).max, select(number < 0, -magnitude, magnitude))


class _Heap:
    """Pairs of key and index. The best has the largest key, and of those the smallest index.

    The root is the best pair if `best_first`, and otherwise the worst.
    """

    def __init__(
        self, code: RoutineBuilder, dtype: DType, capacity: Size, best_first: bool
    ) -> None:
        self.code = code
        self.best_first = best_first
        self.keys = code.scratch(dtype, [capacity])
        self.indices = code.scratch(I64, [capacity])
        self.size = code.variable(0)

    def pair(self, place: Expr) -> tuple[Expr, Expr]:
        return self.keys[place.as_index()], self.indices[place.as_index()]

    def append(self, key: Expr, index: Size) -> None:
        """Call `arrange` after the last of these."""
        self.code.emit(Store(self.pair(self.size), (key, scalar(index))))
        self.code.set(self.size, self.size + 1)

    def arrange(self) -> None:
        parent = self.code.variable(self.size >> 1)
        with self.code.while_(parent > 0):
            self.code.set(parent, parent - 1)
            self._sink(parent, self.pair(parent))

    def replace_root(self, key: Expr, index: Size) -> None:
        self._sink(scalar(0), (key, scalar(index)))

    def pop(self) -> Size:
        """Remove the root, and give its index."""
        index = self.code.variable(self.indices[0])
        self.code.set(self.size, self.size - 1)
        self._sink(scalar(0), self.pair(self.size))
        return index.as_index()

    def _above(self, a: tuple[Expr, ...], b: tuple[Expr, ...]) -> Expr:
        better, worse = (a, b) if self.best_first else (b, a)
        return (better[0] > worse[0]) | (better[0].eq(worse[0]) & (better[1] < worse[1]))

    def _sink(self, start: Expr, pair: tuple[Expr, Expr]) -> None:
        """Put `pair` where it belongs, at or under the vacant place `start`."""
        code = self.code
        held = tuple(map(code.variable, pair))
        hole, child = code.variable(start), code.variable(start * 2 + 1)
        with code.while_(child < self.size):
            sibling = minimum(child + 1, self.size - 1)
            code.set(
                child, select(self._above(self.pair(sibling), self.pair(child)), sibling, child)
            )
            with code.when(self._above(self.pair(child), held)):
                code.emit(Store(self.pair(hole), self.pair(child)))
                code.set(hole, child)
                code.set(child, child * 2 + 1)
            with code.otherwise():
                code.set(child, self.size)
        code.emit(Store(self.pair(hole), held))


@op("TopK")
def top_k(
    g: Graph, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """Keeps the best k so far, with the worst of them on top. Results are always `sorted`."""
    axis = tensors.normal_axis(g, axis, x.rank)
    length, count = x.shape[axis], g.dim(g.integer(k), "k is {0}, but must not be negative")
    g.require(
        sizes.non_negative(length - count), "k is {0}, but the axis has {1} elements", count, length
    )
    shape = tensors.replaced(x.shape, axis, count)
    if count == 0:
        return [tensors.full(g, shape, 0, dtype) for dtype in (x.dtype, I64)]
    with g.routine([(x.dtype, shape), (I64, shape)], tensors.replaced(shape, axis)) as code:

        def at(index: Size) -> tuple[Size, ...]:
            return (*code.indices[:axis], index, *code.indices[axis:])

        def key(index: Size) -> Expr:
            return _key(x[at(index)]) if largest else ~_key(x[at(index)])

        heap = _Heap(code, _key_type(x.dtype), count, best_first=False)
        with code.loop(count) as i:
            heap.append(key(i), i)
        heap.arrange()
        with code.when(sizes.non_negative(count - 1)), code.loop(length - count) as i:
            with code.when(key(count + i) > heap.keys[0]):
                heap.replace_root(key(count + i), count + i)
        values, indices = code.outputs
        with code.loop(count) as i:
            index = heap.pop()
            code.set(values[at(count - 1 - i)], x[at(index)])
            code.set(indices[at(count - 1 - i)], index)
    return [values, indices]


def _corners(boxes: Value, n: Size, box: Size, centred: int) -> list[Expr]:
    """The low end on both axes, and then the high end."""
    pairs = [(boxes[n, box, axis], boxes[n, box, axis + 2]) for axis in (0, 1)]
    if centred:
        return [middle + extent * half for half in (-0.5, 0.5) for middle, extent in pairs]
    return [end(a, b) for end in (minimum, maximum) for a, b in pairs]


def _overlaps(a: list[Expr], b: list[Expr], threshold: Expr) -> Expr:
    height, width = (minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]) for i in (0, 1))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return guard((height > 0) & (width > 0), shared / (first + second - shared) > threshold, False)


@op("NonMaxSuppression")
def non_max_suppression(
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
    batch, classes, count = shape_of(g, "scores", scores, 3)
    boxes = shaped(g, "boxes", boxes, (batch, count, 4))
    limit = 0 if max_boxes is None else sizes.minimum(sizes.maximum(g.integer(max_boxes), 0), count)
    if limit == 0:
        return tensors.full(g, (0, 3), 0, I64)
    iou = (
        const(0, F32) if iou_threshold is None else only_element(g, iou_threshold, "iou_threshold")
    )
    floor = None if score_threshold is None else only_element(g, score_threshold, "score_threshold")

    lists = (batch, classes)
    with g.routine([(I64, (*lists, limit)), (I64, lists)], lists) as code:
        chosen, tallies = code.outputs
        code.require((iou >= 0) & (iou <= 1), g.message("iou_threshold must lie between 0 and 1"))
        heap = _Heap(code, I32, count, best_first=True)
        with code.loop(count) as box:
            score = scores[*code.indices, box]
            with code.when(holds(1) if floor is None else score > floor):
                heap.append(_key(score), box)
        heap.arrange()
        kept, tally = code.scratch(F32, (limit, 4)), code.variable(0)
        with code.while_((heap.size > 0) & (tally < scalar(limit))):
            box = heap.pop()
            corners = [*map(code.variable, _corners(boxes, code.indices[0], box, center_point_box))]
            rival = code.variable(0)
            other = [kept[rival.as_index(), side] for side in range(4)]
            with code.while_(guard(rival < tally, ~_overlaps(corners, other, iou), False)):
                code.set(rival, rival + 1)
            with code.when(rival.eq(tally)):
                code.emit(Store(tuple(other), tuple(corners)))
                code.set(chosen[*code.indices, tally.as_index()], box)
                code.set(tally, tally + 1)
        code.set(tallies[code.indices], tally)

    total = g.dim(g.integer(tensors.reduce_over(g, Op.ADD, tallies, (0, 1), keep=False)))
    with g.routine([(I64, (total, 3))]) as code:
        row = code.variable(0)
        with code.loops(lists) as at, code.loop(tallies[at].as_index()) as i:
            for column, number in enumerate((*map(scalar, at), chosen[*at, i])):
                code.set(code.outputs[0][row.as_index(), column], number)
            code.set(row, row + 1)
    return code.outputs[0]
