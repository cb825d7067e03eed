"""The ops of ai.onnx.ml that take or give maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import look_up, one_of
from pliant.compiler.frontends.onnx.ops.ml_scores import class_labels
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Map
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.casts import convert
from pliant.compiler.library.checks import check_rank
from pliant.compiler.library.lookups import positions
from pliant.kernels.base.dtypes import F32, I64, STRING, dtype_name


@op("ZipMap", domain="ai.onnx.ml")
def zip_map(
    g: Graph,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> Map:
    keys = class_labels(g, classlabels_int64s, classlabels_strings)
    rows, count = (1, *check_rank(g, "the input", x, 1, 2))[-2:]
    g.same(count, keys.size, "the input has {0} scores in a row, but there are {1} labels")
    return Map(keys, tensors.reshape(g, x, [rows, keys.size]))


@op("DictVectorizer", domain="ai.onnx.ml")
def dict_vectorizer(
    g: Graph, x: Map, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Value:
    listed = string_vocabulary if x.keys.dtype == STRING else int64_vocabulary
    if not listed:
        raise g.error(f"it has no vocabulary of {dtype_name(x.keys.dtype)}")
    words, columns = np.unique(np.array(listed, x.keys.dtype), return_inverse=True)
    places = positions(g, x.keys, words)
    found = _spread(g, x.values, places, len(words), 0)
    column = g.constant(columns)  # A word may be listed twice.
    return g.compute([1, len(listed)], lambda _, k: found[column[k].as_index()])


@op("CastMap", domain="ai.onnx.ml")
def cast_map(
    g: Graph, x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Value:
    dtype = look_up(g, "cast_to", cast_to, {"TO_FLOAT": F32, "TO_STRING": STRING, "TO_INT64": I64})
    values = convert(g, x.values, dtype)
    if one_of(g, "map_form", map_form, "DENSE", "SPARSE") == "SPARSE":
        g.require(max_map > 0, "max_map must be positive, but is {0}", max_map)
        values = _spread(g, values, x.keys, max_map, "0" if dtype == STRING else 0)
    return tensors.reshape(g, values, [1, values.size])


def _spread(g: Graph, values: Value, places: Value, count: int, fill: object) -> Value:
    """A vector with each value at its place. Those past the end are left out."""
    blank = g.constant(fill, values.dtype) if fill else tensors.full(g, (), 0, values.dtype)
    start = tensors.expand(g, blank, [count])
    with g.routine([(values.dtype, [count])], updates=start) as code:
        with code.loop(values.size) as k:
            place = places[k].cast(I64)
            code.require(
                place >= 0, g.message("the map has the negative key {0}"), place.as_index()
            )
            with code.when((place >= 0) & (place < count)):
                code.set(code.outputs[0][place.as_index()], values[k])
    return code.outputs[0]
