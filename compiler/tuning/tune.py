"""The way into the tuner."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pliant._compile import argument_limit, check_progress
from pliant.compiler.passes.scheduling import look_up, workloads_of
from pliant.compiler.recursion import deep_recursion
from pliant.compiler.tuning.bench import Job
from pliant.compiler.tuning.proposals import DEFAULT
from pliant.compiler.tuning.report import Report
from pliant.compiler.tuning.search import Search
from pliant.compiler.tuning.worker import Worker
from pliant.kernels.base.errors import Error, InputError
from pliant.kernels.schedule.databases.database import (
    Database,
    check_keeps_records,
    chosen_database,
)
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import TraceStep


def tune(
    model: object,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    database: Database | None = None,
    *,
    budget: float = 60,
    threads: int | None = None,
    target: str = "cpu",
    shapes: Mapping[str, Any] | None = None,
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
    job = Job(model, [dict(feed) for feed in feeds], threads, target, shapes, limit)
    return run_job(job, check_keeps_records(chosen), float(budget), progress)


def run_job(
    job: Job,
    database: Database,
    budget: float,
    progress: Callable[[str, float, float], None] | None = None,
    baseline: Callable[[Workload], list[TraceStep]] = lambda workload: DEFAULT,
) -> Report:
    """`baseline` gives the schedules to beat. A benchmark gives poor ones, to test the search."""
    start = time.monotonic()

    def tell(text: str) -> None:
        if progress is not None:
            progress(text, time.monotonic() - start, budget)

    tell("reading the model")
    worker = Worker(job)
    with deep_recursion():
        workloads = workloads_of(job.lower(), job.options)
        records = look_up(workloads, replace(job.options, database=database))
        search = Search(worker, database, {w: records.get(w) for w in workloads}, baseline)
        try:
            search.run(start + budget, tell)
        except KeyboardInterrupt:
            if not search.before:
                raise
            return search.finish(interrupted=True)
        finally:
            worker.stop()
        return search.finish(interrupted=False)
