"""Runs LLVM in other processes, since it compiles only one module at a time in each.

They are only a help. Whatever they cannot do, for any reason, is compiled in this process.
Objects are kept in the cache, by their source.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import llvmlite

from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system import host
from pliant.kernels.base.system.resources import usable_cores
from pliant.kernels.base.target import Target
from pliant.kernels.codegen.llvm import machine
from pliant.vm import cache

_MOST_WORKERS = 8
_BACKLOG_PER_WORKER = 40_000  # Characters of IR. They take about as long as starting a process.
# Unlike multiprocessing's, this start does not run the user's script again, and works in a daemon.
# A bare package stands in for `pliant`, whose own imports would take longer than all the rest.
# Workers give way to this process, since its own work is what the compile waits for.
_START = f"""
import pickle, sys, types
package = sys.modules["pliant"] = types.ModuleType("pliant")
package.__path__, sys.path[:] = pickle.load(sys.stdin.buffer)
from {machine.__name__} import compile_object
from {host.__name__} import give_way
give_way()
while True:
    pickle.dump(compile_object(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
"""


@dataclass(eq=False)
class Job:
    source: str
    entry: str  # Its name in the cache.
    image: bytes | None = None
    is_cached: bool = False
    has_ended: threading.Event = field(default_factory=threading.Event)


class Workers:
    """They start as work piles up, and end with `close`."""

    def __init__(self, target: Target) -> None:
        self._machine = target.cpu, target.system
        self._key = f"{_llvm_settings()}{target.triple}{target.cpu.features}"
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._jobs: list[Job] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._threads: list[threading.Thread] = []
        self._most: int | None = None

    def submit(self, source: str) -> Job:
        entry = cache.name_of("object", (self._key + source).encode())
        if image := cache.read(entry):
            return Job(source, entry, image, is_cached=True)
        job = Job(source, entry)
        self._jobs = [*(old for old in self._jobs if not old.has_ended.is_set()), job]
        self._queue.put(job)
        backlog = sum(len(pending.source) for pending in self._jobs[:-1])
        if backlog > _BACKLOG_PER_WORKER * (len(self._processes) + 1):
            with contextlib.suppress(OSError, RuntimeError):
                self._start()
        return job

    def result(self, job: Job) -> bytes:
        while not (job.image or job.has_ended.is_set()):
            try:
                other = self._queue.get_nowait()
            except Empty:
                job.has_ended.wait()
            else:
                assert other is not None
                other.image = machine.compile_object(other.source, *self._machine)
                other.has_ended.set()
        image = job.image = job.image or machine.compile_object(job.source, *self._machine)
        if not job.is_cached:
            cache.write(job.entry, image)
            job.is_cached = True
        return image

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            self._queue.put(None)
        for thread in self._threads:
            thread.join()
        for job in self._jobs:
            job.has_ended.set()
        for process in self._processes:
            with contextlib.suppress(OSError), process:  # Closes its pipes, and waits for it.
                pass

    def _start(self) -> None:
        if self._most is None:
            # In a frozen or embedded interpreter, `sys.executable` is the application itself.
            is_python = os.path.basename(sys.executable or "").lower().startswith("python")
            cores = usable_cores() if is_python and not hasattr(sys, "frozen") else 1
            self._most = min(cores, _MOST_WORKERS) if cores > 1 else 0
        if len(self._processes) < self._most:
            with NO_FORK:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", *["-B"] * sys.dont_write_bytecode, "-c", _START],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            self._processes.append(process)
            thread = threading.Thread(target=self._feed, args=[process], daemon=True)
            thread.start()
            self._threads.append(thread)

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, EOFError, pickle.PickleError):
            pickle.dump(([*sys.modules["pliant"].__path__], [*map(str, sys.path)]), process.stdin)
            process.stdin.flush()
            while job := self._queue.get():
                try:
                    pickle.dump((job.source, *self._machine), process.stdin)
                    process.stdin.flush()
                    job.image = pickle.load(process.stdout)
                finally:
                    job.has_ended.set()


@functools.cache
def _llvm_settings() -> str:
    with open(inspect.getfile(machine), "rb") as file:
        return cache.name_of(llvmlite.__version__, file.read())
