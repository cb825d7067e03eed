"""The values that go in and out of a model: describing them, and comparing them."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from pliant._cli.text import counted, tensor_type
from pliant.kernels.base.dtypes import FLOATS, STRING, Array

Value: TypeAlias = Array | list[Array] | None
Feed: TypeAlias = dict[str, Value]


def value_type(value: Value) -> str:
    if value is None:
        return "none"
    if isinstance(value, list):
        return f"sequence of {counted(len(value), 'tensor')}"
    return tensor_type(value.dtype, value.shape)


def summary(value: Value) -> str:
    """The values themselves if they are few, and otherwise their range."""
    if value is None or isinstance(value, list) or not value.size:
        return ""
    if value.dtype == STRING:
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


def relative_error(got: Value, want: Value) -> float:
    """The largest difference over the largest finite value of `want`.

    Infinite if anything that should be exact differs: shapes, integers, NaNs and infinities.
    """
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return max(map(relative_error, got, want), default=0.0)
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        return 0.0 if got is want else math.inf
    if got.dtype not in FLOATS or got.shape != want.shape:
        return 0.0 if np.array_equal(got, want) else math.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    error = float(np.abs(got[finite] - want[finite]).max(initial=0))
    scale = float(np.abs(want[finite]).max(initial=0))
    return error / scale if scale else error
