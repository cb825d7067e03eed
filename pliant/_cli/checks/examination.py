"""Checking one executable on one set of inputs: its outputs, and each of its kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pliant
from pliant._cli.checks import kernels, weights
from pliant._cli.checks.graph import rounds
from pliant._cli.checks.judge import Finding, Judge, Verdict
from pliant._cli.checks.kernels import Result
from pliant._cli.values import Feed
from pliant.kernels.base.dtypes import FLOATS, NARROW_FLOATS
from pliant.vm.program.program import PackedFunction


@dataclass(frozen=True)
class Step:
    """`rounded` has the weight format of each kernel with rounded weights that had a part in it."""

    result: Result
    finding: Finding
    rounded: dict[PackedFunction, str]


@dataclass(frozen=True)
class Examination:
    """`steps` go up to the first fault."""

    executable: pliant.Executable
    judge: Judge
    steps: list[Step]
    rounded: dict[PackedFunction, str]

    @property
    def fault(self) -> Step | None:
        return next((step for step in self.steps if step.finding.verdict is Verdict.FAULT), None)

    def outputs(self, ours: Feed, theirs: Feed) -> list[Finding]:
        """Judges a free run, in which nothing was kept or replaced."""
        if self.rounded and not self.judge.tolerance:
            findings = [weights.cost(name, value, theirs.get(name)) for name, value in ours.items()]
        else:
            findings = self.judge.outputs(ours, theirs)
        if self.fault or self.judge.tolerance or not self._is_coarse():
            return findings
        # Every kernel is right, and what rounding does to a choice or a count has no bound.
        return [
            replace(finding, verdict=Verdict.ROUNDING)
            if finding.verdict is Verdict.FAULT and _is_discrete(finding, theirs)
            else finding
            for finding in findings
        ]

    def _is_coarse(self) -> bool:
        graph, tensors = self.judge.graph, self.judge.tensors.values()
        nodes = (each for node in graph.producers.values() for each in (node, *graph.inside(node)))
        has_halves = any(getattr(value, "dtype", None) in NARROW_FLOATS for value in tensors)
        return bool(self.rounded) or has_halves or any(map(rounds, nodes))


def _is_discrete(finding: Finding, theirs: Feed) -> bool:
    dtype = getattr(theirs.get(finding.name), "dtype", None)
    if dtype is None:
        return False
    return finding.difference.index is None or (dtype not in FLOATS and dtype.itemsize > 2)


def examine(
    executable: pliant.Executable, threads: int | None, feed: Feed, judge: Judge, quantize: bool
) -> Examination:
    rounded = weights.formats(executable._program.packed_functions, quantize)
    steps = []
    for result in kernels.results(pliant.VirtualMachine(executable, threads), feed, judge):
        name, own = result.name, _rounded_in(result, judge, rounded)
        if own and not judge.tolerance:
            most = weights.limit(own.values())
            finding = weights.cost(name, result.value, judge.tensors[name], most)
        else:
            finding = judge.tensor(name, result.value, result.shared)
        steps.append(Step(result, finding, own))
        if finding.verdict is Verdict.FAULT:
            break
    return Examination(executable, judge, steps, rounded)


def _rounded_in(
    result: Result, judge: Judge, rounded: dict[PackedFunction, str]
) -> dict[PackedFunction, str]:
    """A kernel's result may have no name, so that its error first shows in a later tensor."""
    if not rounded:
        return {}
    region = judge.graph.region([result.name], set(result.shared))
    names = {each.name for node in region for each in (node, *judge.graph.inside(node))}
    return {
        kernel: format
        for kernel, format in rounded.items()
        if kernel is result.kernel or (not _is_shown(kernel, result) and names & set(kernel.nodes))
    }


def _is_shown(kernel: PackedFunction, result: Result) -> bool:
    return all(each.name in result.shared for each in kernel.arguments if each.role == "output")
