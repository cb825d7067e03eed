"""Threads and clocks for generated code, as calls to the C library of the system it is for."""

from __future__ import annotations

from pliant.kernels.base.llvm_builder import I32, I64, PTR, VOID, FunctionBuilder, Value
from pliant.kernels.base.system import LINUX, WINDOWS, System

# Room for any system's mutex, and then for its condition variable.
_MUTEX_WORDS = 8
MONITOR_WORDS = 2 * _MUTEX_WORDS
_FOREVER = -1


class Calls:
    """Linux and macOS share all of this but the number of a clock."""

    def __init__(self, f: FunctionBuilder, system: System) -> None:
        self._f, self._system = f, system
        self._null = f.constant(PTR, 0)

    def nanoseconds(self, is_coarse: bool = False) -> Value:
        """A coarse clock ticks every few ms, and is cheap enough to read after each kernel."""
        f, (precise, coarse) = self._f, (1, 6) if self._system == LINUX else (8, 8)
        words = f.stack(I64, 2, align=8)
        f.call(I32, "clock_gettime", f.constant(I32, coarse if is_coarse else precise), words)
        return f.load(I64, words) * 10**9 + f.load(I64, words, 1)

    def give_way(self) -> None:
        self._f.call(I32, "sched_yield")

    def start_thread(self, handle: Value, function: Value, argument: Value) -> Value:
        """True if it has started. `handle` points at one word."""
        return self._f.call(I32, "pthread_create", handle, self._null, function, argument).eq(0)

    def join_thread(self, handle: Value) -> None:
        self._f.call(I32, "pthread_join", self._f.load(PTR, handle), self._null)

    def prepare(self, monitor: Value) -> None:
        self._f.call(I32, "pthread_mutex_init", monitor, self._null)
        self._f.call(I32, "pthread_cond_init", _condition(monitor), self._null)

    def lock(self, monitor: Value) -> None:
        self._f.call(I32, "pthread_mutex_lock", monitor)

    def unlock(self, monitor: Value) -> None:
        self._f.call(I32, "pthread_mutex_unlock", monitor)

    def wait(self, monitor: Value) -> None:
        self._f.call(I32, "pthread_cond_wait", _condition(monitor), monitor)

    def signal(self, monitor: Value) -> None:
        self._f.call(I32, "pthread_cond_signal", _condition(monitor))


class _WindowsCalls(Calls):
    def nanoseconds(self, is_coarse: bool = False) -> Value:
        f = self._f
        if is_coarse:
            return f.call(I64, "GetTickCount64") * 10**6
        words = f.stack(I64, 2, align=8)
        f.call(I32, "QueryPerformanceCounter", words)
        f.call(I32, "QueryPerformanceFrequency", words.at(1, I64))
        ticks, rate = f.load(I64, words), f.load(I64, words, 1)
        return ticks / rate * 10**9 + ticks % rate * 10**9 / rate

    def give_way(self) -> None:
        self._f.call(I32, "SwitchToThread")

    def start_thread(self, handle: Value, function: Value, argument: Value) -> Value:
        f, null = self._f, self._null
        stack, flags = f.constant(I64, 0), f.constant(I32, 0)
        thread = f.call(PTR, "CreateThread", null, stack, function, argument, flags, null)
        f.store(thread, handle)
        return thread.ne(0)

    def join_thread(self, handle: Value) -> None:
        f = self._f
        f.call(I32, "WaitForSingleObject", f.load(PTR, handle), f.constant(I32, _FOREVER))
        f.call(I32, "CloseHandle", f.load(PTR, handle))

    def prepare(self, monitor: Value) -> None:
        self._f.call(VOID, "InitializeSRWLock", monitor)
        self._f.call(VOID, "InitializeConditionVariable", _condition(monitor))

    def lock(self, monitor: Value) -> None:
        self._f.call(VOID, "AcquireSRWLockExclusive", monitor)

    def unlock(self, monitor: Value) -> None:
        self._f.call(VOID, "ReleaseSRWLockExclusive", monitor)

    def wait(self, monitor: Value) -> None:
        timeout, flags = (self._f.constant(I32, number) for number in (_FOREVER, 0))
        self._f.call(I32, "SleepConditionVariableSRW", _condition(monitor), monitor, timeout, flags)

    def signal(self, monitor: Value) -> None:
        self._f.call(VOID, "WakeConditionVariable", _condition(monitor))


def calls(f: FunctionBuilder, system: System) -> Calls:
    return (_WindowsCalls if system.name == WINDOWS.name else Calls)(f, system)


def _condition(monitor: Value) -> Value:
    return monitor.at(_MUTEX_WORDS, I64)
