"""A session's profile, as a Chrome trace with the names that ONNX Runtime's has."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Any

from pliant._session import _CPU
from pliant.kernels.base.errors import FileError
from pliant.onnxruntime._errors import Fail, also

if TYPE_CHECKING:
    from pliant.vm.debug.profile import Profile

_MOST_EVENTS = 1_000_000  # A server that is left profiling must not fill its memory.


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._zero = time.monotonic()
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 1000 % 10**6:06}"
        self._path = f"{prefix}_{stamp}.json"
        self._absolute = os.path.abspath(self._path)
        self._events: list[dict[str, Any]] = []

    def now(self) -> float:
        return time.monotonic() - self._zero

    def add_start(self) -> None:
        self._add("Session", "session_initialization", 0, self.now())

    def add_run(self, start: float, profile: Profile) -> None:
        """A kernel is named for the first of its nodes, and `nodes` has them all."""
        for event in profile.events:
            row = event.function
            name = (row.nodes or [row.name])[0] if row else "device_copy"
            self._add(
                "Node",
                f"{name}_kernel_time",
                start + event.start,
                event.seconds,
                op_name="+".join(row.op_types if row else ()) or name,
                nodes=row.nodes if row else (),
                provider=_CPU,
            )
        self._add("Session", "model_run", start, profile.seconds)

    def _add(self, category: str, name: str, start: float, seconds: float, **args: object) -> None:
        if len(self._events) < _MOST_EVENTS:
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"ph": "X", "ts": round(start * 1e6), "dur": round(seconds * 1e6)}
            self._events.append({"cat": category, "name": name, **where, **when, "args": args})

    def write(self) -> str:
        import json

        try:
            with open(self._absolute, "w") as file:
                json.dump(self._events, file)
        except OSError as error:
            raise also(FileError(f"cannot write {self._path!r}: {error.strerror}"), Fail) from None
        return self._path
