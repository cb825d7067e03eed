"""ONNX Runtime's GroupQueryAttention, whose cache may be shared, quantised or window-sized."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.frontends.onnx.ops.microsoft_attention import split_last_axis
from pliant.compiler.frontends.onnx.ops.normalization import rms_norm
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import kv_cache
from pliant.compiler.library.attention import (
    Mask,
    additive_mask,
    attend,
    fill_hidden,
    merge_heads,
    predicate_mask,
    split_heads,
    window_masks,
)
from pliant.compiler.library.checks import (
    broadcast_to,
    check_indices,
    check_rank,
    check_shape,
    divide_exactly,
)
from pliant.compiler.library.gather import embedding
from pliant.compiler.library.rotary import rotate
from pliant.kernels.base.dtypes import F32, FLOATS, I8, I64, U8, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, maximum, minimum, scalar, select
from pliant.kernels.ir.sizes import Shape, Size

_PAST_LENGTH = "the past length that seqlens_k implies"


class _Step(NamedTuple):
    """Where a run's tokens lie. `total` is the most positions that a row of the batch has after it.

    Each tensor has an element for each row. `last` is its last position, `starts` is that of its
    first query, and `kept` counts the past keys that stay. `lengths` is query_seqlens, if given.
    """

    total: Size
    last: Value
    starts: Value
    kept: Value
    lengths: Value | None


class _Cache(NamedTuple):
    """The keys and values to attend to, and those for the next run.

    In each row of the batch, `dropped` positions come before the first that is `visible`.
    """

    visible: list[Value]
    present: list[Value]
    dropped: Value | None = None


def _by_head(
    g: Graph, query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int
) -> list[Value]:
    batch, tokens, features = check_rank(g, "query", query, 3)
    counts = (heads, kv_heads, kv_heads)
    if key is None or value is None:
        depth = divide_exactly(g, features, sum(counts), "features", "heads")
        query, key, value = split_last_axis(g, "query", query, [count * depth for count in counts])
    fresh = check_rank(g, "key", key, 3)[1]
    text = "key has {0} tokens, but must have the query's {1}, or none"
    g.require(sizes.equal(fresh, tokens) | sizes.is_zero(fresh), text, fresh, tokens)

    def split(name: str, x: Value, length: Size, count: int) -> Value:
        shape = (batch, length, check_rank(g, name, x, 3)[2])
        return split_heads(g, name, check_shape(g, name, x, shape), count)

    return [
        split("query", query, tokens, heads),
        split("key", key, fresh, kv_heads),
        split("value", value, fresh, kv_heads),
    ]


def _step(
    g: Graph,
    q: Value,
    k: Value,
    held: Size,
    last_tokens: Value,
    total: Value,
    lengths: Value | None,
) -> _Step:
    (batch, _, tokens, _), fresh = q.shape, k.shape[2]
    keys = g.dim(g.integer(total))
    if fresh == 0 or fresh != tokens:
        text = "key is empty, but past_key holds only {0} of the {1} tokens"
        g.require(sizes.non_negative(fresh - 1) | sizes.non_negative(held - keys), text, held, keys)
    last = check_indices(g, "seqlens_k", tensors.reshape(g, last_tokens, [batch]), keys)
    asked = g.compute([batch], lambda _: scalar(tokens))
    added = g.compute([batch], lambda _: scalar(fresh))
    if lengths is not None:
        lengths = check_shape(g, "query_seqlens", lengths, [batch])
        asked = added = lengths = check_indices(g, "query_seqlens", lengths, tokens + 1)
    # In a prompt that is padded on the right, seqlens_k counts fewer tokens than are new.
    starts = g.compute([batch], lambda b: maximum(last[b] + 1 - asked[b], 0))
    # Without checks that name this node, so that all layers' caches share one tensor.
    given = tensors.cast(g, tensors.reshape(g, last_tokens, [batch]), I64)
    kept = g.compute([batch], lambda b: minimum(maximum(given[b] + 1 - added[b], 0), scalar(held)))
    return _Step(keys, last, starts, kept, lengths)


def _positions(g: Graph, ids: Value | None, step: _Step, shape: Shape) -> Value:
    """In a first prompt, ONNX Runtime reads only ids[0, 0], and counts up from that."""
    if ids is None and step.lengths is None:
        return g.compute(shape, lambda b, i: step.starts[b] + scalar(i))
    if ids is None:  # The padding of a chunk may lie past the end of the tables.
        return g.compute(shape, lambda b, i: minimum(step.starts[b] + scalar(i), step.last[b]))
    given = broadcast_to(g, "position_ids", ids, shape)
    is_first = sizes.equal(shape[1], step.total) if step.lengths is None else 0
    return g.compute(
        shape, lambda b, i: select(is_first, given[0, 0] + scalar(i, given.dtype), given[b, i])
    )


def _scales(
    g: Graph, part: str, kind: str, bits: int, scale: Value | None, past: Value | None, x: Value
) -> Value | None:
    """[head, feature], if this `part` of the cache, "key" or "value", is quantised."""
    attribute, name = f"{part[0]}_quant_type", f"{part[0]}_scale"
    if one_of(g, attribute, kind, "NONE", "PER_TENSOR", "PER_CHANNEL") == "NONE":
        if past is not None and past.dtype.itemsize == 1:
            raise g.error(f"past_{part} is {past.type_text}, but {attribute} is 'NONE'")
        return None
    dtype = I8 if one_of(g, "kv_cache_bit_width", bits, 4, 8) == 8 else U8
    if scale is None or past is None:
        raise g.error(f"{attribute} is {kind!r}, which needs {name} and past_{part}")
    if past.dtype in FLOATS and past.dtype.itemsize == 1:
        raise g.unsupported(f"a cache of {dtype_name(past.dtype)} is not supported")
    if past.dtype != dtype:
        raise g.error(f"past_{part} is {past.type_text}, but {bits} bits need {dtype_name(dtype)}")
    _, heads, _, depth = x.shape
    shape = (heads, depth) if kind == "PER_CHANNEL" else (1, 1)
    count = sizes.product(shape)
    g.same(scale.size, count, f"{name} has {{0}} elements, but {kind} needs {{1}}")
    fitted = tensors.cast(g, tensors.reshape(g, scale, shape), F32)
    return broadcast_to(g, name, fitted, (heads, depth))


def _past(g: Graph, name: str, past: Value | None, new: Value, held: Size) -> Value:
    shape = tensors.replaced(new.shape, 2, held)
    if past is None:
        return tensors.full(g, shape, 0, new.dtype)
    return check_shape(g, name, past, shape)


def _whole_cache(g: Graph, step: _Step, pasts: list[Value], new: list[Value]) -> _Cache:
    capacity = sizes.maximum(step.total, pasts[0].shape[2])
    present = [
        kv_cache.write_at(g, past, x, step.kept, capacity, step.lengths)
        for past, x in zip(pasts, new)
    ]
    # A layer with no keys of its own reads another's cache where it lies.
    source = pasts if new[0].shape[2] == 0 else present
    return _Cache([tensors.narrow(g, x, 2, 0, step.total) for x in source], present)


def _window_cache(
    g: Graph, step: _Step, pasts: list[Value], new: list[Value], window: int
) -> _Cache:
    """An empty cache, as a new state has, gets room for one window."""
    held, fresh = pasts[0].shape[2], new[0].shape[2]
    text = "past_key has room for {0} tokens, but local_window_size is {1}"
    g.require(sizes.is_zero(held) | sizes.non_negative(held - window), text, held, window)
    capacity, rows = sizes.maximum(held, window), step.starts.shape
    before = g.compute(rows, lambda b: kv_cache.resident(step.starts[b], capacity, window))
    before = check_indices(g, _PAST_LENGTH, before, held + 1)
    after = g.compute(rows, lambda b: kv_cache.resident(step.last[b] + 1, capacity, window))
    dropped = g.compute(rows, lambda b: step.starts[b] - before[b])
    evicted = g.compute(rows, lambda b: step.last[b] + 1 - after[b] - dropped[b])
    joined = [kv_cache.write_at(g, past, x, before, held + fresh) for past, x in zip(pasts, new)]
    return _Cache(joined, [kv_cache.keep(g, x, evicted, after, capacity) for x in joined], dropped)


def _visibility(step: _Step, dropped: Value | None, causal: int, window: int) -> list[Mask]:
    def in_cache(position: Expr, b: Size) -> Expr:
        return position if dropped is None else position - dropped[b]

    if window == 0:
        return [predicate_mask(lambda *_: 0)]
    masks = window_masks(
        lambda b: in_cache(step.starts[b], b).as_index(), max(window - 1, -1), 0 if causal else -1
    )
    return [*masks, predicate_mask(lambda b, _, j: scalar(j) <= in_cache(step.last[b], b))]


def _bias_mask(g: Graph, bias: Value, shape: Shape, dropped: Value | None) -> Mask:
    """The bias has a column for each position, also for those that the cache has dropped."""
    mask = additive_mask(g, "attention_bias", bias, shape)
    if dropped is None:
        return mask

    def shifted(score: Expr, b: Size, h: Size, i: Size, j: Size) -> Expr:
        position = j + dropped[b].as_index()
        return score + guard(position < shape[3], mask(score.like(0), b, h, i, position), 0)

    return shifted


def _normalized(g: Graph, x: Value, weight: Value | None, own: float | None, usual: float) -> Value:
    epsilon = usual if own is None else own
    if weight is not None and not 0 <= epsilon < math.inf:
        raise g.error(f"a norm's epsilon is {epsilon}, but must be finite and not negative")
    return x if weight is None else rms_norm(g, x, weight, epsilon=epsilon)[0]


@microsoft_op("GroupQueryAttention")
def group_query_attention(
    g: Graph,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_tokens: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    outputs: Sequence[bool],
) -> list[Value]:
    one_of(g, "qk_output", qk_output, 0, 1, 2)
    one_of(g, "causal", causal, 0, 1)
    one_of(g, "do_rotary", do_rotary, 0, 1)
    one_of(g, "rotary_interleaved", rotary_interleaved, 0, 1)
    if one_of(g, "sliding_window_cache", sliding_window_cache, 0, 1):
        if local_window_size < 1 or not causal:
            raise g.error("sliding_window_cache needs a positive local_window_size, and causal=1")
        if any(outputs[3:]):
            raise g.unsupported("qk_output is not supported with sliding_window_cache")
    if (past_key is None) != (past_value is None):
        raise g.error("past_key and past_value must be given together")
    q, k, v = _by_head(g, query, key, value, num_heads, kv_num_heads)
    (batch, _, tokens, _), fresh = q.shape, k.shape[2]
    if sliding_window_cache or query_lengths is not None:
        g.same(fresh, tokens, "sliding_window_cache and query_seqlens need {1} keys, not {0}")
    q = _normalized(g, q, q_norm_weight, q_norm_epsilon, qk_norm_epsilon)
    k = _normalized(g, k, k_norm_weight, k_norm_epsilon, qk_norm_epsilon)

    held = 0 if past_key is None else check_rank(g, "past_key", past_key, 4)[2]
    step = _step(g, q, k, held, last_tokens, total_length, query_lengths)
    if not sliding_window_cache:
        step = step._replace(starts=check_indices(g, _PAST_LENGTH, step.starts, held + 1))
    if do_rotary:
        if cos is None or sin is None:
            raise g.error("do_rotary needs cos_cache and sin_cache")
        positions = _positions(g, position_ids, step, (batch, tokens))
        angles = [embedding(g, "position_ids", table, positions) for table in (cos, sin)]
        q = rotate(g, q, angles[0], angles[1], bool(rotary_interleaved))
        cos, sin = (tensors.narrow(g, table, 1, 0, fresh) for table in angles)
        k = rotate(g, k, cos, sin, bool(rotary_interleaved))

    scales = [
        _scales(g, "key", k_quant_type, kv_cache_bit_width, k_scale, past_key, k),
        _scales(g, "value", v_quant_type, kv_cache_bit_width, v_scale, past_value, v),
    ]
    new = [
        x if by is None else kv_cache.to_levels(g, x, by, kv_cache_bit_width)
        for x, by in zip((k, v), scales)
    ]
    pasts = [
        _past(g, "past_key", past_key, new[0], held),
        _past(g, "past_value", past_value, new[1], held),
    ]
    new = [tensors.cast(g, x, past.dtype) for x, past in zip(new, pasts)]
    if sliding_window_cache:
        cache = _window_cache(g, step, pasts, new, local_window_size)
    else:
        cache = _whole_cache(g, step, pasts, new)
    k, v = (
        x if by is None else kv_cache.from_levels(g, x, by, kv_cache_bit_width)
        for x, by in zip(cache.visible, scales)
    )

    masks = visibility = _visibility(step, cache.dropped, causal, local_window_size)
    if attention_bias is not None:
        shape = (batch, num_heads, tokens, step.total)
        masks = [*visibility, _bias_mask(g, attention_bias, shape, cache.dropped)]
    if head_sink is None and smooth_softmax == 1:
        head_sink = tensors.full(g, [num_heads], 0, q.dtype)
    if head_sink is not None:
        head_sink = tensors.widen(g, check_shape(g, "head_sink", head_sink, [num_heads]))
    stages = attend(g, q, k, v, masks, scale or None, softcap, head_sink)
    scores = stages.weights if qk_output == 2 else fill_hidden(g, stages.masked, visibility, 0)
    y = merge_heads(g, tensors.cast(g, stages.output, q.dtype))
    return [y, *cache.present, tensors.cast(g, scores, q.dtype)]
