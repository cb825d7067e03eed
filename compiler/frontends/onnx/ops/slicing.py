"""Ops that cut tensors, join them, or add borders."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from pliant.compiler.frontends.onnx.ops._checks import shape_of
from pliant.compiler.frontends.onnx.ops.operands import axis_flags, one_of, only_element, per_axis
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, fail, guard, scalar, select
from pliant.kernels.ir.sizes import Size, Sym

_FAR = 10**9  # Exporters write "to the end" as one large number or another.
_BEYOND_ANY_SIZE = 1 << 62


@op("Concat")
def concat(g: Graph, *parts: Value, axis: int) -> Value:
    return g.concat(parts, tensors.normal_axis(g, axis, parts[0].rank))


@op("Split")
def split(
    g: Graph,
    x: Value,
    split: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: Sequence[bool],
) -> list[Value]:
    axis = tensors.normal_axis(g, axis, x.rank)
    size, count = x.shape[axis], len(outputs)
    if split is not None and split.size != 0:
        lengths = [g.dim(length) for length in g.integers(split)]
    elif num_outputs is None:
        lengths = [size // count] * count
    else:
        g.require(num_outputs > 0, "num_outputs must be positive, but is {0}", num_outputs)
        g.same(num_outputs, count, "num_outputs is {0}, but the node has {1} outputs")
        most = sizes.ceildiv(size, count)
        ends = [sizes.minimum(most * part, size) for part in range(count)] + [size]
        lengths = [sizes.maximum(end - start, 0) for start, end in pairwise(ends)]
    g.same(len(lengths), count, "there are {0} lengths for {1} outputs")
    g.same(sizes.total(lengths), size, "the parts add up to {0}, but the axis has size {1}")
    parts: list[Value] = []
    start: Size = 0
    for length in lengths:
        parts.append(tensors.narrow(g, x, axis, start, length))
        start += length
    return parts


@op("Slice")
def slice_(
    g: Graph,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts = g.integers(starts)
    named = range(len(firsts)) if axes is None else g.integers(axes)
    strides = [1] * len(named) if steps is None else g.integers(steps)
    axis_flags(g, named, x.rank)
    cuts = [
        _cut(g, size, start, end, step)
        for size, start, end, step in zip(
            x.shape,
            per_axis(g, named, x.rank, "starts", firsts, 0),
            per_axis(g, named, x.rank, "ends", g.integers(ends), _BEYOND_ANY_SIZE),
            per_axis(g, named, x.rank, "steps", strides, 1),
        )
    ]
    return g.compute(
        [length for _, length, _ in cuts],
        lambda *i: x[[first + a * step for a, (first, _, step) in zip(i, cuts)]],
    )


def _cut(g: Graph, size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size, Size]:
    """The first index, the length and the step of a slice on one axis."""
    g.require(sizes.is_zero(sizes.is_zero(step)), "a step must not be 0")

    def clamped(bound: Size, low: int, high: Size) -> Size:
        if isinstance(size, Sym) and not isinstance(bound, Sym) and abs(bound) >= _FAR:
            if abs(bound) < _BEYOND_ANY_SIZE:
                text = f"a bound of {bound} was taken to mean the end, but the axis has size {{0}}"
                g.require(size <= abs(bound), text, size)
            return high if bound > 0 else sizes.minimum(low, high)
        from_end = sizes.maximum(sizes.minimum(bound, 0) + size, low)
        return sizes.minimum(sizes.choose(bound >= 0, bound, from_end), high)

    if isinstance(step, Sym) or abs(step) >= _FAR:  # So that no index overflows.
        step = sizes.maximum(sizes.minimum(step, size + 1), -size - 1)
    forward = step >= 0
    up, down = clamped(start, 0, size), clamped(start, 0, size - 1)
    span = sizes.choose(forward, clamped(end, 0, size) - up, down - clamped(end, -1, size - 1))
    length = sizes.ceildiv(sizes.maximum(span, 0), sizes.maximum(step, -step))
    return g.settled(sizes.choose(forward, up, down)), sizes.maximum(g.settled(length), 0), step


@op("Pad")
def pad_by_attributes(
    g: Graph, x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Value:
    return pad(g, x, g.constant(pads, I64), g.constant(value, x.dtype), mode=mode)


@op("Pad", since=11)
def pad(
    g: Graph,
    x: Value,
    pads: Value,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    one_of(g, "mode", mode, "constant", "reflect", "edge", "wrap")
    amounts = g.integers(pads)
    named = range(x.rank) if axes is None else g.integers(axes)
    g.same(len(amounts), 2 * len(named), "there are {0} pads where {1} are needed")
    axis_flags(g, named, x.rank)
    before = per_axis(g, named, x.rank, "pads", amounts[: len(named)], 0)
    after = per_axis(g, named, x.rank, "pads", amounts[len(named) :], 0)
    text = "negative pads leave an axis with size {0}"
    shape = [g.dim(size + a + b, text) for size, a, b in zip(x.shape, before, after)]
    if mode == "constant":
        if constant_value is None or constant_value.size == 0:
            return _bordered(g, x, shape, before, const(0, x.dtype))
        return _bordered(g, x, shape, before, only_element(g, constant_value, "constant_value"))

    # Negative pads crop first, and the border repeats what is left.
    skipped = [sizes.maximum(-a, 0) for a in before]
    kept = [n - skip - sizes.maximum(-b, 0) for n, skip, b in zip(x.shape, skipped, after)]
    for size, wanted in zip(kept, shape):
        g.require((size > 0) | sizes.is_zero(wanted), f"cannot pad an empty axis in {mode} mode")

    def source(dim: int, index: Size) -> Size:
        at = index - sizes.maximum(before[dim], 0)
        return skipped[dim] + _repeated(mode, at, sizes.maximum(kept[dim], 0))

    def element(*i: Size) -> Expr:
        inside = sizes.product(
            sizes.in_range(index - sizes.maximum(a, 0), n) for index, a, n in zip(i, before, kept)
        )
        # Only the border pays for a division and a gather.
        direct = x[[index - a for index, a in zip(i, before)]]
        return guard(inside, direct, x[[source(dim, index) for dim, index in enumerate(i)]])

    return g.compute(shape, element)


def _repeated(mode: str, index: Size, size: Size) -> Size:
    """Which element shows at an index that may lie beyond either end."""
    if sizes.in_range(index, size) == 1:
        return index
    last = sizes.maximum(size - 1, 0)
    if mode == "edge":
        return sizes.minimum(sizes.maximum(index, 0), last)
    period = sizes.maximum(size if mode == "wrap" else 2 * last, 1)
    phase = index % period
    return phase if mode == "wrap" else sizes.minimum(phase, period - phase)


def _bordered(
    g: Graph, x: Value, shape: Sequence[Size], before: Sequence[Size], fill: Expr
) -> Value:
    def element(*i: Size) -> Expr:
        source = [index - offset for index, offset in zip(i, before)]
        return guard(sizes.product(map(sizes.in_range, source, x.shape)), x[source], fill)

    return g.compute(shape, element)


@op("CenterCropPad")
def center_crop_pad(
    g: Graph, x: Value, shape: Value, *, axes: Sequence[int] | None = None
) -> Value:
    named = range(x.rank) if axes is None else axes
    wanted = per_axis(g, named, x.rank, "sizes", [g.dim(n) for n in g.integers(shape)], 0)
    new = [
        n if flag else own for flag, n, own in zip(axis_flags(g, named, x.rank), wanted, x.shape)
    ]
    before = [
        sizes.maximum(n - own, 0) // 2 - sizes.maximum(own - n, 0) // 2
        for n, own in zip(new, x.shape)
    ]
    return _bordered(g, x, new, before, const(0, x.dtype))


@op("Trilu")
def trilu(g: Graph, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    if x.rank < 2:
        raise g.error(f"the input must have rank 2 or more, but is {x.type_text}")
    diagonal = const(0, I64) if k is None else only_element(g, k, "k")

    def element(*i: Size) -> Expr:
        offset = scalar(i[-1] - i[-2])
        return select(offset >= diagonal if upper else offset <= diagonal, x[i], 0)

    return g.compute(x.shape, element)


@op("ReverseSequence")
def reverse_sequence(
    g: Graph, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    one_of(g, "(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    tensors.normal_axis(g, 1, x.rank)
    shape_of(g, "sequence_lens", lengths, 1)
    g.same(lengths.size, x.shape[batch_axis], "there are {0} lengths for a batch of {1}")
    steps = x.shape[time_axis]
    text = g.message("a sequence has length {0}, but there are {1} time steps")

    def element(*i: Size) -> Expr:
        length, time = lengths[i[batch_axis]], scalar(i[time_axis])
        source = select(time < length, length - 1 - time, time).as_index()
        fits = (length >= 0) & (length <= scalar(steps))
        error = fail(x.dtype, text, length.as_index(), steps)
        return guard(fits, x[tensors.replaced(i, time_axis, source)], error)

    return g.compute(x.shape, element)
