"""ONNX Runtime's mixtures of experts."""

_TOKENS = "float[2, 3, 64] x, float[6, 4] p"
_SWIGLU = 'k=2, activation_type="swiglu", swiglu_fusion=1'

SEEDS = [
    (
        f"{_TOKENS}, float[4, 8, 64] u, float[4, 8] a, float[4, 64, 4] d, float[4, 64] b",
        f"y = com.microsoft.MoE<{_SWIGLU}, swiglu_limit=7.0>(x, p, u, a, d, b)",
    ),
    (
        "float[3, 4] x, float[3, 2] p, float[2, 4, 6] u, float[2, 6, 4] d",
        'y = com.microsoft.MoE<activation_type="gelu", normalize_routing_weights=1>'
        '(x, p, u, "", d)',
    ),
    (
        f"{_TOKENS}, uint8[4, 32, 32] u, float[4, 32, 4] s, float[4, 32] a, uint8[4, 64, 8] d, "
        "float[4, 64, 1] t, float[4, 64] b, uint8[4, 32, 2] m, uint8[4, 64, 1] n, float[6, 4] w",
        f"y = com.microsoft.QMoE<{_SWIGLU}, block_size=16, accuracy_level=4, expert_weight_bits=4>"
        '(x, p, u, s, a, d, t, b, "", "", "", m, n, "", w)',
    ),
    (
        f"{_TOKENS}, uint8[4, 8, 24] u, float[4, 8] s, uint8[4, 64, 3] d, float[4, 64] t",
        'y = com.microsoft.QMoE<expert_weight_bits=3>(x, p, u, s, "", d, t)',
    ),
    (
        f"{_TOKENS}, uint8[4, 64, 16] u, float[4, 64, 2] s, uint8[4, 64, 16] d, float[4, 64, 2] t",
        "y = com.microsoft.QMoE<expert_weight_bits=2, block_size=32, weights_prepacked=1>"
        '(x, p, u, s, "", d, t)',
    ),
    (
        f"{_TOKENS}, uint8[4, 32, 32] u, float[4, 32, 4] s, uint8[4, 64, 8] d, float[4, 64, 1] t, "
        "float[4] e, float[4] f",
        f'y = com.microsoft.QMoE<{_SWIGLU}, quant_type="nvfp4", weights_prepacked=1>'
        '(x, p, u, s, "", d, t, "", "", "", "", "", "", "", "", e, f)',
    ),
]
