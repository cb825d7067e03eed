"""Records of schedules, the interface of whatever holds them, and ways to combine holders."""

from __future__ import annotations

import math
import numbers
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import parse_trace

_ENTERED: ContextVar[tuple[Database, ...]] = ContextVar("databases", default=())


class TuningWarning(UserWarning):
    """A record was skipped, or a schedule function went unused."""


@dataclass(frozen=True)
class Record:
    """A schedule's `trace`, for the kernel whose key is `workload`, on `target`.

    `seconds` is its time, if it was measured. `trials` is how many schedules the tuner has
    compared for the kernel so far. `source` says where the record was read, for warnings.
    """

    workload: str
    target: str
    trace: list[list[Any]]
    seconds: float | None = None
    task_name: str = ""
    trials: int = 0
    source: str = field(default="", compare=False, kw_only=True)

    def __post_init__(self) -> None:
        for name in "workload", "target", "task_name":
            if not isinstance(value := getattr(self, name), str):
                raise ScheduleError(f"a record's {name} must be text, not {value!r}")
        if self.seconds is not None and not _is_amount(self.seconds, numbers.Real):
            raise ScheduleError(f"a record's seconds must be from 0 up, not {self.seconds!r}")
        if not _is_amount(self.trials, numbers.Integral):
            raise ScheduleError(f"a record's trials must be a count, not {self.trials!r}")
        vars(self).update(
            workload=str(self.workload),  # Without the kernel.
            trace=parse_trace(self.trace),
            seconds=None if self.seconds is None else float(self.seconds),
            trials=int(self.trials),
        )


class Database(ABC):
    """A subclass defines `commit` and `top_k`. Inside `with database:`, compilations use it."""

    @abstractmethod
    def commit(self, record: Record) -> None:
        """Keep a record."""

    @abstractmethod
    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        """Up to `k` records for this kernel and target, best first."""

    def query(self, workload: str, target: str, task_name: str = "") -> Record | None:
        """The record to compile with, or None for the default: the best that still applies."""
        records = _listed(self, workload, target, sys.maxsize)
        return next((record for record in records if _applies(record, workload, target)), None)

    def _leaves(self) -> Iterator[Database]:
        yield self

    @property
    def _keeps_records(self) -> bool:
        return True

    def __enter__(self) -> Self:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _ENTERED.set(_ENTERED.get()[:-1])


class MemoryDatabase(Database):
    """Keeps records until the process ends."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, str], list[Record]] = {}

    def commit(self, record: Record) -> None:
        check_record(record)
        self._records.setdefault((record.workload, record.target), []).append(record)

    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        # More trials come first: the tuner has timed that record against the earlier ones, whose
        # seconds may be for other shapes.
        records = self._records.get((str(workload), target), [])
        return sorted(records, key=lambda record: (-record.trials, _time(record)))[: max(k, 0)]


class _Combination(Database):
    def __init__(self, *databases: Database) -> None:
        self._members = [check_database(database) for database in databases]

    def commit(self, record: Record) -> None:
        """Into the first member that keeps records."""
        leaves = check_keeps_records(self)._leaves()
        next(leaf for leaf in leaves if leaf._keeps_records).commit(record)

    def _answers(self, workload: str, target: str, task_name: str) -> Iterator[Record]:
        answers = (answer(member, workload, target, task_name) for member in self._members)
        return (record for record in answers if record is not None)

    def _all(self, workload: str, target: str, k: int) -> Iterable[Record]:
        return (record for m in self._members for record in _listed(m, workload, target, k))

    def _leaves(self) -> Iterator[Database]:
        for member in self._members:
            yield from member._leaves()

    @property
    def _keeps_records(self) -> bool:
        return any(member._keeps_records for member in self._members)


class UnionDatabase(_Combination):
    """Gives the fastest of its members' answers. One with no timing loses to any with one."""

    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        return sorted(self._all(workload, target, k), key=_time)[: max(k, 0)]

    def query(self, workload: str, target: str, task_name: str = "") -> Record | None:
        return min(self._answers(workload, target, task_name), key=_time, default=None)


class OrderedUnionDatabase(_Combination):
    """Gives the answer of the first member that has one."""

    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        return list(self._all(workload, target, k))[: max(k, 0)]

    def query(self, workload: str, target: str, task_name: str = "") -> Record | None:
        return next(self._answers(workload, target, task_name), None)


def chosen_database(given: object) -> Database | None:
    """The one that was passed, or else that of the innermost `with` block."""
    return next(reversed(_ENTERED.get()), None) if given is None else check_database(given)


def _listed(database: Database, workload: str, target: str, k: int) -> list[Record]:
    """`database.top_k`, checked, since it may be a user's own."""
    records = database.top_k(workload, target, k)
    if not isinstance(records, Iterable):
        name = type(database).__name__
        raise ScheduleError(f"{name}.top_k must return a list of records, not {records!r}")
    return list(records)


def answer(database: Database, workload: str, target: str, task_name: str) -> Record | None:
    """`database.query`, checked, since it may be a user's own."""
    record = database.query(workload, target, task_name)
    return record if record is not None and _applies(record, workload, target) else None


def check_database(given: object) -> Database:
    if not isinstance(given, Database):
        raise ScheduleError(
            f"expected a database from pliant.tuning, not {given!r}",
            "wrap a path in JSONDatabase, and a function in ScheduleFnDatabase",
        )
    return given


def check_keeps_records(database: Database) -> Database:
    if not database._keeps_records:
        raise ScheduleError(
            f"this {type(database).__name__} has nowhere to keep a record",
            "combine it with a JSONDatabase in an OrderedUnionDatabase",
        )
    return database


def check_record(given: object) -> Record:
    if not isinstance(given, Record):
        raise ScheduleError(f"expected a pliant.tuning.Record, not {given!r}")
    return given


def warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=2)


def _applies(record: Record, workload: str, target: str) -> bool:
    if (check_record(record).workload, record.target) != (workload, target):
        return False
    if isinstance(workload, Workload):
        try:
            workload.schedule(record.trace)
        except ScheduleError as error:
            where = f"{record.source}: " if record.source else ""
            warn(f"{where}skipped a record that no longer applies to {workload.task_name}: {error}")
            return False
    return True


def _time(record: Record) -> float:
    return math.inf if record.seconds is None else record.seconds


def _is_amount(value: Any, kind: type) -> bool:
    return not isinstance(value, bool) and issubclass(type(value), kind) and 0 <= value < 2**63
