"""One small model with a kernel of every family, and inputs for it."""

import ml_dtypes
import numpy as np

from tests.oracle import parse

TEXT = """
g (float[n, 8] x, uint8[n, 8] bytes, float[1, 4, h, 9] image, int64 trips) => (
    maths, doubles, narrow, reduced, product, product_bf16, product_f16, product_int8,
    convolved, attended, top, places, sums, looped
) {
    e = Exp(x)  t = Tanh(x)  f = Erf(x)  s = Sin(x)  l = Log(e)  p = Pow(e, t)  r = Round(x)
    m = Mod<fmod=1>(x, e)
    maths = Sum(e, t, f, s, l, p, r, m)
    wide = Cast<to=11>(x)  wide_exp = Exp(wide)  doubles = Cos(wide_exp)

    half = Cast<to=10>(x)  brain = Cast<to=16>(half)  tiny = Cast<to=17>(brain)
    narrow = Cast<to=1>(tiny)

    normal = LayerNormalization(x, gain)
    reduced = ReduceMax<keepdims=0>(normal, zeros)

    product = MatMul(x, w)
    product_bf16 = MatMul(x, w_bf16)
    product_f16 = MatMul(x, w_f16)
    product_int8 = MatMulInteger(bytes, w_int8)

    direct = Conv<pads=[1, 1, 1, 1]>(image, filters)
    winograd = Conv<pads=[1, 1, 1, 1]>(direct, square_filters)
    depthwise = Conv<group=32>(winograd, channel_filters)
    convolved = MaxPool<kernel_shape=[4, 4], strides=[3, 3]>(depthwise)

    keys = Transpose(x)  scores = MatMul(x, keys)  shares = Softmax(scores)
    attended = MatMul(shares, x)

    top, places = TopK(x, three)
    sums = CumSum(x, zero)
    looped = Loop<body = b (int64 i, bool go, float[n, 8] a) => (bool still, float[n, 8] c) {
        still = Identity(go)
        c = Sigmoid(a)
    }>(trips, , x)
}"""


def ramp(*shape):
    """Values in (-1, 1) that are the same on every machine and with every numpy."""
    count = np.arange(np.prod(shape), dtype=np.int64)
    return ((count * count * 31 + count * 17) % 251 / 125.5 - 1).astype(np.float32).reshape(shape)


def model():
    return parse(
        TEXT,
        gain=ramp(8),
        zeros=[0],
        zero=0,
        three=[3],
        w=ramp(8, 20),
        w_bf16=ramp(8, 2048).astype(ml_dtypes.bfloat16).astype(np.float32),
        w_f16=ramp(8, 2048).astype(np.float16).astype(np.float32),
        w_int8=(ramp(8, 20) * 60).astype(np.int8),
        filters=ramp(32, 4, 3, 3) / 4,
        square_filters=ramp(32, 32, 3, 3) / 16,
        channel_filters=ramp(32, 1, 3, 3),
    )


def inputs(rows=5):
    return {
        "x": ramp(rows, 8) * 2,
        "bytes": (ramp(rows, 8) * 127 + 128).astype(np.uint8),
        "image": ramp(1, 4, rows + 6, 9),
        "trips": np.array(3),
    }
