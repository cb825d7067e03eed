"""find the first node whose result differs from a reference"""

from __future__ import annotations

import argparse
import graphlib
import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import pliant
from pliant._cli import baselines, cases, hooks, models, options
from pliant._cli.text import counted, fields, say
from pliant._cli.values import Feed, summary, value_type
from pliant.kernels.base.dtypes import FLOATS
from pliant.vm.debug.comparison import relative_error
from pliant.vm.program.program import PackedFunction

if TYPE_CHECKING:
    from onnx import NodeProto


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        choices=["onnxruntime", "reference"],
        help="ONNX Runtime (the default, if it is installed) or ONNX's reference evaluator",
    )
    options.add_tolerance(parser)
    options.add_threads(parser)
    cases.add_arguments(parser)
    models.add_arguments(parser, help="an .onnx file")


@dataclass(frozen=True)
class Comparison:
    """`errors` covers the tensors that both sides have, with producers before their readers."""

    ours: Feed
    theirs: Feed
    errors: dict[str, float]
    writers: dict[str, PackedFunction]

    def beyond(self, tolerance: float) -> list[str]:
        return [name for name, error in self.errors.items() if error > tolerance]


def main(args: argparse.Namespace) -> int:
    import onnx

    models.require_onnx(args.model)
    if not args.against:
        args.against = "onnxruntime" if importlib.util.find_spec("onnxruntime") else "reference"
    executable = models.compile_model(args)
    vm = pliant.VirtualMachine(executable, args.threads)
    chosen = cases.collect(args, executable.inputs, vm.run)
    nodes = _in_order(onnx.load(args.model, load_external_data=False).graph.node)
    producers = {name: node for node in nodes for name in node.output if name}
    with baselines.blamed_on(args.against):
        reference = baselines.every_tensor(args.against, args.model, args.threads or 0)
    verdicts = [_verify(args, executable, case, producers, reference) for case in chosen]
    return 0 if all(verdicts) else 1


def _verify(
    args: argparse.Namespace,
    executable: pliant.Executable,
    case: cases.Case,
    producers: dict[str, NodeProto],
    reference: baselines.Run,
) -> bool:
    def compare(executable: pliant.Executable, theirs: Feed | None = None) -> Comparison:
        recorder = hooks.Recorder(producers)
        with case.explaining_errors():
            outputs = pliant.VirtualMachine(executable, args.threads).run(case.feed, hook=recorder)
        ours = {**recorder.values, **outputs}
        with baselines.blamed_on(args.against):
            theirs = theirs or reference(baselines.exact_types(case.feed, executable.inputs))
        names = [name for name in {**producers, **outputs} if name in ours]
        ours |= {name: _rounded(ours[name], theirs[name]) for name in names if name not in outputs}
        errors = {name: relative_error(ours[name], theirs[name]) for name in names}
        return Comparison(ours, theirs, errors, recorder.writers)

    whole = blamed = compare(executable)
    wrong = whole.beyond(args.tolerance)
    if not wrong:
        say(
            f"{case.label}: agrees with {args.against} on {counted(len(whole.errors), 'tensor')}."
            f" The largest error is {max(whole.errors.values(), default=0):.1e}."
        )
        return True

    kernel, note = whole.writers.get(wrong[0]), ""
    fused = executable._program.fused_away.items()
    if inside := [
        name for name, row in fused if kernel and row == kernel.index and name in producers
    ]:
        apart = compare(models.compile_model(args, keep=inside), whole.theirs)
        if apart.beyond(args.tolerance):
            blamed = apart
        else:
            note = "it agrees when the nodes of this kernel are compiled apart"
    name = blamed.beyond(args.tolerance)[0]
    node, error = producers.get(name), blamed.errors[name]
    outputs = [port.name for port in executable.outputs if port.name in wrong]
    exact = "in its shape, its integers, or where it is not finite"
    say(f"{case.label}: differs from {args.against}.", "bold")
    rows = [
        ("first at", f"{node.op_type} node {node.name or 'without a name'}" if node else ""),
        ("tensor", name),
        ("kernel", f"#{kernel.index} {kernel.name}" if kernel else ""),
        ("error", f"{error:.1e} of its largest value" if math.isfinite(error) else exact),
        ("pliant", f"{value_type(blamed.ours[name])}  {summary(blamed.ours[name])}"),
        (args.against, f"{value_type(whole.theirs[name])}  {summary(whole.theirs[name])}"),
        ("outputs", f"beyond the tolerance: {', '.join(outputs)}" if outputs else "all agree"),
        ("note", note),
    ]
    fields(rows, indent=2)
    return False


def _rounded(ours: Any, theirs: Any) -> Any:
    """A half-precision tensor is held in float32 between nodes, where it does not overflow."""
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and theirs.dtype in FLOATS:
        with np.errstate(over="ignore"):
            return ours.astype(theirs.dtype, copy=False)
    return ours


def _in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Producers before their readers, which not every file sees to."""
    places = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = {
        at: sorted(places[name] for name in _reads(node) if name in places)
        for at, node in enumerate(nodes)
    }
    return [nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]


def _reads(node: NodeProto) -> set[str]:
    """Its inputs, and the outer tensors that its bodies capture."""
    names = set(node.input)
    for attribute in node.attribute:
        body = attribute.g
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        names |= {name for inner in body.node for name in _reads(inner)} - own
    return names
