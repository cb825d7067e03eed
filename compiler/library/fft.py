"""Fourier transforms of any length. The last axis of a signal holds real and imaginary parts.

That axis has size 1 for real numbers. A `onesided` spectrum leaves out the negative frequencies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.axes import size_at
from pliant.kernels.base.dtypes import F64, I64, DType, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, const, guard, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

# Reads the real and the imaginary part at an index, as float64.
ComplexReader: TypeAlias = Callable[..., tuple[Expr, Expr]]
# A pass takes time in step with its radix. Beyond this, three longer transforms cost less.
_LARGEST_RADIX = 31


def complex_reader(g: Graph, x: Value) -> ComplexReader:
    parts, wide = x.shape[-1], tensors.widen(g, x)
    text = "the last axis must be 1 for real numbers or 2 for complex ones, but is {0}"
    g.require(sizes.in_range(parts - 1, 2), text, parts)
    return lambda *i: (
        wide[*i, 0].cast(F64),
        select(sizes.equal(parts, 2), wide[*i, parts - 1].cast(F64), 0),
    )


def dft(
    g: Graph, x: Value, dim: Size, points: Value | None, inverse: bool, onesided: bool
) -> Value:
    """Transform along `dim`, which is first cut or padded with zeros to `points`, if that is given.

    The inverse of a `onesided` spectrum is real.
    """
    g.require(dim < x.rank - 1, "the last axis holds the parts of a number, and is no signal")
    signal, length = x.shape[:-1], size_at(x.shape, dim)
    outer = sizes.product(sizes.choose(dim > i, size, 1) for i, size in enumerate(signal))
    inner = sizes.product(sizes.choose(dim < i, size, 1) for i, size in enumerate(signal))
    read = complex_reader(g, tensors.reshape(g, x, (outer, length, inner, x.shape[-1])))
    gives_real = inverse and onesided
    natural = 2 * (length - 1) if gives_real else length
    n = g.dim(natural if points is None else g.integer(points))

    def sample(before: Size, i: Size, after: Size) -> tuple[Expr, Expr]:
        is_mirrored = gives_real and 2 * i > n
        source = sizes.choose(is_mirrored, n - i, i)
        real, imaginary = (guard(source < length, part, 0) for part in read(before, source, after))
        return real, select(is_mirrored, -imaginary, imaginary)

    bins, parts = n // 2 + 1 if onesided and not inverse else n, 2 - gives_real
    y = _fourier(g, sample, n, (outer, bins, inner, parts), x.dtype, inverse)
    shape = [sizes.choose(sizes.equal(dim, i), bins, size) for i, size in enumerate(signal)]
    return tensors.reshape(g, y, (*shape, parts))


def stft(
    g: Graph,
    read: ComplexReader,
    batch: Size,
    length: Size,
    window: Value,
    step: Size,
    onesided: bool,
    dtype: DType,
) -> Value:
    """[batch, frame, bin, 2], from frames of the signal `read(batch, i)` that lie `step` apart."""
    n, weights = window.shape[0], tensors.widen(g, window)
    g.require(length >= n, "the signal has {0} samples, too few for a frame of {1}", length, n)
    frames = sizes.floordiv(sizes.maximum(length - n, 0), step) + 1

    def sample(b: Size, i: Size, frame: Size) -> tuple[Expr, Expr]:
        real, imaginary = read(b, frame * step + i)
        return real * weights[i].cast(F64), imaginary * weights[i].cast(F64)

    y = _fourier(g, sample, n, (batch, n // 2 + 1 if onesided else n, frames, 2), dtype)
    return tensors.transpose(g, y, (0, 2, 1, 3))


def _fourier(
    g: Graph,
    sample: ComplexReader,
    n: Size,
    shape: Shape,
    dtype: DType,
    inverse: bool = False,
) -> Value:
    """Transform `sample(outer, i, inner)` over i < n. `shape` is [outer, bins, inner, parts]."""
    g.require(sizes.non_negative(n - 1), "the transform has a length of {0}", n)
    largest, padded = _plan(g, n)
    (y,) = control.branch(
        g,
        largest > _LARGEST_RADIX,
        lambda: [_bluestein(g, sample, n, padded, shape, widened(dtype), inverse)],
        lambda: [_by_factors(g, sample, n, shape, widened(dtype), inverse)],
    )
    return tensors.cast(g, y, dtype)


def _plan(g: Graph, n: Size) -> tuple[Size, Size]:
    """What is left of n without its small factors, and a power of two that is at least 2n - 1."""
    if isinstance(n, int):
        small = math.factorial(_LARGEST_RADIX) ** n.bit_length()
        return n // math.gcd(n, small), 1 << (2 * n - 2).bit_length()
    with g.routine([(I64, [2])]) as code:
        rest, power = code.outputs[0][0], code.outputs[0][1]
        code.emit(Store((rest, power), (scalar(sizes.maximum(n, 1)), scalar(1))))
        with code.loop(_LARGEST_RADIX - 1) as factor:
            with code.while_((rest % scalar(factor + 2)).eq(0)):
                code.set(rest, rest / scalar(factor + 2))
        with code.while_((power < scalar(2 * n - 1)) & (power < 1 << 62)):
            code.set(power, power * 2)
    rest_size, padded = g.integers(code.outputs[0])
    return rest_size, sizes.maximum(padded, 1)


def _bluestein(
    g: Graph,
    sample: ComplexReader,
    n: Size,
    padded: Size,
    shape: Shape,
    dtype: DType,
    inverse: bool,
) -> Value:
    """The transform as a convolution with a chirp, for which any longer length will do."""

    def turn(i: Size, part: Size) -> Expr:
        square = scalar(i) * scalar(i) % scalar(sizes.maximum(2 * n, 1))
        return _on_circle(square.cast(F64) / scalar(2 * n, F64), part, inverse)

    chirp, (outer, _, inner, _) = g.compute((n, 2), turn), shape

    def chirped(before: Size, i: Size, after: Size) -> tuple[Expr, Expr]:
        real, imaginary = _complex_product(sample(before, i, after), _parts(chirp, i))
        return guard(i < n, real, 0), guard(i < n, imaginary, 0)

    def mirrored(_: Size, i: Size, __: Size) -> tuple[Expr, Expr]:
        real, imaginary = _parts(chirp, distance := sizes.minimum(i, padded - i))
        return guard(distance < n, real, 0), guard(distance < n, -imaginary, 0)

    whole = (outer, padded, inner, 2)
    signal = _by_factors(g, chirped, padded, whole, F64)
    filter_ = _by_factors(g, mirrored, padded, (1, padded, 1, 2), F64)

    def conjugate_product(before: Size, i: Size, after: Size) -> tuple[Expr, Expr]:
        real, imaginary = _complex_product(
            _parts(signal, before, i, after), _parts(filter_, 0, i, 0)
        )
        return real, -imaginary

    # Transforming the conjugate gives the conjugate of the inverse, from the same roots.
    convolved = _by_factors(g, conjugate_product, padded, whole, F64)

    def element(before: Size, i: Size, after: Size, part: Size) -> Expr:
        real, imaginary = _parts(convolved, before, i, after)
        result = select(
            sizes.is_zero(part), *_complex_product((real, -imaginary), _parts(chirp, i))
        )
        return (result / scalar(padded, F64) / scalar(n if inverse else 1, F64)).cast(dtype)

    return g.compute(shape, element)


def _on_circle(turns: Expr, part: Size, inverse: bool) -> Expr:
    angle = turns * (math.tau if inverse else -math.tau)
    return select(sizes.is_zero(part), angle.apply(Op.COS), angle.apply(Op.SIN))


def _by_factors(
    g: Graph, sample: ComplexReader, n: Size, shape: Shape, dtype: DType, inverse: bool = False
) -> Value:
    roots = g.compute(
        (n, 2), lambda i, part: _on_circle(scalar(i, F64) / scalar(n, F64), part, inverse)
    )
    with g.routine([(dtype, shape)], (shape[0], shape[2])) as code:
        outer, inner = code.indices
        work = code.scratch(F64, (2, n, 2))
        with code.loop(n) as i:
            code.emit(Store(_parts(work, 0, i), sample(outer, i, inner)))
        row = _stockham(code, work, roots)
        with code.loops((shape[1], shape[3])) as (i, part):
            result = work[row, i, part] / scalar(n, F64) if inverse else work[row, i, part]
            code.set(code.outputs[0][outer, i, inner, part], result.cast(dtype))
    return code.outputs[0]


def _stockham(code: RoutineBuilder, work: Tensor, roots: Value) -> Size:
    """Stockham's FFT of `work[0]`, with a pass for each prime factor of its length.

    Passes alternate between the two rows of `work`. Returns the row that holds the result.
    """
    n = roots.shape[0]
    side, stride, rest = code.variable(0), code.variable(1), code.variable(n)
    source, target = side.as_index(), 1 - side.as_index()
    radix = code.variable(2)
    with code.while_(rest > 1):
        with code.while_((rest % radix).ne(0)):
            code.set(radix, radix + 1)
        code.set(rest, rest / radix)
        p, m, s = radix.as_index(), rest.as_index(), stride.as_index()
        with code.when(radix.eq(2)), code.loops((m, s)) as (j, q):
            a, b = _parts(work, source, q + s * j), _parts(work, source, q + s * (j + m))
            twiddled = _complex_product((a[0] - b[0], a[1] - b[1]), _parts(roots, s * j))
            first, second = (_parts(work, target, q + s * (2 * j + u)) for u in (0, 1))
            code.emit(Store((*first, *second), (a[0] + b[0], a[1] + b[1], *twiddled)))
        with code.otherwise(), code.loops((m, p, s)) as (j, u, q):
            total = code.variable(const(0, F64)), code.variable(const(0, F64))
            root = code.variable(u * s * j)
            with code.loop(p) as r:
                term = _complex_product(
                    _parts(work, source, q + s * (j + m * r)), _parts(roots, root.as_index())
                )
                further = root + scalar(u * s * m)
                wrapped = select(further < scalar(n), further, further - scalar(n))
                code.emit(Store((*total, root), (total[0] + term[0], total[1] + term[1], wrapped)))
            code.emit(Store(_parts(work, target, q + s * (p * j + u)), total))
        code.set(stride, stride * radix)
        code.set(side, 1 - side)
    return source


def _parts(array: Tensor, *index: Size) -> tuple[Expr, Expr]:
    return array[*index, 0], array[*index, 1]


def _complex_product(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
