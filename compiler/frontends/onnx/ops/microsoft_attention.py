"""ONNX Runtime's own attention ops and rotary embedding."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.microsoft import add_terms, microsoft_op
from pliant.compiler.frontends.onnx.ops.normalization import rms_norm
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import kv_cache, slicing
from pliant.compiler.library.attention import (
    Mask,
    additive_mask,
    attend,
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
    only_element,
)
from pliant.compiler.library.gather import embedding
from pliant.compiler.library.linalg import matmul
from pliant.compiler.library.rotary import rotate
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, maximum, minimum, scalar, select
from pliant.kernels.ir.sizes import Shape, Size


def _split_last_axis(g: Graph, name: str, x: Value, widths: Sequence[Size]) -> list[Value]:
    x = check_shape(g, name, x, (*x.shape[:-1], sizes.total(widths)))
    return slicing.split(g, x, x.rank - 1, widths)


def _padding_mask(g: Graph, mask: Value, shape: Shape, penalty: float) -> Mask:
    """Add `penalty` to the scores of the keys that are padding.

    A mask of rank 2 or 3 has a flag for each key. One of rank 1 holds where the keys of each batch
    end, and may then hold where they start.
    """
    batch, _, queries, keys = shape
    check_rank(g, "the mask", mask, 1, 2, 3)
    if mask.rank == 1:
        has_starts = sizes.equal(mask.size, 2 * batch)
        text = "the mask has {0} elements for a batch of {1}"
        g.require(sizes.equal(mask.size, batch) | has_starts, text, mask.size, batch)

        def is_seen(b: Size, _: Size, j: Size) -> Expr:
            key = scalar(j, mask.dtype)
            return (key < mask[b]) & (key >= guard(has_starts, mask[batch + b], 0))

        flags = g.compute((batch, 1, keys), is_seen)
    else:
        rows = (
            tensors.reshape(g, mask, (mask.shape[0], 1, mask.shape[1])) if mask.rank == 2 else mask
        )
        flags = tensors.elementwise(g, lambda flag: flag > 0, rows)
    fitted = broadcast_to(g, "the mask", flags, (batch, queries, keys))
    return lambda score, b, _, i, j: score + select(fitted[b, i, j], score.like(0), penalty)


@microsoft_op("MultiHeadAttention")
def multi_head_attention(
    g: Graph,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    padding: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    def unpacked(name: str, x: Value, count: int) -> list[Value]:
        batch, tokens, *_, depth = check_rank(g, name, x, 5)
        x = check_shape(g, name, x, (batch, tokens, num_heads, count, depth))
        flat = (batch, tokens, num_heads * depth)
        return [tensors.reshape(g, tensors.pick(g, x, 3, i), flat) for i in range(count)]

    if key is None:
        query, key, value = unpacked("query", query, 3)
    elif value is None:
        key, value = unpacked("key", key, 2)
    operands = {"query": query, "key": key, "value": value}
    # Keys and values of rank 4 come from a cache, so their bias has been added already.
    widths = [
        check_rank(g, name, x, 3, 4)[-1] * (num_heads if x.rank == 4 else 1)
        for name, x in operands.items()
    ]
    biases = [None] * 3 if bias is None else _split_last_axis(g, "bias", bias, widths)
    q, k, v = (
        x
        if x.rank == 4
        else split_heads(g, name, tensors.cast(g, add_terms(g, x, bias=b), x.dtype), num_heads)
        for (name, x), b in zip(operands.items(), biases)
    )
    k, v, past = kv_cache.append(g, k, v, past_key, past_value)
    shape = (*q.shape[:3], k.shape[2])
    masks = window_masks(lambda _: past, -1, 0 if unidirectional else -1)
    if padding is not None:
        masks.append(_padding_mask(g, padding, shape, mask_filter_value))
    if attention_bias is not None:
        masks.append(additive_mask(g, "attention_bias", attention_bias, shape))
    stages = attend(g, q, k, v, masks, scale or None)
    y, scores = (tensors.cast(g, x, query.dtype) for x in (stages.output, stages.masked))
    return [merge_heads(g, y), k, v, scores]


@microsoft_op("Attention")
def projected_attention(
    g: Graph,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    padding: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[Size] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: Sequence[bool],
) -> list[Value]:
    if len(qkv_hidden_sizes) not in (0, 3):
        raise g.error(f"qkv_hidden_sizes is {list(qkv_hidden_sizes)}, but must have 3 entries")
    check_rank(g, "input", x, 3)
    check_rank(g, "weights", weights, 2)
    return attend_to_projection(
        g,
        tensors.cast(g, add_terms(g, matmul(g, x, weights), bias=bias), x.dtype),
        padding,
        past,
        attention_bias,
        num_heads=num_heads,
        do_rotary=do_rotary,
        mask_filter_value=mask_filter_value,
        past_present_share_buffer=past_present_share_buffer,
        qkv_hidden_sizes=qkv_hidden_sizes,
        scale=scale,
        unidirectional=unidirectional,
        outputs=outputs,
    )


def attend_to_projection(
    g: Graph,
    projected: Value,
    padding: Value | None,
    past: Value | None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int,
    mask_filter_value: float,
    past_present_share_buffer: int,
    qkv_hidden_sizes: Sequence[Size] = (),
    scale: float,
    unidirectional: int,
    outputs: Sequence[bool],
) -> list[Value]:
    """The rest of Attention, once queries, keys and values lie side by side in `projected`."""
    if do_rotary or past_present_share_buffer:
        raise g.unsupported("do_rotary and past_present_share_buffer are not supported")
    columns = projected.shape[-1]
    widths = (
        qkv_hidden_sizes or [divide_exactly(g, columns, 3, "columns of weights", "projections")] * 3
    )
    query, key, value = _split_last_axis(g, "the projection", projected, widths)
    past_key = past_value = None
    if past is not None:
        past = check_shape(g, "past", past, (2, *check_rank(g, "past", past, 5)[1:]))
        past_key, past_value = (tensors.pick(g, past, 0, i) for i in (0, 1))
    y, key, value, _ = multi_head_attention(
        g,
        query,
        key,
        value,
        None,
        padding,
        attention_bias,
        past_key,
        past_value,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    if not any(outputs[1:]):
        return [y, key]
    return [y, g.concat([tensors.reshape(g, part, (1, *part.shape)) for part in (key, value)], 0)]


def _given_positions(g: Graph, position_ids: Value, shape: Shape, keys: Size) -> Value:
    """With no past, ONNX Runtime reads only position_ids[0, 0], and counts up from that."""
    given = broadcast_to(g, "position_ids", position_ids, shape)
    is_first = sizes.equal(shape[1], keys)
    return g.compute(
        shape, lambda b, i: select(is_first, given[0, 0] + scalar(i, given.dtype), given[b, i])
    )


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
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    one_of(g, "qk_output", qk_output, 0, 1, 2)
    if k_scale is not None or v_scale is not None:
        raise g.unsupported("a quantised cache is not supported")
    batch, tokens, features = check_rank(g, "query", query, 3)
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if key is None or value is None:
        depth = divide_exactly(g, features, sum(counts), "features", "heads")
        query, key, value = _split_last_axis(g, "query", query, [count * depth for count in counts])
    q, k, v = (
        split_heads(
            g, name, check_shape(g, name, x, (batch, tokens, check_rank(g, name, x, 3)[2])), count
        )
        for name, x, count in zip(("query", "key", "value"), (query, key, value), counts)
    )
    if q_norm_weight is not None:
        q = rms_norm(g, q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)[0]
    if k_norm_weight is not None:
        k = rms_norm(g, k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)[0]

    keys = g.dim(g.integer(total_length))
    held = 0 if past_key is None else check_rank(g, "past_key", past_key, 4)[2]
    last = check_indices(g, "seqlens_k", tensors.reshape(g, last_tokens, [batch]), keys)
    new = g.compute([batch], lambda _: scalar(tokens))
    if query_lengths is not None:
        new = check_indices(
            g, "query_seqlens", check_shape(g, "query_seqlens", query_lengths, [batch]), tokens + 1
        )
    # In a prompt that is padded on the right, seqlens_k counts fewer tokens than are new.
    starts = g.compute([batch], lambda b: maximum(last[b] + 1 - new[b], 0))
    # The same without checks that name this node, so that all layers' caches share one tensor.
    given = tensors.cast(g, tensors.reshape(g, last_tokens, [batch]), I64)
    kept = g.compute([batch], lambda b: minimum(maximum(given[b] + 1 - new[b], 0), scalar(held)))
    starts = check_indices(g, "the past length that seqlens_k implies", starts, held + 1)
    if do_rotary:
        if cos is None or sin is None:
            raise g.error("do_rotary needs cos_cache and sin_cache")
        if position_ids is None:
            positions = g.compute((batch, tokens), lambda b, i: starts[b] + scalar(i))
        else:
            positions = _given_positions(g, position_ids, (batch, tokens), keys)
        angles = [embedding(g, "position_ids", table, positions) for table in (cos, sin)]
        q, k = (rotate(g, x, angles[0], angles[1], bool(rotary_interleaved)) for x in (q, k))

    def present(name: str, past: Value | None, x: Value) -> Value:
        shape = tensors.replaced(x.shape, 2, held)
        old = (
            tensors.full(g, shape, 0, x.dtype)
            if past is None
            else check_shape(g, name, past, shape)
        )
        return kv_cache.write_at(
            g, old, tensors.cast(g, x, old.dtype), kept, sizes.maximum(keys, held)
        )

    k, v = present("past_key", past_key, k), present("past_value", past_value, v)
    masks = window_masks(
        lambda b: starts[b].as_index(), max(local_window_size - 1, -1), 0 if causal else -1
    )
    masks.append(predicate_mask(lambda b, _, j: scalar(j) <= last[b]))
    if attention_bias is not None:
        masks.append(
            additive_mask(g, "attention_bias", attention_bias, (batch, num_heads, tokens, keys))
        )
    if head_sink is None and smooth_softmax == 1:
        head_sink = tensors.full(g, [num_heads], 0, q.dtype)
    sinks = (
        None
        if head_sink is None
        else tensors.widen(g, check_shape(g, "head_sink", head_sink, [num_heads]))
    )
    used_k, used_v = (tensors.narrow(g, x, 2, 0, keys) for x in (k, v))
    stages = attend(g, q, used_k, used_v, masks, scale or None, softcap, sinks)
    scores = tensors.cast(g, stages.weights if qk_output == 2 else stages.masked, q.dtype)
    return [merge_heads(g, tensors.cast(g, stages.output, q.dtype)), k, v, scores]


@microsoft_op("RotaryEmbedding")
def rotary_embedding(
    g: Graph,
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is that of the first token. Packed batches need nothing special."""
    one_of(g, "is_packed_batching", is_packed_batching, 0, 1)
    one_of(g, "scale", scale, 1.0)
    _, pairs = check_rank(g, "cos_cache", cos, 2)
    features = check_rank(g, "input", x, 3, 4)[-1]
    heads = x
    if x.rank == 3:
        count = num_heads or divide_exactly(
            g, features, 2 * pairs, "features", "features of a head"
        )
        heads = split_heads(g, "input", x, count)
    positions = tensors.cast(g, position_ids, I64)
    if position_ids.rank < 2:
        first = only_element(g, positions, "position_ids")
        positions = g.compute((1, heads.shape[2]), lambda _, i: first + scalar(i))
    used = rotary_embedding_dim // 2 or pairs
    g.require(used <= pairs, "cos_cache has {0} columns, but {1} are needed", pairs, used)
    tables = (cos, check_shape(g, "sin_cache", sin, cos.shape))
    cos, sin = (
        embedding(g, "position_ids", tensors.narrow(g, t, 1, 0, used), positions) for t in tables
    )
    y = rotate(g, heads, cos, sin, bool(interleaved))
    return merge_heads(g, y) if x.rank == 3 else y
