"""A child process that holds one engine, and that is frozen whenever it is not being measured.

Idle thread pools spin, and a spinning baseline would take a core from the engine under test.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent


class WorkerError(Exception):
    """A job raised an exception, or its process died."""


class _Pickler(pickle.Pickler):
    """Arrays arrive with numpy's own dtype objects, as if they had been made in the worker."""

    def reducer_override(self, value: object) -> Any:
        return (np.dtype, (value.str,)) if isinstance(value, np.dtype) else NotImplemented


class Worker:
    """Runs jobs, which are functions at the top level of an importable module."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # If we are killed, the system hangs up on a frozen group of orphans.
        )

    def hold(self, make: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Make the object that `call` hands to its jobs."""
        self._request("hold", make, args, kwargs)

    def call(self, job: Callable[Concatenate[Any, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`job(the object held, ...)`."""
        return cast(T, self._request("call", job, args, kwargs))

    def run(self, job: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(T, self._request("run", job, args, kwargs))

    def _request(self, *request: object) -> object:
        process = self._process
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        try:
            _Pickler(process.stdin).dump(request)
            process.stdin.flush()
            succeeded, result = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError):
            raise WorkerError(f"its process ended with status {process.wait()}") from None
        process.send_signal(signal.SIGSTOP)
        if not succeeded:
            raise WorkerError(result)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever an engine prints must stay out of the replies.
    held = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        verb, job, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            result = job(held, *args, **kwargs) if verb == "call" else job(*args, **kwargs)
            if verb == "hold":
                held, result = result, None
            reply = True, result
        except Exception as error:
            reply = False, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
