"""Raises a limit of the interpreter's for a while.

Such a limit is one for the whole process. So the first block to start raises it, and the last to
end puts it back.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pliant.kernels.base.system.host import at_fork


class _Limit:
    """It is raised while there are any holders. Each is kept with its thread's id."""

    def __init__(self, get: Callable[[], int], put: Callable[[int], None], wanted: int) -> None:
        self._get, self._put, self._wanted = get, put, wanted
        self._lock = threading.RLock()
        self._holders: dict[object, int] = {}
        self._original: int | None = None
        at_fork(after_in_child=self._forget_other_threads)

    @contextmanager
    def raised(self) -> Iterator[None]:
        """Blocks may nest, and may overlap with those of other threads."""
        holder = object()
        try:
            self._hold(holder)
            yield
        finally:
            self._release(holder)

    def _hold(self, holder: object) -> None:
        with self._lock:
            self._holders[holder] = threading.get_ident()
            if 0 < self._get() < self._wanted:
                self._original = self._get()
                self._put(self._wanted)

    def _release(self, holder: object) -> None:
        with self._lock:
            self._holders.pop(holder, None)
            self._restore_if_unheld()

    def _forget_other_threads(self) -> None:
        """A forked child has only the thread that forked, so the others will never release."""
        self._lock, own = threading.RLock(), threading.get_ident()
        self._holders = {holder: own for holder, thread in self._holders.items() if thread == own}
        self._restore_if_unheld()

    def _restore_if_unheld(self) -> None:
        if not self._holders and self._original is not None:
            if self._get() == self._wanted:  # Or else the user has set it since.
                self._put(self._original)
            self._original = None


# The compiler recurses over graphs and expressions. Fusion bounds an expression's depth.
deep_recursion = _Limit(sys.getrecursionlimit, sys.setrecursionlimit, 8000).raised
# Importing, loading and compiling make objects that last, which the collector would search in vain.
rare_collections = _Limit(lambda: gc.get_threshold()[0], gc.set_threshold, 200_000).raised
