"""The values that go in and out of a model, as text."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from pliant._cli.text import counted, tensor_type
from pliant.kernels.base.dtypes import FLOATS, Array

Value: TypeAlias = Array | list[Array] | dict[Any, Any] | list[dict[Any, Any]] | None
Feed: TypeAlias = dict[str, Value]


def value_type(value: Value) -> str:
    if value is None:
        return "none"
    if isinstance(value, dict):
        return f"map with {counted(len(value), 'key')}"
    if isinstance(value, list):
        item = "map" if value and isinstance(value[0], dict) else "tensor"
        return f"sequence of {counted(len(value), item)}"
    return tensor_type(value.dtype, value.shape)


def summary(value: Value) -> str:
    """The values themselves if they are few, and otherwise their range."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict):
        pairs = [f"{key!r}: {summary(np.asarray(item))}" for key, item in first.items()]
        more = ", ..." * (isinstance(value, list) and len(value) > 1)
        return f"{{{', '.join(pairs[:4])}{', ...' * (len(pairs) > 4)}}}{more}"
    if not isinstance(value, np.ndarray) or not value.size:
        return ""
    if value.dtype.kind in "OU":
        return ", ".join(map(repr, value.flat[:4])) + ", ..." * (value.size > 4)
    spec = ".5g" if value.dtype in FLOATS else ""
    if value.size <= 8:
        return " ".join(format(item, spec) for item in value.ravel().tolist())
    numbers = value.astype(np.float64)
    nans = np.isnan(numbers)
    parts = [f"{nans.sum():,} NaN"] if nans.any() else []
    if not nans.all():
        with np.errstate(all="ignore"):
            low, high, mean = np.nanmin(numbers), np.nanmax(numbers), np.nanmean(numbers)
        parts.insert(0, f"{low:.5g} to {high:.5g}, mean {mean:.3g}")
    return ", ".join(parts)
