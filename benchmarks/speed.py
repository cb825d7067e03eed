"""Time Pliant beside ONNX Runtime and OpenVINO, each in its own process, in turns.

--mode same      the same inputs on every call
--mode changing  a shape never seen before on every call
--mode fixed     the dynamic executable beside one compiled for the case's shapes alone
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial

from benchmarks import harness, jobs, machine, zoo
from benchmarks.engines import ENGINES
from benchmarks.harness import compiled, console, file_for, started
from benchmarks.plot import plot
from benchmarks.race import Race, Result
from benchmarks.worker import Worker
from benchmarks.zoo.sweeps import SWEEPS

SHORT_NAMES = {"pliant": "Pliant", "onnxruntime": "ORT", "openvino": "OV", "fixed": "fixed"}


def against_baselines(args: argparse.Namespace, model: zoo.Model, threads: int) -> Race:
    race = Race(model, threads, reference="onnxruntime")
    for engine in ENGINES:
        race.add(engine, lambda: started(engine, file_for(args, engine, model), threads))  # noqa: B023
    return race


def same(args: argparse.Namespace, model: zoo.Model, threads: int) -> Iterator[Result]:
    weights = machine.weight_bytes(model.path)
    with against_baselines(args, model, threads) as race:
        for case in model.cases:
            result = race.repeat(case, args.seconds)
            if "pliant" in result.seconds:
                flops, result.launches = race.workers["pliant"].call(jobs.work, model.feed(case))
                result.flops = flops
                result.limit_seconds = machine.limit_seconds(flops, weights, threads)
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


def cells(result: Result, engines: Sequence[str]) -> dict[str, str]:
    def shown(value: float | None, spec: str) -> str:
        return "-" if value is None else format(value, spec)

    row = {"case": result.label}
    for engine in engines:
        time = result.seconds.get(engine, 0) * 1e3
        row[SHORT_NAMES[engine]] = shown(time or None, ".0f" if time >= 100 else "#.3g")
    return row | {
        "ratio": shown(result.ratio, ".2f"),
        "limit": shown(result.share, ".0%"),
        "calls": shown(result.launches, "d"),
        "new/known": shown(result.first_sight.get("pliant"), ".2f"),
        "error": shown(result.errors.get("pliant"), ".1g"),
    }


def report(results: Sequence[Result], threads: int) -> dict[str, object]:
    """Print the results for one thread count, and return their summary."""
    engines = [name for name in SHORT_NAMES if any(name in result.seconds for result in results)]
    rows = [cells(result, engines) for result in results]
    headers = [header for header in rows[0] if any(row[header] != "-" for row in rows)]
    title = f"Milliseconds on {threads} thread{'s' * (threads > 1)}"
    harness.show(title, headers, [[row[header] for header in headers] for row in rows])
    failures = {(r.model, engine, why) for r in results for engine, why in r.failures.items()}
    for model, engine, why in sorted(failures):
        console.print(f"{engine} is left out on {model}: {why}")
    ratios = {result.label: result.ratio for result in results if result.ratio}
    if not ratios:
        return {"threads": threads}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    console.print(
        f"Geometric mean {mean:.2f}x over {len(ratios)} of {len(results)} cases.",
        f"Worst: {worst}, {ratios[worst]:.2f}x.\n",
    )
    return {"threads": threads, "geometric_mean": mean, "worst": [worst, ratios[worst]]}


def main() -> int:
    parser = harness.parser(__doc__)
    parser.add_argument("--mode", choices=MODES, default="same")
    parser.add_argument("--threads", default="1,2", help="thread counts (default: %(default)s)")
    parser.add_argument(
        "--seconds", type=float, default=1.5, help="for each case (default: %(default)s)"
    )
    args = parser.parse_args()
    models = harness.models(args)
    results: list[Result] = []
    summaries = []
    for threads in map(int, args.threads.split(",")):
        batch = []
        for model in models:
            for result in MODES[args.mode](args, model, threads):
                ratio = f"{result.ratio:.2f}x" if result.ratio else "no ratio"
                print(f"{result.label}, threads={threads}: {ratio}", file=sys.stderr)
                batch.append(result)
        if not batch:
            parser.error(f"shapes can change on every call only for {', '.join(SWEEPS)}")
        peak = machine.peak_flops(threads)
        summaries.append({**report(batch, threads), "peak_flops": peak})
        results += batch
    name = f"speed-{args.mode}"
    cases = [{**asdict(result), "ratio": result.ratio, "share": result.share} for result in results]
    harness.save(args, name, {"summaries": summaries, "cases": cases})
    baseline = "the fixed-shape executable" if args.mode == "fixed" else "the faster other engine"
    plot(results, f"Pliant's speed over {baseline}\n{machine.describe()}", args.out / f"{name}.png")
    return any("pliant" in result.failures for result in results)


if __name__ == "__main__":
    sys.exit(main())
