"""Decides which kernels get a trial, and which candidates have really won."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random

import numpy as np

from pliant.compiler.tuning.bench import WHOLE, Timing, Variant
from pliant.compiler.tuning.proposals import DEFAULT, propose
from pliant.compiler.tuning.report import KernelReport, Report
from pliant.compiler.tuning.worker import TrialFailed, Worker
from pliant.kernels.base.dtypes import Array
from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.schedule.databases.database import Database, Record
from pliant.kernels.schedule.databases.functions import HandRecord
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import TraceStep, format_trace

_MARGIN = 0.03  # Smaller differences between two builds of one kernel come and go.
_NEGLIGIBLE = 0.002  # Of the model's time.
_KERNELS_PER_TRIAL = 6
_TRIAL = 2, 0.2  # The fewest rounds, and the fewest seconds, that are measured.
_CONFIRMATION = 6, 0.6
_BRIEF_SECONDS = 2e-4
_PROPOSALS_BEFORE_GIVING_UP = 100
_SHORTEST_LIMIT = 20.0


@dataclass(eq=False)
class Task:
    """`baseline` is the schedule to beat, and `best` the one to record."""

    workload: Workload
    baseline: list[TraceStep]
    best: list[TraceStep]
    recorded: Record | None
    trials: int
    seen: set[str] = field(default_factory=set)
    is_exhausted: bool = False

    @property
    def key(self) -> str:
        return str(self.workload)

    @property
    def is_by_hand(self) -> bool:
        return isinstance(self.recorded, HandRecord)

    def is_new(self, trace: list[TraceStep]) -> bool:
        """Whether `trace` is legal, and unlike any that was asked about before."""
        with contextlib.suppress(ScheduleError):
            nest = self.workload.schedule(trace)
            identity = json.dumps([nest.tiles, nest.loop_steps])
            if identity not in self.seen:
                self.seen.add(identity)
                return True
        return False

    def candidate(self, is_brief: bool) -> list[TraceStep] | None:
        random = Random(f"{self.key} {self.trials}")  # A resumed search draws new ones.
        for _ in range(_PROPOSALS_BEFORE_GIVING_UP):
            trace = propose(self.workload, self.best, is_brief, random)
            if self.is_new(trace):
                self.trials += 1
                return trace
        self.is_exhausted = True
        return None


class Search:
    """`before` and `after` are the latest timings of the baselines, and of the best schedules."""

    def __init__(
        self,
        worker: Worker,
        database: Database,
        records: Mapping[Workload, Record | None],
        baseline: Callable[[Workload], list[TraceStep]],
    ) -> None:
        self.worker, self.database = worker, database
        self.tasks = []
        for workload, record in records.items():
            start = record.trace if isinstance(record, HandRecord) else baseline(workload)
            best, trials = (record.trace, record.trials) if record else (start, 0)
            self.tasks.append(task := Task(workload, start, best, record, max(trials, 1)))
            for trace in start, best:
                task.is_new(trace)
        self.failures: list[str] = []
        self.before: Timing = {}
        self.after: Timing = {}
        self.limit: float | None = None

    def run(self, deadline: float, progress: Callable[[str], None]) -> None:
        progress("timing the default schedules")
        self.worker.measure([], 0, 0, None)  # Starts the worker, which must not be timed.
        began = time.monotonic()
        self._review()
        review_seconds = time.monotonic() - began
        self.limit = max(_SHORTEST_LIMIT, 10 * review_seconds)
        # However small the budget, there is one trial. Time is kept back for the last review.
        while candidates := self._draw():
            progress(self._summary())
            self._try(candidates)
            if time.monotonic() + review_seconds > deadline:
                break
        progress("timing the result")
        self._review()

    def _summary(self) -> str:
        speed = (self.before[WHOLE] / self.after[WHOLE]).mean()
        return f"{sum(task.trials - 1 for task in self.tasks)} candidates, {speed:.2f}x"

    def _review(self) -> None:
        self._revert_losers(*self._measure(_CONFIRMATION, self._baselines, self._bests))

    def _revert_losers(self, before: Timing, after: Timing) -> None:
        """Go back to the baseline wherever the best so far has turned out slower."""
        self.before, self.after = before, dict(after)
        for task in self.tasks:
            was, now = self.before[task.key], self.after[task.key]
            if task.best == task.baseline:
                self.after[task.key] = was
            elif was.any() and now.sum() > was.sum() * (1 + _MARGIN):
                self._adopt(task, task.baseline, was)
        if self._bests == self._baselines:
            self.after = dict(self.before)

    def _adopt(self, task: Task, trace: list[TraceStep], seconds: Array) -> None:
        self.after[WHOLE] = self.after[WHOLE] + seconds - self.after[task.key]
        task.best, self.after[task.key] = trace, seconds
        if task.recorded is not None:  # The new record must outrank the last.
            task.trials = max(task.trials, task.recorded.trials + 1)
        self._record(task)

    def _draw(self) -> dict[Task, list[TraceStep]]:
        """Trials go to kernels in proportion to their time. Slight ones get none for now."""
        need = {
            task: self._cost(task.key, self.after) / (task.trials + 3)
            for task in self.tasks
            if not (task.is_by_hand or task.is_exhausted) and self.before[task.key].any()
        }
        candidates: dict[Task, list[TraceStep]] = {}
        for task in sorted(need, key=need.__getitem__, reverse=True):
            floor = max((need[other] for other in candidates), default=0.0) / 4
            if len(candidates) == _KERNELS_PER_TRIAL or need[task] < floor:
                break
            is_brief = bool(self.before[task.key].max() < _BRIEF_SECONDS)
            if (trace := task.candidate(is_brief)) is not None:
                candidates[task] = trace
        return candidates

    def _try(self, candidates: dict[Task, list[TraceStep]]) -> None:
        try:
            best, new = self._measure(_TRIAL, self._bests, self._with(candidates))
            leaders = {t: c for t, c in candidates.items() if self._beats(t.key, new, best)}
            if leaders:
                self._confirm(leaders)
        except TrialFailed as error:
            if len(candidates) == 1:
                ((task, trace),) = candidates.items()
                self.failures.append(f"{task.workload.task_name} ({format_trace(trace)}): {error}")
            else:  # Which of them it was only shows one at a time.
                for task, trace in candidates.items():
                    self._try({task: trace})

    def _confirm(self, leaders: dict[Task, list[TraceStep]]) -> None:
        """The best of many noisy timings is partly luck, so it has to win again, at more length."""
        before, best, new = self._measure(
            _CONFIRMATION, self._baselines, self._bests, self._with(leaders)
        )
        self._revert_losers(before, best)
        # A kernel can gain by leaving its results where the next one finds them less easily.
        if self._cost(WHOLE, new) > self._cost(WHOLE, best) * (1 + _MARGIN / 3):
            return
        for task, trace in leaders.items():
            if self._beats(task.key, new, best) and self._beats(task.key, new, before):
                self._adopt(task, trace, new[task.key])

    def _beats(self, key: str, new: Timing, old: Timing) -> bool:
        """One schedule serves every shape, so a gain at one does not buy a loss at another."""
        allowed = np.maximum(old[key] * _MARGIN, old[WHOLE] * _NEGLIGIBLE)
        loses_somewhere = (new[key] > old[key] + allowed).any()
        return not loses_somewhere and self._cost(key, new) < self._cost(key, old) * (1 - _MARGIN)

    def _cost(self, key: str, timing: Timing) -> float:
        """A share of the model's time, with every set of inputs counting alike."""
        return float((timing[key] / self.before[WHOLE]).mean())

    def _measure(self, length: tuple[int, float], *variants: Variant) -> list[Timing]:
        return self.worker.measure(variants, *length, self.limit)

    @property
    def _baselines(self) -> Variant:
        return {task.key: task.baseline for task in self.tasks}

    @property
    def _bests(self) -> Variant:
        return {task.key: task.best for task in self.tasks}

    def _with(self, candidates: Mapping[Task, list[TraceStep]]) -> Variant:
        return {**self._bests, **{task.key: trace for task, trace in candidates.items()}}

    def _record(self, task: Task) -> None:
        old, workload = task.recorded, task.workload
        if old is None or (old.trace, old.trials) != (task.best, task.trials):
            seconds, target = float(self.after[task.key].sum()), str(workload.target)
            record = Record(workload, target, task.best, seconds, workload.task_name, task.trials)
            self.database.commit(record)
            task.recorded = record

    def finish(self, interrupted: bool) -> Report:
        """Record every kernel that ran, also where the default won, for the next run to resume."""
        kernels = []
        for task in self.tasks:
            if self.before[task.key].any():
                if not task.is_by_hand:
                    self._record(task)
                origin = "schedule_fn" if task.is_by_hand else "tuned"
                text = "default" if task.best == DEFAULT else f"{origin}: {format_trace(task.best)}"
                was, now = (float(timing[task.key].sum()) for timing in (self.before, self.after))
                name = task.workload.task_name
                kernels.append(KernelReport(name, task.key, task.trials, was, now, text))
        kernels.sort(key=lambda kernel: -kernel.before)
        before, after = (tuple(timing[WHOLE].tolist()) for timing in (self.before, self.after))
        return Report(before, after, tuple(kernels), tuple(self.failures), interrupted)
