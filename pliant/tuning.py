"""Schedules written by hand, databases of tuned ones, and the tuner. See docs/tuning.md."""

from pliant._tune import tune
from pliant.compiler.tuning.report import KernelReport, Report
from pliant.kernels.schedule.databases.database import (
    Database,
    MemoryDatabase,
    OrderedUnionDatabase,
    Record,
    TuningWarning,
    UnionDatabase,
)
from pliant.kernels.schedule.databases.functions import ScheduleFnDatabase
from pliant.kernels.schedule.databases.json_database import JSONDatabase
from pliant.kernels.schedule.nest import Loop
from pliant.kernels.schedule.schedule import Schedule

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
