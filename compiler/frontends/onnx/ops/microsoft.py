"""The fused ops that ONNX Runtime's optimisers leave in models, other than attention."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.normalization import layer_norm, rms_norm
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.activations import exact_gelu, swish, tanh_gelu
from pliant.compiler.library.checks import broadcast_to, check_rank, check_shape
from pliant.compiler.library.gather import embedding
from pliant.compiler.library.linalg import matmul, swap_last_axes
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import I32
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.operators import Op

microsoft_op = functools.partial(op, domain="com.microsoft")


def add_terms(g: Graph, x: Value, **terms: Value | None) -> Value:
    """`x`, widened, plus each of the terms that is given. Its keyword names it in errors."""
    result = tensors.widen(g, x)
    for name, term in terms.items():
        if term is not None:
            addend = broadcast_to(g, name, tensors.cast(g, term, result.dtype), x.shape)
            result = elementwise(g, operator.add, result, addend)
    return result


def _biased(g: Graph, function: Callable[[Expr], Expr], x: Value, bias: Value | None) -> Value:
    return tensors.cast(g, elementwise(g, function, add_terms(g, x, bias=bias)), x.dtype)


@microsoft_op("Gelu")
@microsoft_op("BiasGelu")
def bias_gelu(g: Graph, x: Value, bias: Value | None = None) -> Value:
    return _biased(g, exact_gelu, x, bias)


@microsoft_op("FastGelu")
def fast_gelu(g: Graph, x: Value, bias: Value | None = None) -> Value:
    return _biased(g, tanh_gelu, x, bias)


@microsoft_op("QuickGelu")
def quick_gelu(g: Graph, x: Value, *, alpha: float = 1.702) -> Value:
    return elementwise(g, lambda v: swish(v, alpha), x)


def _wide_layer_norm(
    g: Graph, x: Value, gamma: Value, beta: Value | None, epsilon: float
) -> list[Value]:
    return layer_norm(g, x, tensors.cast(g, gamma, x.dtype), beta, epsilon=epsilon)


@microsoft_op("SkipLayerNormalization")
def skip_layer_norm(
    g: Graph,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    summed = add_terms(g, x, bias=bias, skip=skip)
    y, mean, inverse = _wide_layer_norm(g, summed, gamma, beta, epsilon)
    return [tensors.cast(g, y, x.dtype), mean, inverse, tensors.cast(g, summed, x.dtype)]


@microsoft_op("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    g: Graph,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    summed = add_terms(g, x, bias=bias, skip=skip)
    y, inverse = rms_norm(g, summed, gamma, epsilon=epsilon)
    mean = tensors.full(g, inverse.shape, 0, inverse.dtype)
    return [tensors.cast(g, y, x.dtype), mean, inverse, tensors.cast(g, summed, x.dtype)]


@microsoft_op("EmbedLayerNormalization")
def embed_layer_norm(
    g: Graph,
    input_ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    one_of(g, "mask_index_type", mask_index_type, 0, 1)
    rows = embedded_rows(
        g, input_ids, segment_ids, word_table, position_table, segment_table, position_ids
    )
    return normalize_embeddings(g, *rows, gamma, beta, mask, epsilon)


def embedded_rows(
    g: Graph,
    input_ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    position_ids: Value | None = None,
) -> tuple[Value, Value, Value | None]:
    """The rows of the three tables for each token."""
    _, tokens = check_rank(g, "input_ids", input_ids, 2)
    if position_ids is None:
        text = "there are {0} tokens, but embeddings for only {1} positions"
        known, _ = check_rank(g, "position_embedding", position_table, 2)
        g.require(tokens <= known, text, tokens, known)
        positions = tensors.narrow(g, position_table, 0, 0, tokens)
    else:
        positions = embedding(g, "position_ids", position_table, position_ids)
    segments = None
    if segment_ids is not None and segment_table is not None:
        segments = embedding(g, "segment_ids", segment_table, segment_ids)
    elif segment_ids is not segment_table:
        raise g.error("segment_ids and segment_embedding must be given together")
    return embedding(g, "input_ids", word_table, input_ids), positions, segments


def normalize_embeddings(
    g: Graph,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    epsilon: float,
) -> list[Value]:
    """The normalised sum of the rows, the number of tokens that the mask keeps, and the sum."""
    batch, tokens, _ = words.shape
    summed = add_terms(g, words, position_embedding=positions, segment_embedding=segments)
    y = _wide_layer_norm(g, summed, gamma, beta, epsilon)[0]
    lengths = tensors.full(g, [batch], 0, I32)
    if mask is not None:
        ones = elementwise(
            g, lambda m: m.eq(1).cast(I32), check_shape(g, "mask", mask, (batch, tokens))
        )
        lengths = reduce_over(g, Op.ADD, ones, [1], keep=False)
    return [tensors.cast(g, y, words.dtype), lengths, tensors.cast(g, summed, words.dtype)]


@microsoft_op("FusedMatMul")
@microsoft_op("TransposeMatMul")
def fused_matmul(
    g: Graph,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, has_rows_first: int) -> Value:
        if has_rows_first:
            x = tensors.transpose(g, x, [*range(1, x.rank - 1), 0, x.rank - 1])
        return tensors.widen(g, swap_last_axes(g, x) if swaps else x)

    product = matmul(g, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return tensors.cast(g, elementwise(g, lambda v: v * alpha, product), a.dtype)
