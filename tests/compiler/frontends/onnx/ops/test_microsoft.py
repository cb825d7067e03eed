import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.nodes import Input, Node, below, weights

TOKENS = Input("b", "t", 8)
SIZES = {"b": [1, 3], "t": [1, 7]}
IDS = Input("b", "t", dtype=np.int32, fill=below(2))


def fused(op, *operands, **attributes):
    return Node(f"com.microsoft.{op}", *operands, **attributes)


@pytest.mark.parametrize(
    "node",
    [
        fused("Gelu", TOKENS),
        fused("BiasGelu", TOKENS, weights(8)),
        fused("FastGelu", TOKENS, weights(8)),
        fused("QuickGelu", TOKENS, alpha=1.2),
        fused(
            "SkipLayerNormalization",
            TOKENS,
            Input("t", 8),
            weights(8),
            Input(8),
            Input(8),
            outputs=["y", "", "", "sum"],
        ),
        fused(
            "SkipSimplifiedLayerNormalization",
            TOKENS,
            TOKENS,
            weights(8),
            Input(8),
            outputs=["y", "", "", "sum"],
        ),
        fused(
            "EmbedLayerNormalization",
            IDS,
            IDS,
            weights(5, 8),
            weights(9, 8),
            weights(2, 8),
            Input(8),
            Input(8),
            IDS,
            outputs=3,
        ),
        fused(
            "EmbedLayerNormalization",
            IDS,
            None,
            weights(5, 8),
            weights(9, 8),
            None,
            Input(8),
            Input(8),
            None,
            IDS,
            outputs=2,
        ),
        fused("FusedMatMul", TOKENS, Input("b", "t", 3), transA=1, alpha=0.5),
        fused(
            "FusedMatMul",
            Input("t", "b", 8),
            Input(3, "b", 8),
            transB=1,
            transBatchA=1,
            transBatchB=1,
        ),
    ],
    ids=lambda node: node.model.graph.node[0].op_type,
)
def test_fused_ops(node):
    node.check(**SIZES)


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, "packed")]
)
def test_matmul_nbits_with_a_partial_block(bits, zeros):
    codes, scales = weights(5, 3, 2 * bits, dtype=np.uint8), weights(5, 3) / 2**bits
    packed = weights(5, -(-3 * bits // 8), dtype=np.uint8)
    zero_points = {None: None, "packed": packed, "float": weights(5, 3) + 8}[zeros]
    node = fused(
        "MatMulNBits",
        Input("b", "t", 40),
        codes,
        scales,
        zero_points,
        None,
        weights(5),
        K=40,
        N=5,
        bits=bits,
        block_size=16,
    )
    node.check(**SIZES, atol=1e-4)


def test_a_token_outside_the_vocabulary_is_an_error():
    node = fused(
        "EmbedLayerNormalization",
        IDS,
        None,
        weights(5, 8),
        weights(9, 8),
        None,
        weights(8),
        weights(8),
        outputs=2,
    )
    node.refuses("input_ids holds 5", np.int32([[5]]))
    node.refuses("10 tokens", b=1, t=10)
