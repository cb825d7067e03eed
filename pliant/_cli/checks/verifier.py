"""What `verify` does with a set of inputs: which executables it examines, and which it blames."""

from __future__ import annotations

import argparse
import functools

import pliant
from pliant._cli import baselines, cases, models
from pliant._cli.checks import costs, report
from pliant._cli.checks.examination import Examination, examine
from pliant._cli.checks.graph import Graph
from pliant._cli.checks.judge import Judge, Verdict
from pliant._cli.checks.levels import rounds


class Verifier:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._compiled = functools.cache(lambda *keep: models.compile_model(args, keep=keep))
        self.executable: pliant.Executable = self._compiled()
        self.vm = pliant.VirtualMachine(self.executable, args.threads)
        self._graph = Graph(args.model)
        with baselines.blamed_on(args.against):
            self._reference = baselines.every_tensor(args.against, args.model, args.threads or 0)

    def verify(self, case: cases.Case) -> bool:
        args = self._args
        with case.explaining_errors():
            ours = self.vm.run(case.feed)
        feed = baselines.exact_types(case.feed, self.executable.inputs)
        with baselines.blamed_on(args.against):
            tensors = feed | self._reference(feed)
        judge = Judge(self._graph, tensors, args.tolerance, args.quantize or "")

        def examined(*keep: str) -> Examination:
            with case.explaining_errors():
                return examine(self._compiled(*keep), args.threads, feed, judge)

        whole = blamed = examined()
        outputs, note = whole.outputs(ours, judge.tensors), ""
        # A rounding whose operand or result is not seen could hide a small fault.
        if not whole.fault and (hidden := self._hidden(whole)):
            blamed = examined(*hidden)
        if inside := self._inside_fault(blamed):
            apart = examined(*(() if blamed is whole else hidden), *inside)
            if apart.fault:
                blamed = apart
            else:
                note = "it agrees when the nodes of this kernel are compiled apart"

        is_right = not blamed.fault and all(each.verdict is not Verdict.FAULT for each in outputs)
        if is_right:
            report.agreement(case.label, args.against, [*whole.steps, *blamed.steps], outputs)
            if args.quantize:
                costs.show(blamed, outputs)
        else:
            if not blamed.fault:
                note = "each kernel agrees when it is given the reference's inputs"
            report.fault(case.label, args.against, blamed, outputs, note)
        return is_right

    def _hidden(self, whole: Examination) -> list[str]:
        """The tensors around each rounding, if some were not seen."""
        graph, seen = self._graph, {step.result.name for step in whole.steps}
        names = graph.around(
            lambda node: rounds(node) or (bool(self._args.quantize) and graph.has_weights(node))
        )
        return names if not seen.issuperset(names) else []

    def _inside_fault(self, blamed: Examination) -> list[str]:
        """The tensors that the kernel at fault computes without storing them."""
        kernel = blamed.fault and blamed.fault.result.kernel
        return [
            name
            for name, row in blamed.executable._program.fused_away.items()
            if kernel and row == kernel.index and name in self._graph.producers
        ]
