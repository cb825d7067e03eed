"""Reading between the pixels of an image: the filters, and tables of what they read."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32, F64, FLOATS, I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, maximum, minimum, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_FAR = 2.0**60  # Beyond any index, and safe to convert to int64.


def tent(distance: Expr) -> Expr:
    """The filter of linear interpolation."""
    return maximum(1 - abs(distance), 0)


def cubic(distance: Expr, a: float = -0.75) -> Expr:
    """Keys' cubic convolution."""
    d = abs(distance)
    near, far = (d - 1) * ((d * (a + 2) - 1) * d - 1), (d - 1) * (d - 2) * (d - 2) * a
    return select(d >= 2, 0, select(d <= 1, near, far))


def neighbour(position: Expr, tap: Size, radius: Size) -> Expr:
    """One of the `2 * radius` pixels around a position."""
    return position.apply(Op.FLOOR) + scalar(tap - radius + 1, position.dtype)


def is_inside(position: Expr, length: Size) -> Expr:
    return (position >= 0) & (position <= scalar(length - 1, position.dtype))


def clamped(position: Expr, last: Size) -> Expr:
    """A position as an integer in [0, last], even if it is infinite or NaN."""
    return minimum(select(position > 0, minimum(position, _FAR), 0).cast(I64), scalar(last))


def require_pixels(g: Graph, length: Size, results: Size) -> None:
    text = "an empty axis of the input cannot be interpolated"
    g.require(sizes.non_negative(length - 1) | sizes.is_zero(results), text)


def working_type(dtype: DType) -> DType:
    """The float type in which pixels of `dtype` are interpolated."""
    return F64 if dtype == F64 or (dtype not in FLOATS and dtype.itemsize >= 4) else F32


def rounded_to(g: Graph, y: Value, dtype: DType) -> Value:
    """Convert interpolated pixels back to `dtype`. Integers round to nearest, and saturate."""
    if dtype in FLOATS:
        return tensors.cast(g, y, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # As a float, the largest 64-bit integer would round up and out of range.
    top = np.nextafter(high, 0) if dtype.itemsize == 8 else high
    return g.compute(
        y.shape, lambda *i: minimum(maximum(y[i].apply(Op.RINT), low), top).cast(dtype)
    )


@dataclass(frozen=True)
class Taps:
    """The pixels that each result reads along one axis of an image, and their weights.

    The last axis of both tables runs over the taps of one result.
    """

    indices: Value
    weights: Value

    @staticmethod
    def tabulate(
        g: Graph, shape: Sequence[Size], length: Size, tap: Callable[..., tuple[Expr, Expr]]
    ) -> Taps:
        """`tap` gives a pixel and its weight. The border stands in for a pixel outside."""
        require_pixels(g, length, sizes.product(shape))
        indices = g.compute(shape, lambda *i: clamped(tap(*i)[0], length - 1))
        return Taps(indices, g.compute(shape, lambda *i: tap(*i)[1]))


def weighted(pixel: Expr, weight: Expr) -> Expr:
    """pixel * weight, except that a weight of 0 gives 0 even for an infinite pixel."""
    return select(weight.eq(0), 0, pixel * weight.cast(pixel.dtype))


def blend(x: Value, leading: Sequence[Size], axes: Sequence[Taps], at: Sequence[Size]) -> Expr:
    """Interpolate on the trailing axes of `x`, with the entry `at` of each axis's tables."""

    def term(choice: Sequence[int]) -> Expr:
        pixel = x[*leading, *(taps.indices[*at, t].as_index() for taps, t in zip(axes, choice))]
        weight = functools.reduce(operator.mul, (a.weights[*at, t] for a, t in zip(axes, choice)))
        return weighted(pixel, weight)

    counts = (range(estimate(taps.weights.shape[-1])) for taps in axes)
    return functools.reduce(operator.add, map(term, itertools.product(*counts)))
