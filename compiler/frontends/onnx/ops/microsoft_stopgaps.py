"""The ops of ONNX Runtime that exporters write where an opset of ONNX has none for the job."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops import generators, sampling, slicing
from pliant.compiler.frontends.onnx.ops.attributes import Ints, look_up, one_of
from pliant.compiler.frontends.onnx.ops.convolution import conv_transpose
from pliant.compiler.frontends.onnx.ops.gather import gather_nd
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.frontends.onnx.ops.strings import hashed
from pliant.compiler.frontends.onnx.ops.windows import same_padding
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import linalg, selection, shapes
from pliant.compiler.library.checks import check_indices, check_rank, check_shape
from pliant.compiler.library.crops import crop_and_resize
from pliant.compiler.library.hashing import murmur3
from pliant.compiler.library.windows import unfold
from pliant.kernels.base.dtypes import I32, STRING, U32
from pliant.kernels.ir.operators import Op


@microsoft_op("Inverse")
def inverse(g: Graph, x: Value) -> Value:
    return linalg.inverse(g, x)


@microsoft_op("CDist")
def distances(g: Graph, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    one_of(g, "metric", metric, "euclidean", "sqeuclidean")
    check_rank(g, "A", a, 2)
    check_rank(g, "B", b, 2)
    y = linalg.squared_distances(g, tensors.widen(g, a), tensors.widen(g, b))
    if metric == "euclidean":
        y = tensors.elementwise(g, lambda v: v.apply(Op.SQRT), y)
    return tensors.cast(g, y, a.dtype)


@microsoft_op("MatMulInteger16")
def matmul_integer16(g: Graph, a: Value, b: Value) -> Value:
    return linalg.matmul(g, a, b, U32 if a.dtype.kind == b.dtype.kind == "u" else I32)


@microsoft_op("GridSample")
def grid_sample(
    g: Graph,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Value:
    return sampling.grid_sample(
        g, x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode
    )


@microsoft_op("CropAndResize")
def crop_and_resize_(
    g: Graph,
    x: Value,
    rois: Value,
    batch_indices: Value,
    crop_size: Value,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Value:
    radius = look_up(g, "mode", mode.lower(), {"nearest": 0, "bilinear": 1})
    batch = check_rank(g, "X", x, 4)[0]
    (regions,) = check_rank(g, "batch_indices", batch_indices, 1)
    images = check_indices(g, "batch_indices", batch_indices, batch)
    counts = [*map(g.dim, g.integers(check_shape(g, "crop_size", crop_size, [2])))]
    wide, boxes = tensors.widen(g, x), tensors.widen(g, check_shape(g, "rois", rois, (regions, 4)))
    y = crop_and_resize(g, wide, boxes, images, counts, radius, extrapolation_value)
    return tensors.cast(g, y, x.dtype)


@microsoft_op("ConvTransposeWithDynamicPads")
def conv_transpose_with_dynamic_pads(
    g: Graph,
    x: Value,
    w: Value,
    pads: Value | None = None,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    strides: Ints = None,
) -> Value:
    y = conv_transpose(
        g,
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        output_padding=output_padding,
        strides=strides,
    )
    if pads is None or same_padding(g, auto_pad):
        return y
    rank = x.rank - 2
    amounts = g.integers(check_shape(g, "Pads", pads, [2 * rank]))
    amounts = [g.dim(amount, "Pads holds {0}, but must not be negative") for amount in amounts]
    for axis, before, after in zip(range(2, x.rank), amounts, amounts[rank:]):
        text = f"the result would have {{0}} on axis {axis}"
        y = tensors.narrow(g, y, axis, before, g.dim(y.shape[axis] - before - after, text))
    return y


@microsoft_op("Range")
def range_(g: Graph, start: Value, limit: Value, delta: Value | None = None) -> Value:
    step = g.constant(1, start.dtype) if delta is None else delta
    return generators.range_(g, start, limit, step)


@microsoft_op("Trilu")
def trilu(g: Graph, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return slicing.trilu(g, x, k, upper=upper)


@microsoft_op("Pad")
def pad(
    g: Graph, x: Value, pads: Value, value: Value | None = None, *, mode: str = "constant"
) -> Value:
    """`pads` may also be a matrix of one row."""
    return slicing.pad(g, x, tensors.reshape(g, pads, [2 * x.rank]), value, mode=mode)


@microsoft_op("GatherND")
def gather_nd_(g: Graph, x: Value, indices: Value) -> Value:
    return gather_nd(g, x, indices)


@microsoft_op("ExpandDims")
def expand_dims(g: Graph, x: Value, axis: Value) -> Value:
    return shapes.unsqueeze(g, x, [g.integer(axis)])


@microsoft_op("UnfoldTensor")
def unfold_tensor(g: Graph, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    return unfold(g, x, tensors.normal_axis(g, dim, x.rank), size, step)


@microsoft_op("Unique")
def unique(g: Graph, x: Value) -> list[Value]:
    check_rank(g, "the input", x, 1)
    values, _, places, counts = selection.unique(g, x, 0, False)
    return [values, places, counts]


@microsoft_op("MurmurHash3")
def murmur_hash3(g: Graph, x: Value, *, positive: int = 1, seed: int = 0) -> Value:
    if x.dtype == STRING:
        hashes = hashed(g, x, seed)
    else:
        hashes = g.compute(x.shape, lambda *i: murmur3(x[i], seed))
    return hashes if positive == 1 else tensors.cast(g, hashes, I32)
