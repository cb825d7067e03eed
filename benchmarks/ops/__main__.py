"""Time every op beside ONNX Runtime on one thread, at one size and at ten times that.

A NAME picks the cases whose names contain it. The worst ratios and any steep growth come last.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

import numpy as np

import pliant
from benchmarks import harness, jobs, targets
from benchmarks.engines import Engine, Feed, OnnxRuntime, Pliant, relative_error
from benchmarks.harness import Attempts, console, milliseconds, shown
from benchmarks.ops.case import Case
from benchmarks.ops.cases import CASES

_ROUNDS = 5
_WORST_SHOWN = 25


@dataclass
class Row:
    """Each engine's seconds at the two sizes. ONNX Runtime has none for an op that it lacks."""

    name: str
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)

    @property
    def ratios(self) -> list[float]:
        return [theirs / ours for ours, theirs in zip(self.ours, self.theirs)]

    @property
    def growth(self) -> float:
        return self.ours[1] / self.ours[0]

    @property
    def is_steep(self) -> bool:
        """Some work is quadratic, and any slows down as it leaves a cache. ORT shows how much."""
        usual = max(self.theirs[1] / self.theirs[0], 10) if self.theirs else 10
        return self.growth > targets.OPS_GROWTH * usual

    def cells(self) -> list[str]:
        cells = [self.name]
        for size in range(2):
            theirs, ratio = (x[size] if x else None for x in (self.theirs, self.ratios))
            cells += milliseconds(self.ours[size]), milliseconds(theirs), shown(ratio, ".2f")
        return [*cells, f"{self.growth:.0f}"]


def agree(ours: Sequence[Any], theirs: Sequence[Any], tolerance: float) -> bool:
    def same(a: Any, b: Any) -> bool:
        if not isinstance(a, np.ndarray) or a.dtype.kind in "OU":
            return np.array_equal(a, b)
        return relative_error([a], [b.astype(np.float64)]) <= tolerance

    return len(ours) == len(theirs) and all(map(same, ours, theirs))


def best_seconds(engines: Sequence[Engine], feed: Feed, seconds: float) -> list[float]:
    """In turns. On one thread neither engine spins while it waits, so they can share a process."""
    share = seconds / _ROUNDS / len(engines)
    rounds = [[jobs.median_seconds(e, feed, share) for e in engines] for _ in range(_ROUNDS)]
    return [min(times) for times in zip(*rounds)]


def measure(case: Case, args: argparse.Namespace, attempts: Attempts) -> Row | None:
    model, feed_at = case.made()
    source, compiled = args.out / "op.onnx", args.out / "op.plx"
    source.write_bytes(model.SerializeToString())
    row, feeds = Row(case.name), [feed_at(case.size * factor) for factor in (1, 10)]
    try:
        pliant.compile(source).save(compiled)
        engines: list[Engine] = [Pliant(compiled, threads=1)]
        results = [engines[0].run(feed) for feed in feeds]
    except pliant.Error as error:
        attempts.fail(case.name, str(error))
        return None
    if case.has_rival:
        engines.append(OnnxRuntime(source, threads=1))
    for feed, ours in zip(feeds, results):
        if case.has_rival and not agree(ours, engines[1].run(feed), case.tolerance):
            attempts.fail(case.name, "differs from ONNX Runtime")
        for times, best in zip((row.ours, row.theirs), best_seconds(engines, feed, args.seconds)):
            times.append(best)
    return row


def show(title: str, rows: Sequence[Row]) -> None:
    headers = ["case", "ms", "ORT", "ratio", "at 10x", "ORT", "ratio", "growth"]
    if rows:
        harness.show(title, headers, [row.cells() for row in rows])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=[""], metavar="NAME")
    add("--seconds", type=float, default=0.1, help="for each size (default: %(default)s)")
    harness.add_out_option(parser)
    args, attempts = parser.parse_args(), Attempts()
    cases = [case for name, case in CASES.items() if any(part in name for part in args.names)]
    if not cases:
        parser.error("no case has such a name")
    rows = [row for case in cases if (row := measure(case, args, attempts))]
    show("Milliseconds on 1 thread", rows)
    worst = sorted((row for row in rows if row.ratios), key=lambda row: min(row.ratios))
    if len(rows) > _WORST_SHOWN:
        show("The worst ratios", worst[:_WORST_SHOWN])
    steep = [row for row in rows if row.is_steep]
    show("Growth that is too steep", steep)
    checks = [targets.at_most("cases whose growth is too steep", len(steep), 0)]
    if worst:
        mean = geometric_mean(ratio for row in worst for ratio in row.ratios)
        slow = sum(min(row.ratios) < targets.OPS_WORST_RATIO for row in worst)
        console.print(f"Geometric mean {mean:.2f}x over {len(worst)} cases.")
        checks.append(targets.at_most(f"cases under {targets.OPS_WORST_RATIO}x", slow, 0))
    results = {"targets": list(map(asdict, checks)), "cases": list(map(asdict, rows))}
    return attempts.save(args, "ops", results) or not all(check.met for check in checks)


if __name__ == "__main__":
    sys.exit(main())
