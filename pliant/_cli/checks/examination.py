"""Checking one executable on one set of inputs: its outputs, and each of its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pliant
from pliant._cli.checks import kernels
from pliant._cli.checks.graph import reads
from pliant._cli.checks.judge import Finding, Judge, Verdict
from pliant._cli.checks.kernels import Result
from pliant._cli.checks.levels import rounds
from pliant._cli.values import Feed
from pliant.kernels.base.dtypes import BOOL, FLOATS, I8, NARROW_FLOATS, U8

_CHOICES = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")


@dataclass(frozen=True)
class Step:
    result: Result
    finding: Finding


@dataclass(frozen=True)
class Examination:
    """`steps` go up to the first fault."""

    executable: pliant.Executable
    judge: Judge
    steps: list[Step]

    @property
    def fault(self) -> Step | None:
        return next((step for step in self.steps if step.finding.verdict is Verdict.FAULT), None)

    def outputs(self, ours: Feed, theirs: Feed) -> list[Finding]:
        """Judges a free run, in which nothing was kept or replaced."""
        findings = self.judge.outputs(ours, theirs)
        if self.fault or self.judge.tolerance or not self._is_coarse():
            return findings
        # Every kernel is right, and what rounding does to a choice or a count has no bound.
        return [
            replace(finding, verdict=Verdict.ROUNDING)
            if finding.verdict is Verdict.FAULT and self._is_chosen(finding)
            else finding
            for finding in findings
        ]

    def _is_coarse(self) -> bool:
        graph, tensors = self.judge.graph, self.judge.tensors.values()
        nodes = graph.with_bodies(graph.producers.values())
        has_halves = any(getattr(value, "dtype", None) in NARROW_FLOATS for value in tensors)
        return bool(self.judge.quantize) or has_halves or any(map(rounds, nodes))

    def _is_chosen(self, finding: Finding) -> bool:
        """Whether it is a shape, indices or truth values, or follows from a choice among values."""
        if finding.difference.index is None:
            return True
        graph, name = self.judge.graph, finding.name
        dtype = getattr(self.judge.tensors[name], "dtype", None)
        if dtype is not None and dtype not in FLOATS and (dtype == BOOL or dtype.itemsize > 2):
            return True
        nodes = graph.with_bodies(graph.region([name], graph.constants))
        return any(node.op_type in _CHOICES for node in nodes)


def examine(
    executable: pliant.Executable, threads: int | None, feed: Feed, judge: Judge
) -> Examination:
    # Rounded weights differ on purpose, and keep the names of what they were made from.
    rounded = {each.name for each in executable._program.constants} if judge.quantize else ()
    steps: list[Step] = []
    for result in kernels.results(pliant.VirtualMachine(executable, threads), feed, judge):
        if result.name in rounded and not result.kernel:
            continue
        finding = judge.tensor(result.name, result.value, result.shared)
        if finding.verdict is Verdict.FAULT:
            finding = replace(finding, verdict=_inherited(result, steps, judge))
        steps.append(Step(result, finding))
        if finding.verdict is Verdict.FAULT:
            break
    return Examination(executable, judge, steps)


def _inherited(result: Result, earlier: Sequence[Step], judge: Judge) -> Verdict:
    """Levels may be stored twice, in two signs or layouts, and only the named copy is replaced.

    A kernel that reads the other copy passes on its differences, which have been judged already.
    """
    nodes = judge.graph.region([result.name], {*result.shared, *judge.graph.constants})
    operands = {name for node in nodes for name in reads(node)}.intersection(result.shared)
    if result.kernel:
        operands -= {argument.name for argument in result.kernel.arguments}
    sources = [
        step
        for step in earlier
        if step.result.name in operands and step.finding.difference.count
        if getattr(step.result.value, "dtype", None) in (I8, U8)
    ]
    own = {step.result.name: step.result.value for step in sources}
    if own and judge.follows_from(own, result.name, result.value, result.shared):
        return max(step.finding.verdict for step in sources)
    return Verdict.FAULT
