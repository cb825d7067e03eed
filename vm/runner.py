"""Drives the native loop through a run, and does what its traps ask for."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from typing import Any, TypeVar

import numpy as np

from pliant._dtypes import I64, Array
from pliant._errors import Error, InputError, RunError, TargetError
from pliant.kernels import abi
from pliant.vm import layout as at
from pliant.vm.arena import Arena
from pliant.vm.arguments import HookCall, shown_arguments
from pliant.vm.bytecode import HOST, Instruction, Opcode
from pliant.vm.encoder import Code
from pliant.vm.externals import call_python
from pliant.vm.guards import GuardedHeap
from pliant.vm.host import usable_bytes
from pliant.vm.layout import ARGS, AT, CODE, FRAME, LIMIT, LIVE, MISMATCH, OUTPUT
from pliant.vm.linker import LinkedProgram
from pliant.vm.memory import address_of, aligned_bytes, describe_bytes
from pliant.vm.output_pool import POOLED_BYTES, OutputPool
from pliant.vm.profile import Profile, read_log
from pliant.vm.strings import StringTable

Hook = Callable[[HookCall], object]
_T = TypeVar("_T")

# Each poll takes the GIL, which a busy Python thread gives up only after 5 ms.
_POLL_NS = 100_000_000


class Runner:
    """The state of one run at a time. After an error it is closed, and never used again."""

    def __init__(
        self, linked: LinkedProgram, threads: int, memory_limit: int | None, pool: OutputPool
    ) -> None:
        self._linked, self._pool = linked, pool
        self._rows = linked.program.packed_functions
        words = aligned_bytes(8 * (ARGS + linked.most_arguments + 1)).view(I64)
        words[:] = 0
        self._state = state = words.data
        self._pointer = c_void_p(address_of(words))
        self._limit = min(usable_bytes(), usable_bytes() if memory_limit is None else memory_limit)
        self._limit_is_users = self._limit == memory_limit
        state[abi.PARALLEL_FOR], state[abi.THREADS] = linked.runtime.parallel_for, threads
        state[at.SIGNATURE], state[at.POLL_NS] = address_of(linked.inputs.table), _POLL_NS
        state[LIMIT] = self._limit
        self._set_stack(np.zeros(linked.largest_frame + 1, I64))
        self._arena = Arena(state, functools.partial(linked.runtime.donate, self._pointer))
        self._plain = linked.code("plain")
        # Outputs smaller than this need no accounting.
        self._small = 0 if linked.checked or memory_limit is not None else POOLED_BYTES
        self._log, self._full_logs = np.empty(0, I64), list[int]()
        self._hooked_words: Sequence[int] = ()
        self._strings: StringTable | None = None
        self._heap: GuardedHeap | None = None

    def run(
        self,
        values: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        timeout: float | None,
        hook: Hook | None,
        code: Code | None = None,
    ) -> dict[str, Any]:
        """For a small model this function is most of a call's cost, so its usual path is flat."""
        linked, state, pointer = self._linked, self._state, self._pointer
        code = code or (self._plain if hook is None else linked.code("hooked"))
        state[CODE] = code.address
        if timeout is not None:
            deadline = time.monotonic() + timeout
            self._poll_within(timeout)
        if linked.checked:
            self._heap = GuardedHeap()

        trap, pick = MISMATCH, linked.inputs.pick
        if pick and type(values) is dict and len(values) == len(linked.inputs.ports):
            try:
                inputs = pick(values)
            except KeyError:
                pass
            else:
                state[ARGS] = id(inputs)
                trap = linked.runtime.start(pointer)
        if trap == MISMATCH:
            inputs = linked.inputs.convert(values, self._string_table())
            state[ARGS] = id(inputs)
            trap = linked.runtime.start(pointer)

        outputs: dict[int, Array] = {}
        given = (
            None if out is None else linked.outputs.destinations(out, (*values.values(), *inputs))
        )
        while trap:
            instruction = code.sources[state[AT]]
            if trap == OUTPUT:
                index = instruction.immediate
                if index in outputs:
                    raise RunError(f"the bytecode allocates {self._output_name(index)} twice")
                shape = state[ARGS : ARGS + len(instruction.operands)].tolist()
                outputs[index] = array = self._output(index, shape, given)
                self._stack[state[FRAME] + instruction.results[0]] = address_of(array)
            else:
                self._handle(trap, instruction, hook, (inputs, outputs))
            if timeout is not None and not self._poll_within(deadline - time.monotonic()):
                raise RunError(f"the run was stopped after its timeout of {timeout:g} s")
            trap = linked.runtime.resume(pointer)

        if timeout is not None:
            state[at.POLL_NS] = _POLL_NS
        return self._finish(outputs)

    def profile(self, values: Mapping[str, Any]) -> Profile:
        code = self._linked.code("profiled")
        self._log = np.empty(at.LOG_WORDS, I64)
        self._state[at.LOG] = address_of(self._log)
        began = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        results = self.run(values, None, None, None, code)
        ended = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        del results  # Only now, so that freeing them is not timed.
        self._empty_log()
        log, self._full_logs, self._log = self._full_logs, [], np.empty(0, I64)
        return read_log(self._linked.program, code, log, began, ended, self._state[at.PEAK])

    def close(self) -> None:
        """Give back the memory at once, though a traceback may keep this object for long."""
        self._arena.release()
        self._set_stack(np.empty(0, I64))
        self._heap = self._strings = None

    def _finish(self, outputs: dict[int, Array]) -> dict[str, Any]:
        ports = self._linked.outputs
        results = {}
        try:
            if ports.are_plain:
                for index, name in enumerate(ports.names):
                    results[name] = outputs[index]
            else:
                arrays = [outputs[index] for index in range(len(ports.names))]
                results = ports.assemble(arrays, self._string_table())
        except KeyError as error:
            raise RunError(f"the bytecode never fills {self._output_name(*error.args)}") from None
        if self._heap:
            self._heap.finish()
        if len(self._arena.chunks) > 1:
            self._arena.consolidate()
        self._heap = self._strings = None
        self._state[LIMIT] = self._limit
        return results

    def _handle(self, trap: int, instruction: Instruction, hook: Hook | None, held: object) -> None:
        words = self._state[ARGS : ARGS + len(instruction.operands)].tolist()
        # A view that the user keeps must keep whatever memory it may point into.
        owner = (
            held,
            self._linked,
            [*self._arena.chunks],
            self._heap and [*self._heap.live.values()],
        )
        match trap:
            case at.DELEGATED:
                results = self._execute(instruction, words, owner)
                for register, value in zip(instruction.results, results):
                    self._stack[self._state[FRAME] + register] = value
            case at.BEFORE | at.AFTER if hook:
                hook(self._hook_call(trap, instruction, words, owner))
            case at.NO_MEMORY:
                del owner
                self._reserve(words[0], _storage_name(instruction), self._arena.grow)
            case at.NO_STACK:
                self._grow_stack(instruction)
            case at.LOG_FULL:
                self._empty_log()
            case at.FAILED:
                raise self._failure(instruction)

    def _execute(self, instruction: Instruction, words: list[int], owner: object) -> Sequence[int]:
        """Carry out an instruction that the loop does not, and give its results."""
        opcode, state = instruction.opcode, self._state
        if opcode == Opcode.INVOKE_OP and self._rows[instruction.immediate].kind == "external":
            row = self._rows[instruction.immediate]
            function = self._linked.externals[row.symbol]
            assert callable(function)
            call_python(row, function, words, self._string_table(), owner)
            return ()
        if self._heap and opcode == Opcode.ALLOC_STORAGE and instruction.immediate == HOST:
            what = _storage_name(instruction)
            address = self._reserve(
                words[0], what, functools.partial(self._heap.storage, what=what)
            )
            state[LIVE] += words[0]
            state[at.PEAK] = max(state[at.PEAK], state[LIVE])
            return (address,)
        if self._heap and opcode == Opcode.KILL and instruction.immediate == HOST:
            state[LIVE] -= self._heap.kill(words[0], _storage_name(instruction))
            return ()
        return self._execute_on_device(instruction, words)

    def _execute_on_device(self, instruction: Instruction, words: list[int]) -> Sequence[int]:
        """A launch, a device_copy, or a load_const, alloc_storage or kill of device memory."""
        raise TargetError(
            "the model was compiled for OpenCL, which this runtime cannot drive",
            'compile it again with target="cpu"',
        )

    def _output(self, index: int, shape: list[int], given: dict[int, Array] | None) -> Array:
        dtype = self._linked.outputs.dtypes[index]
        size = math.prod(shape) * dtype.itemsize
        if given and index in given:
            if list(given[index].shape) != shape:
                name, found = self._linked.outputs.names[index], list(given[index].shape)
                raise InputError(f"out[{name!r}] has shape {found}, but that output is {shape}")
            return given[index]
        try:
            if 0 <= size < self._small:
                return np.empty(shape, dtype)
            what = self._output_name(index)
            array = self._reserve(size, what, lambda size: self._large(shape, index, size, what))
        except ValueError:
            raise RunError(f"{self._output_name(index)} cannot have the shape {shape}") from None
        self._state[LIMIT] -= size
        return array

    def _large(self, shape: list[int], index: int, size: int, what: str) -> Array:
        dtype = self._linked.outputs.dtypes[index]
        if self._heap:
            return np.ndarray(shape, dtype, self._heap.output(size, what))
        if size < POOLED_BYTES:
            return np.empty(shape, dtype)
        return self._pool.take(shape, dtype, size, self._limit - self._state[LIMIT] + size)

    def _reserve(self, size: int, what: str, allocate: Callable[[int], _T]) -> _T:
        """Call `allocate`, if the run may have `size` bytes more."""
        if size < 0:
            raise RunError(f"{what} has a negative or overflowing size ({size} bytes)")
        room = self._state[LIMIT] - self._state[LIVE]
        try:
            if size <= room:
                return allocate(size)
        except MemoryError:
            raise RunError(f"the system refused {describe_bytes(size)} for {what}") from None
        need = f"{what} needs {describe_bytes(size)}"
        if room < self._limit:
            need += f" on top of the {describe_bytes(self._limit - room)} in use"
        limit = describe_bytes(self._limit)
        if self._limit_is_users:
            raise RunError(
                f"{need}, but memory_limit is {limit}", "raise it or pass smaller inputs"
            )
        raise RunError(
            f"{need}, but this machine has {limit}", "check the inputs' sizes and values"
        )

    def _grow_stack(self, call: Instruction) -> None:
        name = self._linked.program.functions[call.immediate].name
        if self._state[at.DEPTH] >= at.MAX_CALL_DEPTH:
            raise RunError(
                f"calls of {name!r} are nested more than {at.MAX_CALL_DEPTH:,} deep",
                "check that the recursion ends",
            )
        words = 2 * len(self._stack) + self._linked.largest_frame + at.LINK_WORDS
        what = f"the stack for calls of {name!r}"
        stack = self._reserve(8 * words, what, lambda _: np.zeros(words, I64))
        stack[: len(self._stack)] = self._stack
        self._set_stack(stack)

    def _set_stack(self, stack: Array) -> None:
        self._stack = stack.data
        self._state[at.STACK], self._state[at.STACK_WORDS] = address_of(stack), len(stack)

    def _hook_call(self, trap: int, call: Instruction, words: list[int], owner: object) -> HookCall:
        row, has_run = self._rows[call.immediate], trap == at.AFTER
        if not has_run:
            self._hooked_words = words  # By the second trap, results may have replaced them.
        arguments = shown_arguments(row, self._hooked_words, has_run, self._string_table(), owner)
        if has_run:
            return HookCall(row, "after", arguments, tuple(self._state[ARGS:][: len(call.results)]))
        return HookCall(row, "before", arguments)

    def _failure(self, call: Instruction) -> Error:
        row, status = self._rows[call.immediate], self._state[abi.STATUS]
        if row.kind != "external" and 0 < status <= len(row.checks):
            details = self._state[abi.DETAILS : abi.CONTEXT_WORDS]
            return RunError(row.checks[status - 1].format(*details))
        name = f"external function {row.symbol!r}" if row.kind == "external" else row.name
        return RunError(f"{name} (for {row.description}) failed with status {status}")

    def _poll_within(self, seconds: float) -> bool:
        self._state[at.POLL_NS] = int(min(seconds * 1e9, _POLL_NS))
        return seconds > 0

    def _empty_log(self) -> None:
        self._full_logs += self._log[: self._state[at.LOG_USED]].tolist()
        self._state[at.LOG_USED] = 0

    def _string_table(self) -> StringTable:
        self._strings = self._strings or StringTable(self._linked.program.strings)
        return self._strings

    def _output_name(self, index: int) -> str:
        return f"output {self._linked.outputs.names[index]!r}"


def _storage_name(instruction: Instruction) -> str:
    return f"the storage for {instruction.note or 'intermediate tensors'}"
