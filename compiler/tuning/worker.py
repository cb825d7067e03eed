"""A `Bench` in a process of its own, so that a candidate that hangs or crashes costs only time."""

from __future__ import annotations

import pickle
import subprocess
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from pliant.compiler.tuning.bench import Bench, Job, Timing, Variant
from pliant.kernels.base.errors import Error, InputError, ScheduleError
from pliant.kernels.base.limits import deep_recursion
from pliant.kernels.base.system.host import start_helper


class TrialFailed(ScheduleError):
    """A variant gave wrong results, ran out of time, or killed the worker."""


class Worker:
    """Starts when it is first needed, and again after a failure."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def measure(
        self, variants: Sequence[Variant], rounds: int, seconds: float, limit: float | None
    ) -> list[Timing]:
        if self._running is None:
            self._running = start_helper(__name__, stdin=subprocess.DEVNULL)
            self._ask(self._job, None)
        timings: list[Timing] = self._ask((variants, rounds, seconds), limit)
        return timings

    def _ask(self, request: object, limit: float | None) -> Any:
        assert self._running is not None
        process, connection = self._running
        try:
            connection.send_bytes(_pickled(request))
            if not connection.poll(limit):
                self.stop()
                raise TrialFailed(f"it took more than {limit:.3g} s")
            reply = connection.recv()
        except (EOFError, OSError):
            self.stop()
            raise TrialFailed(f"the worker ended with status {process.returncode}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop(self) -> None:
        if self._running is not None:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()


def _pickled(request: object) -> bytes:
    try:
        return pickle.dumps(request)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        message = f"the inputs cannot be sent to the tuner's worker: {error}"
        raise InputError(message, "pass numpy arrays") from None


def serve(connection: Connection) -> None:
    bench = None
    try:
        while True:
            request, reply = connection.recv(), None
            try:
                with deep_recursion():
                    if bench is None:
                        bench = Bench(request)
                    else:
                        reply = bench.measure(*request)
            except Exception as error:
                if bench is None and isinstance(error, Error):  # The model's fault, or an input's.
                    connection.send(error)
                else:
                    connection.send(TrialFailed(f"{type(error).__name__}: {error}"))
            else:
                connection.send(reply)
    except (EOFError, OSError):  # The tuner is gone.
        pass
