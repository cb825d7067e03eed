"""What a worker is asked to do. This module loads no engine, so it adds to nobody's memory."""

from __future__ import annotations

import os
import random
import resource
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.engines import Array, Engine, Feed, Pliant
from benchmarks.work import Work, work_of
from benchmarks.zoo.sweeps import Sweep

if TYPE_CHECKING:
    from pliant.vm.io.arguments import HookCall


def compile_model(
    source: Path,
    output: Path,
    shapes: Mapping[str, Sequence[int]] | None = None,
    quantize: str | None = None,
) -> tuple[float, int]:
    """Return the seconds that importing, compiling and saving took, and the number of kernels."""
    os.environ["PLIANT_CACHE_BYTES"] = "0"  # So that it is a first compile.
    start = time.perf_counter()
    import pliant

    executable = pliant.compile(source, shapes=shapes, quantize=quantize)
    executable.save(output)
    kernels = sum(function.kind == "kernel" for function in executable.packed_functions)
    return time.perf_counter() - start, kernels


def run_once(engine: Engine, feed: Feed) -> tuple[float, Sequence[Array]]:
    start = time.perf_counter()
    results = engine.run(feed)
    return time.perf_counter() - start, results


def time_each(engine: Engine, feeds: Sequence[Feed]) -> list[float]:
    return [run_once(engine, feed)[0] for feed in feeds]


def median_seconds(engine: Engine, feed: Feed, duration: float) -> float:
    """Run at least once, and for about `duration`."""
    times = time_each(engine, [feed])
    end = time.perf_counter() + duration - times[0]
    while time.perf_counter() + times[-1] < end:
        times += time_each(engine, [feed])
    return sorted(times)[(len(times) - 1) // 2]


def work(engine: Pliant, feed: Feed) -> Work:
    return work_of(engine.executable._program, engine.vm.profile(feed))


def mean_seconds(engine: Engine, feed: Feed, calls: int) -> float:
    """For calls so short that reading the clock would show."""
    run = engine.vm.run if isinstance(engine, Pliant) else engine.run
    start = time.perf_counter()
    for _ in range(calls):
        run(feed)
    return (time.perf_counter() - start) / calls


def outside_kernels(engine: Pliant, feed: Feed, runs: int) -> tuple[float, float]:
    """The seconds outside kernels, shape functions among them, and in all: for the median run."""
    splits = []
    for _ in range(runs):
        profile = engine.vm.profile(feed)
        inside = sum(call.seconds for call in profile.calls if call.function.kind == "kernel")
        splits.append((profile.seconds - inside, profile.seconds))
    return sorted(splits)[runs // 2]


def copies(engine: Pliant, feed: Feed) -> tuple[int, int]:
    """The bytes that a run only moves, and how many of them for a Concat."""
    from pliant.vm.io.arguments import evaluate_polynomial

    by_concat = 0

    def count(call: HookCall) -> None:
        nonlocal by_concat
        if call.when == "before" and "Concat" in call.function.op_types:
            sizes = [value if isinstance(value, int) else 0 for _, value in call.arguments]
            by_concat += evaluate_polynomial(call.function.copied_bytes, sizes)

    engine.vm.run(feed, hook=count)
    return engine.vm.profile(feed).copied_bytes, by_concat


def growth(engine: Engine, sweep: Sweep, whole: Feed, runs: int) -> tuple[int, int]:
    """The resident bytes after the largest shape, and after `runs` more at random shapes."""
    engine.run(sweep.feed(whole, sweep.sizes[-1]))
    before = resident_memory()
    for size in random.Random(0).choices(sweep.sizes, k=runs):
        engine.run(sweep.feed(whole, size))
    return before, resident_memory()


def peak_memory() -> int:
    """The most bytes that this process has had resident, pages of mapped files included."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return _status_bytes("VmHWM")  # Unlike ru_maxrss, this does not start at the parent's size.


def resident_memory() -> int:
    return peak_memory() if sys.platform == "darwin" else _status_bytes("VmRSS")


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) << 10
