"""A shape function as plain arithmetic, so that sizes can be worked out without running its code.

Steps lie end to end: a kind, a count, then that many operands. Each step makes one value, and
operands are the numbers of earlier steps, except for those of CONSTANT and ARGUMENT.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import IntEnum

from pliant.kernels.base.errors import FileError, RunError
from pliant.vm.program.program import PackedFunction


class SizeOpcode(IntEnum):
    """The numbers are stored in files."""

    CONSTANT = 0
    ARGUMENT = 1
    THREADS = 2
    DATA = 3  # Read from a tensor, so not known before the run.
    CHECK = 4  # (condition, *details), for the next of the row's `checks`.
    RESULT = 5
    SUM = 6
    PRODUCT = 7
    FLOORDIV = 8
    MIN = 9
    MAX = 10
    GE = 11
    EQ = 12
    SELECT = 13
    BROADCAST = 14


_ARITHMETIC: dict[SizeOpcode, Callable[..., int]] = {
    SizeOpcode.SUM: lambda *terms: sum(terms),
    SizeOpcode.PRODUCT: lambda *factors: math.prod(factors),
    SizeOpcode.FLOORDIV: lambda a, b: a // max(b, 1),
    SizeOpcode.MIN: min,
    SizeOpcode.MAX: max,
    SizeOpcode.GE: lambda a: int(a >= 0),
    SizeOpcode.EQ: lambda a: int(a == 0),
    SizeOpcode.SELECT: lambda condition, a, b: a if condition else b,
    SizeOpcode.BROADCAST: lambda *sizes: next((size for size in sizes if size != 1), 1),
}
_CEILING = 1 << 100  # Beyond every limit that a check sets. It keeps repeated squares small.


def run_shape_function(
    row: PackedFunction, arguments: Sequence[int | None], threads: int
) -> list[int | None]:
    """The row's results, with None for those that depend on data. A failed check is a RunError."""
    try:
        return _run(row, arguments, threads)
    except (IndexError, StopIteration, TypeError, ValueError):
        raise FileError(f"the size steps of #{row.index} {row.name} make no sense") from None


def _run(row: PackedFunction, arguments: Sequence[int | None], threads: int) -> list[int | None]:
    words, checks = iter(row.size_steps), iter(row.checks)
    values: list[int | None] = []
    results: list[int | None] = []
    for step in map(SizeOpcode, words):
        operands = [next(words) for _ in range(next(words))]
        value = None
        match step:
            case SizeOpcode.CONSTANT:
                value = operands[0]
            case SizeOpcode.ARGUMENT:
                value = arguments[operands[0]]
            case SizeOpcode.THREADS:
                value = threads
            case SizeOpcode.RESULT:
                results.append(values[operands[0]])
            case SizeOpcode.CHECK:
                message, (holds, *details) = next(checks), (values[at] for at in operands)
                if holds == 0:
                    raise RunError(message.format(*("?" if d is None else d for d in details)))
            case _ if step in _ARITHMETIC and None not in (given := [values[o] for o in operands]):
                value = max(-_CEILING, min(_ARITHMETIC[step](*given), _CEILING))
        values.append(value)
    return results or [None] * len(row.results)
