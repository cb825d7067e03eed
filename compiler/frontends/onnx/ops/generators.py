"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops._checks import shape_of
from pliant.compiler.frontends.onnx.ops.casts import element_type
from pliant.compiler.frontends.onnx.ops.operands import one_of, only_element
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32, F64, I64, INTEGERS, Array, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, holds, maximum, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


@op("ConstantOfShape")
def constant_of_shape(g: Graph, shape: Value, *, value: Array | None = None) -> Value:
    fill = const(0, F32) if value is None else only_element(g, g.constant(value), "value")
    return g.compute([g.dim(size) for size in g.integers(shape)], lambda *_: fill)


@op("Range")
def range_(g: Graph, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if start.dtype in INTEGERS:
        first, end, step = map(g.integer, (start, limit, delta))
        g.require(sizes.is_zero(sizes.is_zero(step)), "delta must not be 0")
        span = sizes.choose(step >= 0, end - first, first - end)
        count = sizes.maximum(sizes.ceildiv(span, sizes.maximum(step, -step)), 0)
        return g.compute([count], lambda i: scalar(first + i * step, start.dtype))

    wide = start.dtype
    if widened(wide) != wide:
        wide = element_type(g, stash_type)
        one_of(g, "stash_type", wide.name, F32.name, F64.name)
    low, high, by = (only_element(g, x, "an operand").cast(wide) for x in (start, limit, delta))
    steps = ((high - low).cast(F64) / by.cast(F64)).apply(Op.CEIL)
    length = g.compute((), lambda: select(abs(steps) < 2.0**62, maximum(steps, 0), -1).cast(I64))
    count = g.dim(g.integer(length), "the range never ends: delta is 0, or a bound is not finite")
    return g.compute([count], lambda i: (low + scalar(i, wide) * by).cast(start.dtype))


@op("EyeLike")
def eye_like(g: Graph, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    shape_of(g, "the input", x, 2)
    result_type = x.dtype if dtype is None else element_type(g, dtype)
    return g.compute(x.shape, lambda i, j: holds(sizes.equal(j - i, k)).cast(result_type))


@op("OneHot")
def one_hot(g: Graph, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis = tensors.normal_axis(g, axis, indices.rank + 1)
    classes = g.dim(g.integer(tensors.cast(g, depth, I64)), "depth is negative: {0}")
    shape_of(g, "values", values, 1)
    g.same(values.size, 2, "values has {0} elements, not 2")

    def element(*i: Size) -> Expr:
        index = indices[tensors.replaced(i, axis)].cast(I64)
        hot = index.eq(scalar(i[axis])) | index.eq(scalar(i[axis] - classes))
        return select(hot, values[1], values[0])

    return g.compute((*indices.shape[:axis], classes, *indices.shape[axis:]), element)
