"""Attention and RotaryEmbedding."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import one_of, precision_type
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import attention, kv_cache, rotary
from pliant.compiler.library.checks import check_rank, check_shape, divide_exactly
from pliant.compiler.library.gather import embedding
from pliant.kernels.ir.expr import scalar


@op("Attention")
def attention_(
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
        check_rank(g, name, x, query.rank)
        if query.rank == 3:
            return attention.split_heads(g, name, x, heads)
        return check_shape(g, name, x, tensors.replaced(x.shape, 1, heads)) if heads else x

    one_of(g, "qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    if min(left_window_size, right_window_size) < -1:
        raise g.error("a window's size must be -1, for no limit, or more")
    check_rank(g, "Q", query, 3, 4)
    q = by_head("Q", query, q_num_heads)
    key, value = by_head("K", key, kv_num_heads), by_head("V", value, kv_num_heads)
    key, value, past = kv_cache.append(g, key, value, past_key, past_value)
    shape = (*q.shape[:3], key.shape[2])
    masks = (
        []
        if mask is None
        else [attention.tensor_mask(g, "attn_mask", mask, shape, may_be_short=opset >= 24)]
    )
    right = 0 if is_causal else right_window_size
    if key_counts is None:
        masks += attention.window_masks(lambda _: past, left_window_size, right)
    elif past_key is None:
        counts = check_shape(g, "nonpad_kv_seqlen", key_counts, shape[:1])
        masks += attention.window_masks(
            lambda b: counts[b].as_index() - shape[2], left_window_size, right
        )
        masks.append(attention.predicate_mask(lambda b, _, j: scalar(j) < counts[b]))
    else:
        raise g.error("nonpad_kv_seqlen cannot be given together with past_key")
    precision = precision_type(g, softmax_precision)
    stages = attention.attend(g, q, key, value, masks, scale, softcap, precision=precision)
    y, scores = (
        tensors.cast(g, x, q.dtype) for x in (stages.output, stages[qk_matmul_output_mode])
    )
    return [attention.merge_heads(g, y) if query.rank == 3 else y, key, value, scores]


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
    check_rank(g, "X", x, 3, 4)
    heads = attention.split_heads(g, "X", x, num_heads) if x.rank == 3 else x
    if position_ids is not None:
        cos, sin = (embedding(g, "position_ids", table, position_ids) for table in (cos, sin))
    pairs = divide_exactly(
        g, rotary_embedding_dim or heads.shape[3], 2, "rotated features", "halves"
    )
    cos = check_shape(g, "cos_cache", cos, (*check_rank(g, "cos_cache", cos, 3)[:2], pairs))
    y = rotary.rotate(g, heads, cos, check_shape(g, "sin_cache", sin, cos.shape), bool(interleaved))
    return attention.merge_heads(g, y) if x.rank == 3 else y
