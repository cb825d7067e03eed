"""Ops that cut tensors, join them, or add borders."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import look_up, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import padding, slicing
from pliant.compiler.library.axes import axis_flags, spread_over_dims
from pliant.compiler.library.checks import check_rank, only_element
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import const

_BORDERS: dict[str, padding.Border | None] = {
    "constant": None,
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}


@op("Concat")
def concat(g: Graph, *parts: Value, axis: int) -> Value:
    """PyTorch lets a tensor of shape [0] stand in for one of any rank."""
    joined = [part for part in parts if part.shape != (0,)] or [parts[0]]
    return g.concat(joined, tensors.normal_axis(g, axis, joined[0].rank))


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
        lengths = slicing.chunk_lengths(size, count)
    g.same(len(lengths), count, "there are {0} lengths for {1} outputs")
    g.same(sizes.total(lengths), size, "the parts add up to {0}, but the axis has size {1}")
    return slicing.split(g, x, axis, lengths)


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
    return slicing.strided_slice(
        g,
        x,
        spread_over_dims(g, named, x.rank, "starts", firsts, 0),
        spread_over_dims(g, named, x.rank, "ends", g.integers(ends), slicing.END),
        spread_over_dims(g, named, x.rank, "steps", strides, 1),
    )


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
    border = look_up(g, "mode", mode, _BORDERS)
    amounts = g.integers(pads)
    named = range(x.rank) if axes is None else g.integers(axes)
    g.same(len(amounts), 2 * len(named), "there are {0} pads where {1} are needed")
    axis_flags(g, named, x.rank)
    before = spread_over_dims(g, named, x.rank, "pads", amounts[: len(named)], 0)
    after = spread_over_dims(g, named, x.rank, "pads", amounts[len(named) :], 0)
    shape = padding.padded_shape(g, x, before, after)
    if border is not None:
        return padding.pad_repeating(g, x, shape, before, after, border)
    if constant_value is None or constant_value.size == 0:
        fill = const(0, x.dtype)
    else:
        fill = only_element(g, constant_value, "constant_value")
    return padding.pad_constant(g, x, shape, before, fill)


@op("CenterCropPad")
def center_crop_pad(
    g: Graph, x: Value, shape: Value, *, axes: Sequence[int] | None = None
) -> Value:
    named = range(x.rank) if axes is None else axes
    wanted = spread_over_dims(g, named, x.rank, "sizes", [g.dim(n) for n in g.integers(shape)], 0)
    new = [
        n if flag else own for flag, n, own in zip(axis_flags(g, named, x.rank), wanted, x.shape)
    ]
    return padding.center_crop_or_pad(g, x, new)


@op("Trilu")
def trilu(g: Graph, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    if x.rank < 2:
        raise g.error(f"the input must have rank 2 or more, but is {x.type_text}")
    diagonal = const(0, I64) if k is None else only_element(g, k, "k")

    return slicing.triangle(g, x, diagonal, bool(upper))


@op("ReverseSequence")
def reverse_sequence(
    g: Graph, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    one_of(g, "(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    tensors.normal_axis(g, 1, x.rank)
    check_rank(g, "sequence_lens", lengths, 1)
    return slicing.reverse_prefixes(g, x, lengths, batch_axis, time_axis)
