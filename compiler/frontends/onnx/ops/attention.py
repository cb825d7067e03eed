"""Scaled dot-product attention and rotary embeddings, on [batch, head, token, feature]."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped, share, stretched, within
from pliant.compiler.frontends.onnx.ops.normalization import at_precision
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import BOOL
from pliant.kernels.ir.expr import Condition, Expr, const, guard, maximum, reduce, scalar, select
from pliant.kernels.ir.maths import exp_flush
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

# Changes the score at a batch, a head, a query and a key.
Mask: TypeAlias = Callable[[Expr, Size, Size, Size, Size], Expr]


class Attended(NamedTuple):
    """The scores at each stage, and the result. All are in the type that they were computed in."""

    scaled: Value
    capped: Value
    masked: Value
    weights: Value
    output: Value


def attend(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    masks: Sequence[Mask],
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Value | None = None,
    precision: int = 1,
) -> Attended:
    """A query that may see no key gives zeros. `sinks` has a score for each head, of no key."""
    batch, heads, _, depth = query.shape
    _, key_heads, keys, _ = key.shape
    sharing = share(g, heads, key_heads, "query heads", "key heads")
    q = tensors.widen(g, query)
    k = tensors.cast(g, shaped(g, "the key", key, (batch, key_heads, keys, depth)), q.dtype)
    v = tensors.cast(g, shaped(g, "the value", value, (*k.shape[:3], value.shape[3])), q.dtype)
    factor = 1 / scalar(depth, q.dtype).apply(Op.SQRT) if scale is None else const(scale, q.dtype)

    def score(b: Size, h: Size, i: Size, j: Size) -> Expr:
        return reduce(Op.ADD, [depth], lambda d: q[b, h, i, d] * k[b, h // sharing, j, d])

    def with_masks(*at: Size) -> Expr:
        element = capped[at]
        for mask in masks:
            element = mask(element, *at)
        return element

    def mixture(b: Size, h: Size, i: Size, d: Size) -> Expr:
        return reduce(Op.ADD, [keys], lambda j: weights[b, h, i, j] * v[b, h // sharing, j, d])

    capped = scaled = elementwise(g, lambda s: s * factor, g.compute((*q.shape[:3], keys), score))
    if softcap > 0:
        capped = elementwise(g, lambda s: (s / softcap).apply(Op.TANH) * softcap, scaled)
    masked = g.compute(capped.shape, with_masks)
    weights = tensors.cast(g, _softmax(g, at_precision(g, masked, precision), sinks), q.dtype)
    return Attended(scaled, capped, masked, weights, g.compute((*q.shape[:3], v.shape[3]), mixture))


def _softmax(g: Graph, scores: Value, sinks: Value | None) -> Value:
    dtype, lowest = scores.dtype, float(np.finfo(scores.dtype).min)
    largest = tensors.reduce_over(g, Op.MAX, scores, [3])

    def floor(head: Size) -> Expr:
        return const(lowest, dtype) if sinks is None else maximum(sinks[head].cast(dtype), lowest)

    def reciprocal(*at: Size) -> Expr:
        total = totals[at]
        if sinks is not None:
            total += (sinks[at[1]].cast(dtype) - peaks[at]).apply(Op.EXP)
        return select(total.eq(0), 0, 1 / total)

    peaks = g.compute(largest.shape, lambda *at: maximum(largest[at], floor(at[1])))
    powers = elementwise(g, lambda score, peak: exp_flush(score - peak), scores, peaks)
    totals = tensors.reduce_over(g, Op.ADD, powers, [3])
    return elementwise(g, operator.mul, powers, g.compute(totals.shape, reciprocal))


def allowing(may_see: Callable[[Size, Size, Size], Condition]) -> Mask:
    """Hides a key unless `may_see(batch, query, key)`."""
    return lambda score, b, _, i, j: select(may_see(b, i, j), score, -math.inf)


def adding(g: Graph, name: str, bias: Value, shape: Shape) -> Mask:
    fitted = stretched(g, name, tensors.widen(g, bias), shape)
    return lambda score, *at: score + fitted[at].cast(score.dtype)


def banded(offset: Callable[[Size], Size], left: int, right: int) -> list[Mask]:
    """Query i of a batch is at key `offset(batch) + i`, and sees this far. -1 sets no limit."""
    behind = allowing(lambda b, i, j: j >= offset(b) + i - left)
    ahead = allowing(lambda b, i, j: j <= offset(b) + i + right)
    return [behind] * (left >= 0) + [ahead] * (right >= 0)


def split_heads(g: Graph, name: str, x: Value, heads: Size) -> Value:
    batch, tokens, features = shape_of(g, name, x, 3)
    depth = share(g, features, heads, f"features of {name}", "heads")
    return g.compute((batch, heads, tokens, depth), lambda b, h, i, d: x[b, i, h * depth + d])


def merge_heads(g: Graph, x: Value) -> Value:
    batch, heads, tokens, depth = x.shape
    return tensors.reshape(g, tensors.transpose(g, x, (0, 2, 1, 3)), (batch, tokens, heads * depth))


def with_past(
    g: Graph, key: Value, value: Value, past_key: Value | None, past_value: Value | None
) -> tuple[Value, Value, Size]:
    """All keys, all values, and how many of them are from the past."""
    if past_key is None and past_value is None:
        return key, value, 0
    if past_key is None or past_value is None:
        raise g.error("past_key and past_value must be given together")
    return g.concat([past_key, key], 2), g.concat([past_value, value], 2), past_key.shape[2]


def _given_mask(g: Graph, mask: Value, shape: Shape, may_be_short: bool) -> Mask:
    """A mask of bools hides keys, and one of numbers is added. Keys past its end are hidden."""
    reach = mask.shape[-1] if may_be_short and mask.rank else shape[3]
    g.require(reach <= shape[3], "attn_mask covers {0} keys, but there are {1}", reach, shape[3])
    fitted = stretched(g, "attn_mask", tensors.widen(g, mask), (*shape[:3], reach))

    def apply(score: Expr, *at: Size) -> Expr:
        if mask.dtype == BOOL:
            return select(guard(at[3] < reach, fitted[at], False), score, -math.inf)
        return score + guard(at[3] < reach, fitted[at].cast(score.dtype), -math.inf)

    return apply


@op("Attention")
def attention(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    opset: int,
) -> list[Value]:
    def by_head(name: str, x: Value, heads: int) -> Value:
        shape_of(g, name, x, query.rank)
        if query.rank == 3:
            return split_heads(g, name, x, heads)
        return shaped(g, name, x, tensors.replaced(x.shape, 1, heads)) if heads else x

    one_of(g, "qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    if min(left_window_size, right_window_size) < -1:
        raise g.error("a window's size must be -1, for no limit, or more")
    shape_of(g, "Q", query, 3, 4)
    q = by_head("Q", query, q_num_heads)
    key, value = by_head("K", key, kv_num_heads), by_head("V", value, kv_num_heads)
    key, value, past = with_past(g, key, value, past_key, past_value)
    shape = (*q.shape[:3], key.shape[2])
    masks = [] if mask is None else [_given_mask(g, mask, shape, may_be_short=opset >= 24)]
    right = 0 if is_causal else right_window_size
    if key_counts is None:
        masks += banded(lambda _: past, left_window_size, right)
    elif past_key is None:
        counts = shaped(g, "nonpad_kv_seqlen", key_counts, shape[:1])
        masks += banded(lambda b: counts[b].as_index() - shape[2], left_window_size, right)
        masks.append(allowing(lambda b, _, j: scalar(j) < counts[b]))
    else:
        raise g.error("nonpad_kv_seqlen cannot be given together with past_key")
    stages = attend(g, q, key, value, masks, scale, softcap, precision=softmax_precision)
    y, scores = (
        tensors.cast(g, x, q.dtype) for x in (stages.output, stages[qk_matmul_output_mode])
    )
    return [merge_heads(g, y) if query.rank == 3 else y, key, value, scores]


def rotate(g: Graph, x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turn the leading pairs of features by angles that are given as [batch, token, pair]."""
    batch, heads, tokens, depth = x.shape
    pairs = cos.shape[2]
    g.require(2 * pairs <= depth, "cannot rotate {0} features of a head of {1}", 2 * pairs, depth)
    wide = tensors.widen(g, x)

    def angles(name: str, table: Value) -> Value:
        fitted = stretched(g, name, tensors.cast(g, table, wide.dtype), (batch, tokens, pairs))
        return tensors.reshape(g, fitted, (batch, 1, tokens, pairs))

    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    operands = [tensors.narrow(g, wide, 3, start, pairs, step) for start in starts]
    operands += angles("cos_cache", cos), angles("sin_cache", sin)
    parts = [
        elementwise(g, lambda a, b, c, s: a * c - b * s, *operands),
        elementwise(g, lambda a, b, c, s: a * s + b * c, *operands),
    ]
    if interleaved:
        woven = g.concat([tensors.reshape(g, part, (*part.shape, 1)) for part in parts], 4)
        parts = [tensors.reshape(g, woven, (batch, heads, tokens, 2 * pairs))]
    unturned = tensors.narrow(g, wide, 3, 2 * pairs, depth - 2 * pairs)
    return tensors.cast(g, g.concat([*parts, unturned], 3), x.dtype)


def rows_at(g: Graph, name: str, table: Value, rows: Value) -> Value:
    """The rows of a matrix that the tensor `name` chooses."""
    count, width = shape_of(g, f"the table for {name}", table, 2)
    safe = within(g, name, rows, count)
    return g.compute((*rows.shape, width), lambda *i: table[safe[i[:-1]].as_index(), i[-1]])


@op("RotaryEmbedding")
def rotary_embedding(
    g: Graph,
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    shape_of(g, "X", x, 3, 4)
    heads = split_heads(g, "X", x, num_heads) if x.rank == 3 else x
    if position_ids is not None:
        cos, sin = (rows_at(g, "position_ids", table, position_ids) for table in (cos, sin))
    pairs = share(g, rotary_embedding_dim or heads.shape[3], 2, "rotated features", "halves")
    cos = shaped(g, "cos_cache", cos, (*shape_of(g, "cos_cache", cos, 3)[:2], pairs))
    y = rotate(g, heads, cos, shaped(g, "sin_cache", sin, cos.shape), interleaved)
    return merge_heads(g, y) if x.rank == 3 else y
