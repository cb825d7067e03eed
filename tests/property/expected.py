"""What a result is held to."""

from dataclasses import dataclass

import numpy as np

from tests.oracle import assert_same

RTOL, ATOL = 1e-4, 2e-4


@dataclass(frozen=True)
class Close:
    """Floats of ordinary size are near `value`, and anything else equals it."""

    value: np.ndarray
    rtol: float = RTOL
    atol: float = ATOL

    def check(self, actual, what):
        assert_same(actual, self.value, self.rtol, self.atol, what)


@dataclass(frozen=True)
class Between:
    """Each element has bounds of its own. Where they are NaN, so is the element."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def around(cls, value, error, dtype):
        """Rounding is monotonic, so the bounds of a rounded number are the rounded bounds."""
        with np.errstate(over="ignore"):
            return cls(np.asarray(value - error, dtype), np.asarray(value + error, dtype))

    def check(self, actual, what):
        low, high = self.low, self.high
        assert actual.dtype == low.dtype, f"{what}: {actual.dtype}, not {low.dtype}"
        assert actual.shape == low.shape, f"{what}: {actual.shape}, not {low.shape}"
        wrong = ~np.where(np.isnan(low), np.isnan(actual), (low <= actual) & (actual <= high))
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            raise AssertionError(
                f"{what}: {wrong.sum()} of {wrong.size} elements are out of bounds. "
                f"At {at}, {actual[at]} is not between {low[at]} and {high[at]}"
            )
