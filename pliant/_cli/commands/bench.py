"""time a model over sizes or input files, beside other engines if asked"""

from __future__ import annotations

import argparse
import functools
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import pliant
from pliant._cli import baselines, cases, engines, files, models, options, plots
from pliant._cli.text import complain, counted, duration, figure, print_json, say, size, table
from pliant._cli.timing import Measurement, time_in_turns
from pliant.kernels.base.errors import Error
from pliant.kernels.base.system.resources import peak_bytes
from pliant.vm.debug.comparison import relative_error
from pliant.vm.replay import Replay

if TYPE_CHECKING:
    from pliant._cli.checks.judge import Finding
    from pliant._cli.checks.rivals import Referee

_CLOSE = 1e-3  # Outputs within this share of their largest value need no closer look.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seconds", type=options.above_zero, default=1.0, help="per case and engine (default: 1)")
    add(
        "--against",
        choices=engines.RIVALS,
        action="append",
        default=[],
        help="time this engine too, in a process of its own",
    )
    add("--onnx", type=Path, metavar="FILE", help="the other engines' model, if it is elsewhere")
    options.add_tolerance(parser)
    add("--plot", type=Path, metavar="FILE.png", help="draw time against the swept --dim")
    add("--json", action="store_true", help="print the results for a program to read")
    options.add_threads(parser)
    cases.add_arguments(parser)
    models.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    files.require_writable(args.plot, args)
    if args.plot:
        plots.require_drawable(args.plot)
    compiles = models.is_onnx(args.model)
    source: Path = args.onnx or (args.model if compiles else args.model.with_suffix(".onnx"))
    if args.against and not source.exists():
        raise Error(f"{args.against[0]} needs the model as {source}", "give its path with --onnx")

    start = time.perf_counter()
    executable = models.executable(args)
    models.require_whole(
        args.against and (executable.state or executable._program.last), "--against"
    )
    vm = Replay(pliant.VirtualMachine(executable, args.threads))
    own = engines.Engine(vm.run, time.perf_counter() - start)
    chosen = cases.collect(args, vm.inputs, vm.run)
    peaks = []
    for case in chosen:
        with case.explaining_errors():
            peaks.append(vm.profile(case.feed).peak_bytes)
    # Now, before a reference adds its own. After a compile it would be the compiler's.
    process_peak = None if compiles else peak_bytes()

    referee = functools.cache(lambda: _referee(args, executable, source, vm.threads))
    measurements = []
    with ExitStack() as stack:
        others = {
            engine: stack.enter_context(engines.rival(engine, source, vm.threads))
            for engine in dict.fromkeys(args.against)
        }
        everyone = {"pliant": own, **others}
        for case, peak in zip(chosen, peaks):
            feed = baselines.exact_types(case.feed, vm.inputs)
            errors, findings = {}, {}
            for engine, other in others.items():
                ours, theirs = vm.run(feed), other.run(feed)
                each = (relative_error(ours[name], theirs.get(name)) for name in ours)
                errors[engine] = max(each, default=0.0)
                if errors[engine] > (args.tolerance or _CLOSE):
                    findings[engine] = referee().worst(feed, ours, theirs)
            if executable.state:
                vm.run(feed)  # So that filling the state is not timed.
            timings = time_in_turns(everyone, feed, args.seconds)
            measurements.append(Measurement(case, timings, errors, findings, peak))
    loads = {name: engine.load_seconds for name, engine in everyone.items()}

    if args.json:
        whole = {"threads": vm.threads, "load_seconds": loads, "peak_process_bytes": process_peak}
        print_json(whole | {"cases": [_document(measurement) for measurement in measurements]})
    else:
        _print(measurements, list(others))
        verb = "Compiled" if compiles else "Loaded"
        beside = "".join(f", {engine} in {duration(loads[engine])}" for engine in others)
        say(f"{verb} in {duration(loads['pliant'])}{beside}.")
        memory = f", in a process of at most {size(process_peak)}" if process_peak else ""
        say(f"Ran on {counted(vm.threads, 'thread')}{memory}.")
    if args.plot:
        plots.plot(measurements, f"{args.model.name} on {counted(vm.threads, 'thread')}", args.plot)
        if not args.json:
            say(f"Wrote {args.plot}.")
    if not any(measurement.findings for measurement in measurements):
        return 0
    return _explain(measurements, source, quietly=args.json)


def _referee(
    args: argparse.Namespace, executable: pliant.Executable, source: Path, threads: int
) -> Referee:
    from pliant._cli.checks.rivals import Referee

    return Referee(executable, source, threads, args.tolerance)


def _explain(measurements: Sequence[Measurement], source: Path, quietly: bool) -> int:
    """Says how the results differ, and returns the exit status."""
    from pliant._cli.checks.judge import Verdict
    from pliant._cli.checks.report import described

    for measurement in measurements:
        for engine, finding in measurement.findings.items():
            error = measurement.errors[engine]
            message = f"differ from {engine}'s by {error:.1e} on {measurement.case.label}"
            details = f"In {finding.name}, {described(finding.difference)}"
            if finding.verdict is Verdict.FAULT:
                hint = f"pliant verify {source} finds the first node that differs"
                complain(f"results {message}. {details}", hint)
                return 1
            if not quietly:
                is_theirs = finding.verdict is Verdict.INEXACT_REFERENCE
                cause = f"{engine} is the inexact one" if is_theirs else "that is rounding"
                say(f"Results {message}, and {cause}. {details}.")
    return 0


def _print(measurements: Sequence[Measurement], others: Sequence[str]) -> None:
    rows = []
    for measurement in measurements:
        ours = measurement.timings["pliant"]
        times = [figure(seconds * 1e3) for seconds in (ours.p50, ours.p90, ours.p99)]
        rest = figure(ours.runs_per_second), size(measurement.peak_bytes)
        rows.append([measurement.case.label, *times, *rest])
    table(["case", ">p50 ms", ">p90 ms", ">p99 ms", ">runs/s", ">memory"], rows)
    for engine in others:
        rows = []
        for measurement in measurements:
            ours, theirs = measurement.timings["pliant"], measurement.timings[engine]
            verdict = f"{theirs.p50 / ours.p50:.2f}x", f"{measurement.errors[engine]:.1g}"
            rows.append([measurement.case.label, figure(theirs.p50 * 1e3), *verdict])
        say()
        table([f"against {engine}", ">its p50 ms", ">our speed-up", ">difference"], rows)
    say()


def _document(measurement: Measurement) -> object:
    errors = measurement.errors
    return {
        "case": measurement.case.label,
        "peak_bytes": measurement.peak_bytes,
        "timings": {engine: asdict(timing) for engine, timing in measurement.timings.items()},
        "errors": {name: error if math.isfinite(error) else None for name, error in errors.items()},
        "differences": {name: _difference(each) for name, each in measurement.findings.items()},
    }


def _difference(finding: Finding) -> object:
    found = finding.difference
    return {
        "verdict": finding.verdict.name.lower(),
        "tensor": finding.name,
        "count": found.count,
        "index": found.index,
        "size": found.size if math.isfinite(found.size) else None,
    }
