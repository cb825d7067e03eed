"""What this machine can do at best, and so the least time that a run can take.

Wherever a figure is in doubt it errs on the fast side, so that the time stays a lower bound.
"""

from __future__ import annotations

import math
import platform
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import probes
from benchmarks.engines import Array
from benchmarks.work import Work
from pliant.vm.host import host_cpu
from pliant.vm.memory.raw import map_pages

# Where the system does not tell its caches, these are more than a desktop's core can use.
ASSUMED_CACHES = (256 << 10, 32 << 20, 128 << 20)
# Short bursts are likelier than long ones to escape other processes.
BURST_STEPS, BURST_BYTES = 200_000, 100_000_000
PEAK_BURSTS, READ_BURSTS = 20, 3


def describe() -> str:
    """The processor's name."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()} ({host_cpu().level})"


class Limits:
    """The best rates seen so far on `threads` threads. Other processes only ever lower a rate."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.peaks = {"floats": 0.0, "bytes": 0.0}  # Operations a second.
        self.bandwidths: dict[int, float] = {}  # Bytes a second, by the size of the working set.
        self._capacities = _cache_capacities(threads)

    def measure(self, work: Work) -> None:
        """Call this next to the timing of `work`, so that both meet the machine in one state."""
        blocks = [_block(4096, fill=0) for _ in range(self.threads)]
        for name, best in self.peaks.items():
            rate = _steps_a_second(name, blocks, BURST_STEPS, 1, PEAK_BURSTS)
            self.peaks[name] = max(best, rate * probes.operations_per_step(name))
        for _, size in self._transfers(work.weight_bytes):
            rate = _bandwidth(size, self.threads)
            self.bandwidths[size] = max(rate, self.bandwidths.get(size, 0))

    def seconds(self, work: Work) -> float:
        """Sums and transfers can all overlap, so only the longest of them is a bound."""
        sums = work.float_ops / self.peaks["floats"] + work.byte_ops / self.peaks["bytes"]
        transfers = self._transfers(work.weight_bytes)
        return max([sums, *(moved / self._best_bandwidth(size) for moved, size in transfers)])

    def _best_bandwidth(self, size: int) -> float:
        """A smaller working set can be read at least as fast as a larger one."""
        return max(rate for measured, rate in self.bandwidths.items() if measured >= size)

    def _transfers(self, weight_bytes: int) -> list[tuple[int, int]]:
        """For each cache, the bytes that cannot stay in it, and the working set to time them by.

        They may come from the next cache, so that working set lies well inside it.
        """
        inside_next = [math.isqrt(a * b) for a, b in zip(self._capacities, self._capacities[1:])]
        return [
            (weight_bytes - capacity, min(weight_bytes, size))
            for capacity, size in zip(self._capacities, [*inside_next, weight_bytes])
            if weight_bytes > capacity
        ]


def _cache_capacities(threads: int) -> list[int]:
    """The most bytes that `threads` cores can hold, in each level and those before it together."""
    levels: dict[int, dict[str, int]] = {}
    for cache in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index*"):
        try:
            kind, level, size, cores = (
                (cache / name).read_text().strip()
                for name in ("type", "level", "size", "shared_cpu_list")
            )
        except OSError:
            continue
        if kind != "Instruction":
            levels.setdefault(int(level), {})[cores] = int(size.removesuffix("K")) << 10
    sizes = [sum(sorted(levels[level].values())[-threads:]) for level in sorted(levels)]
    sizes = sizes or list(ASSUMED_CACHES)
    return [sum(sizes[: level + 1]) for level in range(len(sizes))]


def _bandwidth(size: int, threads: int) -> float:
    """Bytes a second when `size` bytes are read again and again, in the best of several ways."""
    steps = size // (probes.STEP_BYTES * threads) | 1  # Odd, so that streams use different sets.
    length = steps * probes.STEP_BYTES
    whole = _block(length * threads, fill=1)
    blocks = [whole[start : start + length] for start in range(0, len(whole), length)]
    passes = math.ceil(BURST_BYTES / length)
    rates = (_steps_a_second(name, blocks, steps, passes, READ_BURSTS) for name in probes.READERS)
    return max(rates) * probes.STEP_BYTES


def _block(size: int, fill: int) -> Array:
    """Memory that asks for huge pages by the same rule as a mapped .plx file."""
    block = np.frombuffer(map_pages(size), np.uint8, size)
    block[:] = fill
    return block


def _steps_a_second(
    name: str, blocks: Sequence[Array], steps: int, passes: int, bursts: int
) -> float:
    """In the best burst, with a thread for each block. Each times itself, so waking is left out."""
    probe, together = probes.probe(name), threading.Barrier(len(blocks))

    def burst(address: int) -> float:
        together.wait()
        start = time.perf_counter()
        probe(address, steps, passes)
        return steps * passes / (time.perf_counter() - start)

    addresses = [block.ctypes.data for block in blocks]
    with ThreadPoolExecutor(len(blocks)) as pool:
        return max(sum(pool.map(burst, addresses)) for _ in range(bursts))
