"""ONNX Runtime's attention ops."""

_X = "float[2, 3, 8] x"
_PAST = "float[2, 2, 5, 4] p"

SEEDS = [
    (
        f"{_X}, float[2, 3, 8] k, float[2, 3, 8] v, float[24] b, int32[2, 8] m, "
        f"float[1, 2, 3, 8] a, {_PAST}, float[2, 2, 5, 4] q",
        "y, r, s, t = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
        "(x, k, v, b, m, a, p, q)",
    ),
    ("float[2, 3, 2, 3, 4] x", "y = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.5>(x)"),
    (
        f"{_X}, float[8, 24] w, float[24] b, int32[2] m, float[2, 2, 2, 5, 4] p, "
        "float[1, 2, 3, 8] a",
        "y, r = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[8, 8, 8]>(x, w, b, m, p, a)",
    ),
    (
        f"float[2, 3, 16] x, float[2, 3, 8] k, float[2, 3, 8] v, {_PAST}, float[2, 2, 5, 4] q, "
        "int32[2] l, int32 n, float[9, 2] c, float[9, 2] s, int64[2, 3] i, float[1, 4, 3, 8] a, "
        "float[4] h, float[4] e, float[4] f, int32[2] m",
        "y, r, t, u = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, "
        'local_window_size=2, softcap=1.0>(x, k, v, p, q, l, n, c, s, i, a, h, "", "", e, f, m)',
    ),
    (
        f"{_X}, float[2, 3, 8] k, float[2, 3, 8] v, {_PAST}, float[2, 2, 5, 4] q, int32[1] n, "
        "int32[1, 2, 5] i",
        'y, r, s = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, v, "", "", "", p, q, n, i)',
    ),
    (
        f"float[2, 3, 16] x, float[2, 0, 8] k, float[2, 0, 8] v, {_PAST}, float[2, 2, 5, 4] q, "
        "int32[2] l, int32 n, float[9, 2] c, float[9, 2] s",
        "y, r, t, u = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, "
        "qk_output=1>(x, k, v, p, q, l, n, c, s)",
    ),
    (
        "float[2, 3, 32] x, uint8[2, 2, 5, 2] p, uint8[2, 2, 5, 2] q, int32[2] l, int32 n, "
        "float[1, 4, 3, 8] a, float[1] e, float[1, 2, 1, 4] f",
        "y, r, t = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, "
        'sliding_window_cache=1, local_window_size=3, k_quant_type="PER_TENSOR", '
        'v_quant_type="PER_CHANNEL", kv_cache_bit_width=4>'
        '(x, "", "", p, q, l, n, "", "", "", a, "", e, f)',
    ),
    (
        f"{_X}, int64[2, 3] i, float[9, 2] c, float[9, 2] s",
        "y = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, i, c, s)",
    ),
]
