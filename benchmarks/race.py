"""Time several engines on one model, in turns, and check their results against one of them."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TypeVar

from benchmarks import jobs, zoo
from benchmarks.engines import Feed, relative_error, rms_distance
from benchmarks.work import Work
from benchmarks.worker import Worker, WorkerError
from benchmarks.zoo.sweeps import Sweep

T = TypeVar("T")

ROUNDS = 6
# On a quantised file, as multiples of the reference engine's distance from the float32 result.
FAILING_DISTANCE = 1.5
FLAGGED_DISTANCE = 3


@dataclass
class Result:
    """One case. The dicts go by engine, and an engine is in `seconds` or in `failures`."""

    model: str
    case: str
    threads: int
    group: str
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    # For a quantised file: the relative RMS distance from float32, and the rivals that are far off.
    distances: dict[str, float] = field(default_factory=dict)
    far_off: list[str] = field(default_factory=list)
    file_bytes: int | None = None  # Of the .plx.
    source_bytes: int | None = None
    # The time at a shape never seen before, over the time at that shape straight afterwards.
    first_sight: dict[str, float] = field(default_factory=dict)
    work: Work | None = None
    limit_seconds: float | None = None

    @property
    def label(self) -> str:
        return f"{self.model}/{self.case}"

    @property
    def ratio(self) -> float | None:
        """How many times as fast as the fastest other engine Pliant is."""
        others = [seconds for engine, seconds in self.seconds.items() if engine != "pliant"]
        return min(others) / self.seconds["pliant"] if others and "pliant" in self.seconds else None

    @property
    def size_ratio(self) -> float | None:
        own, source = self.file_bytes, self.source_bytes
        return own / source if own and source else None

    @property
    def share(self) -> float | None:
        """The share of the machine's limit that Pliant reaches."""
        seconds = self.seconds.get("pliant")
        return self.limit_seconds / seconds if seconds and self.limit_seconds else None


class Race(ExitStack):
    """The engines that could load a model. One that fails on a case is left out of that case."""

    def __init__(self, model: zoo.Model, threads: int, reference: str) -> None:
        super().__init__()
        self.model, self.threads, self.reference = model, threads, reference
        self.workers: dict[str, Worker] = {}
        self._absent: dict[str, str] = {}

    def add(self, engine: str, start: Callable[[], AbstractContextManager[Worker]]) -> None:
        try:
            self.workers[engine] = self.enter_context(start())
        except WorkerError as error:
            self._absent[engine] = str(error)

    def repeat(self, case: str, seconds: float) -> Result:
        """The same inputs on every call. Other processes only ever add time, so the best round
        counts, by its median."""
        feed = self.model.feed(case)
        result, _ = self._warm_up(case, feed)
        share = seconds / ROUNDS / max(len(self.workers), 1)
        for _ in range(ROUNDS):
            medians = self._on_each(result, lambda w: w.call(jobs.median_seconds, feed, share))
            for engine, median in medians:
                result.seconds[engine] = min(median, result.seconds.get(engine, math.inf))
        return result

    def vary(self, sweep: Sweep, seconds: float) -> Result:
        """A shape never seen before on every call, after one run at the largest: the mean time."""
        whole = self.model.feed(sweep.case)
        *sizes, largest = sweep.sizes
        result, seconds_for_all = self._warm_up("changing", sweep.feed(whole, largest))
        random.Random(0).shuffle(sizes)
        count = max(2, min(len(sizes) // ROUNDS, int(seconds / (seconds_for_all or 1) / ROUNDS)))
        fresh: dict[str, list[float]] = {engine: [] for engine in self.workers}
        ratios: dict[str, list[float]] = {engine: [] for engine in self.workers}
        for _ in range(ROUNDS):
            feeds = [sweep.feed(whole, sizes.pop()) for _ in range(count)]
            # The first call wakes the process. The last half shows what a known shape costs.
            calls = [sweep.feed(whole, largest), *feeds, *(f for f in feeds for _ in range(2))]
            for engine, times in self._on_each(result, lambda w: w.call(jobs.time_each, calls)):  # noqa: B023
                first, again = times[1 : count + 1], times[count + 2 :: 2]
                fresh[engine] += first
                ratios[engine] += [new / known for new, known in zip(first, again)]
        self._check(result, feeds[0])
        for engine in fresh.keys() - result.failures.keys():
            result.seconds[engine] = statistics.mean(fresh[engine])
            result.first_sight[engine] = statistics.median(ratios[engine])
        return result

    def _warm_up(self, case: str, feed: Feed) -> tuple[Result, float]:
        result = Result(self.model.name, case, self.threads, self.model.group)
        result.failures.update(self._absent)
        return result, self._check(result, feed)

    def _check(self, result: Result, feed: Feed) -> float:
        """Run every engine once and return the time. Pliant is not timed with a wrong answer."""
        runs = dict(self._on_each(result, lambda worker: worker.call(jobs.run_once, feed)))
        if (exact := self.model.float_result(result.case)) is not None:
            result.distances = {name: rms_distance(run[1][0], exact) for name, run in runs.items()}
        for engine, (_, outputs) in runs.items():
            if self.reference in runs:
                error = relative_error(outputs, runs[self.reference][1])
                result.errors[engine] = max(error, result.errors.get(engine, 0))
                if result.distances:
                    self._judge_by_distance(result, engine)
                elif engine == "pliant" and error > self.model.tolerance:
                    result.failures[engine] = f"differs from {self.reference} by {error:.1e}"
            elif engine == "pliant":
                result.failures[engine] = f"cannot be checked without {self.reference}"
        return sum(seconds for seconds, _ in runs.values())

    def _judge_by_distance(self, result: Result, engine: str) -> None:
        """Rounding sends two correct engines apart, so each is measured from the float32 result."""
        distance, usual = result.distances[engine], result.distances[self.reference]
        if engine != "pliant":
            if distance > FLAGGED_DISTANCE * usual:
                result.far_off.append(engine)
        elif distance > FAILING_DISTANCE * usual:
            why = f"is {distance:.2g} from float32, and {self.reference} only {usual:.2g}"
            result.failures[engine] = why
        elif math.isinf(result.errors[engine]):  # The distance covers only the first output.
            result.failures[engine] = "an output is not finite, or has the wrong shape"

    def _on_each(self, result: Result, job: Callable[[Worker], T]) -> Iterator[tuple[str, T]]:
        for engine, worker in self.workers.items():
            if engine not in result.failures:
                try:
                    yield engine, job(worker)
                except WorkerError as error:
                    result.failures[engine] = str(error)
                    result.seconds.pop(engine, None)
