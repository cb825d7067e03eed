"""Small models whose kernels' keys and names were recorded with the first release."""

import numpy as np

from tests.golden.model import ramp
from tests.oracle import parse

CPU, DEVICE = "cpu:x86-64-v2", "opencl:portable"

DENSE = parse("g (float[n, 8] x) => (y) { a = MatMul(x, w)  y = Relu(a) }", w=ramp(8, 20))
SCALED = parse("g (float[n, 8] x) => (y) { y = custom.Scale<by = 3.0>(x) }")
_ATTENTION = parse(
    """g (float[b, n, 16] q, float[b, m, 16] k, float[b, m, 16] v) => (y) {
        keys = Transpose<perm = [0, 2, 1]>(k)  scores = MatMul(q, keys)
        shares = Softmax(scores)  y = MatMul(shares, v)
    }"""
)
_LAYER_NORM = parse(
    "g (float[n, 32] x) => (y) { y = LayerNormalization(x, gain, bias) }",
    gain=ramp(32),
    bias=ramp(32) / 2,
)
_DIRECT_CONV = parse(
    "g (float[1, 16, h, w] x) => (y) { y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, f) }",
    f=ramp(16, 16, 3, 3),
)
_IMAGE_CONV = parse(
    "g (float[1, 3, h, w] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, f)  y = Relu(c) }",
    f=ramp(16, 3, 3, 3),
)
_RECURRENT = parse(
    """g (int64 trips, float[1, 128] x) => (y) {
        y = Loop<body = b (int64 i, bool go, float[1, 128] h) => (bool still, float[1, 128] next) {
            still = Identity(go)  a = MatMul(h, w)  next = Tanh(a)
        }>(trips, , x)
    }""",
    w=ramp(128, 128),
)
_INT8 = parse(
    "g (uint8[n, 8] x) => (y, z) { y = MatMulInteger(x, narrow)  z = MatMulInteger(x, full) }",
    narrow=(ramp(8, 20) * 60).astype(np.int8),
    full=(ramp(8, 24) * 120).astype(np.int8),
)
_TOP_K = parse("g (float[n, 8] x) => (y, at) { y, at = TopK(x, three) }", three=[3])

# Each model, with the options that it is compiled with.
CASES = {
    "matmul": (DENSE, {"target": CPU}),
    "attention": (_ATTENTION, {"target": CPU}),
    "layer_norm": (_LAYER_NORM, {"target": CPU}),
    "direct_conv": (_DIRECT_CONV, {"target": CPU}),
    "image_conv": (_IMAGE_CONV, {"target": CPU}),
    "image_conv_unpacked": (_IMAGE_CONV, {"target": CPU, "disable": ["deepen"]}),
    "product_in_a_loop": (_RECURRENT, {"target": CPU}),
    "int8": (_INT8, {"target": CPU}),
    "top_k": (_TOP_K, {"target": CPU}),
    "opencl_matmul": (DENSE, {"target": DEVICE}),
    "opencl_attention": (_ATTENTION, {"target": DEVICE}),
}


def scaled_like(x, by):
    """The shape rule of `SCALED`'s external. Pickles refer to it by this name."""
    return x.dtype, x.shape
