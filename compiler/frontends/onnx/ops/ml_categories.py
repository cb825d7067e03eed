"""The ops of ai.onnx.ml that look up categories."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import Floats
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.lookups import positions, translated
from pliant.kernels.base.dtypes import F32, F64, FLOATS, I16, I32, I64, STRING, Array, dtype_name
from pliant.kernels.ir.expr import fail, guard, scalar, select

_UNUSED = "_Unused"
# The types that LabelEncoder can give, and what it gives if no attribute of that type says.
_DEFAULTS = {STRING: _UNUSED, F32: -0.0, F64: -0.0, I16: -1, I32: -1, I64: -1}
_INT64_END = 2.0**63


@op("CategoryMapper", domain="ai.onnx.ml")
def category_mapper(
    g: Graph,
    x: Value,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = _UNUSED,
) -> Value:
    g.same(len(cats_strings), len(cats_int64s), "it has {0} strings for {1} integers")
    numbers = np.array([*cats_int64s, default_int64], I64)
    texts = np.array([*cats_strings, default_string], STRING)
    keys, values = (texts, numbers) if x.dtype == STRING else (numbers, texts)
    return translated(g, x, keys[:-1], values, last=True)


@op("LabelEncoder", domain="ai.onnx.ml")
def label_encoder_by_position(
    g: Graph,
    x: Value,
    *,
    classes_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = _UNUSED,
) -> Value:
    return category_mapper(
        g,
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@op("LabelEncoder", since=2, domain="ai.onnx.ml")
def label_encoder(
    g: Graph,
    x: Value,
    *,
    opset: int,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = _UNUSED,
    default_tensor: Array | None = None,
    keys_floats: Floats | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: Array | None = None,
    values_floats: Floats | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Array | None = None,
) -> Value:
    keys = _listed(g, "keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _listed(g, "values", values_floats, values_int64s, values_strings, values_tensor)
    g.same(keys.size, values.size, "it has {0} keys for {1} values")
    if keys.dtype != x.dtype:
        raise g.error(f"its keys are {dtype_name(keys.dtype)}, but its input is {x.type_text}")
    if default_tensor is None:
        defaults = _DEFAULTS | {F32: default_float, I64: default_int64, STRING: default_string}
        default_tensor = np.array([defaults[values.dtype]], values.dtype)
    if (default_tensor.size, default_tensor.dtype) != (1, values.dtype):
        raise g.error(f"default_tensor must hold one {dtype_name(values.dtype)}")
    if opset < 4 and keys.dtype in FLOATS:  # NaN was not yet equal to NaN.
        keys, values = keys[~np.isnan(keys)], values[~np.isnan(keys)]
    return translated(g, x, keys, np.append(values, default_tensor))


def _listed(
    g: Graph,
    name: str,
    floats: Floats | None,
    integers: Sequence[int] | None,
    strings: Sequence[str] | None,
    tensor: Array | None,
) -> Array:
    """The vector that one of four attributes gives."""
    forms = (floats, F32), (integers, I64), (strings, STRING), (tensor, None)
    given = [np.asarray(items, dtype) for items, dtype in forms if items is not None]
    if len(given) != 1:
        raise g.error(f"exactly one attribute must list its {name}, but {len(given)} do")
    (vector,) = given
    if vector.ndim != 1 or vector.dtype not in _DEFAULTS:
        raise g.error(f"its {name} cannot be {dtype_name(vector.dtype)}{list(vector.shape)}")
    return vector


@op("OneHotEncoder", domain="ai.onnx.ml")
def one_hot_encoder(
    g: Graph,
    x: Value,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Value:
    if bool(cats_int64s) == bool(cats_strings):
        raise g.error("exactly one of cats_int64s and cats_strings must list its categories")
    count = len(cats_int64s or cats_strings)
    if x.dtype in FLOATS:  # What does not fit becomes the lowest integer, as it does on x86.
        x = elementwise(g, lambda a: select(abs(a) < _INT64_END, a, -_INT64_END).cast(I64), x)
    keys = np.array(cats_strings, STRING) if x.dtype == STRING else np.array(cats_int64s, I64)
    places, missing = positions(g, x, keys, last=True), len(keys)
    message = g.message("an element is in no category, and zeros is 0")
    unknown = -1 if zeros else fail(I32, message)
    hot = elementwise(g, lambda place: guard(place < missing, place, unknown), places)
    return g.compute((*x.shape, count), lambda *i: hot[i[:-1]].eq(scalar(i[-1], I32)).cast(F32))
