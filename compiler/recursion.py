"""Room on Python's stack for the compiler, which recurses over graphs and expressions.

The recursion limit is one for the whole process. So the first compilation to start raises it, and
the last to end puts it back.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_RECURSION_LIMIT = 8000  # Fusion bounds an expression's depth.


class _RaisedLimit:
    """The limit is raised while there are any holders. Each is kept with its thread's id."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: dict[object, int] = {}
        self._original: int | None = None

    def hold(self, holder: object) -> None:
        with self._lock:
            self._holders[holder] = threading.get_ident()
            if sys.getrecursionlimit() < _RECURSION_LIMIT:
                self._original = sys.getrecursionlimit()
                sys.setrecursionlimit(_RECURSION_LIMIT)

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.pop(holder, None)
            self._restore_if_unheld()

    def forget_other_threads(self) -> None:
        """A forked child has only the thread that forked, so the others will never release."""
        self._lock, own = threading.RLock(), threading.get_ident()
        self._holders = {holder: own for holder, thread in self._holders.items() if thread == own}
        self._restore_if_unheld()

    def _restore_if_unheld(self) -> None:
        if not self._holders and self._original is not None:
            if sys.getrecursionlimit() == _RECURSION_LIMIT:  # Or else the user has set it since.
                sys.setrecursionlimit(self._original)
            self._original = None


_LIMIT = _RaisedLimit()
os.register_at_fork(after_in_child=_LIMIT.forget_other_threads)


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Blocks may nest, and may overlap with those of other threads."""
    holder = object()
    try:
        _LIMIT.hold(holder)
        yield
    finally:
        _LIMIT.release(holder)
