"""A file for every level of CPU, and an exported C library, each beside the host's build in Python.

Both run the same kernels as that build, so their results must equal its own in every bit.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pliant
from benchmarks import c_library, harness, jobs, targets, zoo
from benchmarks.engines import Array, Feed, Pliant, relative_error
from benchmarks.harness import megabytes
from benchmarks.worker import Worker, WorkerError
from pliant.kernels.base.system import HOST_SYSTEM
from pliant.vm.host import host_cpu

_ROUNDS, _FEWEST_ROUNDS = 24, 6
_STARTS = 21
# A program that prints its peak of resident memory, in kB, once the example has ended.
_PEAK = r"""
#include <stdio.h>
#include <string.h>
__attribute__((destructor)) static void print_peak(void) {
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "VmHWM:", 6)) fputs(line, stdout);
}
"""


class FromC:
    """A C program keeps its tensors between runs, so only the call itself is timed."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._session = c_library.Session(c_library.Library(folder), threads=threads)
        self._feed: Feed | None = None
        self._arguments: tuple[Any, ...] = ()

    def results(self, feed: Feed) -> Sequence[Array]:
        return list(self._session.run(feed).values())

    def run(self, feed: Feed) -> Sequence[Array]:
        library = self._session.library
        if feed is not self._feed:
            fresh = self._session.arguments(feed)
            self._feed, self._arguments = feed, (*fresh[:3], *(self._arguments or fresh)[3:])
        if library.api.pliant_run(*self._arguments, None, None):
            raise RuntimeError("the run failed")
        return ()


def first_results(engine: Pliant | FromC, feed: Feed) -> Sequence[Array]:
    return engine.results(feed) if isinstance(engine, FromC) else engine.run(feed)


def race(
    engines: dict[str, Path], model: zoo.Model, threads: int, seconds: float
) -> dict[str, list[float]]:
    """For each case, the host build's seconds, and then each other engine's speed over its own.

    A ratio is the median over many short rounds, since the machine's speed drifts.
    """
    results = {}
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in engines]
        for worker, (name, path) in zip(workers, engines.items()):
            worker.hold(FromC if name == "C" else Pliant, path, threads)
        for case in model.cases:
            feed, share = model.feed(case), seconds / _ROUNDS / len(workers)
            expected, *others = (worker.call(first_results, feed) for worker in workers)
            if error := max(relative_error(outputs, expected) for outputs in others):
                raise WorkerError(f"{case} differs from the host's build by {error:.1e}")
            rounds: list[list[float]] = []
            end = time.monotonic() + seconds
            while len(rounds) < _FEWEST_ROUNDS or time.monotonic() < end:
                order = workers[:: -1 if len(rounds) % 2 else 1]
                taken = {w: w.call(jobs.median_seconds, feed, share) for w in order}
                rounds.append([taken[worker] for worker in workers])
            host, *times = zip(*rounds)
            ratios = (statistics.median(a / b for a, b in zip(host, own)) for own in times)
            results[case] = [statistics.median(host), *ratios]
    return results


def start_of_example(folder: Path) -> tuple[float, int]:
    """The seconds from a C process's start to its end, and its peak bytes."""
    (folder / "peak.c").write_text(_PEAK)
    build = "cc", "-O2", "example.c", "peak.c", "-L.", "-lmodel", f"-Wl,-rpath,{folder}"
    subprocess.run(build, cwd=folder, check=True)
    times = []
    for _ in range(_STARTS):
        began = time.perf_counter()
        said = subprocess.check_output([folder / "a.out"])
        times.append(time.perf_counter() - began)
    return statistics.median(times), int(said.split()[-2]) << 10


def _pliant(*arguments: object) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "pliant", *map(str, arguments)], capture_output=True
    )
    if done.returncode:
        raise WorkerError(done.stderr.decode())


def _builds(args: argparse.Namespace, model: zoo.Model) -> dict[str, Path]:
    paths = {"host": harness.compiled(args, model), "C": args.out / f"{model.name}.c"}
    # Its example takes the sizes of the first case.
    feed, ports = model.feed(model.cases[0]), pliant.load(paths["host"]).inputs
    pairs = (pair for port in ports for pair in zip(port.shape or (), feed[port.name].shape))
    dims = {dim: f"--dim={dim}={size}" for dim, size in pairs if isinstance(dim, str)}
    _pliant("export", paths["host"], "-o", paths["C"], *dims.values())
    if model.name in targets.FLEET_MODELS:
        paths["all"] = args.out / f"{model.name}.all.plx"
        family = f"cpu:{host_cpu().architecture.replace('_', '-')}-all"
        _pliant("compile", model.path, "-o", paths["all"], "--target", family)
    return paths


def main() -> int:
    parser = harness.parser(__doc__, default=("float", "quantized"))
    harness.add_race_options(parser)
    args, attempts = parser.parse_args(), harness.Attempts()
    rows, figures = [], {}
    for model in harness.models(args):
        with attempts.at(model.name):
            paths = _builds(args, model)
            races = [race(paths, model, threads, args.seconds) for threads in args.threads]
            _, *columns = zip(*(case for cases in races for case in cases.values()))
            speeds = dict(zip([*paths][1:], map(statistics.geometric_mean, columns)))
            size = paths.get("all", paths["host"]).stat().st_size / paths["host"].stat().st_size
            library = (paths["C"] / HOST_SYSTEM.shared.format("model")).stat().st_size
            own: dict[str, Any] = {"library": library, "all size": size, **speeds, "cases": races}
            if model.name in targets.C_START_MODELS:
                own["start"], own["peak"] = start_of_example(paths["C"])
            figures[model.name] = own
            fleet = [f"{speeds['all']:.3f}", f"{size:.3f}"] if "all" in speeds else ["-", "-"]
            span = f"{min(columns[0]):.2f} to {max(columns[0]):.2f}"
            rows.append([model.name, f"{speeds['C']:.3f}", span, megabytes(library), *fleet])
    headers = ["model", "C", "its cases", "library, MB", "all levels", "their size"]
    harness.show("Speed over the host's build in Python", headers, rows)
    checks = targets.deployment(figures)
    return attempts.save(args, "deploy", {"models": figures, "checks": [*map(vars, checks)]})


if __name__ == "__main__":
    from benchmarks import deploy  # Under this name, workers can find its classes.

    sys.exit(deploy.main())
