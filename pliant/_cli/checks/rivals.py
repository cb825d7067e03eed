"""Whether Pliant's outputs are right, when those of an engine that it is timed against differ."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pliant
from pliant._cli import baselines
from pliant._cli.checks.examination import examine
from pliant._cli.checks.graph import Graph
from pliant._cli.checks.judge import Finding, Judge, Verdict
from pliant._cli.values import Feed
from pliant.vm.debug.comparison import difference

_MUCH_CLOSER = 10


class Referee:
    def __init__(
        self, executable: pliant.Executable, source: Path, threads: int, tolerance: float | None
    ) -> None:
        self._executable, self._threads, self._tolerance = executable, threads, tolerance
        self._engine = baselines.default_reference()
        with baselines.blamed_on(self._engine):
            self._graph = Graph(source)
            self._reference = baselines.every_tensor(self._engine, source, threads)

    def worst(self, feed: Feed, ours: Feed, theirs: Feed) -> Finding:
        """Rounding can hide a small fault in the outputs, so each kernel is checked as well."""
        with baselines.blamed_on(self._engine):
            tensors = feed | self._reference(feed)
        judge = Judge(self._graph, tensors, self._tolerance, self._executable._program.quantize)
        if self._tolerance:  # The user has said what matters.
            findings = judge.outputs(ours, theirs)
        else:
            whole = examine(self._executable, self._threads, feed, judge)
            findings = whole.outputs(ours, theirs)
            if whole.fault and all(each.verdict is not Verdict.FAULT for each in findings):
                return whole.fault.finding
        worst = max(findings, key=lambda each: each.gravity)
        if worst.verdict is Verdict.AGREES:  # It is within its type's tolerance, so none counted.
            found = difference(ours[worst.name], theirs[worst.name])
            return Finding(worst.name, Verdict.ROUNDING, found)
        if worst.verdict is Verdict.ROUNDING:
            # An engine's optimised kernels can be inexact, and still within what rounding allows.
            mine, its = (
                difference(each[worst.name], tensors[worst.name]) for each in (ours, theirs)
            )
            if _MUCH_CLOSER * mine.rms < its.rms:
                return replace(worst, verdict=Verdict.INEXACT_REFERENCE)
        return worst
