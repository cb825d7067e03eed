"""Schedules written by hand, databases of tuned ones, and the tuner. See docs/tuning.md."""

from pliant._tuner.report import KernelReport, Report
from pliant._tuner.tune import tune
from pliant.kernels.schedule.schedule import Loop, Schedule
from pliant.kernels.tuning.database import (
    Database,
    MemoryDatabase,
    OrderedUnionDatabase,
    Record,
    TuningWarning,
    UnionDatabase,
)
from pliant.kernels.tuning.functions import ScheduleFnDatabase
from pliant.kernels.tuning.json_database import JSONDatabase

__all__ = [
    "Database",
    "JSONDatabase",
    "KernelReport",
    "Loop",
    "MemoryDatabase",
    "OrderedUnionDatabase",
    "Record",
    "Report",
    "Schedule",
    "ScheduleFnDatabase",
    "TuningWarning",
    "UnionDatabase",
    "tune",
]
