"""Engines to time. Each rival has a process of its own, so none shares a heap or a thread pool."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pliant._cli import baselines
from pliant._cli.values import Feed
from pliant.kernels.base.errors import Error
from pliant.kernels.base.system.host import start_helper

RIVALS = {"onnxruntime": baselines.onnxruntime, "openvino": baselines.openvino}
_GLANCE_SECONDS = 0.01
_MOST_GLANCES = 200


class Engine:
    def __init__(self, run: baselines.Run, load_seconds: float) -> None:
        self.run, self.load_seconds = run, load_seconds

    def turn(self, feed: Feed, seconds: float) -> list[float]:
        """The times of `seconds` worth of runs."""
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            self.run(feed)
            times.append(time.perf_counter() - start)
        return times

    def settle(self) -> None:
        """Wait until this process is idle. A pool's threads spin a while before they sleep."""
        for _ in range(_MOST_GLANCES):
            used = time.process_time()
            time.sleep(_GLANCE_SECONDS)
            if time.process_time() - used < _GLANCE_SECONDS / 10:
                return


class _Remote(Engine):
    def __init__(self, ask: Callable[..., Any], load_seconds: float) -> None:
        super().__init__(partial(ask, "run"), load_seconds)
        self._ask = ask

    def turn(self, feed: Feed, seconds: float) -> list[float]:
        return list(self._ask("turn", feed, seconds))

    def settle(self) -> None:
        self._ask("settle")


@contextmanager
def rival(name: str, source: Path, threads: int) -> Iterator[Engine]:
    # Its input is our sign of life.
    process, connection = start_helper(__name__, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def ask(*request: object) -> Any:
        try:
            connection.send(request)
            reply = connection.recv()
        except (EOFError, OSError):
            raise Error(f"{name} crashed, with status {process.wait()}") from None
        if isinstance(reply, Error):
            raise reply
        return reply

    with process, connection:
        try:
            yield _Remote(ask, ask(name, source, threads))
        finally:
            process.kill()


def serve(connection: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        name, source, threads = connection.recv()
        try:
            with baselines.blamed_on(name):
                start = time.perf_counter()
                engine = Engine(RIVALS[name](source, threads), time.perf_counter() - start)
            connection.send(engine.load_seconds)
            while True:
                method, *arguments = connection.recv()
                with baselines.blamed_on(name):
                    connection.send(getattr(engine, method)(*arguments))
        except Error as error:
            connection.send(error)
    except (EOFError, OSError):  # The command is gone.
        pass


def _end_with_parent() -> None:
    """Even in the middle of a turn, and however the parent ended."""
    os.read(0, 1)
    os._exit(1)
