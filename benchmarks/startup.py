"""The time from starting a Python process until `InferenceSession(path)` is ready, and has run.

The files are in the page cache, and the model is in Pliant's own cache, as after any earlier start.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks import harness, targets, zoo
from benchmarks.worker import ROOT, WorkerError

MODULES = {"pliant": "pliant.onnxruntime", "onnxruntime": "onnxruntime"}
PROGRAM = """
import sys, {} as ort
options = ort.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = int(sys.argv[3]), 3
session = ort.InferenceSession(sys.argv[1], options)
print(flush=True)
import numpy
session.run(None, dict(numpy.load(sys.argv[2])))
print(flush=True)
"""


def start(engine: str, model: zoo.Model, threads: int, cache: Path) -> list[float]:
    """The seconds until the session is ready, and until its first result."""
    arguments = model.path, model.case_path(model.cases[0]), threads
    command = [sys.executable, "-c", PROGRAM.format(MODULES[engine]), *map(str, arguments)]
    # An installed package comes with its bytecode. A checkout gets that in the first round.
    settings = {"PYTHONDONTWRITEBYTECODE": "", "ORT_DISABLE_TELEMETRY": "1"}
    env = os.environ | settings | {"XDG_CACHE_HOME": str(cache)}
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=env) as process:
        times = [time.perf_counter() - began for _ in process.stdout or ()]
    if len(times) != 2:
        raise WorkerError(f"{engine} gave no result")
    return times


def main() -> int:
    parser = harness.parser(__doc__)
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    args = parser.parse_args()
    attempts = harness.Attempts()
    results: dict[str, list[float]] = {}
    for model in harness.models(args):
        with attempts.at(model.name):
            rounds = [
                [t for engine in MODULES for t in start(engine, model, args.threads, args.out)]
                for _ in range(1 + args.rounds)
            ]
            results[model.name] = list(map(statistics.median, zip(*rounds[1:])))
    headers = ["model", "ready", "first result", "ORT ready", "ORT first result"]
    rows = [[name, *(f"{t:.3f}" for t in times)] for name, times in results.items()]
    harness.show("Seconds from the start of the process", headers, rows)
    checks = [
        targets.at_most(f"{name}, seconds after ORT", ours - theirs, targets.start_lag(name))
        for name, (ours, _, theirs, _) in results.items()
    ]
    found = {"columns": headers[1:], "seconds": results, "targets": list(map(asdict, checks))}
    return attempts.save(args, "startup", found) or not all(check.met for check in checks)


if __name__ == "__main__":
    sys.exit(main())
