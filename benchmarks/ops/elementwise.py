"""Ops on single elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.ops.case import GRID, add, each

each(
    "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf "
    "IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus "
    "Softsign Swish Tan Tanh ThresholdedRelu Dropout ms_Gelu ms_FastGelu ms_QuickGelu",
    100,
    lambda op, g: op(g.x("n", 768)),
)
each("Acos Asin Atanh", 100, lambda op, g: op(g.x("n", 768, low=-0.99, high=0.99)))
each("Acosh Log Sqrt", 100, lambda op, g: op(g.x("n", 768, low=1, high=100)))
each("Expm1 Log1p", 100, lambda op, g: op(g.x("n", 768, low=0)), opset=29, has_rival=False)
each(
    "Cos Exp Log Sigmoid Sin Sqrt Tanh: float64",
    100,
    lambda op, g: op(g.x("n", 768, dtype=np.float64, low=0.1)),
)
each(
    "Exp Sigmoid Tanh: float16",
    100,
    lambda op, g: op(g.x("n", 768, dtype=np.float16)),
    tolerance=2e-3,
)
each(
    "Affine ScaledTanh ParametricSoftplus",
    100,
    lambda op, g: op(g.x("n", 768), alpha=2.0, beta=0.5),
    opset=9,
)
each("MemcpyFromHost MemcpyToHost", 100, lambda op, g: op(g.x("n", 768)))
add("Scale", 100, lambda g: g.Scale(g.x("n", 768), scale=2.0), opset=9)
add("ImageScaler", 1, lambda g: g.ImageScaler(g.x("n", 3, 224, 224), bias=[1.0, 2.0, 3.0]), opset=9)
add("Gelu: tanh", 100, lambda g: g.Gelu(g.x("n", 768), approximate="tanh"))
add("Clip", 100, lambda g: g.Clip(g.x("n", 768), 0.0, 1.0))
add("PRelu", 1, lambda g: g.PRelu(g.x("n", 64, "h56", "w56"), g.w(64, 1, 1)))
add("ms_BiasGelu", 100, lambda g: g.ms_BiasGelu(g.x("n", 768), g.w(768)))

each(
    "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub Sum",
    100,
    lambda op, g: op(g.x("n", 768), g.x("n", 768, low=1)),
)
each("Add Div: by a row", 100, lambda op, g: op(g.x("n", 768), g.x(768, low=1)))
each("Add Div: by a column", 100, lambda op, g: op(g.x("n", 768), g.x("n", 1, low=1)))
each("Sub Mul: by RGB", 100, lambda op, g: op(g.x("n", "w640", 3), g.w(3)))
add("Sub: all pairs", 100, lambda g: g.Sub(g.x("n", 1, 2), g.x(1, "m1000", 2)))
each(
    "Add Div Mod Mul: int64",
    100,
    lambda op, g: op(g.indices(10**6, "n", 768), g.x("n", 768, dtype=np.int64, low=1, high=999)),
)
each(
    "Div Mod: int32 by 7",
    100,
    lambda op, g: op(g.indices(10**6, "n", 768, dtype=np.int32), np.int32(7)),
)
add("Mod: float", 100, lambda g: g.Mod(g.x("n", 768, high=100), g.x("n", 768, low=1), fmod=1))
add("Pow", 100, lambda g: g.Pow(g.x("n", 768, low=0.1), g.x("n", 768)))
add("Pow: gamma", 100, lambda g: g.Pow(g.x("n", 768, low=0), 2.2))
add("Pow: cube", 100, lambda g: g.Pow(g.x("n", 768), 3.0))
add("Where", 100, lambda g: g.Where(g.mask("n", 768), g.x("n", 768), g.x("n", 768)))
add("Not", 400, lambda g: g.Not(g.mask("n", 768)))
each("And Or Xor", 400, lambda op, g: op(g.mask("n", 768), g.mask("n", 768)))
each(
    "BitwiseAnd BitwiseOr BitwiseXor",
    400,
    lambda op, g: op(*(g.indices(256, "n", 768, dtype=np.uint8) for _ in range(2))),
)
add("BitwiseNot", 100, lambda g: g.BitwiseNot(g.indices(999, "n", 768, dtype=np.int32)))
add(
    "BitShift",
    100,
    lambda g: g.BitShift(g.indices(999, "n", 768, dtype=np.uint32), np.uint32(3), direction="LEFT"),
)

for _source, _target in [
    (np.uint8, "FLOAT"),
    (np.int64, "FLOAT"),
    (np.float16, "FLOAT"),
    (np.float32, "FLOAT16"),
    (np.float32, "UINT8"),
    (np.float32, "INT64"),
    (np.float32, "BOOL"),
    (np.int64, "INT32"),
]:
    each(
        f"Cast: {_source.__name__} to {_target.lower()}",
        100,
        lambda op, g, a=_source, b=_target: op(  # type: ignore[misc]
            g.x("n", 768, dtype=a, low=0, high=200), to=getattr(TensorProto, b)
        ),
    )
add("Cast: to string", 1000, lambda g: g.Cast(g.indices(10**6, "n"), to=TensorProto.STRING))
add("CastLike", 100, lambda g: g.CastLike(g.x("n", 768), np.float64(0)))
add("BitCast", 100, lambda g: g.BitCast(g.x("n", 768), to=TensorProto.INT32), opset=26)

each("QuantizeLinear ms_QuantizeLinear", 100, lambda op, g: op(g.x("n", 768), *GRID))
each("DequantizeLinear ms_DequantizeLinear", 100, lambda op, g: op(*g.levels("n", 768)))
add(
    "QuantizeLinear: by channel",
    1,
    lambda g: g.QuantizeLinear(g.x("n", 64, 56, 56), g.positive(64), np.zeros(64, np.int8)),
    tolerance=0.01,
)
add(
    "DynamicQuantizeLinear",
    100,
    lambda g: g.DynamicQuantizeLinear(g.x("n", 768), outputs=3),
    tolerance=0.01,
)
each(
    "ms_QLinearAdd ms_QLinearMul",
    400,
    lambda op, g: op(*g.levels("n", 768), *g.levels("n", 768), *GRID),
    tolerance=0.01,
)
each(
    "ms_QLinearLeakyRelu ms_QLinearSigmoid",
    400,
    lambda op, g: op(*g.levels("n", 768), *GRID),
    tolerance=0.01,
)
add(
    "ms_QLinearWhere",
    400,
    lambda g: g.ms_QLinearWhere(g.mask("n", 768), *g.levels("n", 768), *g.levels("n", 768), *GRID),
)
add("ms_GatedAdd", 100, lambda g: g.ms_GatedAdd(g.x(1, "n", 768), g.x(1, "n", 768), g.x(1, "n", 1)))
add(
    "ms_LinearAttentionGate",
    1000,
    lambda g: g.ms_LinearAttentionGate(
        g.x(1, "n", 32), g.w(32), g.w(32), g.x(1, "n", 32), outputs=2
    ),
)

_RANDOM: dict[str, Any] = {"opset": 21, "tolerance": math.inf}  # Only the shapes can agree.
each("RandomNormalLike RandomUniformLike", 100, lambda op, g: op(g.x("n", 768)), **_RANDOM)
each(
    "RandomNormal RandomUniform",
    1,
    lambda op, g: g.Add(g.x("n", 100, 768), op(shape=[100, 768])),
    **_RANDOM,
)
add("Bernoulli", 100, lambda g: g.Bernoulli(g.x("n", 768, low=0, high=1)), **_RANDOM)
add("Multinomial", 5000, lambda g: g.Multinomial(g.x(1, "n")), **_RANDOM)
add(
    "Multinomial: many samples",
    2000,
    lambda g: g.Multinomial(g.x(1, "n"), sample_size=2000),
    **_RANDOM,
)
add("Constant", 100, lambda g: g.Add(g.x("n", 768), g.Constant(value_float=1.0)))
add(
    "DequantizePacked",
    16,
    lambda g: g.MatMul(
        g.x("n", 128),
        g.DequantizePacked(
            g.indices(60, 18 * 4096, dtype=np.uint8), format="gguf:q4_0", shape=[128, 1024]
        ),
    ),
    opset=29,
    has_rival=False,
)
