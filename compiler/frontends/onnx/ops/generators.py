"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import element_type, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import generators
from pliant.compiler.library.checks import check_rank, only_element
from pliant.kernels.base.dtypes import F32, F64, I64, INTEGERS, Array, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import const, holds


@op("ConstantOfShape")
def constant_of_shape(g: Graph, shape: Value, *, value: Array | None = None) -> Value:
    fill = const(0, F32) if value is None else only_element(g, g.constant(value), "value")
    return g.compute([g.dim(size) for size in g.integers(shape)], lambda *_: fill)


@op("Range")
def range_(g: Graph, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if start.dtype in INTEGERS:
        first, end, step = map(g.integer, (start, limit, delta))
        return generators.integer_range(g, first, end, step, start.dtype)
    wide = start.dtype
    if widened(wide) != wide:
        wide = element_type(g, stash_type)
        one_of(g, "stash_type", wide.name, F32.name, F64.name)
    low, high, by = (only_element(g, x, "an operand").cast(wide) for x in (start, limit, delta))
    return generators.float_range(g, low, high, by, start.dtype)


@op("EyeLike")
def eye_like(g: Graph, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    check_rank(g, "the input", x, 2)
    result_type = x.dtype if dtype is None else element_type(g, dtype)
    return g.compute(x.shape, lambda i, j: holds(sizes.equal(j - i, k)).cast(result_type))


@op("OneHot")
def one_hot(g: Graph, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis = tensors.normal_axis(g, axis, indices.rank + 1)
    classes = g.dim(g.integer(tensors.cast(g, depth, I64)), "depth is negative: {0}")
    check_rank(g, "values", values, 1)
    g.same(values.size, 2, "values has {0} elements, not 2")

    return generators.one_hot(g, indices, classes, axis, off=values[0], on=values[1])
