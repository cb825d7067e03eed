"""Reductions, scans, norms and transforms."""

from __future__ import annotations

import numpy as np

from benchmarks.ops.case import GRID, add, each

each(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare",
    100,
    lambda op, g: op(g.x("n", 768, low=0.9, high=1.1), [1]),
)
each("ReduceMax ReduceSum: outer axis", 100, lambda op, g: op(g.x("n", 768), [0]))
each("ReduceMax ReduceSum: all", 100, lambda op, g: op(g.x("n", 768, low=0)))
each("ReduceMax ReduceSum: triples", 10000, lambda op, g: op(g.x("n", 3), [1]))
each("ReduceMax ReduceSum: three columns", 10000, lambda op, g: op(g.x("n", 3, low=0), [0]))
each("ReduceMax ReduceMean: channels", 1, lambda op, g: op(g.x("n", 64, "h56", "w56"), [1]))
add("ReduceSum: int64", 100, lambda g: g.ReduceSum(g.indices(99, "n", 768), [1]))
each("ArgMax ArgMin", 5000, lambda op, g: op(g.x(4, "n"), axis=1))
add("ArgMax: channels", 1, lambda g: g.ArgMax(g.x("n", 21, "h128", "w128"), axis=1))
add("ArgMax: pairs", 10000, lambda g: g.ArgMax(g.x("n", 2), axis=1))
add(
    "ms_QLinearReduceMean",
    400,
    lambda g: g.ms_QLinearReduceMean(*g.levels("n", 768), *GRID, axes=[1], keepdims=0),
    has_rival=False,
)

each("Hardmax LogSoftmax LpNormalization Softmax", 100, lambda op, g: op(g.x("n", 768)))
each("LogSoftmax Softmax: pairs", 10000, lambda op, g: op(g.x("n", 2)))
add("Softmax: channels", 1, lambda g: g.Softmax(g.x("n", 21, "h128", "w128"), axis=1))
add("Softmax: vocabulary", 5000, lambda g: g.Softmax(g.x(1, "n")))
add(
    "ms_QLinearSoftmax",
    100,
    lambda g: g.ms_QLinearSoftmax(*g.levels("n", 768), 1 / 256, np.uint8(0), axis=-1, opset=13),
    tolerance=0.5,  # Its results are a few levels high.
)
each(
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    100,
    lambda op, g: op(g.x("n", 1000, low=1), g.indices(1000, "n")),
)

each("CumSum CumProd", 100, lambda op, g: op(g.x("n", 768, low=0.9, high=1.1), 1), opset=26)
each(
    "CumSum CumProd: outer axis",
    100,
    lambda op, g: op(g.x(1, "n", "w1024", low=0.9, high=1.1), 1),
    opset=26,
)
add("CumSum: int64", 10000, lambda g: g.CumSum(g.indices(2, 1, "n"), 1))
add("LogCumSumExp", 10, lambda g: g.LogCumSumExp(g.x("n", 768), axis=1), opset=29, has_rival=False)

add("LayerNormalization", 100, lambda g: g.LayerNormalization(g.x("n", 768), g.w(768), g.w(768)))
each(
    "RMSNormalization SimplifiedLayerNormalization",
    100,
    lambda op, g: op(g.x("n", 768), g.w(768)),
)
each(
    "ms_SkipLayerNormalization ms_SkipSimplifiedLayerNormalization",
    100,
    lambda op, g: op(g.x(1, "n", 768), g.x(1, "n", 768), g.w(768)),
)
add(
    "ms_GatedRMSNorm", 100, lambda g: g.ms_GatedRMSNorm(g.x(1, "n", 768), g.w(64), g.x(1, "n", 768))
)
add(
    "BatchNormalization",
    1,
    lambda g: g.BatchNormalization(g.x("n", 64, "h56", "w56"), *(g.positive(64) for _ in range(4))),
)
add(
    "InstanceNormalization",
    1,
    lambda g: g.InstanceNormalization(g.x("n", 64, "h56", "w56"), g.w(64), g.w(64)),
)
add(
    "InstanceNormalization: between convs",
    1,
    lambda g: g.between_convs(lambda x: g.InstanceNormalization(x, g.w(64), g.w(64))),
)
add(
    "GroupNormalization",
    1,
    lambda g: g.GroupNormalization(g.x("n", 64, "h56", "w56"), g.w(64), g.w(64), num_groups=8),
)
add(
    "MeanVarianceNormalization",
    1,
    lambda g: g.MeanVarianceNormalization(g.x("n", 64, "h56", "w56")),
)
add("LRN", 1, lambda g: g.LRN(g.x("n", 64, "h56", "w56"), size=5))

add("DFT", 10, lambda g: g.DFT(g.x("n", 1024, 2), None, 1))
add("DFT: real", 10, lambda g: g.DFT(g.x("n", 400, 1), None, 1, onesided=1))
# ONNX Runtime computes its chirp in float32.
add("DFT: any length", 1601, lambda g: g.DFT(g.x(1, "n", 1), None, 1), tolerance=0.01)
add("STFT", 16000, lambda g: g.STFT(g.x(1, "n", 1), 160, g.positive(512)))
each("BlackmanWindow HammingWindow HannWindow", 400, lambda op, g: op(g.Size(g.x("n"))))
add("MelWeightMatrix", 400, lambda g: g.MelWeightMatrix(80, g.Size(g.x("n")), 16000, 0.0, 8000.0))
each(
    "Det ms_Inverse",
    10,
    lambda op, g: op(g.Add(g.x("n", 32, 32, low=-0.1, high=0.1), np.eye(32, dtype=np.float32))),
)
add("Det: 3x3", 1000, lambda g: g.Det(g.x("n", 3, 3)))
add(
    "ms_Inverse: 256x256",
    1,
    lambda g: g.ms_Inverse(
        g.Add(g.x("n", 256, 256, low=-0.01, high=0.01), np.eye(256, dtype=np.float32))
    ),
)
add(
    "ms_SimplifiedLayerNormalization",
    100,
    lambda g: g.ms_SimplifiedLayerNormalization(g.x("n", 768), g.w(768)),
    has_rival=False,
)
