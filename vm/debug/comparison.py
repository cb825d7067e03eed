"""How far one run's output is from another's."""

from __future__ import annotations

import math

import numpy as np

from pliant.kernels.base.dtypes import FLOATS


def relative_error(got: object, want: object) -> float:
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
