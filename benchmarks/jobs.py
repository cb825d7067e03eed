"""What a worker is asked to do. This module loads no engine, so it adds to nobody's memory."""

from __future__ import annotations

import resource
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.engines import Array, Engine, Feed, Pliant


def compile_model(
    source: Path, output: Path, shapes: Mapping[str, Sequence[int]] | None = None
) -> tuple[float, int]:
    """Return the seconds that importing, compiling and saving took, and the number of kernels."""
    start = time.perf_counter()
    import pliant

    executable = pliant.compile(source, shapes=shapes)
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


def work(engine: Pliant, feed: Feed) -> tuple[int, int]:
    """The floating-point operations and kernel launches of one run."""
    calls = [call for call in engine.vm.profile(feed).calls if call.function.kind == "kernel"]
    return sum(call.flops for call in calls), sum(call.count for call in calls)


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
