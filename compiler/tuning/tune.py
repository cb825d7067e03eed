"""A whole tuning run: lowers the model, reads the database, and searches until time is up."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from pliant.compiler.passes.scheduling import look_up, workloads_of
from pliant.compiler.tuning.bench import Job
from pliant.compiler.tuning.proposals import DEFAULT
from pliant.compiler.tuning.report import Report
from pliant.compiler.tuning.search import Search
from pliant.compiler.tuning.worker import Worker
from pliant.kernels.base.limits import deep_recursion
from pliant.kernels.schedule.databases.database import (
    Database,
)
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import TraceStep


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
