"""Findings, as text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pliant._cli.checks.examination import Examination, Step
from pliant._cli.checks.judge import Finding, Verdict
from pliant._cli.text import counted, fields, say
from pliant._cli.values import summary, value_type
from pliant.vm.debug.comparison import Difference

_MOST_OUTPUTS = 3  # A decoder has two for each layer.


def described(found: Difference) -> str:
    if found.index is None:
        return "the shapes differ"
    got, want = (f"{v:.7g}" if isinstance(v, float) else repr(v) for v in (found.got, found.want))
    text = f"{found.count:,} of {counted(found.total, 'element')}, the worst at {list(found.index)}"
    text += f": {got} against {want}"
    if math.isfinite(found.size):
        text += f", off by {found.size:.3g} ({found.share:.1e} of its largest value)"
    return text


def agreement(label: str, engine: str, steps: Sequence[Step], outputs: Sequence[Finding]) -> None:
    """Of a tensor that is in several `steps`, the gravest finding counts."""
    ranked = sorted((step.finding for step in steps), key=lambda each: each.gravity)
    findings = {each.name: each for each in ranked}.values()
    close = [each.difference.share for each in findings if each.verdict is Verdict.AGREES]
    rounding, inexact = (
        [each for each in findings if each.verdict is verdict]
        for verdict in (Verdict.ROUNDING, Verdict.INEXACT_REFERENCE)
    )
    tensors = counted(len(findings), "tensor")
    if inexact:
        say(f"{label}: no fault in {tensors}. {engine} is the inexact one in {len(inexact):,}.")
    elif rounding:
        say(f"{label}: agrees with {engine} on {tensors}, apart from rounding.")
    else:
        largest = max(close, default=0)
        say(f"{label}: agrees with {engine} on {tensors}. The largest error is {largest:.1e}.")
    rows = []
    for title, some in ("rounding", rounding), ("inexact", inexact):
        if some:
            worst = max(some, key=lambda each: each.gravity)
            text = f"{counted(len(some), 'tensor')}, most of all {worst.name}"
            rows += [(title, f"{text}: {described(worst.difference)}"), _exact(worst, engine)]
    fields([*rows, *_outputs(outputs, engine)], indent=2)


def fault(
    label: str, engine: str, blamed: Examination, outputs: Sequence[Finding], note: str
) -> None:
    say(f"{label}: differs from {engine}.", "bold")
    rows = _step(blamed.fault, blamed, engine) if blamed.fault else []
    wrong = [each.name for each in outputs if each.verdict is Verdict.FAULT]
    verdict = f"beyond the tolerance: {', '.join(wrong)}" if wrong else "within the tolerance"
    fields([*rows, ("free run", verdict), *_outputs(outputs, engine), ("note", note)], indent=2)


def _step(step: Step, blamed: Examination, engine: str) -> list[tuple[str, str]]:
    name, ours, kernel = step.result.name, step.result.value, step.result.kernel
    node, theirs = blamed.judge.graph.producers[name], blamed.judge.tensors[name]
    return [
        ("first at", f"{node.op_type} node {node.name or 'without a name'}"),
        ("tensor", name),
        ("kernel", f"#{kernel.index} {kernel.name}" if kernel else ""),
        ("error", described(step.finding.difference)),
        _exact(step.finding, engine),
        ("pliant", f"{value_type(ours)}  {summary(ours)}"),
        (engine, f"{value_type(theirs)}  {summary(theirs)}"),
    ]


def _exact(finding: Finding, engine: str) -> tuple[str, str]:
    if not finding.exact or finding.difference.index is None:
        return "", ""
    ours, theirs = (f"{each.size:.3g}" for each in finding.exact)
    return "recomputed", f"pliant is off by {ours}, and {engine} by {theirs}"


def _outputs(outputs: Sequence[Finding], engine: str) -> list[tuple[str, str]]:
    causes = {
        Verdict.ROUNDING: "differs by rounding",
        Verdict.INEXACT_REFERENCE: f"differs because {engine} is inexact",
        Verdict.FAULT: "differs",
    }
    differing = [each for each in outputs if each.verdict in causes and each.difference.count]
    differing.sort(key=lambda each: each.gravity, reverse=True)
    rows = [
        ("output", f"{each.name} {causes[each.verdict]}: {described(each.difference)}")
        for each in differing[:_MOST_OUTPUTS]
    ]
    if rest := len(differing[_MOST_OUTPUTS:]):
        rows.append(("output", f"and {rest:,} more"))
    if agreeing := [each.difference.share for each in outputs if each.verdict is Verdict.AGREES]:
        text = f"{len(agreeing)} of {len(outputs)} within {max(agreeing):.1e} in a free run"
        rows.insert(0, ("outputs", text))
    return rows
