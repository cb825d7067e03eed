"""The time from starting a Python process to a model's first result, with checksums on.

The files are in the page cache and Pliant's runtime in its disk cache, as after any earlier run.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.worker import ROOT, WorkerError

ENGINES = ("pliant", "onnxruntime")
PROGRAM = """
import sys, numpy
from benchmarks.engines import ENGINES
engine, model, case, threads = sys.argv[1:]
feed = dict(numpy.load(case))
runner = ENGINES[engine](model, int(threads))
runner.run(feed)
print("done", flush=True)
"""


def first_result(engine: str, model: Path, case: Path, threads: int) -> float:
    command = [sys.executable, "-c", PROGRAM, engine, str(model), str(case), str(threads)]
    # An installed package comes with its bytecode. A checkout gets that in the first round.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=env) as process:
        if not process.stdout or not process.stdout.readline():
            raise WorkerError(f"{engine} gave no result")
        return time.perf_counter() - start


def main() -> int:
    parser = harness.parser(__doc__, default=["bert"])
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    args = parser.parse_args()
    attempts = harness.Attempts()
    results: dict[str, dict[str, float]] = {}
    for model in harness.models(args):
        case = model.case_path(model.cases[0])
        with attempts.at(model.name):
            files = {engine: harness.file_for(args, engine, model) for engine in ENGINES}
            rounds = [
                {name: first_result(name, files[name], case, args.threads) for name in ENGINES}
                for _ in range(1 + args.rounds)
            ][1:]
            medians = {name: statistics.median(each[name] for each in rounds) for name in ENGINES}
            results[f"{model.name}/{case.stem}"] = medians
    rows = [
        [label, *(f"{s[name]:.3f}" for name in ENGINES), f"{s['onnxruntime'] / s['pliant']:.2f}"]
        for label, s in results.items()
    ]
    harness.show("Seconds to the first result", ["case", "Pliant", "ORT", "ratio"], rows)
    return attempts.save(args, "startup", {"seconds": results})


if __name__ == "__main__":
    sys.exit(main())
