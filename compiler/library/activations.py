"""Activation functions, each on one element. `tensors.elementwise` applies one to a tensor."""

from __future__ import annotations

import math

from pliant.kernels.base.dtypes import F64, FLOATS
from pliant.kernels.ir.expr import Expr, Operand, fma, maximum, minimum, select
from pliant.kernels.ir.operators import Op


def relu(x: Expr) -> Expr:
    return maximum(x, 0)


def leaky_relu(x: Expr, alpha: Operand) -> Expr:
    return select(x < 0, x * alpha, x)


def thresholded_relu(x: Expr, alpha: float) -> Expr:
    return select(x > alpha, x, 0)


def elu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, x.apply(Op.EXPM1) * alpha, x)


def celu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, (x / alpha).apply(Op.EXPM1) * alpha, x)


def selu(x: Expr, alpha: float, gamma: float) -> Expr:
    return select(x > 0, x, x.apply(Op.EXPM1) * alpha) * gamma


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + (-x).apply(Op.EXP))


def hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return minimum(maximum(x * alpha + beta, 0), 1)


def softplus(x: Expr) -> Expr:
    """log(1 + e^x), arranged so that a large x cannot overflow."""
    return maximum(x, 0) + (-abs(x)).apply(Op.EXP).apply(Op.LOG1P)


def scaled_softplus(x: Expr, alpha: float, beta: float) -> Expr:
    return softplus(x * beta) * alpha


def scaled_tanh(x: Expr, alpha: float, beta: float) -> Expr:
    return (x * beta).apply(Op.TANH) * alpha


def softsign(x: Expr) -> Expr:
    return x / (1 + abs(x))


def mish(x: Expr) -> Expr:
    return x * softplus(x).apply(Op.TANH)


def swish(x: Expr, alpha: float = 1) -> Expr:
    return x / (1 + (x * -alpha).apply(Op.EXP))


def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


def exact_gelu(x: Expr) -> Expr:
    return x * fma((x * math.sqrt(0.5)).apply(Op.ERF), 0.5, 0.5)


def tanh_gelu(x: Expr) -> Expr:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for a negative u."""
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + (x * fma(x * x, 0.044715 * scale, scale)).apply(Op.EXP))


def shrink(x: Expr, threshold: float, bias: float) -> Expr:
    """0 within `threshold` of 0. Any other number moves toward 0 by `bias`."""
    real = x if x.dtype in FLOATS else x.cast(F64)
    shrunk = select(real < -threshold, real + bias, select(real > threshold, real - bias, 0))
    return shrunk.cast(x.dtype)
