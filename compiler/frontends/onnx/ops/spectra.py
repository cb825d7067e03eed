"""Fourier transforms of any length, and the mel filter bank."""

from __future__ import annotations

import math
from collections.abc import Callable

from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped
from pliant.compiler.frontends.onnx.ops.casts import element_type
from pliant.compiler.frontends.onnx.ops.operands import checked_axis, entry, only_element
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F64, STRING, DType, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, const, guard, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size


def _parts(array: Tensor, *index: Size) -> tuple[Expr, Expr]:
    return array[*index, 0], array[*index, 1]


def _times(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _transform(code: RoutineBuilder, work: Tensor, roots: Value) -> Size:
    """Stockham's FFT of `work[0]`, a pass for each prime factor. Gives the row with the result."""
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
            turned = _times((a[0] - b[0], a[1] - b[1]), _parts(roots, s * j))
            first, second = (_parts(work, target, q + s * (2 * j + u)) for u in (0, 1))
            code.emit(Store((*first, *second), (a[0] + b[0], a[1] + b[1], *turned)))
        with code.otherwise(), code.loops((m, p, s)) as (j, u, q):
            total = code.variable(const(0, F64)), code.variable(const(0, F64))
            root = code.variable(u * s * j)
            with code.loop(p) as r:
                term = _times(
                    _parts(work, source, q + s * (j + m * r)), _parts(roots, root.as_index())
                )
                further = root + scalar(u * s * m)
                wrapped = select(further < scalar(n), further, further - scalar(n))
                code.emit(Store((*total, root), (total[0] + term[0], total[1] + term[1], wrapped)))
            code.emit(Store(_parts(work, target, q + s * (p * j + u)), total))
        code.set(stride, stride * radix)
        code.set(side, 1 - side)
    return source


def _fourier(
    g: Graph,
    sample: Callable[[Size, Size, Size], tuple[Expr, Expr]],
    n: Size,
    shape: Shape,
    dtype: DType,
    inverse: bool = False,
) -> Value:
    """Transform `sample(outer, i, inner)` over i < n. `shape` is [outer, bins, inner, parts]."""
    g.require(sizes.non_negative(n - 1), "the transform has a length of {0}", n)

    def root(i: Size, part: Size) -> Expr:
        angle = scalar(i, F64) * (math.tau if inverse else -math.tau) / scalar(n, F64)
        return select(sizes.is_zero(part), angle.apply(Op.COS), angle.apply(Op.SIN))

    roots = g.compute((n, 2), root)
    with g.routine([(widened(dtype), shape)], (shape[0], shape[2])) as code:
        outer, inner = code.indices
        work = code.scratch(F64, (2, n, 2))
        with code.loop(n) as i:
            code.emit(Store(_parts(work, 0, i), sample(outer, i, inner)))
        row = _transform(code, work, roots)
        with code.loops((shape[1], shape[3])) as (i, part):
            result = work[row, i, part] / scalar(n, F64) if inverse else work[row, i, part]
            code.set(code.outputs[0][outer, i, inner, part], result.cast(widened(dtype)))
    return tensors.cast(g, code.outputs[0], dtype)


def _as_complex(g: Graph, x: Value) -> Callable[..., tuple[Expr, Expr]]:
    parts, wide = x.shape[-1], tensors.widen(g, x)
    text = "the last axis must be 1 for real numbers or 2 for complex ones, but is {0}"
    g.require(sizes.in_range(parts - 1, 2), text, parts)
    return lambda *i: (
        wide[*i, 0].cast(F64),
        select(sizes.equal(parts, 2), wide[*i, parts - 1].cast(F64), 0),
    )


@op("DFT")
def dft(
    g: Graph,
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    if x.rank < 2:
        raise g.error(f"the input is {x.type_text}, but needs an axis for the signal and its parts")
    usual = 1 if opset < 20 else -2
    dim = checked_axis(g, usual if axis is None else g.integer(axis), x.rank)
    g.require(dim < x.rank - 1, "the last axis holds the parts of a number, and is no signal")
    signal, length = x.shape[:-1], entry(x.shape, dim)
    outer = sizes.product(sizes.choose(dim > i, size, 1) for i, size in enumerate(signal))
    inner = sizes.product(sizes.choose(dim < i, size, 1) for i, size in enumerate(signal))
    read = _as_complex(g, tensors.reshape(g, x, (outer, length, inner, x.shape[-1])))
    gives_real = bool(inverse and onesided)
    natural = 2 * (length - 1) if gives_real else length
    n = g.dim(natural if dft_length is None else g.integer(dft_length))

    def sample(before: Size, i: Size, after: Size) -> tuple[Expr, Expr]:
        is_mirrored = gives_real and 2 * i > n
        source = sizes.choose(is_mirrored, n - i, i)
        real, imaginary = (guard(source < length, part, 0) for part in read(before, source, after))
        return real, select(is_mirrored, -imaginary, imaginary)

    bins, parts = n // 2 + 1 if onesided and not inverse else n, 2 - gives_real
    y = _fourier(g, sample, n, (outer, bins, inner, parts), x.dtype, bool(inverse))
    shape = [sizes.choose(sizes.equal(dim, i), bins, size) for i, size in enumerate(signal)]
    return tensors.reshape(g, y, (*shape, parts))


@op("STFT")
def stft(
    g: Graph,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if signal.rank == 2:  # As PyTorch writes a real signal.
        signal = tensors.reshape(g, signal, (*signal.shape, 1))
    batch, length, _ = shape_of(g, "signal", signal, 3)
    read, step = _as_complex(g, signal), g.integer(frame_step)
    g.require(step > 0, "frame_step is {0}, but must be positive", step)
    natural = length if window is None else window.size
    n = natural if frame_length is None else g.dim(g.integer(frame_length))
    window = tensors.full(g, [n], 1, signal.dtype) if window is None else window
    weights = tensors.widen(g, shaped(g, "window", window, [n]))
    g.require(length >= n, "the signal has {0} samples, too few for a frame of {1}", length, n)
    frames = sizes.floordiv(sizes.maximum(length - n, 0), step) + 1

    def sample(b: Size, i: Size, frame: Size) -> tuple[Expr, Expr]:
        real, imaginary = read(b, frame * step + i)
        return real * weights[i].cast(F64), imaginary * weights[i].cast(F64)

    y = _fourier(g, sample, n, (batch, n // 2 + 1 if onesided else n, frames, 2), signal.dtype)
    return tensors.transpose(g, y, (0, 2, 1, 3))


@op("MelWeightMatrix")
def mel_weight_matrix(
    g: Graph,
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge: Value,
    upper_edge: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    bands, n = g.dim(g.integer(num_mel_bins)), g.dim(g.integer(dft_length))
    rate = only_element(g, sample_rate, "sample_rate").cast(F64)
    low, high = (
        (only_element(g, tensors.widen(g, edge), name).cast(F64) / 700).apply(Op.LOG1P)
        for edge, name in ((lower_edge, "lower_edge_hertz"), (upper_edge, "upper_edge_hertz"))
    )

    def edge(i: Size) -> Expr:
        hertz = (low + (high - low) * scalar(i, F64) / scalar(bands + 2, F64)).apply(Op.EXPM1) * 700
        return (hertz * scalar(n + 1, F64) / rate).apply(Op.FLOOR)

    edges = g.compute([bands + 2], edge)

    def weight(row: Size, band: Size) -> Expr:
        at, (left, peak, right) = scalar(row, F64), (edges[band + i] for i in range(3))
        slope = select(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
        return select(at.eq(peak), 1, select((at > left) & (at < right), slope, 0))

    if (dtype := element_type(g, output_datatype)) == STRING:
        raise g.error("output_datatype must be a type of number, not string")
    return tensors.cast(g, g.compute((n // 2 + 1, bands), weight), dtype)
