"""JSON as inputs. Text has no element types, so each value is read as its input's type."""

from __future__ import annotations

import functools
import json
import math
import sys
from collections import Counter
from typing import Any

import ml_dtypes
import numpy as np

from pliant._cli.values import Value
from pliant.kernels.base.dtypes import BOOL, FLOATS, STRING, Array, DType, dtype_name
from pliant.kernels.base.errors import FileError, InputError
from pliant.vm.program.program import Port


def parse(data: bytes) -> object:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise FileError(f"not valid JSON at {place}: {error.msg}") from None
    except UnicodeDecodeError:
        raise FileError("not text in UTF-8 or UTF-16", "save it as UTF-8") from None
    except (RecursionError, ValueError) as error:
        raise FileError(f"not readable as JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"{key!r} is given {count} times")
    return dict(pairs)


def convert(data: object, port: Port) -> Value:
    if data is None and port.optional:
        return None
    if port.kind == "map":
        return _map(data, port)
    if port.kind != "sequence":
        return _tensor(data, port)
    if not isinstance(data, list):
        raise InputError(f"input {port.name!r} is a sequence", "give a list of tensors")
    return [_tensor(item, port) for item in data]


def _map(data: object, port: Port) -> Value:
    """JSON's keys are all strings, so integers are read out of them."""
    if not isinstance(data, dict):
        raise InputError(f"input {port.name!r} is a map", 'give an object, such as {"1": 0.5}')
    try:
        keys = list(data) if port.tensors[1].dtype == STRING else list(map(int, data))
    except ValueError:
        raise InputError(f"the keys of input {port.name!r} must be whole numbers") from None
    return dict(zip(keys, _tensor(list(data.values()), port).tolist()))


def _tensor(data: object, port: Port) -> Array:
    """Nested lists, or {"shape": ..., "data": ...} since lists cannot spell every empty shape."""
    shape: Any = None
    if isinstance(data, dict) and data.keys() == {"shape", "data"}:
        shape, data = data["shape"], data["data"]
    nesting, items = _flattened(data, port)
    dtype = port.dtype
    for position, item in enumerate(items):
        if not _fits(item, dtype):
            index = [int(i) for i in np.unravel_index(position, nesting)]
            raise InputError(
                f"input {port.name!r} is {dtype_name(dtype)},"
                f" but holds {json.dumps(item)[:40]}{f' at {index}' if index else ''}",
                "write numbers without quotes" if isinstance(item, str) else "",
            )
    array = np.array(items, np.float64 if dtype in FLOATS else dtype).astype(dtype)
    try:
        if shape is not None and min(shape, default=0) < 0:
            raise ValueError("a size is negative")
        return array.reshape(nesting if shape is None else shape)
    except (TypeError, ValueError):
        raise InputError(
            f"input {port.name!r} has {len(items)} values, which do not fill the shape {shape}"
        ) from None


def _flattened(data: object, port: Port) -> tuple[list[int], list[Any]]:
    shape: list[int] = []
    items: list[Any] = [data]
    while items and all(isinstance(item, list) for item in items):
        lengths = sorted({len(item) for item in items})
        if len(lengths) > 1:
            raise InputError(
                f"input {port.name!r} has rows of {lengths[0]} and of {lengths[-1]} values",
                "pad them to one length",
            )
        shape += lengths
        items = [inner for item in items for inner in item]
    if not items and port.shape:  # `[]` is a fair way to write a 0 x 3 matrix.
        shape += [size if isinstance(size, int) else 0 for size in port.shape[len(shape) :]]
    return shape, items


def _fits(item: object, dtype: DType) -> bool:
    if dtype == STRING or not isinstance(item, int | float):
        return dtype == STRING and isinstance(item, str)
    if dtype == BOOL:
        return item in (0, 1)
    if dtype in FLOATS:
        special = isinstance(item, float) and not math.isfinite(item)
        return special or abs(item) <= _largest(dtype)
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min) <= item <= int(limits.max) and item == int(item)


@functools.cache
def _largest(dtype: DType) -> float:
    """With room for the way that the largest value prints, such as float32's 3.4028235e38."""
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return min(float(limits.max) * (1 + float(limits.eps) / 5), sys.float_info.max)
