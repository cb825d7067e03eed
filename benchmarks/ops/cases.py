"""All the cases. Each of these modules adds its own."""

from benchmarks.ops import classical, elementwise, images, moves, products, reductions  # noqa: F401
from benchmarks.ops.case import CASES

__all__ = ["CASES"]
