"""A database whose answers come from the user's Python functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias, TypeVar

from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.schedule.databases.database import Database, Record, check_keeps_records, warn
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.schedule import Schedule

ScheduleFn: TypeAlias = Callable[[Schedule], object]
Dims: TypeAlias = Sequence[int | None]
F = TypeVar("F", bound=ScheduleFn)


class HandRecord(Record):
    """A record of the steps that a schedule function took, as opposed to one from the tuner."""


@dataclass(frozen=True, eq=False)
class _Rule:
    function: ScheduleFn
    task_name: str = "*"
    op_types: frozenset[str] = frozenset()
    shape: Dims | None = None
    target: str = "*"

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)

    def matches(self, schedule: Schedule) -> bool:
        targets = *schedule._nest.target.names, schedule._nest.target.kind
        shapes = schedule.input_shapes + schedule.output_shapes
        return (
            fnmatchcase(schedule.task_name, self.task_name)
            and self.op_types.issubset(schedule.op_types)
            and any(fnmatchcase(target, self.target) for target in targets)
            and (self.shape is None or any(_fits(self.shape, shape) for shape in shapes))
        )

    def claims(self, schedule: Schedule) -> bool:
        where = f"schedule function {self.name}, on kernel {schedule.task_name}"
        try:
            verdict = self.function(schedule)
        except ScheduleError as error:
            raise ScheduleError(f"{where}: {error.message}", error.hint) from error
        except Exception as error:
            raise ScheduleError(f"{where}: {type(error).__name__}: {error}") from error
        # A lambda returns whatever its last step does, such as a loop. That counts as None.
        return verdict if isinstance(verdict, bool) else bool(schedule.trace)


class ScheduleFnDatabase(Database):
    """Calls `fn(sch)` once for each distinct kernel of a model.

    It returns True to use what it did, False to pass, or None to use it if it changed anything.
    """

    def __init__(self, fn: ScheduleFn | None = None) -> None:
        self._rules: list[_Rule] = []
        if fn is not None:
            self.register()(fn)

    def register(
        self,
        task_name: str = "*",
        *,
        op_types: str | Iterable[str] = (),
        shape: Dims | None = None,
        target: str = "*",
    ) -> Callable[[F], F]:
        """Decorates a function for the kernels that fit all that is given. The first claim wins.

        `task_name` and `target` may hold `*`. The kernel must have each of `op_types`, and an
        input or output of `shape`, in which None is any size.
        """
        if not isinstance(task_name, str) or not isinstance(target, str):
            raise ScheduleError("register takes patterns", 'write @database.register("matmul*")')
        if not isinstance(shape, tuple | list | None):
            raise ScheduleError(f"`shape` must be a tuple of sizes and None, not {shape!r}")
        if not isinstance(op_types, Iterable):
            raise ScheduleError(f"`op_types` must be one name or several, not {op_types!r}")
        ops = frozenset([op_types] if isinstance(op_types, str) else op_types)

        def add(function: F) -> F:
            if not callable(function):
                raise ScheduleError(f"expected a function of a Schedule, not {function!r}")
            self._rules.append(_Rule(function, task_name, ops, shape, target))
            return function

        return add

    def commit(self, record: Record) -> None:
        check_keeps_records(self)

    @property
    def _keeps_records(self) -> bool:
        return False

    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        record = self.query(workload, target) if k > 0 else None
        return [record] if record else []

    def query(self, workload: str, target: str, task_name: str = "") -> Record | None:
        if not isinstance(workload, Workload):  # A key alone has no loops to show a function.
            return None
        if target in workload.target.names[1:]:  # The functions have been asked already.
            return None
        for rule in self._rules:
            nest = workload.schedule()
            schedule = Schedule(nest, workload.task_name, workload.op_types)
            if rule.matches(schedule) and rule.claims(schedule):
                workload.claims.append(rule)
                if not nest.loop_steps:  # A function that only sets tile sizes still gets threads.
                    nest.default()
                return HandRecord(workload, schedule.target, schedule.trace, None, task_name)
        return None


def warn_of_unused_functions(database: Database, workloads: Sequence[Workload]) -> None:
    used = {rule for workload in workloads for rule in workload.claims}
    names = ", ".join(dict.fromkeys(workload.task_name for workload in workloads))
    for leaf in database._leaves():
        for rule in leaf._rules if isinstance(leaf, ScheduleFnDatabase) else ():
            if rule not in used:
                warn(f"schedule function {rule.name} matched no kernel; the tasks are: {names}")


def _fits(pattern: Dims, shape: Sequence[int | str]) -> bool:
    return len(pattern) == len(shape) and all(p in (None, dim) for p, dim in zip(pattern, shape))
