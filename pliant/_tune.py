"""The way into the tuner."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pliant._compile import (
    argument_limit,
    check_progress,
    importable,
    last_names,
    rounding,
    state_names,
)
from pliant.compiler.tuning.bench import Job
from pliant.compiler.tuning.report import Report
from pliant.compiler.tuning.tune import run_job
from pliant.kernels.base.errors import Error, InputError
from pliant.kernels.schedule.databases.database import (
    Database,
    check_keeps_records,
    chosen_database,
)


def tune(
    model: object,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    database: Database | None = None,
    *,
    budget: float = 60,
    threads: int | None = None,
    target: str | Sequence[str] = "cpu",
    shapes: Mapping[str, Any] | None = None,
    quantize: str | None = None,
    state: Mapping[str, str] | str | None = None,
    last: Iterable[str] = (),
    max_function_args: int | None = None,
    progress: Callable[[str, float, float], None] | None = None,
) -> Report:
    """Search for about `budget` seconds for schedules that are faster on all of `inputs`.

    It goes on from what `database` holds, commits each winner to it, and leaves alone the kernels
    that a schedule function claims. After Ctrl-C it reports what it has. `progress(text, seconds,
    budget)` is told of each step. The other options are those of `compile` and `VirtualMachine`.
    """
    chosen = chosen_database(database)
    if chosen is None:
        raise Error("there is no database to tune into", "pass JSONDatabase(path)")
    if not (isinstance(budget, numbers.Real) and 0 < float(budget) < math.inf):
        raise Error(f"`budget` must be a number of seconds above 0, not {budget!r}")
    feeds = list(inputs) if isinstance(inputs, Sequence) else [inputs]
    if not feeds or not all(isinstance(feed, Mapping) for feed in feeds):
        raise InputError("`inputs` must be a dict from names to arrays, or a list of such dicts")
    check_progress(progress)
    limit = argument_limit(max_function_args)
    given = [dict(feed) for feed in feeds]
    job = Job(
        importable(model),
        given,
        threads,
        target,
        shapes,
        limit,
        rounding(quantize),
        state_names(state),
        last_names(last),
    )
    return run_job(job, check_keeps_records(chosen), float(budget), progress)
