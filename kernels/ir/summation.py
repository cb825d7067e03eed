"""Floating-point sums whose error does not grow with their length.

Terms are added to a partial sum, which is carried into a total after every `TERMS_PER_CARRY` of
them. What the total cannot hold stays in the partial sum, so only the additions between two carries
lose anything. The result is the total plus the partial sum.
"""

from __future__ import annotations

import math

from pliant.kernels.base.dtypes import FLOATS, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fma, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# A carry takes 9 operations. In float32, this many equal terms drift by at most 4e-6 of their sum.
TERMS_PER_CARRY = 128


def accumulated(kind: Op, total: Expr, element: Expr) -> Expr:
    """One step of a reduction. A sum of products takes a fused multiply-add."""
    if kind is Op.ADD and element.op is Op.MUL and element.dtype in FLOATS:
        return fma(element.left, element.right, total)
    return total.apply(kind, element)


def may_drift(kind: Op, dtype: DType, terms: Size, between_carries: int = TERMS_PER_CARRY) -> bool:
    """Whether a reduction over so many terms needs carries."""
    return kind is Op.ADD and dtype in FLOATS and sizes.bounds(terms)[1] > between_carries


def carry(total: Expr, partial: Expr) -> tuple[Expr, Expr]:
    """The new total and partial sum, which add up to exactly what the old ones did (TwoSum)."""
    rounded = total + partial
    taken = rounded - total
    lost = (total - (rounded - taken)) + (partial - taken)
    return rounded, select(abs(lost) < math.inf, lost, 0)  # An infinite total would leave a NaN.
