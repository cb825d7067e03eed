"""How far one run's output is from another's."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pliant.kernels.base.dtypes import FLOATS, INTEGERS


def tabulated(value: object) -> object:
    """A map, or a list of maps with the same keys, as a list of its keys and its values."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, dict):
        return value
    keys = sorted(first)
    rows = [[row[key] for key in keys] for row in (value if isinstance(value, list) else [first])]
    return [np.array(keys), np.array(rows if isinstance(value, list) else rows[0])]


def relative_error(got: object, want: object) -> float:
    """The largest difference over the largest finite value of `want`.

    Infinite if anything that should be exact differs: shapes, integers, NaNs and infinities.
    """
    got, want = tabulated(got), tabulated(want)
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


@dataclass(frozen=True)
class Difference:
    """`count` of `total` elements differ, and the worst, at `index`, by `size`.

    `share` is that size over the largest finite value wanted, and `rms` the RMS of all differences
    over that of the values. They are infinite for what has no size: text, truth values, NaNs and
    infinities. Where the shapes differ, there is no index either.
    """

    count: int = 0
    total: int = 0
    size: float = 0.0
    share: float = 0.0
    rms: float = 0.0
    index: tuple[int, ...] | None = None
    got: object = None
    want: object = None


def difference(got: object, want: object, tolerance: float = 0.0) -> Difference:
    """Only elements beyond `tolerance` are counted. Of a sequence, it is that of the worst item."""
    got, want = tabulated(got), tabulated(want)
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        items = [difference(a, b, tolerance) for a, b in zip(got, want)]
        if not items:
            return Difference()
        at, item = max(enumerate(items), key=lambda pair: pair[1].share)
        return item if item.index is None else replace(item, index=(at, *item.index))
    if (
        not isinstance(got, np.ndarray)
        or not isinstance(want, np.ndarray)
        or got.shape != want.shape
    ):
        return Difference() if got is want else Difference(1, 1, math.inf, math.inf, math.inf)
    if np.array_equal(got, want):
        return Difference(total=got.size)
    shape, got, want = got.shape, got.ravel(), want.ravel()
    values = np.zeros(1)
    if {got.dtype, want.dtype} <= FLOATS | INTEGERS:
        with np.errstate(all="ignore"):
            a, b = got.astype(np.float64), want.astype(np.float64)
            sizes = np.abs(a - b)
        sizes[np.isnan(sizes)] = math.inf
        if want.dtype in FLOATS:
            sizes[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        else:  # float64 cannot tell large integers apart.
            sizes = np.maximum(sizes, got != want)
        values = np.abs(b[np.isfinite(b)])
    else:
        sizes = np.where(got == want, 0, math.inf)
    scale, worst = float(values.max(initial=0)) or 1.0, int(sizes.argmax())
    with np.errstate(over="ignore"):
        rms = np.linalg.norm(sizes / scale) / (np.linalg.norm(values / scale) or got.size**0.5)
    return Difference(
        count=int((sizes > tolerance * scale).sum()),
        total=got.size,
        size=float(sizes[worst]),
        share=float(sizes[worst]) / scale,
        rms=float(rms),
        index=tuple(map(int, np.unravel_index(worst, shape))),
        got=got.item(worst),
        want=want.item(worst),
    )
