"""A schedule as plain data: a list of steps, each a name and then its arguments."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

from pliant.kernels.base.errors import ScheduleError

TraceStep: TypeAlias = list[Any]
FORM_STEPS = ("algorithm", "tile")  # These decide which loops there are. The others arrange them.


def parse_trace(trace: object) -> list[TraceStep]:
    """A copy of a trace, or of what its JSON holds."""
    try:
        steps = json.loads(trace if isinstance(trace, str) else json.dumps(trace))
    except (TypeError, ValueError, RecursionError) as error:
        raise ScheduleError(f"the trace is not JSON: {error}") from None
    if not isinstance(steps, list) or not all(
        isinstance(step, list) and step and isinstance(step[0], str) for step in steps
    ):
        raise ScheduleError('a trace must be a list of steps, such as [["split", "i0", 4]]')
    return steps


def format_trace(trace: Sequence[TraceStep]) -> str:
    def word(item: object) -> str:
        if isinstance(item, dict):
            return " ".join(f"{name}={value}" for name, value in item.items())
        return str(item)

    return "; ".join(" ".join(map(word, step)) for step in trace)
