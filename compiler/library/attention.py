"""Scaled dot-product attention, on tensors of shape [batch, head, token, feature]."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.casts import promote
from pliant.compiler.library.checks import broadcast_to, check_rank, check_shape, divide_exactly
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import BOOL, F32, DType
from pliant.kernels.ir.expr import Condition, Expr, const, guard, maximum, reduce, scalar, select
from pliant.kernels.ir.maths import exp_flush
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

# Takes a score and its batch, head, query and key, and returns the masked score.
Mask: TypeAlias = Callable[[Expr, Size, Size, Size, Size], Expr]


class AttentionStages(NamedTuple):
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
    precision: DType = F32,
) -> AttentionStages:
    """Several query heads may share a key head. A query that may see no key gives zeros.

    `scale` defaults to 1 / sqrt(features). A positive `softcap` bounds the scores by a tanh.
    `sinks` holds one more score for each head, which takes part in the softmax but has no value.
    The softmax is computed in `precision`, or in a more precise type.
    """
    batch, heads, _, depth = query.shape
    _, key_heads, keys, _ = key.shape
    group_size = divide_exactly(g, heads, key_heads, "query heads", "key heads")
    q = tensors.widen(g, query)
    k = tensors.cast(g, check_shape(g, "the key", key, (batch, key_heads, keys, depth)), q.dtype)
    v = tensors.cast(g, check_shape(g, "the value", value, (*k.shape[:3], value.shape[3])), q.dtype)
    factor = 1 / scalar(depth, q.dtype).apply(Op.SQRT) if scale is None else const(scale, q.dtype)

    def score(b: Size, h: Size, i: Size, j: Size) -> Expr:
        return reduce(Op.ADD, [depth], lambda d: q[b, h, i, d] * k[b, h // group_size, j, d])

    def with_masks(*at: Size) -> Expr:
        element = capped[at]
        for mask in masks:
            element = mask(element, *at)
        return element

    def weighted_sum(b: Size, h: Size, i: Size, d: Size) -> Expr:
        return reduce(Op.ADD, [keys], lambda j: weights[b, h, i, j] * v[b, h // group_size, j, d])

    capped = scaled = elementwise(g, lambda s: s * factor, g.compute((*q.shape[:3], keys), score))
    if softcap > 0:
        capped = elementwise(g, lambda s: (s / softcap).apply(Op.TANH) * softcap, scaled)
    masked = g.compute(capped.shape, with_masks)
    weights = tensors.cast(g, _softmax(g, promote(g, masked, precision), sinks), q.dtype)
    return AttentionStages(
        scaled, capped, masked, weights, g.compute((*q.shape[:3], v.shape[3]), weighted_sum)
    )


def _softmax(g: Graph, scores: Value, sinks: Value | None) -> Value:
    """Softmax over the keys, in which a row that is masked entirely gives zeros and not NaN."""
    dtype, lowest = scores.dtype, float(np.finfo(scores.dtype).min)
    largest = reduce_over(g, Op.MAX, scores, [3])

    def floor(head: Size) -> Expr:
        return const(lowest, dtype) if sinks is None else maximum(sinks[head].cast(dtype), lowest)

    def reciprocal(*at: Size) -> Expr:
        total = totals[at]
        if sinks is not None:
            total += (sinks[at[1]].cast(dtype) - peaks[at]).apply(Op.EXP)
        return select(total.eq(0), 0, 1 / total)

    peaks = g.compute(largest.shape, lambda *at: maximum(largest[at], floor(at[1])))
    powers = elementwise(g, lambda score, peak: exp_flush(score - peak), scores, peaks)
    totals = reduce_over(g, Op.ADD, powers, [3])
    return elementwise(g, operator.mul, powers, g.compute(totals.shape, reciprocal))


def predicate_mask(may_see: Callable[[Size, Size, Size], Condition]) -> Mask:
    """Hide a key unless `may_see(batch, query, key)`."""
    return lambda score, b, _, i, j: select(may_see(b, i, j), score, -math.inf)


def fill_hidden(g: Graph, scores: Value, masks: Sequence[Mask], fill: float) -> Value:
    """`scores`, with `fill` for each key that one of the predicate `masks` hides."""

    def element(*at: Size) -> Expr:
        probe = const(0, scores.dtype)
        for mask in masks:
            probe = mask(probe, *at)
        return select(probe.eq(0), scores[at], fill)

    return g.compute(scores.shape, element)


def additive_mask(g: Graph, name: str, bias: Value, shape: Shape) -> Mask:
    """Add `bias` to the scores, which have `shape`."""
    fitted = broadcast_to(g, name, tensors.widen(g, bias), shape)
    return lambda score, *at: score + fitted[at].cast(score.dtype)


def window_masks(offset: Callable[[Size], Size], left: int, right: int) -> list[Mask]:
    """Let a query see `left` keys before its own position and `right` after it, or all for -1.

    The position of query i among the keys is `offset(batch) + i`. A causal mask has `right` 0.
    """
    behind = predicate_mask(lambda b, i, j: j >= offset(b) + i - left)
    ahead = predicate_mask(lambda b, i, j: j <= offset(b) + i + right)
    return [behind] * (left >= 0) + [ahead] * (right >= 0)


def tensor_mask(g: Graph, name: str, mask: Value, shape: Shape, may_be_short: bool) -> Mask:
    """A mask of bools hides the keys where it is false, and a mask of numbers is added.

    If it `may_be_short`, its last axis need not cover all keys, and those past its end are hidden.
    """
    reach = mask.shape[-1] if may_be_short and mask.rank else shape[3]
    g.require(reach <= shape[3], f"{name} covers {{0}} keys, but there are {{1}}", reach, shape[3])
    fitted = broadcast_to(g, name, tensors.widen(g, mask), (*shape[:3], reach))

    def apply(score: Expr, *at: Size) -> Expr:
        if mask.dtype == BOOL:
            return select(guard(at[3] < reach, fitted[at], False), score, -math.inf)
        return score + guard(at[3] < reach, fitted[at].cast(score.dtype), -math.inf)

    return apply


def split_heads(g: Graph, name: str, x: Value, heads: Size) -> Value:
    """From [batch, token, head * feature] to [batch, head, token, feature]."""
    batch, tokens, features = check_rank(g, name, x, 3)
    depth = divide_exactly(g, features, heads, f"features of {name}", "heads")
    return g.compute((batch, heads, tokens, depth), lambda b, h, i, d: x[b, i, h * depth + d])


def merge_heads(g: Graph, x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, tokens, depth = x.shape
    return tensors.reshape(g, tensors.transpose(g, x, (0, 2, 1, 3)), (batch, tokens, heads * depth))
