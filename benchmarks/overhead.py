"""What a run costs besides its kernels: a call on a one-op model, and the share in a real one."""

from __future__ import annotations

import math
import sys
from contextlib import ExitStack

import numpy as np

from benchmarks import harness, jobs, synthetic, zoo
from benchmarks.engines import ENGINES
from benchmarks.harness import compiled, file_for, started

ROUNDS = 7


def main() -> int:
    parser = harness.parser(__doc__, default=["bert/1x128", "smollm/decode-past16", "silero-vad"])
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()
    attempts = harness.Attempts()

    tiny, feed = zoo.Model(args.out / "one-op", ()), {"x": np.ones(4, np.float32)}
    tiny.folder.mkdir(exist_ok=True)
    synthetic.one_op(tiny.path)
    calls: dict[str, float] = {}
    with ExitStack() as stack:
        workers = {}
        for engine in ENGINES:
            with attempts.at(engine):
                path = file_for(args, engine, tiny)
                workers[engine] = stack.enter_context(started(engine, path, args.threads))
        for _ in range(ROUNDS):
            for engine, worker in workers.items():
                seconds = worker.call(jobs.mean_seconds, feed, 3000)
                calls[engine] = min(seconds, calls.get(engine, math.inf))
    rows = [[engine, f"{seconds * 1e6:.2f}"] for engine, seconds in calls.items()]
    harness.show("One Relu on four values", ["engine", "microseconds a call"], rows)

    outside: dict[str, tuple[float, float]] = {}
    for model in harness.models(args):
        with attempts.at(model.name), started("pliant", compiled(args, model), args.threads) as w:
            for case in model.cases:
                label = f"{model.name}/{case}"
                outside[label] = w.call(jobs.outside_kernels, model.feed(case), ROUNDS)
    rows = [
        [label, f"{whole * 1e6:,.0f}", f"{rest * 1e6:,.1f}", f"{rest / whole:.2%}"]
        for label, (rest, whole) in outside.items()
    ]
    title = "Microseconds, under the profiler"
    harness.show(title, ["case", "run", "outside kernels", "share"], rows)
    return attempts.save(args, "overhead", {"one_op": calls, "outside_and_whole": outside})


if __name__ == "__main__":
    sys.exit(main())
