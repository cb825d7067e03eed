"""ONNX Runtime's own ops, other than attention."""

_X = "float[2, 3, 8] x"
_VECTORS = "float[8] a, float[8] b, float[8] c"
_GRID = "float s, uint8 z"
_LEVELS = f"uint8[2, 4, 4, 4] x, {_GRID}"

SEEDS = [
    (f"{_X}, float[8] a", "y = com.microsoft.SimplifiedLayerNormalization<epsilon=0.1>(x, a)"),
    (_X, "y = com.microsoft.Gelu(x)"),
    (_X, "y = com.microsoft.QuickGelu<alpha=1.5>(x)"),
    (f"{_X}, float[8] a", "y = com.microsoft.BiasGelu(x, a)"),
    (f"{_X}, float[8] a", "y = com.microsoft.FastGelu(x, a)"),
    (
        f"{_X}, float[2, 3, 8] s, {_VECTORS}",
        "y, m, r, t = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, s, a, b, c)",
    ),
    (
        f"{_X}, float[2, 3, 8] s, float[8] a, float[8] b",
        "y, m, r, t = com.microsoft.SkipSimplifiedLayerNormalization(x, s, a, b)",
    ),
    (
        "int32[2, 3] i, int32[2, 3] s, float[5, 8] w, float[4, 8] p, float[2, 8] t, float[8] a, "
        "float[8] b, int32[2, 3] m, int32[2, 3] j",
        "y, n, u = com.microsoft.EmbedLayerNormalization(i, s, w, p, t, a, b, m, j)",
    ),
    (
        f"{_X}, float[2, 4, 8] w",
        "y = com.microsoft.FusedMatMul<transB=1, transA=0, transBatchA=0, alpha=0.5>(x, w)",
    ),
    (
        "float[3, 32] x, uint8[4, 2, 8] w, float[4, 2] s, uint8[4, 1] z, int32[32] i, float[4] b",
        "y = com.microsoft.MatMulNBits<K=32, N=4, block_size=16, bits=4>(x, w, s, z, i, b)",
    ),
    (
        "float[3, 32] x, uint8[64] w, float[8] s",
        "y = com.microsoft.MatMulBnb4<K=32, N=4, block_size=16, quant_type=1>(x, w, s)",
    ),
    (
        "uint8[5, 16] w, int64[3] i, float[5, 2] s, uint8[5, 1] z",
        "y = com.microsoft.GatherBlockQuantized<block_size=16, bits=4>(w, i, s, z)",
    ),
    (f"{_X}, float[3] s, int16[3] z", "y = com.microsoft.QuantizeLinear<axis=1>(x, s, z)"),
    (_LEVELS, "y = com.microsoft.DequantizeLinear<axis=1>(x, s, z)"),
    (f"{_LEVELS}, uint8[4] b", "y = com.microsoft.QLinearAdd(x, s, z, b, s, z, s, z)"),
    (f"{_LEVELS}, uint8[4] b", "y = com.microsoft.QLinearMul(x, s, z, b, s, z, s, z)"),
    (_LEVELS, "y = com.microsoft.QLinearSigmoid(x, s, z, s, z)"),
    (_LEVELS, "y = com.microsoft.QLinearLeakyRelu<alpha=0.1>(x, s, z, s, z)"),
    (_LEVELS, "y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(x, s, z, s, z)"),
    (_LEVELS, "y = com.microsoft.QLinearReduceMean<axes=[1], keepdims=0>(x, s, z, s, z)"),
    (f"{_LEVELS}, bool[4] c", "y = com.microsoft.QLinearWhere(c, x, s, z, x, s, z, s, z)"),
    (_LEVELS, "y = com.microsoft.QLinearConcat<axis=1>(s, z, x, s, z, x, s, z)"),
    (_LEVELS, "y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)"),
    (
        _LEVELS,
        "y = com.microsoft.QLinearAveragePool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, "
        "pads=[1, 0, 1, 0], count_include_pad=1, channels_last=1>(x, s, z, s, z)",
    ),
    (_LEVELS, "y = com.microsoft.NhwcMaxPool<kernel_shape=[2, 2], dilations=[1, 2]>(x)"),
    (
        f"{_LEVELS}, uint8[6, 2, 3, 3] w, float[6] t, int32[6] b",
        "y = com.microsoft.QLinearConv<channels_last=1, group=2>(x, s, z, w, t, z, s, z, b)",
    ),
    (
        f"uint8[2, 8] x, {_GRID}, int8[4, 8] w, float[4] t, int8[4] u, int32[4] c",
        "y = com.microsoft.QGemm<transA=0, transB=1, alpha=0.5>(x, s, z, w, t, u, c, s, z)",
    ),
    (
        f"{_LEVELS}, int8[4, 3] w, float[3] t, int8[3] u, float[3] b",
        "y = com.microsoft.MatMulIntegerToFloat(x, w, s, t, z, u, b)",
    ),
    (
        f"{_X}, int8[8, 3] w, float[3] t, int8[3] u, float[3] b",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, t, u, b)",
    ),
    (
        f"uint8[2, 3, 8] x, {_GRID}, int8[8, 24] w, float[24] b, float[24] t, int8[24] u, "
        "int32[2] m, float[2, 2, 2, 5, 4] p",
        "y, r = com.microsoft.QAttention<num_heads=2>(x, w, b, s, t, m, z, u, p)",
    ),
    (
        "int32[2, 3] i, int32[2, 3] j, uint8[5, 8] w, uint8[4, 8] p, uint8[2, 8] t, uint8[8] a, "
        f"uint8[8] b, int32[2, 3] m, {_GRID}",
        "y, n = com.microsoft.QEmbedLayerNormalization<epsilon=0.1>"
        "(i, j, w, p, t, a, b, m, s, s, s, s, s, z, z, z, z, z)",
    ),
    (
        f"{_X}, int8[1, 8, 8] w, int8[1, 2, 8] r, float[1, 16] b, int32[3] l, float[1, 3, 2] h, "
        "float[1, 6] p, float[1] s, int8[1] z, float[1, 8] t, int8[1, 8] u",
        'y, e, f = com.microsoft.DynamicQuantizeLSTM<hidden_size=2, direction="reverse">'
        "(x, w, r, b, l, h, h, p, s, z, t, u)",
    ),
    (
        f"{_X}, float[4, 3, 3] w, float[4] b, float[2, 4, 4] z",
        'y = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 6.0], group=1, '
        "pads=[1, 1], strides=[2]>(x, w, b, z)",
    ),
    (
        "float[2, 8] x, float[4, 8] w, float[4] c",
        'y = com.microsoft.FusedGemm<activation="Elu", activation_alpha=0.5, transB=1>(x, w, c)',
    ),
    (f"{_X}, float[2, 4, 8] w", "y = com.microsoft.TransposeMatMul<transB=1, alpha=0.5>(x, w)"),
    ("float[2, 3, 3] x", "y = com.microsoft.Inverse(x)"),
    ("float[2, 8] a, float[3, 8] b", 'y = com.microsoft.CDist<metric="euclidean">(a, b)'),
    ("int16[2, 8] a, int16[8, 3] b", "y = com.microsoft.MatMulInteger16(a, b)"),
    (
        "float[2, 3, 4, 4] x, float[2, 5, 5, 2] p",
        'y = com.microsoft.GridSample<mode="bicubic", align_corners=1>(x, p)',
    ),
    (
        "float[2, 3, 4, 4] x, float[5, 4] r, int32[5] i, int32[2] s",
        'y = com.microsoft.CropAndResize<mode="bilinear", extrapolation_value=1.0>(x, r, i, s)',
    ),
    (
        f"{_X}, float[3, 4, 3] w, int64[2] p, float[4] b",
        "y = com.microsoft.ConvTransposeWithDynamicPads<strides=[2]>(x, w, p, b)",
    ),
    ("int32 a, int32 b, int32 c", "y = com.microsoft.Range(a, b, c)"),
    (f"{_X}, int64 k", "y = com.microsoft.Trilu<upper=0>(x, k)"),
    (f"{_X}, int64[6] p, float v", 'y = com.microsoft.Pad<mode="constant">(x, p, v)'),
    (f"{_X}, int32[4, 2] i", "y = com.microsoft.GatherND(x, i)"),
    (f"{_X}, int32 a", "y = com.microsoft.ExpandDims(x, a)"),
    (_X, "y = com.microsoft.UnfoldTensor<dim=2, size=3, step=2>(x)"),
    ("float[8] x", "y, i, c = com.microsoft.Unique(x)"),
    ("int32[8] x", "y = com.microsoft.MurmurHash3<seed=3, positive=0>(x)"),
    (f"{_X}, float[2, 3, 1] c", "y = com.microsoft.GatedAdd(x, x, c)"),
    (f"{_X}, float[4] a", 'y = com.microsoft.GatedRMSNorm<activation="sigmoid">(x, a, x)'),
    (f"{_X}, float[8] a, float[8] b", "y, z = com.microsoft.LinearAttentionGate(x, a, b, x)"),
    (
        f"{_X}, float[8, 1, 3] w, float[8] b, float[2, 2, 8] p",
        "y, s = com.microsoft.CausalConvWithState<channels_last=1, dilation=1, ndim=1>(x, w, b, p)",
    ),
]
