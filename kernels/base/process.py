"""Keeps work that touches the whole process's state safe from threads, forks and Ctrl-C."""

from __future__ import annotations

import logging  # noqa: F401  Imports take its lock, so a fork must take ours before that one.
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

from pliant.kernels.base.system.host import at_fork

_T = TypeVar("_T")

# A fork waits for this lock. Hold it to import a module late or to call into LLVM or a driver:
# a child would inherit their locks from a thread that it does not have.
NO_FORK = threading.RLock()
at_fork(before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release)


def free_in_children(lock: Any) -> None:
    """Make `lock` start out free in a forked child, even if another thread held it at the fork."""
    at_fork(after_in_child=lambda: lock._at_fork_reinit())


class cached_property(Generic[_T]):
    """As `functools.cached_property`, but without the lock that it has in Python 3.11.

    That lock is shared by all instances, so threads deadlock on properties that use each other.
    Here two threads may both compute a value, and then both get the one that was stored first.
    """

    def __init__(self, function: Callable[[Any], _T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    @overload
    def __get__(self, instance: None, owner: object = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: object = None) -> _T: ...
    def __get__(self, instance: object, owner: object = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self._function.__name__, self._function(instance))


def keeping_interrupts(work: Callable[[], _T]) -> _T:
    """Python drops an interrupt that lands in a finaliser. This raises it once `work` is done."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    report, interrupts = sys.unraisablehook, []

    def catch(event: sys.UnraisableHookArgs) -> None:
        if isinstance(event.exc_value, KeyboardInterrupt | SystemExit):
            interrupts.append(event.exc_value)
        else:
            report(event)

    try:
        sys.unraisablehook = catch
        return work()
    finally:
        sys.unraisablehook = report
        if interrupts:
            raise interrupts.pop()  # Left in the list, it would be in a cycle with this frame.
