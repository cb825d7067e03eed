"""Normalisations. Variances are computed from centred values, so a large mean loses no precision.

Most norms are two steps: one of the functions that normalise a widened tensor, and then `affine`.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.checks import check_shape, per_channel
from pliant.compiler.library.reductions import mean_over, reduce_over
from pliant.kernels.base.dtypes import DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, reduce, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def standardize(
    g: Graph, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """Layer norm's first step. Also returns the mean and the inverse standard deviation."""
    centred, mean = subtract_mean(g, x, axes)
    unit, inverse = divide_by_rms(g, centred, axes, epsilon)
    return unit, mean, inverse


def divide_by_rms(g: Graph, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """RMS norm's first step. Also returns the inverse of the root mean square."""
    inverse = _inverse_root(g, mean_square(g, x, axes), epsilon)
    return elementwise(g, operator.mul, x, inverse), inverse


def standardize_groups(g: Graph, x: Value, width: Size, epsilon: float) -> Value:
    """Group norm's first step, over each group of `width` channels.

    Each channel is averaged by itself first, which suits both NCHW and NHWC.
    """

    def group_mean(terms: Value) -> Value:
        means = mean_over(g, terms, range(2, x.rank))

        def total(n: Size, c: Size, *at: Size) -> Expr:
            return reduce(Op.ADD, [width], lambda k: means[n, c // width * width + k, *at])

        totals = means if width == 1 else g.compute(means.shape, total)
        return elementwise(g, lambda v: v / scalar(width, x.dtype), totals)

    mean = group_mean(x)
    variance = group_mean(elementwise(g, lambda v, m: (v - m) * (v - m), x, mean))
    return elementwise(g, lambda v, m, s: (v - m) * s, x, mean, _inverse_root(g, variance, epsilon))


def affine(g: Graph, x: Value, scale: Value, bias: Value | None, dtype: DType) -> Value:
    """x * scale + bias, with broadcasting, converted to `dtype`."""
    y = elementwise(g, operator.mul, x, tensors.cast(g, scale, x.dtype))
    if bias is not None:
        y = elementwise(g, operator.add, y, tensors.cast(g, bias, x.dtype))
    return tensors.cast(g, y, dtype)


def per_group(g: Graph, name: str, given: Value, x: Value, groups: Size, width: Size) -> Value:
    """A parameter with one value for each group of channels, ready to broadcast against `x`."""
    values = check_shape(g, name, given, [groups])
    return per_channel(g, name, g.compute(x.shape[1:2], lambda c: values[c // width]), x)


def ungrouped(g: Graph, x: Value) -> tuple[Value, Size]:
    """Recognise a group norm that is spelled as an instance norm of `x`, a reshaped image.

    Returns that image and the channels in a group, or else `x` and 1. Normalising the image itself
    avoids the reshape, which would tie it to one layout.
    """
    image, groups = tensors.before_reshape(g, x), x.shape[1]
    if image.rank < 2 or image.shape[0] != x.shape[0] or not _divides(groups, image.shape[1]):
        image = x
    return image, 1 if image is x else image.shape[1] // groups


def batch_norm(
    g: Graph,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value | None,
    variance: Value,
    epsilon: float,
    dtype: DType,
) -> Value:
    """Fold the statistics into the scale and the bias. `mean` is None if `x` is centred."""
    scale = elementwise(g, operator.mul, scale, _inverse_root(g, variance, epsilon))
    if mean is not None:
        bias = elementwise(g, lambda b, m, s: b - m * s, bias, mean, scale)
    return affine(g, x, scale, bias, dtype)


def moving_average(g: Graph, old: Value, new: Value, momentum: float) -> Value:
    return elementwise(g, lambda a, b: a * momentum + b * (1 - momentum), old, new)


def mean_variance_norm(g: Graph, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Unlike in `standardize`, `epsilon` is added to the deviation and not to the variance."""
    centred, _ = subtract_mean(g, tensors.widen(g, x), axes)
    variance = mean_square(g, centred, axes)
    inverse = elementwise(g, lambda v: 1 / (v.apply(Op.SQRT) + epsilon), variance)
    return tensors.cast(g, elementwise(g, operator.mul, centred, inverse), x.dtype)


def lp_normalize(g: Graph, x: Value, axis: int, p: int) -> Value:
    """Divide by the L1 or the L2 norm along `axis`. Where the norm is 0, so is the result."""
    wide = tensors.widen(g, x)
    powers = elementwise(g, lambda v: abs(v) if p == 1 else v * v, wide)
    total = reduce_over(g, Op.ADD, powers, [axis])
    norm = elementwise(g, lambda v: v if p == 1 else v.apply(Op.SQRT), total)
    return tensors.cast(
        g, elementwise(g, lambda v, n: select(n.eq(0), 0, v / n), wide, norm), x.dtype
    )


def local_response_norm(
    g: Graph, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """x / (bias + alpha * m)^beta, where m is the mean square over `size` neighbouring channels."""
    wide = tensors.widen(g, x)

    def energy(n: Size, c: Size, *at: Size) -> Expr:
        def square(tap: Size) -> Expr:
            channel = c + tap - (size - 1) // 2
            element = wide[n, channel, *at]
            return guard(sizes.in_range(channel, x.shape[1]), element * element, 0)

        return reduce(Op.ADD, [size], square)

    def scaled(element: Expr, total: Expr) -> Expr:
        return element / (total * (alpha / size) + bias).apply(Op.POW, beta)

    return tensors.cast(g, elementwise(g, scaled, wide, g.compute(x.shape, energy)), x.dtype)


def subtract_mean(g: Graph, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Also returns the mean."""
    mean = mean_over(g, x, axes)
    return elementwise(g, operator.sub, x, mean), mean


def mean_square(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    return mean_over(g, elementwise(g, lambda v: v * v, x), axes)


def _inverse_root(g: Graph, x: Value, epsilon: float) -> Value:
    return elementwise(g, lambda v: 1 / (v + epsilon).apply(Op.SQRT), x)


def _divides(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int) and 0 < a <= b and b % a == 0
