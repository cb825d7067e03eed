"""Drives the native loop through a run, and does what its traps ask for."""

from __future__ import annotations

import functools
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pliant.kernels.base import abi
from pliant.kernels.base.errors import InputError, RunError, TargetError
from pliant.vm.debug.profile import Profile, read_log
from pliant.vm.encoder import EncodedProgram
from pliant.vm.externals import call_python
from pliant.vm.io.arguments import HookCall, overwrite, shown_arguments
from pliant.vm.io.strings import StringTable
from pliant.vm.linker import LinkedProgram
from pliant.vm.memory.allocator import Allocator
from pliant.vm.memory.arena import Arena
from pliant.vm.memory.output_pool import POOLED_BYTES, OutputPool
from pliant.vm.memory.raw import address_of, aligned_bytes
from pliant.vm.native import layout as at
from pliant.vm.program.bytecode import HOST, Instruction, Opcode
from pliant.vm.program.dtypes import I64, Array
from pliant.vm.program.program import PackedFunction
from pliant.vm.state.buffers import Buffer, HostBuffer
from pliant.vm.state.state import State
from pliant.vm.state.step import Step

if TYPE_CHECKING:
    from pliant.vm.opencl.queue import DeviceQueue

Hook = Callable[[HookCall], object]
Poll = Callable[[], None]  # Called now and then between kernels. It stops the run by raising.
_T = TypeVar("_T")

# Each poll takes the GIL, which a busy Python thread gives up only after 5 ms.
_POLL_NS = 100_000_000
# A step's weights push Python out of the cache, so the pool would cost more than malloc for logits.
_STEP_OUTPUT_BYTES = 1 << 20
_NO_LOG: Array = np.empty(0, I64)


class Runner:
    """The state of one run at a time. After an error it is closed, and never used again."""

    def __init__(
        self,
        linked: LinkedProgram,
        threads: int,
        memory_limit: int | None,
        flushes: bool,
        pool: OutputPool,
    ) -> None:
        self._linked = linked
        self._rows = linked.program.packed_functions
        self._start, self._resume = linked.runtime.start, linked.runtime.resume
        self._adopt = linked.runtime.adopt
        self._plain = linked.code("plain")
        words = aligned_bytes(8 * (at.ARGS + linked.most_arguments + 1)).view(I64)
        words[:] = 0
        self._state = state = words.data
        self._pointer = c_void_p(address_of(words))
        state[abi.PARALLEL_FOR], state[abi.THREADS] = linked.runtime.parallel_for, threads
        state[at.SIGNATURE], state[at.POLL_NS] = address_of(linked.inputs.table), _POLL_NS
        state[at.FLUSHES] = int(flushes)
        self._set_stack(np.zeros(linked.largest_frame + 1, I64))
        arena = Arena(state, functools.partial(linked.runtime.donate, self._pointer))
        small = _STEP_OUTPUT_BYTES if linked.program.states else POOLED_BYTES
        self._memory = Allocator(state, arena, pool, memory_limit, linked.checked, small)
        self._device: DeviceQueue | None = None
        if linked.device:
            from pliant.vm.opencl import queue as opencl

            self._device = opencl.DeviceQueue(
                linked.device, self._rows, self._memory, linked.checked
            )
        self._log = _NO_LOG
        self._full_logs: list[Array] = []
        self._hooked_words: Sequence[int] = ()
        self._strings: StringTable | None = None
        self._step: Step | None = None

    def with_state(self, state: State, values: Mapping[str, Any], run: Callable[[], _T]) -> _T:
        """Calls `run`, which is one of this runner's, as the next step of `state`."""
        state._acquire()
        before = state._contents
        try:
            dims = functools.partial(self._linked.inputs.dims, values)
            self._step = step = Step(state, dims, self._memory, self._address_of)
            before, words = state._contents, step.entry_words()
            first = self._linked.program.functions[0].params - len(words)
            struct.pack_into(f"{len(words)}q", self._stack, 8 * first, *words)
            result = run()
            state._contents = step.contents()
            return result
        except BaseException:
            state._contents = before
            if self._device:
                self._device.abandon()
            raise
        finally:
            self._step = None
            state._lock.release()

    def _address_of(self, buffer: Buffer) -> int:
        if isinstance(buffer, HostBuffer):
            return address_of(buffer.array)
        return self._queue().address_of(buffer)

    def run(
        self,
        values: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        timeout: float | None,
        hook: Hook | None,
        poll: Poll | None = None,
        code: EncodedProgram | None = None,
    ) -> dict[str, Any]:
        """For a small model this is most of a run's time, so its usual path makes few calls."""
        linked, state, pointer = self._linked, self._state, self._pointer
        code = code or (self._plain if hook is None else linked.code("hooked"))
        state[at.CODE] = code.address
        if timeout is not None:
            deadline = time.monotonic() + timeout
            self._poll_within(timeout)

        trap, pick = at.MISMATCH, linked.inputs.pick
        if pick and type(values) is dict and len(values) == len(linked.inputs.ports):
            try:
                inputs = pick(values)
            except KeyError:
                pass
            else:
                state[at.ARGS] = id(inputs)
                trap = self._start(pointer)
        if trap == at.MISMATCH:
            inputs = linked.inputs.convert(values, self._string_table())
            state[at.ARGS] = id(inputs)
            trap = self._start(pointer)
            if trap == at.MISMATCH:
                raise InputError("an input changed its shape or type while it was being read")

        # Nothing is written to an output before its trap, so it is not too late to check these.
        ports = linked.outputs
        given = None if out is None else ports.destinations(out, (*values.values(), *inputs))
        outputs: dict[int, Array] = {}
        while trap:
            instruction = code.sources[state[at.AT]]
            if trap == at.OUTPUT:
                index = instruction.immediate
                if index in outputs:
                    raise RunError(f"the bytecode allocates output {ports.names[index]!r} twice")
                shape = state[at.ARGS : at.ARGS + len(instruction.operands)].tolist()
                if given and index in given:
                    array = ports.fitted(index, given[index], shape)
                else:
                    name, dtype = ports.names[index], ports.dtypes[index]
                    array = self._memory.output(name, instruction.note, shape, dtype)
                outputs[index] = array
                state[at.ARGS] = id(array)
            elif trap == at.FAILED:
                failure = self._failure(self._rows[instruction.immediate])
                raise linked.inputs.explained(failure, inputs)
            else:
                self._handle_trap(trap, instruction, hook, (inputs, outputs))
                if poll:
                    poll()
            if timeout is not None and not self._poll_within(deadline - time.monotonic()):
                raise RunError(f"the run was stopped after its timeout of {timeout:g} s")
            trap = self._adopt(pointer) if trap == at.OUTPUT else self._resume(pointer)

        if self._device:
            self._device.end_run()
        results = ports.assemble(outputs, self._string_table)
        if out:
            results |= ports.filled(out, results)
        self._memory.end_run()
        self._strings = None
        if timeout is not None:
            state[at.POLL_NS] = _POLL_NS
        return results

    def profile(
        self,
        values: Mapping[str, Any],
        state: State | None,
        out: Mapping[str, Array] | None,
        poll: Poll | None,
    ) -> tuple[Profile, dict[str, Any]]:
        code = self._linked.code("profiled")
        self._new_log()
        if self._device:
            self._device.timed = []
        run = functools.partial(self.run, values, out, None, None, poll, code)
        began = self._linked.runtime.now()
        results = run() if state is None else self.with_state(state, values, run)
        ended = self._linked.runtime.now()
        log = np.concatenate([*self._full_logs, self._log[: self._state[at.LOG_USED]]]).tolist()
        self._log, self._full_logs = _NO_LOG, []
        on_device = self._device.times() if self._device else ()
        peak = self._state[at.PEAK]
        return read_log(self._linked.program, code, log, began, ended, peak, on_device), results

    def close(self) -> None:
        """Give back the memory at once, though a traceback may keep this object for long."""
        self._memory.close()
        self._device = None
        self._set_stack(np.empty(0, I64))

    def _handle_trap(
        self, trap: int, instruction: Instruction, hook: Hook | None, io_arrays: object
    ) -> None:
        """`io_arrays` holds the run's inputs and outputs, so that views of them keep them alive."""
        state = self._state
        count = len(instruction.results if trap == at.AFTER else instruction.operands)
        words = state[at.ARGS : at.ARGS + count].tolist()
        match trap:
            case at.DELEGATED:
                results = self._execute(instruction, words, io_arrays)
                for register, value in zip(instruction.results, results):
                    self._stack[state[at.FRAME] + register] = value
            case at.BEFORE | at.AFTER if hook:
                hook(self._hook_call(self._rows[instruction.immediate], trap, words, io_arrays))
            case at.NO_MEMORY:
                self._memory.grow(words[0], instruction.note)
            case at.NO_STACK:
                self._grow_stack(self._linked.program.functions[instruction.immediate].name)
            case at.LOG_FULL:
                self._new_log()

    def _execute(
        self, instruction: Instruction, words: list[int], io_arrays: object
    ) -> Sequence[int]:
        """Carry out an instruction that the loop does not, and give its results."""
        match instruction.opcode:
            case Opcode.INVOKE_OP if self._rows[instruction.immediate].kind == "external":
                row = self._rows[instruction.immediate]
                function = self._linked.externals[row.symbol]
                assert callable(function)
                call_python(row, function, words, self._string_table(), self._owner(io_arrays))
            case Opcode.ALLOC_STATE if self._step:
                return [self._step.open(instruction.immediate, words)]
            case Opcode.ALLOC_STORAGE if instruction.immediate == HOST:
                return [self._memory.guarded_storage(words[0], instruction.note)]
            case Opcode.KILL if instruction.immediate == HOST:
                self._memory.guarded_kill(words[0], instruction.note)
            case _:  # A launch, a device_copy, or an alloc_storage or kill of device memory.
                return self._queue().execute(instruction, words)
        return ()

    def _queue(self) -> DeviceQueue:
        if self._device is None:
            raise TargetError("the model uses OpenCL, but has no code for it", "compile it again")
        return self._device

    def _hook_call(
        self, row: PackedFunction, trap: int, words: list[int], io_arrays: object
    ) -> HookCall:
        has_run = trap == at.AFTER
        if not has_run:
            self._hooked_words = words  # The second trap brings only the results.
        strings, owner = self._string_table(), self._owner(io_arrays)
        fetch = None if row.device == "cpu" else self._queue().fetch
        arguments = shown_arguments(row, self._hooked_words, has_run, strings, owner, fetch)
        if has_run:
            device = (fetch, self._queue().store) if fetch else None
            replace = functools.partial(overwrite, row, self._hooked_words, device)
            return HookCall(row, "after", arguments, tuple(words), replace)
        return HookCall(row, "before", arguments)

    def _owner(self, io_arrays: object) -> object:
        """What a view for the user must keep alive: all the memory that it might point into."""
        return io_arrays, self._linked, self._step, self._memory.holdings()

    def _failure(self, row: PackedFunction) -> RunError:
        status = self._state[abi.STATUS]
        if row.kind != "external" and 0 < status <= len(row.checks):
            details = self._state[abi.DETAILS : abi.CONTEXT_WORDS]
            return RunError(row.checks[status - 1].format(*details))
        return RunError(f"{row.title} failed with status {status}")

    def _grow_stack(self, callee: str) -> None:
        if self._state[at.DEPTH] >= at.MAX_CALL_DEPTH:
            raise RunError(
                f"calls of {callee!r} are nested more than {at.MAX_CALL_DEPTH:,} deep",
                "check that the recursion ends",
            )
        words = 2 * len(self._stack) + self._linked.largest_frame + at.LINK_WORDS
        what = f"the stack for calls of {callee!r}"
        stack = self._memory.reserve(8 * words, what, lambda: np.zeros(words, I64))
        stack[: len(self._stack)] = self._stack
        self._set_stack(stack)

    def _set_stack(self, stack: Array) -> None:
        self._stack = stack.data
        self._state[at.STACK], self._state[at.STACK_WORDS] = address_of(stack), len(stack)

    def _new_log(self) -> None:
        self._full_logs.append(self._log[: self._state[at.LOG_USED]])
        self._log = np.empty(at.LOG_WORDS, I64)
        self._state[at.LOG], self._state[at.LOG_USED] = address_of(self._log), 0

    def _poll_within(self, seconds: float) -> bool:
        self._state[at.POLL_NS] = int(min(seconds * 1e9, _POLL_NS))
        return seconds > 0

    def _string_table(self) -> StringTable:
        self._strings = self._strings or StringTable(base=self._linked.strings)
        return self._strings
