"""Timing engines in one process, and drawing the result."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pliant._cli import text
from pliant._cli.baselines import Run
from pliant._cli.values import Feed
from pliant.kernels.base.errors import FileError

if TYPE_CHECKING:
    from pliant._cli.checks.judge import Finding

_ROUNDS = 3
_SETTLE_SECONDS = 0.05  # For the last engine's threads, which spin a while before they sleep.


@dataclass(frozen=True)
class Timing:
    """Percentiles of a run's seconds."""

    runs: int
    p50: float
    p90: float
    p99: float
    runs_per_second: float


@dataclass(frozen=True)
class Measurement:
    """One set of inputs. The dicts go by engine."""

    label: str
    timings: dict[str, Timing]
    errors: dict[str, float]
    findings: dict[str, Finding]  # Only where outputs differ by more than float32 would explain.
    peak_bytes: int


def time_in_turns(engines: Mapping[str, Run], feed: Feed, seconds: float) -> dict[str, Timing]:
    """Give each engine `seconds`, alternately, so that a change in the load hits them all."""
    samples: dict[str, list[float]] = {engine: [] for engine in engines}
    for _ in range(_ROUNDS):
        for engine, run in engines.items():
            time.sleep(_SETTLE_SECONDS * (len(engines) > 1))
            end = time.perf_counter() + seconds / _ROUNDS
            while True:
                start = time.perf_counter()
                run(feed)
                now = time.perf_counter()
                samples[engine].append(now - start)
                if now >= end:
                    break
    return {engine: _summarised(times) for engine, times in samples.items()}


def _summarised(times: Sequence[float]) -> Timing:
    p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    return Timing(len(times), p50, p90, p99, len(times) / sum(times))


def plot(measurements: Sequence[Measurement], title: str, path: Path) -> None:
    """A bar to the median for each case and engine, with a whisker to the 90th percentile."""
    from matplotlib.figure import Figure

    engines = list(measurements[0].timings)
    height = 1.4 + len(measurements) * (0.15 + 0.22 * len(engines))
    figure = Figure((8, height), dpi=120, layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(engines)
    rows = np.arange(len(measurements))
    for place, engine in enumerate(engines):
        timings = [measurement.timings[engine] for measurement in measurements]
        p50, p90 = 1e3 * np.array([(timing.p50, timing.p90) for timing in timings]).T
        centres = rows - 0.4 + (place + 0.5) * thickness
        bars = axes.barh(centres, p50, thickness, xerr=[0 * p50, p90 - p50], label=engine)
        axes.bar_label(bars, [text.figure(value) for value in p50], padding=3, fontsize=8)
    axes.set_yticks(rows, [measurement.label for measurement in measurements], parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("milliseconds per run: the median, with a whisker to the 90th percentile")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(engines), frameon=False)
    try:
        figure.savefig(path)
    except ValueError as error:  # An unknown suffix.
        raise FileError(f"cannot draw {path}: {error}") from None
