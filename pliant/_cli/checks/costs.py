"""The tables of what `--quantize` cost: in each layer on its own, and in a free run's outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx import NodeProto

from pliant._cli.checks.examination import Examination
from pliant._cli.checks.judge import Finding, Verdict
from pliant._cli.text import say, table
from pliant.kernels.base.dtypes import I8
from pliant.vm.program.program import PackedFunction

_FORMAT = re.compile(r"packed (?!scales|zero points)(.+), as ")


def show(layers: Examination, outputs: Sequence[Finding]) -> None:
    """`layers` is of an executable that stores what each layer is given, and what it computes."""
    graph, kernels = layers.judge.graph, layers.executable._program.packed_functions
    rows: dict[str, list[str]] = {}
    for step in layers.steps:
        for node in graph.region([step.result.name], {*step.result.shared, *graph.constants}):
            if not graph.has_weights(node):
                continue
            format = _format(node, kernels, step.result.kernel)
            if format or step.finding.verdict is not Verdict.AGREES:
                row = [node.name or node.output[0], format, _error(step.finding)]
                rows.setdefault(node.output[0], row)
    say()
    if not rows:
        say("Rounding changed no layer's result.")
    elif any(format for _, format, _ in rows.values()):
        table(["layer", "weights", ">relative RMS error"], rows.values())
    else:
        table(["layer", ">relative RMS error"], (row[::2] for row in rows.values()))
    say()
    errors = ([each.name, _error(each)] for each in outputs)
    table(["output of a free run", ">relative RMS error"], errors)


def _error(finding: Finding) -> str:
    found = finding.difference
    return "the shapes differ" if found.count and found.index is None else f"{found.rms:.2e}"


def _format(
    node: NodeProto, kernels: Sequence[PackedFunction], writer: PackedFunction | None
) -> str:
    """A node without a name is known only by the kernel that wrote its result."""
    own = [kernel for kernel in kernels if node.name in kernel.nodes] or filter(None, [writer])
    arguments = [argument for kernel in own for argument in kernel.arguments]
    if node.op_type == "Gather":  # A table is not packed.
        return "int8" if any(argument.dtype == I8 for argument in arguments) else ""
    matches = (_FORMAT.match(argument.text) for argument in arguments)
    return ", ".join(dict.fromkeys(match[1] for match in matches if match))
