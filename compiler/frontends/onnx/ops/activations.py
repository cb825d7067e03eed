"""Activation functions."""

from __future__ import annotations

import math

from pliant.compiler.frontends.onnx.ops.arithmetic import pointwise
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import F64, FLOATS
from pliant.kernels.ir.expr import Expr, fma, maximum, minimum, select
from pliant.kernels.ir.operators import Op


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + (-x).apply(Op.EXP))


def softplus(x: Expr) -> Expr:
    """log(1 + e^x), arranged so that a large x cannot overflow."""
    return maximum(x, 0) + (-abs(x)).apply(Op.EXP).apply(Op.LOG1P)


def hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return minimum(maximum(x * alpha + beta, 0), 1)


def swish(x: Expr, alpha: float = 1) -> Expr:
    return x / (1 + (x * -alpha).apply(Op.EXP))


def exact_gelu(x: Expr) -> Expr:
    return x * fma((x * math.sqrt(0.5)).apply(Op.ERF), 0.5, 0.5)


def tanh_gelu(x: Expr) -> Expr:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for a negative u."""
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + (x * fma(x * x, 0.044715 * scale, scale)).apply(Op.EXP))


pointwise("Relu", lambda x: maximum(x, 0))
pointwise("Sigmoid", sigmoid)
pointwise("Softplus", softplus)
pointwise("Softsign", lambda x: x / (1 + abs(x)))
pointwise("Mish", lambda x: x * softplus(x).apply(Op.TANH))
pointwise("HardSwish", lambda x: x * hard_sigmoid(x, 1 / 6, 0.5))
pointwise("PRelu", lambda x, slope: select(x < 0, x * slope, x))


@op("Gelu")
def gelu(g: Graph, x: Value, *, approximate: str = "none") -> Value:
    one_of(g, "approximate", approximate, "none", "tanh")
    return elementwise(g, exact_gelu if approximate == "none" else tanh_gelu, x)


@op("Swish")
def swish_(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: swish(a, alpha), x)


@op("HardSigmoid")
def hard_sigmoid_(g: Graph, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return elementwise(g, lambda a: hard_sigmoid(a, alpha, beta), x)


@op("LeakyRelu")
def leaky_relu(g: Graph, x: Value, *, alpha: float = 0.01) -> Value:
    return elementwise(g, lambda a: select(a < 0, a * alpha, a), x)


@op("ThresholdedRelu")
def thresholded_relu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: select(a > alpha, a, 0), x)


@op("Elu")
def elu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: select(a < 0, a.apply(Op.EXPM1) * alpha, a), x)


@op("Celu")
def celu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: select(a < 0, (a / alpha).apply(Op.EXPM1) * alpha, a), x)


@op("Selu")
def selu(
    g: Graph, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return elementwise(g, lambda a: select(a > 0, a, a.apply(Op.EXPM1) * alpha) * gamma, x)


@op("Shrink")
def shrink(g: Graph, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    def shrunk(a: Expr) -> Expr:
        real = a if a.dtype in FLOATS else a.cast(F64)
        return select(real < -lambd, real + bias, select(real > lambd, real - bias, 0)).cast(
            a.dtype
        )

    return elementwise(g, shrunk, x)
