"""Ops that move, pick or make elements."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from benchmarks.ops.case import GRID, Sketch, add, each
from benchmarks.zoo.graph import tensor


def _rgb(g: Sketch, dtype: type = np.uint8) -> str:
    return g.x(1, "n", "w640", 3, dtype=dtype, low=0, high=255)


add("Reshape", 100, lambda g: g.Reshape(g.x("n", 768), [-1, 12, 64]))
add("Flatten", 1, lambda g: g.Flatten(g.x("n", 64, 56, 56)))
add("Squeeze", 100, lambda g: g.Squeeze(g.x(1, "n", 768), [0]))
add("Unsqueeze", 100, lambda g: g.Unsqueeze(g.x("n", 768), [1]))
add("ms_ExpandDims", 100, lambda g: g.ms_ExpandDims(g.x("n", 768), np.int32(1)))
each("Shape Size", 100, lambda op, g: op(g.x("n", 768)))
add("ConstantOfShape", 100, lambda g: g.ConstantOfShape(g.Shape(g.x("n", 768))))
add(
    "ConstantFill",
    100,
    lambda g: g.ConstantFill(g.Shape(g.x("n", 768)), input_as_shape=1),
    opset=8,
    has_rival=False,
)
each("Range ms_Range", 10000, lambda op, g: op(0, g.Size(g.x("n")), 1))
add("EyeLike", 100, lambda g: g.EyeLike(g.x("n", 768)))
each("Trilu ms_Trilu", 1, lambda op, g: op(g.x("n", "h256", "w256")))
add("OneHot", 100, lambda g: g.OneHot(g.indices(1000, "n"), 1000, [0.0, 1.0]))
add("Expand", 100, lambda g: g.Expand(g.x("n", 1, 64), [1, 12, 64]))
add("Expand: last axis", 10000, lambda g: g.Expand(g.x("n", 1), [1, 3]))
add("Tile", 100, lambda g: g.Tile(g.x("n", 192), [2, 2]))
add("Tile: pairs", 10000, lambda g: g.Tile(g.x("n", 2), [1, 2]))

add("Transpose", 100, lambda g: g.Transpose(g.x("n", 768)))
add("Transpose: powers of two", 1, lambda g: g.Transpose(g.x("n", "h512", "w512"), perm=[0, 2, 1]))
add("Transpose: heads", 100, lambda g: g.Transpose(g.x(1, "n", 12, 64), perm=[0, 2, 1, 3]))
add("Transpose: to NHWC", 1, lambda g: g.Transpose(g.x("n", 64, "h56", "w56"), perm=[0, 2, 3, 1]))
add("Transpose: to NCHW", 1, lambda g: g.Transpose(g.x("n", "h64", "w64", 64), perm=[0, 3, 1, 2]))
add("Transpose: RGB to planes", 100, lambda g: g.Transpose(_rgb(g, np.float32), perm=[0, 3, 1, 2]))
add("Transpose: RGB bytes to planes", 100, lambda g: g.Transpose(_rgb(g), perm=[0, 3, 1, 2]))
add(
    "Transpose: planes to RGB",
    100,
    lambda g: g.Transpose(g.x(1, 3, "n", "w640"), perm=[0, 2, 3, 1]),
)
add("Transpose: bytes", 400, lambda g: g.Transpose(g.indices(256, "n", 768, dtype=np.uint8)))
add(
    "DepthToSpace", 1, lambda g: g.DepthToSpace(g.x("n", 64, "h56", "w56"), blocksize=2, mode="CRD")
)
add("SpaceToDepth", 1, lambda g: g.SpaceToDepth(g.x("n", 16, "h112", "w112"), blocksize=2))
add("ms_UnfoldTensor", 10000, lambda g: g.ms_UnfoldTensor(g.x(1, "n"), dim=1, size=400, step=160))

add("Concat", 100, lambda g: g.Concat(g.x("n", 768), g.x("n", 768), axis=0))
add(
    "Concat: channels",
    1,
    lambda g: g.Concat(g.x("n", 32, "h56", "w56"), g.x("n", 32, "h56", "w56"), axis=1),
)
add("Concat: pairs", 10000, lambda g: g.Concat(g.x("n", 2), g.x("n", 2), axis=1))
add("Concat: columns", 10000, lambda g: g.Concat(*(g.x("n", 1) for _ in range(3)), axis=1))
add(
    "ms_QLinearConcat",
    400,
    lambda g: g.ms_QLinearConcat(*GRID, *g.levels("n", 768), *g.levels("n", 768), axis=1),
)
add("Split", 100, lambda g: g.Split(g.x("n", 768), axis=1, num_outputs=3, outputs=3))
add("Split: pairs", 10000, lambda g: g.Split(g.x("n", 4), axis=1, num_outputs=2, outputs=2))
add("Slice", 100, lambda g: g.Slice(g.x("n", 768), [100], [700], [1]))
add(
    "Slice: every other",
    1,
    lambda g: g.Slice(g.x("n", 3, "h320", "w320"), [0, 0], [999, 999], [2, 3], [2, 2]),
)
add("Slice: reversed", 100, lambda g: g.Slice(g.x("n", 768), [-1], [-999], [1], [-1]))
add("Slice: RGB crop", 100, lambda g: g.Slice(_rgb(g), [16], [-16], [2]))
add("Slice: RGB to BGR", 100, lambda g: g.Slice(_rgb(g), [-1], [-9], [3], [-1]))
add("DynamicSlice", 100, lambda g: g.DynamicSlice(g.x("n", 768), [100], [700], [1]), opset=9)
add("Crop", 1, lambda g: g.Crop(g.x("n", 64, 56, 56), border=[1] * 4), opset=9)
add(
    "CenterCropPad",
    1,
    lambda g: g.CenterCropPad(g.x("n", "h256", "w200", 3), [224, 224], axes=[1, 2]),
)
for _mode in "constant", "reflect", "edge", "wrap":
    each(
        f"Pad: {_mode}",
        1,
        lambda op, g, mode=_mode: op(g.x("n", 64, "h56", "w56"), [0, 0, 1, 1] * 2, mode=mode),  # type: ignore[misc]
    )
add("Pad: RGB bytes", 100, lambda g: g.Pad(_rgb(g), [0, 16, 16, 0] * 2))
add(
    "Pad: reflected RGB",
    100,
    lambda g: g.Pad(_rgb(g, np.float32), [0, 4, 4, 0] * 2, mode="reflect"),
)
add("ms_Pad", 100, lambda g: g.ms_Pad(g.x("n", 768), [0, 8] * 2))
add(
    "ReverseSequence",
    4,
    lambda g: g.ReverseSequence(g.x("t100", "n", 256), g.indices(100, "n")),
)

add("Gather: rows", 100, lambda g: g.Gather(g.w(10000, 768), g.indices(10000, "n")))
add("Gather: columns", 100, lambda g: g.Gather(g.x("n", 768), g.indices(768, "k500"), axis=1))
add("Gather: elements", 10000, lambda g: g.Gather(g.x("m50000"), g.indices(50000, "n")))
add("Gather: points", 10000, lambda g: g.Gather(g.x("m50000", 3), g.indices(50000, "n")))
add(
    "GatherElements",
    100,
    lambda g: g.GatherElements(g.x("n", 768), g.indices(768, "n", 768), axis=1),
)
each("GatherND ms_GatherND", 1000, lambda op, g: op(g.x(100, 100, 64), g.indices(100, "n", 2)))
add(
    "ms_GatherBlockQuantized",
    100,
    lambda g: g.ms_GatherBlockQuantized(
        g.w(10000, 384, dtype=np.uint8), g.indices(10000, "n"), g.positive(10000, 24), block_size=32
    ),
)
add(
    "ScatterElements",
    100,
    lambda g: g.ScatterElements(g.x("n", 768), g.indices(768, "n", 1), g.x("n", 1), axis=1),
)
add(
    "ScatterElements: sum of rows",
    1000,
    lambda g: g.ScatterElements(
        g.x("m500", 64), g.Expand(g.indices(500, "n", 1), [1, 64]), g.x("n", 64), reduction="add"
    ),
)
add(
    "Scatter",
    100,
    lambda g: g.Scatter(g.x("n", 768), g.indices(768, "n", 1), g.x("n", 1), axis=1),
    opset=9,
)
add(
    "ScatterND",
    100,
    lambda g: g.ScatterND(g.x("n", 768), g.indices("n", "n", 1), g.x("n", 768), reduction="add"),
)
add("TensorScatter", 100, lambda g: g.TensorScatter(g.x(1, 12, "n", 64), g.x(1, 12, 1, 64), [7]))
add("Compress", 10000, lambda g: g.Compress(g.x("n", 4), g.mask("n"), axis=0))
add("NonZero", 100, lambda g: g.NonZero(g.mask("n", "w768")))
add("NonZero: sparse", 100, lambda g: g.NonZero(g.Greater(g.x("n", "w768"), 2.99)))
add("Unique: labels", 10000, lambda g: g.Unique(g.indices(100, "n"), outputs=4))
add("Unique: distinct", 10000, lambda g: g.Unique(g.x("n"), outputs=4))
add("Unique: rows", 1000, lambda g: g.Unique(g.indices(10, "n", 3), axis=0, outputs=4))
add("ms_Unique", 10000, lambda g: g.ms_Unique(g.Floor(g.x("n", high=100)), outputs=3))
add("TopK", 5000, lambda g: g.TopK(g.x(4, "n"), [50], outputs=2))
add("TopK: best", 100, lambda g: g.TopK(g.x("n", 1000), [1], outputs=2))
add("TopK: experts", 1000, lambda g: g.TopK(g.x("n", 8), [2], outputs=2))
add("TopK: outer axis", 100, lambda g: g.TopK(g.x("n", 256), [5], axis=0, outputs=2))
add("TopK: sort", 5000, lambda g: g.TopK(x := g.x("n"), g.Shape(x), outputs=2))
add(
    "TopK: unsorted",
    10000,
    lambda g: g.ReduceMin(g.TopK(x := g.x("n"), g.Div(g.Shape(x), 3), sorted=0, outputs=2)[0]),
)

_COUNTER = tensor("i", dtype=TensorProto.INT64), tensor("going", dtype=TensorProto.BOOL)
_ITEMS = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)


def _appended(g: Sketch, is_ragged: bool) -> str:
    """A list that a loop appends to. Its items have one length, or else up to ten."""
    x, body = g.x("n", "w1024"), g.body(*_COUNTER, _ITEMS)
    item = body.Relu(body.Gather(x, "i"))
    if is_ragged:
        item = body.Slice(item, body.Unsqueeze(body.Mod("i", 10), [0]), [1024])
    graph = body.giving(body.Identity("going"), body.SequenceInsert("items", item))
    items: str = g.Loop(g.Squeeze(g.Shape(x, end=1)), np.True_, g.SequenceEmpty(), body=graph)
    return items


def _summed_items(g: Sketch) -> str:
    lengths, body = g.x("n", dtype=np.int64, low=1, high=9), g.body(*_COUNTER, tensor("total"))
    whole = g.Cast(g.Range(0, g.ReduceSum(lengths, keepdims=0), 1), to=TensorProto.FLOAT)
    items = g.SplitToSequence(whole, lengths)
    total = body.Add("total", body.ReduceSum(body.SequenceAt(items, "i"), keepdims=0))
    graph = body.giving(body.Identity("going"), total)
    result: str = g.Loop(g.SequenceLength(items), np.True_, 0.0, body=graph)
    return result


def _popped(g: Sketch) -> str:
    items, body = g.SplitToSequence(g.x("n", 1024)), g.body(*_COUNTER, _ITEMS)
    last = body.ReduceSum(body.SequenceAt("items", -1), keepdims=0)
    graph = body.giving(body.Identity("going"), body.SequenceErase("items"), last)
    result: str = g.Loop(g.SequenceLength(items), np.True_, items, body=graph, outputs=2)[1]
    return result


def _mapped(g: Sketch) -> str:
    body = g.body(tensor("item", 1, 1024))
    graph = body.finish(body.inputs, [tensor(body.Relu("item"), 1, 1024)])
    result: str = g.ConcatFromSequence(
        g.SequenceMap(g.SplitToSequence(g.x("n", 1024)), body=graph), axis=0
    )
    return result


def _scanned(g: Sketch) -> list[str]:
    body = g.body(tensor("state", 256), tensor("row", 256))
    state = body.Tanh(body.Add("state", "row"))
    graph = body.giving(state, body.Identity(state))
    results: list[str] = g.Scan(g.x(256), g.x("n", 256), body=graph, num_scan_inputs=1, outputs=2)
    return results


def _chosen(g: Sketch) -> str:
    x, then, otherwise = g.x("n", 768), g.body(), g.body()
    arms = then.giving(then.Relu(x)), otherwise.giving(otherwise.Neg(x))
    result: str = g.If(g.mask(), then_branch=arms[0], else_branch=arms[1])
    return result


add("SequenceInsert", 100, lambda g: g.ConcatFromSequence(_appended(g, False), axis=0, new_axis=1))
add("SequenceInsert: ragged", 100, lambda g: g.ConcatFromSequence(_appended(g, True), axis=0))
add("SequenceAt", 1000, _summed_items)
add("SequenceErase", 100, _popped)
add("SequenceMap", 100, _mapped)
add(
    "SequenceConstruct",
    100,
    lambda g: g.ConcatFromSequence(g.SequenceConstruct(g.x("n", 768), g.x("n", 768)), axis=1),
)
add(
    "ConcatFromSequence",
    10,
    lambda g: g.ConcatFromSequence(g.SplitToSequence(g.x(64, "n", 256), axis=1), axis=2),
)
add("Scan", 100, _scanned)
add("If", 100, _chosen)
add(
    "Optional",
    100,
    lambda g: [g.OptionalGetElement(x := g.Optional(g.x("n", 768))), g.OptionalHasElement(x)],
)
