"""Matrix products, attention and recurrent layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.engines import Array
from benchmarks.ops.case import GRID, Sketch, add, each

_ROUNDED = 0.03  # Engines round activations to bytes in different ways.


def _bytes(g: Sketch, *shape: int) -> Array:
    return g.w(*shape, dtype=np.int8)


each(
    "MatMul Gemm ms_FusedMatMul ms_TransposeMatMul",
    16,
    lambda op, g: op(g.x("n", 512), g.w(512, 512)),
)
add("ms_FusedGemm", 16, lambda g: g.ms_FusedGemm(g.x("n", 512), g.w(512, 512), activation="Relu"))
add("MatMul: one row", 1, lambda g: g.MatMul(g.x("n", 1024), g.w(1024, 1024)))
add("MatMul: inputs", 16, lambda g: g.MatMul(g.x("n", "k512"), g.x("k512", "m512")))
add("MatMul: a row by an input", 1, lambda g: g.MatMul(g.x("n", "k512"), g.x("k512", "m512")))
add("MatMul: weights on the left", 16, lambda g: g.MatMul(g.w(512, 512), g.x(512, "n")))
add("MatMul: by a vector", 100, lambda g: g.MatMul(g.x("n", 768), g.x(768)))
add("MatMul: points", 10000, lambda g: g.MatMul(g.x("n", 3), g.w(3, 3)))
add("MatMul: shallow", 1000, lambda g: g.MatMul(g.x("n", 16), g.w(16, 96)))
add("MatMul: many 4x4", 1000, lambda g: g.MatMul(g.x("n", 4, 4), g.x("n", 4, 4)))
add("MatMul: heads", 1, lambda g: g.MatMul(g.x("n", 12, "q128", 64), g.x("n", 12, 64, "k128")))
add(
    "MatMul: unmerged LoRA",
    1,
    lambda g: g.MatMul(
        g.x("n", 1024), g.Add(g.w(1024, 1024), g.MatMul(g.w(1024, 16), g.w(16, 1024)))
    ),
)
add(
    "MatMul: denormal weights",
    16,
    lambda g: g.MatMul(g.x("n", 256), g.w(256, 256) * np.array([1, 1e-39] * 128, "f")),
)
add(
    "Gemm: transposed inputs",
    16,
    lambda g: g.Gemm(g.x("k512", "n"), g.x("m512", "k512"), transA=1, transB=1),
)
add("Gemm: Gram matrix", 1000, lambda g: g.Gemm(x := g.x("n", 64), x, transA=1))
for _dtype in np.float64, np.float16, np.int32, np.int64:
    add(
        f"MatMul: {_dtype.__name__}",
        16,
        lambda g, dtype=_dtype: g.MatMul(g.x("n", 256, dtype=dtype), g.w(256, 256, dtype=dtype)),  # type: ignore[misc]
        tolerance=2e-3,
    )
add(
    "MatMul: float64 inputs",
    16,
    lambda g: g.MatMul(g.x("n", "k256", dtype=np.float64), g.x("k256", "m256", dtype=np.float64)),
)
add(
    "Einsum",
    1,
    lambda g: g.Einsum(
        g.x("n", "q128", 12, 64), g.x("n", "k128", 12, 64), equation="bqhd,bkhd->bhqk"
    ),
)
add(
    "Einsum: three operands",
    16,
    lambda g: g.Einsum(g.x("n", 64), g.w(32, 64, 64), g.x("n", 64), equation="bi,oij,bj->bo"),
)
add("Einsum: outer product", 100, lambda g: g.Einsum(g.x("n"), g.x("m768"), equation="i,j->ij"))
add("ms_CDist", 16, lambda g: g.ms_CDist(g.x("n", 128), g.w(1000, 128), metric="sqeuclidean"))
add(
    "GroupedMatMul",
    16,
    lambda g: g.GroupedMatMul(g.x("n", 256), g.w(8, 256, 256), g.indices(8, "n", 2)),
    opset=29,
    has_rival=False,
)

add(
    "MatMulInteger",
    16,
    lambda g: g.MatMulInteger(g.levels("n", 512)[0], _bytes(g, 512, 512), GRID[1]),
)
add(
    "ms_MatMulInteger16",
    16,
    lambda g: g.ms_MatMulInteger16(g.x("n", 256, dtype=np.int16), g.w(256, 256, dtype=np.int16)),
)
each(
    "QLinearMatMul",
    16,
    lambda op, g: op(*g.levels("n", 512), _bytes(g, 512, 512), 1e-3, np.int8(0), *GRID),
    tolerance=0.01,
)
add(
    "ms_QGemm", 16, lambda g: g.ms_QGemm(*g.levels("n", 512), _bytes(g, 512, 512), 1e-3, np.int8(0))
)
add(
    "ms_MatMulIntegerToFloat",
    16,
    lambda g: g.ms_MatMulIntegerToFloat(
        g.levels("n", 512)[0], _bytes(g, 512, 512), 0.1, g.positive(512)
    ),
)
add(
    "ms_DynamicQuantizeMatMul",
    16,
    lambda g: g.ms_DynamicQuantizeMatMul(g.x("n", 512), _bytes(g, 512, 512), g.positive(512)),
    tolerance=_ROUNDED,
)
add(
    "ms_MatMulNBits",
    4,
    lambda g: g.ms_MatMulNBits(
        g.x("n", 1024),
        g.w(1024, 32, 16, dtype=np.uint8),
        g.positive(1024, 32),
        K=1024,
        N=1024,
        bits=4,
        block_size=32,
        accuracy_level=4,
    ),
    tolerance=_ROUNDED,
)
add(
    "ms_MatMulBnb4",
    4,
    lambda g: g.ms_MatMulBnb4(
        g.x("n", 1024),
        g.w(1 << 19, dtype=np.uint8),
        g.positive(1 << 14),
        K=1024,
        N=1024,
        block_size=64,
        quant_type=1,
    ),
)
_EXPERTS: dict[str, Any] = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}
add(
    "ms_MoE",
    4,
    lambda g: g.ms_MoE(
        g.x("n", 256), g.x("n", 8), g.w(8, 512, 256), None, g.w(8, 256, 256), **_EXPERTS
    ),
)
add(
    "ms_QMoE",
    4,
    lambda g: g.ms_QMoE(
        *(g.x("n", 256), g.x("n", 8), g.w(8, 512, 128, dtype=np.uint8), g.positive(8, 512), None),
        *(g.w(8, 256, 128, dtype=np.uint8), g.positive(8, 256)),
        **_EXPERTS,
    ),
    tolerance=_ROUNDED,
)


def _heads(g: Sketch, queries: int | str, keys: int | str) -> list[str]:
    return [g.x(1, 8, tokens, 64, low=-1, high=1) for tokens in (queries, keys, keys)]


add("Attention", 38, lambda g: g.Attention(*_heads(g, "q128", "n")))
add("Attention: causal", 38, lambda g: g.Attention(*_heads(g, "n", "n"), is_causal=1))
add("Attention: a bias", 38, lambda g: g.Attention(*_heads(g, "q128", "n"), g.x(1, 8, "q128", "n")))
add("Attention: one query", 400, lambda g: g.Attention(*_heads(g, "q1", "n")))
add("Attention: few queries", 400, lambda g: g.Attention(*_heads(g, "q3", "n")))
add(
    "ms_Attention",
    1,
    lambda g: g.ms_Attention(g.x("n", "t64", 256), g.w(256, 768), g.w(768), num_heads=4),
)
add(
    "ms_QAttention",
    1,
    lambda g: g.ms_QAttention(
        g.levels("n", "t64", 256)[0],
        _bytes(g, 256, 768),
        g.w(768),
        0.01,
        1e-3,
        None,
        GRID[1],
        num_heads=4,
    ),
)
add(
    "ms_MultiHeadAttention",
    1,
    lambda g: g.ms_MultiHeadAttention(*(g.x("n", "t128", 512) for _ in range(3)), num_heads=8),
)
add(
    "ms_GroupQueryAttention",
    200,
    lambda g: g.ms_GroupQueryAttention(
        *(g.x(1, 1, 512), g.x(1, 1, 128), g.x(1, 1, 128), g.x(1, 2, "n", 64), g.x(1, 2, "n", 64)),
        g.fed([1], np.int32, lambda rng, dims, n: np.array([n])),
        g.fed([], np.int32, lambda rng, dims, n: np.array(n + 1)),
        num_heads=8,
        kv_num_heads=2,
        outputs=3,
    ),
)
add(
    "RotaryEmbedding",
    100,
    lambda g: g.RotaryEmbedding(
        g.x(1, 12, "n", 64), g.w(2048, 32), g.w(2048, 32), g.indices(2048, 1, "n")
    ),
)
add(
    "RotaryEmbedding: interleaved",
    100,
    lambda g: g.RotaryEmbedding(
        g.x(1, 12, "n", 64), g.w(2048, 32), g.w(2048, 32), g.indices(2048, 1, "n"), interleaved=1
    ),
)
add(
    "ms_RotaryEmbedding",
    100,
    lambda g: g.ms_RotaryEmbedding(
        g.x(1, 12, "n", 64), g.indices(2048, 1, "n"), g.w(2048, 32), g.w(2048, 32)
    ),
)


def _tokens(g: Sketch) -> list[str]:
    return [g.indices(limit, 1, "n", dtype=np.int32) for limit in (10000, 2)]


add(
    "ms_EmbedLayerNormalization",
    50,
    lambda g: g.ms_EmbedLayerNormalization(
        *_tokens(g), *(g.w(rows, 768) for rows in (10000, 512, 2)), g.w(768), g.w(768), outputs=2
    )[0],
)
add(
    "ms_QEmbedLayerNormalization",
    50,
    lambda g: g.ms_QEmbedLayerNormalization(
        *_tokens(g),
        *(g.w(*rows, 768, dtype=np.uint8) for rows in ([10000], [512], [2], [], [])),
        *(None, *[GRID[0]] * 5, *[GRID[1]] * 5),
        outputs=2,
    )[0],
)

for _op_type, _gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
    for _name, _batch, _ways in ("", "b1", 1), (": a batch, both ways", "b8", 2):
        each(
            _op_type + _name,
            10,
            lambda op, g, rows=_gates * 128, batch=_batch, ways=_ways: op(  # type: ignore[misc]
                g.x("n", batch, 128),
                *(g.w(ways, rows, 128) for _ in range(2)),
                hidden_size=128,
                direction=("forward", "bidirectional")[ways - 1],
            ),
        )
add(
    "ms_DynamicQuantizeLSTM",
    10,
    lambda g: g.ms_DynamicQuantizeLSTM(
        *(g.x("n", "b1", 128), _bytes(g, 1, 128, 512), _bytes(g, 1, 128, 512), *[None] * 5),
        *[[1e-3], np.zeros(1, np.int8)] * 2,
        hidden_size=128,
    ),
    tolerance=_ROUNDED,
)
