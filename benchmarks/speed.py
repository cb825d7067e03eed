"""Time Pliant beside ONNX Runtime and OpenVINO, each in its own process, in turns.

--mode same      the same inputs on every call
--mode changing  a shape never seen before on every call
--mode fixed     the dynamic executable beside one compiled for the case's shapes alone
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial

from benchmarks import harness, jobs, machine, onnx_files, zoo
from benchmarks.engines import ENGINES
from benchmarks.harness import compiled, file_for, started
from benchmarks.plot import plot
from benchmarks.race import Race, Result
from benchmarks.speed_report import check_targets, report
from benchmarks.worker import Worker
from benchmarks.zoo.sweeps import SWEEPS


def against_baselines(args: argparse.Namespace, model: zoo.Model, threads: int) -> Race:
    race = Race(model, threads, reference="onnxruntime")
    for engine in ENGINES:
        race.add(engine, lambda: started(engine, file_for(args, engine, model), threads))  # noqa: B023
    return race


def same(args: argparse.Namespace, model: zoo.Model, threads: int) -> Iterator[Result]:
    with against_baselines(args, model, threads) as race:
        file_bytes = compiled(args, model).stat().st_size if "pliant" in race.workers else None
        source_bytes = onnx_files.file_bytes(model.path)
        for case in model.cases:
            result = race.repeat(case, args.seconds)
            result.file_bytes, result.source_bytes = file_bytes, source_bytes
            if "pliant" in result.seconds:
                result.work = race.workers["pliant"].call(jobs.work, model.feed(case))
            yield result


def changing(args: argparse.Namespace, model: zoo.Model, threads: int) -> Iterator[Result]:
    if model.name in SWEEPS:
        with against_baselines(args, model, threads) as race:
            yield race.vary(SWEEPS[model.name], args.seconds)


def fixed(args: argparse.Namespace, model: zoo.Model, threads: int) -> Iterator[Result]:
    def start(fixed_case: str) -> AbstractContextManager[Worker]:
        return started("pliant", compiled(args, model, fixed_case), threads)

    for case in model.cases:
        with Race(model, threads, reference="fixed") as race:
            race.add("pliant", partial(start, ""))
            race.add("fixed", partial(start, case))
            yield race.repeat(case, args.seconds)


MODES = {"same": same, "changing": changing, "fixed": fixed}


def measure(
    args: argparse.Namespace, models: Sequence[zoo.Model], limits: machine.Limits
) -> list[Result]:
    results = []
    for model in models:
        for result in MODES[args.mode](args, model, limits.threads):
            ratio = f"{result.ratio:.2f}x" if result.ratio else "no ratio"
            print(f"{result.label}, threads={limits.threads}: {ratio}", file=sys.stderr)
            results.append(result)
            if result.work:
                limits.measure(result.work)
    for result in results:  # Only now are the machine's best rates known.
        if result.work:
            result.limit_seconds = limits.seconds(result.work)
    return results


def main() -> int:
    parser = harness.parser(__doc__, default=list(zoo.GROUPS))
    parser.add_argument("--mode", choices=MODES, default="same")
    harness.add_race_options(parser)
    args = parser.parse_args()
    if args.mode == "changing":  # So that no quantised file is built only to be skipped.
        args.names = [name for name in args.names if name != "quantized"]
    models = harness.models(args)
    results: list[Result] = []
    summaries, checks = [], []
    for threads in args.threads:
        limits = machine.Limits(threads)
        batch = measure(args, models, limits)
        if not batch:
            parser.error(f"shapes can change on every call only for {', '.join(SWEEPS)}")
        groups = {}
        for group in zoo.GROUPS:
            if own := [result for result in batch if result.group == group]:
                groups[group] = report(own, group, threads)
        if args.mode == "same":
            checks += [{"threads": threads, **asdict(check)} for check in check_targets(batch)]
        rates = {"peaks": limits.peaks, "bandwidths": limits.bandwidths}
        summaries.append({"threads": threads, "groups": groups, **rates})
        results += batch
    name = f"speed-{args.mode}"
    cases = [{**asdict(result), "ratio": result.ratio, "share": result.share} for result in results]
    harness.save(args, name, {"summaries": summaries, "targets": checks, "cases": cases})
    baseline = "the fixed-shape executable" if args.mode == "fixed" else "the faster other engine"
    title = f"Pliant's speed over {baseline}\n{machine.describe()}"
    for group, suffix in ("float", ""), ("quantized", "-quantized"):
        if own := [result for result in results if result.group == group]:
            plot(own, title, args.out / f"{name}{suffix}.png")
    failed = any("pliant" in result.failures for result in results)
    return failed or not all(check["met"] for check in checks)


if __name__ == "__main__":
    sys.exit(main())
