"""The process's thread pool, which implements `parallel_for` of the kernel ABI.

The caller is thread 0. It deals the tasks into equal shares, posts the job to each worker's slot
and sets to work. A thread that finishes its share steals from the others. At the end the caller
withdraws the job from every worker that has not taken it up, so it waits only for running code.
"""

from pliant.kernels.base import abi
from pliant.kernels.base.llvm_builder import (
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Module,
    Operand,
    Value,
)
from pliant.kernels.base.system import System
from pliant.kernels.base.system.native import MONITOR_WORDS, Calls, calls
from pliant.vm.native.layout import MAX_THREADS
from pliant.vm.native.words import FloatMode, Words, pause, word

# The job and the share lie 128 bytes apart, so that no cache line holds both.
_STATE, _BODY, _ARGS, _CONTEXT, _GRAIN, _THREAD_COUNT, _FLUSHES = range(7)
_NEXT, _END = 16, 17
_HANDLE, _MONITOR = 31, 32
_SLOT_WORDS = _MONITOR + MONITOR_WORDS
# The pool's own words follow the slots.
_BUSY = MAX_THREADS * _SLOT_WORDS
_WORKERS = _BUSY + 1

_IDLE, _POSTED, _RUNNING, _ASLEEP, _DISMISSED = range(5)

_PAUSES = 64  # Between looks at the clock.
_YIELD_AFTER_NS = 50_000  # From here on, a waiting thread gives way to any other that can run.
_SLEEP_AFTER_NS = 2_000_000  # Outlasts a serial kernel, or the Python between two runs.


def define(module: Module, architecture: str, system: System) -> None:
    storage = f"[{_WORKERS + 1} x i64] zeroinitializer, align 128"
    module.definitions["pool"] = f"@pool = internal global {storage}"
    with module.function("work", VOID, [I64], "internal") as f:
        _work(f)
    with module.function("wait_while", I64, [PTR, I64, I64], "internal") as f:
        _wait_while(f, architecture, calls(f, system))
    with module.function("worker", PTR, [PTR], "internal") as f:
        _worker(f, architecture, calls(f, system))
    with module.function("spawn_workers", I64, [I64], "internal") as f:
        _spawn_workers(f, calls(f, system))
    with module.function("pliant_parallel_for", VOID, [PTR, PTR, PTR, I64, I64]) as f:
        _parallel_for(f, architecture, calls(f, system))
    with module.function("pliant_dismiss_workers", VOID, []) as f:
        _dismiss_workers(f, calls(f, system))
    with module.function("pliant_forget_workers", VOID, []) as f:
        pool = _pool(f)
        pool[_BUSY] = pool[_WORKERS] = 0


def _pool(f: FunctionBuilder) -> Words:
    return Words(f.address_of("pool"))


def _slot(thread: Value) -> Words:
    return _pool(thread.function).after(thread * _SLOT_WORDS)


def _parallel_for(f: FunctionBuilder, architecture: str, system: Calls) -> None:
    context, body, args, tasks, grain = f.params
    pool, zero, grain = _pool(f), word(f, 0), grain.max(1)
    threads = Words(context)[abi.THREADS]
    with f.when((threads > 1) & (tasks > grain)), f.when(pool.replace(_BUSY, 0, 1)):
        count = f.call(I64, "spawn_workers", threads.min((tasks - 1) / grain + 1))
        each, extra, flushes = tasks / count, tasks % count, FloatMode(f, architecture).flushes()
        with f.loop(0, count) as thread:
            slot = _slot(thread)
            slot[_NEXT] = thread * each + thread.min(extra)
            slot[_END] = (thread + 1) * each + (thread + 1).min(extra)
        with f.loop(0, count) as thread:
            slot = _slot(thread)
            slot[_BODY], slot[_ARGS], slot[_CONTEXT] = body, args, context
            slot[_GRAIN], slot[_THREAD_COUNT], slot[_FLUSHES] = grain, count, flushes
            with f.when(thread > 0):
                _tell(slot, _POSTED, system)
        f.call(VOID, "work", zero)
        with f.loop(1, count) as thread:
            slot = _slot(thread)
            with f.when(slot.acquire(_STATE).eq(_POSTED)):
                slot.replace(_STATE, _POSTED, _IDLE)
            _wait(slot, _RUNNING, patience_ns=2**63 - 1)
        pool.release(_BUSY, 0)
        f.ret()
    with f.when(tasks > 0):
        f.call(VOID, body, args, context, zero, tasks, zero)


def _tell(slot: Words, state: int, system: Calls) -> None:
    with slot.f.when(slot.update("xchg", _STATE, state).eq(_ASLEEP)):
        # With the lock, the worker has either not looked at its state yet, or is waiting.
        monitor = slot.after(_MONITOR).pointer
        system.lock(monitor)
        system.unlock(monitor)
        system.signal(monitor)


def _work(f: FunctionBuilder) -> None:
    """work(thread): empty this thread's share, and then each of the others."""
    (thread,) = f.params
    job = _slot(thread)
    body, args, context = (Words(job[field]).pointer for field in (_BODY, _ARGS, _CONTEXT))
    grain, count = job[_GRAIN], job[_THREAD_COUNT]
    with f.loop(thread, thread + count) as victim:
        share = _slot((victim < count).select(victim, victim - count))
        with f.forever() as taking:
            end = share[_END]
            taking.leave_if(share.acquire(_NEXT) >= end)
            begin = share.update("add", _NEXT, grain)
            taking.leave_if(begin >= end)
            f.call(VOID, body, args, context, begin, (begin + grain).min(end), thread)


def _wait(slot: Words, state: int, patience_ns: Operand) -> Value:
    f = slot.f
    return f.call(I64, "wait_while", slot.pointer, word(f, state), word(f, patience_ns))


def _wait_while(f: FunctionBuilder, architecture: str, system: Calls) -> None:
    """wait_while(slot, state, patience): spin, and give the slot's state when it ends."""
    slot, state, patience = Words(f.params[0]), f.params[1], f.params[2]
    since = f.variable(word(f, 0))
    with f.forever():
        with f.loop(0, _PAUSES):
            current = slot.acquire(_STATE)
            with f.when(current.ne(state)):
                f.ret(current)
            pause(f, architecture)
        now = system.nanoseconds()
        since.set(since.get().eq(0).select(now, since.get()))
        with f.when(now - since.get() > patience):
            f.ret(state)
        with f.when(now - since.get() > _YIELD_AFTER_NS):
            system.give_way()


def _worker(f: FunctionBuilder, architecture: str, system: Calls) -> None:
    thread = word(f, f.params[0])
    slot = _slot(thread)
    monitor = slot.after(_MONITOR).pointer
    mode = FloatMode(f, architecture)
    with f.forever() as life:
        state = _wait(slot, _IDLE, _SLEEP_AFTER_NS)
        with f.when(state.eq(_DISMISSED)):
            f.ret(0)
        with f.when(state.eq(_IDLE)):
            slot.replace(_STATE, _IDLE, _ASLEEP)
            system.lock(monitor)
            with f.forever() as sleep:  # A wait may end for no reason.
                sleep.leave_if(slot.acquire(_STATE).ne(_ASLEEP))
                system.wait(monitor)
            system.unlock(monitor)
            life.repeat()
        with f.when(slot.replace(_STATE, _POSTED, _RUNNING)):
            mode.flush(slot[_FLUSHES])
            f.call(VOID, "work", thread)
            slot.release(_STATE, _IDLE)


def _spawn_workers(f: FunctionBuilder, system: Calls) -> None:
    """spawn_workers(count): start any that are missing. Gives how many threads there are to use."""
    (count,) = f.params
    pool = _pool(f)
    with f.loop(pool[_WORKERS] + 1, count) as thread:
        slot = _slot(thread)
        slot[_STATE] = _IDLE
        system.prepare(slot.after(_MONITOR).pointer)
        start, argument = f.address_of("worker"), thread.convert("inttoptr", PTR)
        with f.when(~system.start_thread(slot.after(_HANDLE).pointer, start, argument)):
            f.ret(thread)
        pool[_WORKERS] = thread
    f.ret(count)


def _dismiss_workers(f: FunctionBuilder, system: Calls) -> None:
    """Ends them unless the pool is in use, so that a library can be unloaded."""
    pool = _pool(f)
    with f.when(pool.replace(_BUSY, 0, 1)):
        with f.loop(1, pool[_WORKERS] + 1) as thread:
            _tell(_slot(thread), _DISMISSED, system)
            system.join_thread(_slot(thread).after(_HANDLE).pointer)
        pool[_WORKERS] = 0
        pool.release(_BUSY, 0)
