"""Timing engines in turns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pliant._cli.cases import Case
from pliant._cli.engines import Engine
from pliant._cli.values import Feed

if TYPE_CHECKING:
    from pliant._cli.checks.judge import Finding

_ROUNDS = 3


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

    case: Case
    timings: dict[str, Timing]
    errors: dict[str, float]
    findings: dict[str, Finding]  # Only where outputs differ by more than float32 would explain.
    peak_bytes: int


def time_in_turns(engines: Mapping[str, Engine], feed: Feed, seconds: float) -> dict[str, Timing]:
    """Give each engine `seconds`, alternately, so that a change in the load hits them all."""
    samples: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(_ROUNDS):
        for name, engine in engines.items():
            for other in engines.keys() - {name}:
                engines[other].settle()
            samples[name] += engine.turn(feed, seconds / _ROUNDS)
    return {name: _summarised(times) for name, times in samples.items()}


def _summarised(times: Sequence[float]) -> Timing:
    p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    return Timing(len(times), p50, p90, p99, len(times) / sum(times))
