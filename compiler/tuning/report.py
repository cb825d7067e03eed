"""What a tuning run found."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class KernelReport:
    """`before` and `after` are the seconds of all its calls, summed over the sets of inputs.

    `trials` counts the schedules compared so far, by earlier runs too. `schedule` begins with
    "default", "tuned" or "schedule_fn".
    """

    task_name: str
    workload: str
    trials: int
    before: float
    after: float
    schedule: str


@dataclass(frozen=True)
class Report:
    """`before` and `after` hold the model's seconds for each set of inputs, with no tuned schedule
    and with those now recorded. `failures` says why some candidates were thrown out.
    """

    before: tuple[float, ...]
    after: tuple[float, ...]
    kernels: tuple[KernelReport, ...]
    failures: tuple[str, ...]
    interrupted: bool
