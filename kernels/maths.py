"""Functions that have no instruction, written as expressions so that they vectorise."""

from __future__ import annotations

from pliant.kernels.expr import Expr

# For float32 and float64. Whichever `expand` leaves alone is a call of the C library.
FUNCTIONS = frozenset(
    "exp expm1 log log1p pow erf tanh sinh cosh asinh acosh atanh sin cos tan asin acos atan".split()
)


def expand(expr: Expr) -> Expr | None:
    """`expr` in simpler operators on the same operands, or None to leave it to the back end.

    Code generators ask this of every operator in FUNCTIONS, and of every cast to or from a narrow
    type, other than between float16 and float32 on machines that have an instruction for that.
    """
    return None
