"""ONNX Runtime's Attention, MultiHeadAttention and rotary embedding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.microsoft import add_terms, microsoft_op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import kv_cache, slicing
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
    only_element,
)
from pliant.compiler.library.gather import embedding
from pliant.compiler.library.linalg import matmul
from pliant.compiler.library.rotary import rotate
from pliant.kernels.base.dtypes import F32, I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, scalar, select
from pliant.kernels.ir.sizes import Shape, Size


def split_last_axis(g: Graph, name: str, x: Value, widths: Sequence[Size]) -> list[Value]:
    x = check_shape(g, name, x, (*x.shape[:-1], sizes.total(widths)))
    return slicing.split(g, x, x.rank - 1, widths)


def _padding_mask(g: Graph, mask: Value, shape: Shape, penalty: float) -> Mask:
    """Add `penalty` to the scores of the keys that are padding.

    A mask of rank 2 or 3 has a flag for each key. One of rank 1 holds where the keys of each batch
    end, and may then hold where they start, or 2 * batch + 2 offsets that only CUDA needs.
    """
    batch, _, queries, keys = shape
    check_rank(g, "the mask", mask, 1, 2, 3)
    if mask.rank == 1:
        has_starts = sizes.equal(mask.size, 2 * batch)
        text = "the mask has {0} elements for a batch of {1}"
        has_ends = sizes.equal(mask.size, batch) | sizes.equal(mask.size, 3 * batch + 2)
        g.require(has_ends | has_starts, text, mask.size, batch)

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


def _causal_masks(past: Size, shape: Shape) -> list[Mask]:
    """If there are more new keys than queries, ONNX Runtime lets the last query see them all."""
    _, _, queries, keys = shape
    if sizes.proves_non_negative(past + queries - keys):
        return window_masks(lambda _: past, -1, 0)
    return [predicate_mask(lambda _, i, j: (j <= past + i) | sizes.equal(i, queries - 1))]


def _written_after(g: Graph, name: str, cache: Value, new: Value, past: Size) -> Value:
    """`new` goes into a cache of fixed size, of which `past` tokens are in use."""
    room = check_rank(g, name, cache, 4)[2]
    cache = check_shape(g, name, cache, tensors.replaced(new.shape, 2, room))
    text = f"{name} has room for {{0}} tokens, but {{1}} are past and {{2}} are new"
    g.require(sizes.non_negative(room - past - new.shape[2]), text, room, past, new.shape[2])
    return kv_cache.overwrite(g, cache, new, past)


def _beam_sources(
    g: Graph, indirection: Value, shape: Shape, past: Size, bias: Value | None
) -> Value:
    """For each row of the batch and each key, the row whose cache holds it.

    ONNX Runtime follows `indirection` only in a step of one token.
    """
    batch, _, queries, keys = shape
    groups, beams, room = check_rank(g, "cache_indirection", indirection, 3)
    g.same(groups * beams, batch, "cache_indirection has {0} beams in all, but the batch is {1}")
    followed = past * sizes.equal(queries, 1)
    text = "cache_indirection covers {0} tokens, but {1} are past"
    g.require(sizes.non_negative(room - followed), text, room, followed)
    if bias is not None and bias.rank == 4:  # ONNX Runtime would read the rows of other beams.
        rows = bias.shape[0]
        text = "with several beams in cache_indirection, attention_bias must have a batch of 1"
        g.require(sizes.equal(rows, 1) | sizes.equal(beams, 1) | sizes.is_zero(followed), text)
    used = tensors.reshape(g, tensors.narrow(g, indirection, 2, 0, followed), (batch, followed))
    beam = check_indices(g, "cache_indirection", used, beams)
    return g.compute(
        (batch, keys),
        lambda b, j: guard(j < followed, scalar(b - b % beams) + beam[b, j], scalar(b)),
    )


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
    past_length: Value | None = None,
    indirection: Value | None = None,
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
    biases = [None] * 3 if bias is None else split_last_axis(g, "bias", bias, widths)
    q, k, v = (
        x
        if x.rank == 4
        else split_heads(g, name, tensors.cast(g, add_terms(g, x, bias=b), x.dtype), num_heads)
        for (name, x), b in zip(operands.items(), biases)
    )
    if past_length is None or past_key is None or past_value is None:
        k, v, past = kv_cache.append(g, k, v, past_key, past_value)
        present, indirection = [k, v], None
    else:
        past = g.dim(g.integer(past_length), "past_sequence_length is {0}, which is negative")
        present = [
            _written_after(g, "past_key", past_key, k, past),
            _written_after(g, "past_value", past_value, v, past),
        ]
        k, v = (tensors.narrow(g, x, 2, 0, past + new.shape[2]) for x, new in zip(present, (k, v)))
    shape = (*q.shape[:3], k.shape[2])
    # With a mask of another rank, ONNX Runtime ignores the beams.
    if indirection is not None and (padding is None or padding.rank == 2):
        sources = _beam_sources(g, indirection, shape, past, attention_bias)
        k, v = (kv_cache.from_rows(g, x, sources) for x in (k, v))
    causal = _causal_masks(past, shape) if unidirectional else []
    masks = list(causal)
    if padding is not None:
        masks.append(_padding_mask(g, padding, shape, mask_filter_value))
    if attention_bias is not None:
        masks.append(additive_mask(g, "attention_bias", attention_bias, shape))
    stages = attend(g, q, k, v, masks, scale or None)
    scores = fill_hidden(g, stages.masked, causal, float(np.finfo(F32).min))
    y, scores = (tensors.cast(g, x, query.dtype) for x in (stages.output, scores))
    return [merge_heads(g, y), *present, scores]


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
    query, key, value = split_last_axis(g, "the projection", projected, widths)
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
