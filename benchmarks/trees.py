"""Tree ensembles beside ONNX Runtime, and how long they take to compile."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from benchmarks import harness, jobs, targets, zoo
from benchmarks.harness import Attempts, milliseconds, shown, started
from benchmarks.race import Race, Result
from benchmarks.targets import at_least, at_most
from benchmarks.worker import Worker


def measure(args: argparse.Namespace, model: zoo.Model, threads: int) -> Iterator[Result]:
    files = {"pliant": args.out / f"{model.name}.plx", "onnxruntime": model.path}
    with Race(model, threads, reference="onnxruntime") as race:
        for engine, path in files.items():
            race.add(engine, partial(started, engine, path, threads))
        for case in model.cases:
            yield race.repeat(case, args.seconds)


def cells(result: Result) -> dict[str, str]:
    return {
        "case": result.label,
        "Pliant": milliseconds(result.seconds.get("pliant")),
        "ORT": milliseconds(result.seconds.get("onnxruntime")),
        "ratio": shown(result.ratio, ".2f"),
        "error": shown(result.errors.get("pliant"), ".1g"),
    }


def main() -> int:
    parser = harness.parser(__doc__, default=zoo.TREES)
    harness.add_race_options(parser)
    args = parser.parse_args()
    models, attempts = harness.models(args), Attempts()
    checks, cases = [], []
    for model in models:
        with Worker() as worker:
            seconds, _ = worker.run(jobs.compile_model, model.path, args.out / f"{model.name}.plx")
        checks.append(at_most(f"{model.name}, seconds to compile", seconds, targets.TREES_COMPILE))
    for threads in args.threads:
        results = [result for model in models for result in measure(args, model, threads)]
        harness.show_times(threads, [cells(result) for result in results])
        for result in results:
            for engine, why in result.failures.items():
                attempts.fail(f"{result.label} in {engine}", why)
            if result.ratio and (target := targets.TREES_RATIO.get(result.case)):
                checks.append(at_least(f"{result.label}, threads={threads}", result.ratio, target))
            cases.append({**asdict(result), "ratio": result.ratio})
    status = attempts.save(args, "trees", {"targets": list(map(asdict, checks)), "cases": cases})
    return status or not all(check.met for check in checks)


if __name__ == "__main__":
    sys.exit(main())
