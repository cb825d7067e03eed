"""run a model once, and show or save its results"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import pliant
from pliant._cli import cases, files, hooks, models, options
from pliant._cli.text import duration, say, table
from pliant._cli.values import Feed, summary, value_type
from pliant.kernels.base.errors import Error
from pliant.vm.io.arguments import HookCall
from pliant.vm.replay import Replay


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE.npz", help="save outputs and dumped tensors")
    add("--dump", action="append", default=[], metavar="TENSOR", help="also show this ONNX tensor")
    add("--stop-at-nan", action="store_true", help="stop at the first node that gives a NaN")
    add(
        "--timeout", type=options.above_zero, metavar="SECONDS", help="stop a run that takes longer"
    )
    options.add_threads(parser)
    cases.add_arguments(parser)
    models.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    if args.output and args.output.suffix.lower() != ".npz":
        raise Error(f"results are saved as .npz, so -o cannot be {args.output}")
    files.require_writable(args.output, args)
    executable = models.executable(args, keep=args.dump)
    for name in args.dump:
        hooks.require_observable(executable._program, name)
    vm = Replay(pliant.VirtualMachine(executable, args.threads))
    chosen = cases.collect(args, vm.inputs, vm.run, only_one_for="-o" if args.output else "")
    for case in chosen:
        start = time.perf_counter()
        with case.explaining_errors():
            results = _run(vm, case.feed, args)
        say(f"Ran on {case.label} in {duration(time.perf_counter() - start)}.")
        rows = [(name, value_type(value), summary(value)) for name, value in results.items()]
        table(["result", "type", "values"], rows)
        for name in args.dump:
            if name not in results:
                say(f"{name!r} was not computed: it is in a branch or a loop that did not run.")
        if args.output:
            files.write(args.output, results)
            say(f"Wrote {args.output}.")
    return 0


def _run(vm: Replay, feed: Feed, args: argparse.Namespace) -> Feed:
    """The outputs, and after them the tensors to dump."""
    recorder = hooks.Recorder(args.dump)
    watchers: list[Callable[[HookCall], None]] = [recorder] if args.dump else []
    if args.stop_at_nan:
        watchers.append(hooks.NanTrap())
    hook = (lambda call: [watch(call) for watch in watchers]) if watchers else None
    outputs = vm.run(feed, timeout=args.timeout, hook=hook)
    seen = {**recorder.values, **feed, **outputs}
    return outputs | {name: seen[name] for name in args.dump if name in seen}
