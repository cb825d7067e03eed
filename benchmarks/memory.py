"""Copies, the memory plan, and the size of the process.

copies   the bytes that kernels do nothing but move, and whether a Concat is among them
plan     intermediate storage held at once, against the tensors that are live at once
growth   how the process grows over runs at random shapes, after one at the largest
process  the process's peak over all of a model's cases, beside ONNX Runtime's
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from benchmarks import harness, jobs, liveness, synthetic, zoo
from benchmarks.engines import ENGINES
from benchmarks.harness import Attempts, compiled, file_for, megabytes, started
from benchmarks.zoo.sweeps import SWEEPS

# Integers are bytes, and floats are ratios.
Row: TypeAlias = dict[str, str | int | float]
Models: TypeAlias = Sequence[zoo.Model]


def copies(args: argparse.Namespace, models: Models, attempts: Attempts) -> Iterator[Row]:
    heads = []
    for axis in 0, 1:
        model = zoo.Model(args.out / f"heads-axis{axis}", ("batch7",))
        model.case_path("batch7").parent.mkdir(parents=True, exist_ok=True)
        synthetic.concatenated_heads(model.path, axis)
        np.savez(model.case_path("batch7"), x=np.ones((7, synthetic.WIDTH), np.float32))
        heads.append(model)
    for model in *heads, *models:
        case = model.cases[-1]
        with attempts.at(model.name), started("pliant", compiled(args, model), 1) as worker:
            copied, by_concat = worker.call(jobs.copies, model.feed(case))
            yield {"case": f"{model.name}/{case}", "copied": copied, "for Concat": by_concat}


def plan(args: argparse.Namespace, models: Models, attempts: Attempts) -> Iterator[Row]:
    for model in models:
        with attempts.at(model.name), started("pliant", compiled(args, model), args.threads) as w:
            for case in model.cases:
                peak, live = w.call(liveness.peak_and_live_bytes, model.feed(case))
                ratio = peak / max(live, 1)
                yield {"case": f"{model.name}/{case}", "held": peak, "live": live, "ratio": ratio}


def growth(args: argparse.Namespace, models: Models, attempts: Attempts) -> Iterator[Row]:
    for model in (model for model in models if model.name == args.grow):
        sweep = SWEEPS[model.name]
        whole = model.feed(sweep.case)
        for engine in ENGINES:
            runs = args.runs if engine == "pliant" else min(args.runs, args.rival_runs)
            label = f"{model.name}, {runs:,} runs, {engine}"
            with (
                attempts.at(label),
                started(engine, file_for(args, engine, model), args.threads) as w,
            ):
                before, after = w.call(jobs.growth, sweep, whole, runs)
                yield {"case": label, "before": before, "after": after, "growth": after - before}


def process(args: argparse.Namespace, models: Models, attempts: Attempts) -> Iterator[Row]:
    def peak(engine: str, model: zoo.Model) -> int:
        with started(engine, file_for(args, engine, model), args.threads) as worker:
            for case in model.cases:
                worker.call(jobs.time_each, [model.feed(case)] * 2)
            return worker.run(jobs.peak_memory)

    for model in models:
        with attempts.at(model.name):
            ours, theirs = peak("pliant", model), peak("onnxruntime", model)
            yield {"case": model.name, "Pliant": ours, "ORT": theirs, "ratio": ours / theirs}


PARTS = {"copies": copies, "plan": plan, "growth": growth, "process": process}


def cell(value: str | float) -> str:
    if isinstance(value, int):
        return megabytes(value)
    return value if isinstance(value, str) else f"{value:.2f}"


def main() -> int:
    parser = harness.parser(__doc__)
    add = parser.add_argument
    add("--only", choices=PARTS, action="append", help="default: every part")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--grow", choices=SWEEPS, default="minilm", help="the model for growth")
    add("--runs", type=int, default=10_000, help="for growth (default: %(default)s)")
    add("--rival-runs", type=int, default=300, help="for growth (default: %(default)s)")
    args = parser.parse_args()
    models, attempts = harness.models(args), Attempts()
    results = {}
    for part in args.only or PARTS:
        results[part] = rows = list(PARTS[part](args, models, attempts))
        if rows:
            cells = [[cell(value) for value in row.values()] for row in rows]
            harness.show(f"{part.capitalize()}, in MB", list(rows[0]), cells)
    return attempts.save(args, "memory", results)


if __name__ == "__main__":
    sys.exit(main())
