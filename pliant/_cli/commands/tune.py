"""search for faster schedules, and record them for `compile --database`"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pliant
from pliant._cli import cases, files, models, options
from pliant._cli.text import counted, duration, say, table

if TYPE_CHECKING:
    from pliant.tuning import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, help="an .onnx file", tunes=True)
    cases.add_arguments(parser)
    options.add_threads(parser)
    parser.add_argument(
        "--budget",
        type=options.above_zero,
        default=60,
        metavar="SECONDS",
        help="about how long to search (default: 60)",
    )


def main(args: argparse.Namespace) -> int:
    from pliant.compiler.frontends.onnx import import_model
    from pliant.tuning import JSONDatabase, tune

    models.require_onnx(args.model)
    path: Path = args.database
    files.require_writable(path, args)
    database, shapes = JSONDatabase(path), dict(args.shape or ()) or None

    @functools.cache
    def vm() -> pliant.VirtualMachine:  # Compiled only if a dim is left out.
        return pliant.VirtualMachine(pliant.compile(args.model, shapes=shapes), args.threads)

    ports = import_model(args.model, shapes).inputs
    chosen = cases.collect(args, ports, lambda feed, timeout: vm().run(feed, timeout=timeout))
    vm.cache_clear()
    with models.progress_bar() as progress, chosen[0].explaining_errors():
        report = tune(
            args.model,
            [case.feed for case in chosen],
            database,
            budget=args.budget,
            threads=args.threads,
            target=models.target_option(args),
            shapes=shapes,
            quantize=args.quantize,
            state=models.state_option(args),
            last=args.last,
            max_function_args=args.max_function_args,
            progress=progress,
        )
    _print(report, [case.label for case in chosen])
    if report.interrupted:
        say(f"Interrupted. What was found is in {path}, and the same command goes on from there.")
        return 130
    tuned = sum(kernel.schedule != "default" for kernel in report.kernels)
    say(f"{counted(tuned, 'kernel')} beat the default. Compile with --database {path}.")
    return 0


def _print(report: Report, labels: Sequence[str]) -> None:
    def times(before: float, after: float) -> list[str]:
        return [duration(before), duration(after), f"{before / after:.2f}x"]

    headers = [">before", ">after", ">speed"]
    table(
        ["kernel", ">trials", *headers, "schedule"],
        [
            [k.task_name, str(k.trials), *times(k.before, k.after), k.schedule.partition(":")[0]]
            for k in report.kernels
        ],
    )
    say()
    rows = zip(labels, report.before, report.after)
    table(["whole model", *headers], [[label, *times(*pair)] for label, *pair in rows])
    say()
    for failure in report.failures:
        say(f"Threw out a candidate for {failure}")
