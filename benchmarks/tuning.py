"""What tuning gains, at the shapes that were tuned and at others, and how well the search works.

Every second case of a model is tuned. A second search then starts from poor schedules, and must
find its way back: it is not told which the default ones are.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import pliant
from benchmarks import harness, zoo
from pliant.compiler.tuning.bench import Job
from pliant.compiler.tuning.proposals import DEFAULT
from pliant.compiler.tuning.tune import run_job
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import TraceStep
from pliant.tuning import Database, JSONDatabase, MemoryDatabase, Record, tune

_POOR_TILE = {"rows": 2, "vectors": 1, "depth": 32, "block_rows": 12, "block_panels": 1}
_ROUNDS = 9


@dataclass(frozen=True)
class Result:
    """`seconds` goes by where the schedules came from."""

    model: str
    case: str
    was_tuned: bool
    seconds: dict[str, float]


def poor(workload: Workload) -> list[TraceStep]:
    """Tiny tiles in tiny blocks, on one thread."""
    products = range(len(workload.schedule().tiles))
    return [["tile", number, _POOR_TILE] for number in products] or DEFAULT


class PoorDatabase(MemoryDatabase):
    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        return [Record(workload, target, poor(workload))] if isinstance(workload, Workload) else []


def _fresh(path: Path) -> JSONDatabase:
    path.unlink(missing_ok=True)
    return JSONDatabase(path)


def measure(model: zoo.Model, args: argparse.Namespace) -> list[Result]:
    tuned_cases = model.cases[::2]
    feeds = [model.feed(case) for case in tuned_cases]
    tuned = _fresh(args.out / f"{model.name}.jsonl")
    report = tune(model.path, feeds, tuned, budget=args.budget, threads=args.threads)
    for kernel in report.kernels:
        if kernel.schedule != "default":
            speed = f"{kernel.before / kernel.after:.2f}x"
            harness.console.print(f"{model.name} {kernel.task_name}: {speed}, {kernel.schedule}")
    databases: dict[str, Database | None] = {"default": None, "tuned": tuned}
    if not args.no_poor_start:
        found = _fresh(args.out / f"{model.name}-poor.jsonl")
        job = Job(model.path, feeds, args.threads, "cpu", None, None)
        run_job(job, found, args.budget, baseline=poor)
        databases |= {"poor": PoorDatabase(), "recovered": found}
    machines = {
        name: pliant.VirtualMachine(pliant.compile(model.path, database=database), args.threads)
        for name, database in databases.items()
    }
    return [
        Result(model.name, case, case in tuned_cases, _race(machines, model, case, args.seconds))
        for case in model.cases
    ]


def _race(
    machines: dict[str, pliant.VirtualMachine], model: zoo.Model, case: str, seconds: float
) -> dict[str, float]:
    """Each one's median in its best round."""
    feed, best = model.feed(case), dict.fromkeys(machines, float("inf"))
    for _ in range(_ROUNDS):
        for name, vm in machines.items():
            vm.run(feed)
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < seconds / _ROUNDS:
                vm.run(feed)
                marks.append(time.perf_counter())
            best[name] = min(best[name], statistics.median(b - a for a, b in pairwise(marks)))
    return best


def main() -> int:
    parser = harness.parser(__doc__, default=("minilm", "resnet50", "lstm-loop"))
    add = parser.add_argument
    add("--budget", type=float, default=300, help="seconds for each search (default: %(default)s)")
    add("--seconds", type=float, default=2, help="for timing each result (default: %(default)s)")
    add("--threads", type=int, help="default: every usable core")
    add("--no-poor-start", action="store_true", help="leave out the second search")
    args = parser.parse_args()
    results = [result for model in harness.models(args) for result in measure(model, args)]
    others = list(results[0].seconds)[1:]
    rows = [
        [
            *(r.model, r.case, "yes" if r.was_tuned else "no", f"{1e3 * r.seconds['default']:.3g}"),
            *(f"{r.seconds['default'] / r.seconds[name]:.2f}x" for name in others),
        ]
        for r in results
    ]
    headers = ["model", "case", "shape tuned", "default ms", *others]
    harness.show(f"Speed over the default's, after {args.budget:g} s of tuning", headers, rows)
    settings = {"budget": args.budget, "threads": args.threads}
    harness.save(args, "tuning", {**settings, "cases": [asdict(result) for result in results]})
    return 0


if __name__ == "__main__":
    sys.exit(main())
