"""Keeps work that touches the whole process's state safe from forks and from Ctrl-C."""

from __future__ import annotations

import functools
import logging  # noqa: F401  Imports take its lock, so a fork must take ours before that one.
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

# A fork waits for this lock. Hold it to import a module late or to call into LLVM or a driver:
# a child would inherit their locks from a thread that it does not have.
NO_FORK = threading.RLock()
os.register_at_fork(
    before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release
)


def free_in_children(lock: Any) -> None:
    """For a lock that a fork does not wait for. A child finds it free, whoever held it."""
    os.register_at_fork(after_in_child=lock._at_fork_reinit)


class cached_property(functools.cached_property[_T]):
    """In Python 3.11 each one has a lock, which is held while it computes for any instance."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        if lock := getattr(self, "lock", None):
            free_in_children(lock)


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
