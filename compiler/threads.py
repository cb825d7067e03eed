"""Shares numpy's work on weights among threads."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from pliant.kernels.base.system.resources import usable_cores

_A = TypeVar("_A")
_T = TypeVar("_T")
_MOST_THREADS = 4  # Each holds a tensor's temporaries.


def map_in_threads(function: Callable[[_A], _T], items: Sequence[_A]) -> Iterator[_T]:
    """As an executor's `map`, but the caller works too, and it runs after the main thread ends."""
    futures = [Future[_T]() for _ in items]
    pending = deque(zip(items, futures))

    def take_one(caught: type[BaseException]) -> bool:
        try:
            item, future = pending.popleft()
        except IndexError:
            return False
        try:
            future.set_result(function(item))
        except caught as error:
            future.set_exception(error)
        return True

    def help_out() -> None:
        while take_one(BaseException):
            pass

    try:
        with contextlib.suppress(RuntimeError):  # There may be no more threads to be had.
            for _ in range(min(usable_cores(), _MOST_THREADS, len(items)) - 1):
                threading.Thread(target=help_out, daemon=True).start()
        for future in futures:
            while not future.done() and take_one(Exception):
                pass
            yield future.result()
    finally:
        pending.clear()
