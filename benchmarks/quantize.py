"""What `pliant.compile(model, quantize=...)` gains and loses, beside Pliant's own float32."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness, jobs, targets, zoo
from benchmarks.engines import Array, Feed, rms_distance
from benchmarks.harness import Attempts, compiled, console, megabytes, shown, started
from benchmarks.race import Race
from benchmarks.targets import Check, at_least, at_most
from benchmarks.worker import Worker

MODES = ("int8", "int4")


@dataclass(frozen=True)
class Row:
    """One mode on one case. `divergences` has a value for each token of a language model."""

    model: str
    case: str
    mode: str
    threads: int
    seconds: float
    float_seconds: float
    file_bytes: int
    float_file_bytes: int
    error: float
    divergences: list[float]

    @property
    def ratio(self) -> float:
        return self.float_seconds / self.seconds


def divergences(logits: Array, exact: Array, feed: Feed) -> list[float]:
    """KL(exact || logits) in nats, of the next token after each position that is not padding.

    Only a model that takes a KV cache is known to predict tokens. Others have no divergences.
    """
    if not any(name.startswith("past_key_values") for name in feed):
        return []
    mask = feed.get("attention_mask", np.ones(exact.shape[:2]))

    is_real = mask[:, -exact.shape[1] :] != 0
    return [float(each) for each in kl_divergence(exact[is_real], logits[is_real])]


def kl_divergence(exact: Array, logits: Array) -> Array:
    """For each row."""
    wide = (rows.astype(np.float64) for rows in (exact, logits))
    log_p, log_q = (rows - np.logaddexp.reduce(rows, axis=-1, keepdims=True) for rows in wide)
    return np.asarray((np.exp(log_p) * (log_p - log_q)).sum(axis=-1))


def measure(
    args: argparse.Namespace, model: zoo.Model, threads: int, attempts: Attempts
) -> Iterator[Row]:
    files: dict[str, Path] = {}

    def start(mode: str) -> AbstractContextManager[Worker]:
        files[mode] = compiled(args, model, quantize=mode if mode in MODES else "")
        return started("pliant", files[mode], threads)

    with Race(model, threads, reference="float32") as race:
        for mode in "float32", *args.modes:
            race.add(mode, partial(start, mode))
        for case in model.cases:
            result, feed = race.repeat(case, args.seconds), model.feed(case)
            for mode, why in result.failures.items():
                attempts.fail(f"{model.name} as {mode}", why)
            if "float32" not in result.seconds:
                continue
            firsts = {m: race.workers[m].call(jobs.run_once, feed)[1][0] for m in result.seconds}
            exact = firsts.pop("float32")
            for mode, first in firsts.items():
                error = rms_distance(first, exact)
                if math.isinf(error):
                    attempts.fail(f"{result.label} as {mode}", "not finite, or of another shape")
                    continue
                yield Row(
                    model.name,
                    case,
                    mode,
                    threads,
                    result.seconds[mode],
                    result.seconds["float32"],
                    files[mode].stat().st_size,
                    files["float32"].stat().st_size,
                    error,
                    divergences(first, exact, feed),
                )


def mean_divergence(rows: Sequence[Row]) -> float | None:
    every = [value for row in rows for value in row.divergences]
    return statistics.fmean(every) if every else None


def cells(row: Row) -> dict[str, str]:
    return {
        "case": f"{row.model}/{row.case}",
        "mode": row.mode,
        "float32": harness.milliseconds(row.float_seconds),
        "time": harness.milliseconds(row.seconds),
        "ratio": f"{row.ratio:.2f}",
        "MB": megabytes(row.file_bytes),
        "size": f"{row.file_bytes / row.float_file_bytes:.2f}",
        "error": f"{row.error:.2g}",
        "KL": shown(mean_divergence([row]), ".2g"),
    }


def checks(rows: Sequence[Row]) -> Iterator[Check]:
    """For each model and mode, over its cases on one thread count."""
    for key in dict.fromkeys((row.model, row.mode) for row in rows):
        own, name = [row for row in rows if (row.model, row.mode) == key], " as ".join(key)
        if key in targets.SPEED_RATIO:
            mean = statistics.geometric_mean(row.ratio for row in own)
            yield at_least(f"{name}, geometric mean ratio", mean, targets.SPEED_RATIO[key])
        if key in targets.RMS_ERROR:
            worst = max(row.error for row in own)
            yield at_most(f"{name}, largest error", worst, targets.RMS_ERROR[key])
        if key in targets.KL_DIVERGENCE and (divergence := mean_divergence(own)) is not None:
            yield at_most(f"{name}, KL divergence", divergence, targets.KL_DIVERGENCE[key])
        if key in targets.MEGABYTES:
            yield at_most(f"{name}, MB", own[0].file_bytes / 1e6, targets.MEGABYTES[key])


def main() -> int:
    parser = harness.parser(__doc__, default=["bert", "minilm", "vit", "smollm"])
    harness.add_race_options(parser)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    args = parser.parse_args()
    models, attempts = harness.models(args), Attempts()
    cases, verdicts = [], []
    for threads in args.threads:
        rows = [row for model in models for row in measure(args, model, threads, attempts)]
        harness.show_times(threads, [cells(row) for row in rows])
        verdicts += [{"threads": threads, **asdict(check)} for check in checks(rows)]
        cases += [{**asdict(row), "ratio": row.ratio} for row in rows]
        console.print()
    status = attempts.save(args, "quantize", {"targets": verdicts, "cases": cases})
    return status or not all(verdict["met"] for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
