"""The ops of ai.onnx.ml that pick, fill in and scale features."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import Floats, look_up
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.checks import check_indices, check_rank
from pliant.compiler.library.gather import gather
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import F32, F64, FLOATS, I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fail, guard, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

_LOWEST = float(np.finfo(F32).min)
_NORMS: dict[str, tuple[Op, Callable[[Expr], Expr]]] = {
    "MAX": (Op.MAX, lambda a: select(a > _LOWEST, a, _LOWEST)),
    "L1": (Op.ADD, abs),
    "L2": (Op.ADD, lambda a: a * a),
}


@op("ArrayFeatureExtractor", domain="ai.onnx.ml")
def array_feature_extractor(g: Graph, x: Value, indices: Value) -> Value:
    rows, flat = _batched(g, x), tensors.reshape(g, indices, [indices.size])
    if flat.data is None or (flat.data < 0).any():  # `gather` would count those from the end.
        flat = check_indices(g, "the list of indices", flat, rows.shape[-1])
    return gather(g, rows, flat, rows.rank - 1)


@op("Binarizer", domain="ai.onnx.ml")
def binarizer(g: Graph, x: Value, *, threshold: float = 0.0) -> Value:
    def binary(a: Expr) -> Expr:
        if a.dtype not in FLOATS:
            return (a.cast(F64) > threshold).cast(a.dtype)
        error = fail(a.dtype, g.message("its input holds a NaN"))
        return guard(a.eq(a), (a > threshold).cast(a.dtype), error)

    return elementwise(g, binary, x)


@op("FeatureVectorizer", domain="ai.onnx.ml")
def feature_vectorizer(g: Graph, *inputs: Value, inputdimensions: Sequence[int] = ()) -> Value:
    g.same(len(inputs), len(inputdimensions), "it has {0} inputs, but {1} inputdimensions")

    def cut_or_padded(x: Value, width: int) -> Value:
        count, *rest = _batched(g, x).shape
        rows = tensors.reshape(g, x, [count, sizes.product(rest)])
        shape = count, g.dim(width, "inputdimensions must not be negative, but holds {0}")
        return g.compute(shape, lambda n, k: guard(k < rows.shape[1], rows[n, k].cast(F32), 0))

    return g.concat(list(map(cut_or_padded, inputs, inputdimensions)), 1)


@op("Imputer", domain="ai.onnx.ml")
def imputer(
    g: Graph,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_real = x.dtype in FLOATS
    imputed = imputed_value_floats if is_real else imputed_value_int64s
    replaced = replaced_value_float if is_real else replaced_value_int64
    if not imputed:
        name = "imputed_value_floats" if is_real else "imputed_value_int64s"
        raise g.error(f"its input is {x.type_text}, so it needs {name}")
    values = g.constant(imputed, F32 if is_real else I64)
    # ONNX Runtime takes the first value for all features, unless there is one for each.
    is_each = sizes.equal(_batched(g, x).shape[1], len(imputed))

    def element(*i: Size) -> Expr:
        given = x[i] if is_real else x[i].cast(I64)
        is_missing = given.ne(given) if math.isnan(replaced) else given.eq(replaced)
        value = guard(is_each, values[_feature(x.shape, i, len(imputed))], values[0])
        return select(is_missing, value.cast(x.dtype), x[i])

    return g.compute(x.shape, element)


@op("Normalizer", domain="ai.onnx.ml")
def normalizer(g: Graph, x: Value, *, norm: str = "MAX") -> Value:
    """MAX is the largest element that is not NaN, sign and all. A row whose norm is 0 is kept."""
    check_rank(g, "the input", x, 1, 2)
    kind, measure = look_up(g, "norm", norm, _NORMS)

    def scaled(a: Expr, total: Expr) -> Expr:
        divisor = total.apply(Op.SQRT) if norm == "L2" else total
        # A square that overflows makes its own element NaN, as it does in ONNX Runtime.
        quotient = select(measure(a) < math.inf, a / divisor, math.nan)
        return select(total.eq(0), a, quotient)

    real = tensors.cast(g, x, F32)
    totals = reduce_over(g, kind, elementwise(g, measure, real), [x.rank - 1])
    return elementwise(g, scaled, real, totals)


@op("Scaler", domain="ai.onnx.ml")
def scaler(g: Graph, x: Value, *, offset: Floats = (), scale: Floats = ()) -> Value:
    count, features = len(scale), _batched(g, x).shape[1]
    if not scale or len(offset) != count:
        raise g.error(f"it has {len(offset)} offsets and {count} scales")
    if count > 1:
        g.same(features, count, "the input has {0} features, but there are {1} scales")
    dtype = F64 if x.dtype == F64 else F32
    offsets, scales = g.constant(offset, dtype), g.constant(scale, dtype)

    def element(*i: Size) -> Expr:
        feature = _feature(x.shape, i, count)
        return ((x[i].cast(dtype) - offsets[feature]) * scales[feature]).cast(F32)

    return g.compute(x.shape, element)


def _batched(g: Graph, x: Value) -> Value:
    """`x` with an axis of samples first. A vector is one sample."""
    if x.rank == 0:
        raise g.error("its input must not be a scalar")
    return tensors.reshape(g, x, [1, x.size]) if x.rank == 1 else x


def _feature(shape: Shape, indices: Shape, count: int) -> Size:
    """Which of `count` features an element is. Above rank 2, ONNX Runtime counts them in turn."""
    if len(shape) <= 2 and count > 1:  # The caller sees to it that there are so many.
        return indices[-1]
    return sizes.ravel(indices, shape) % count
