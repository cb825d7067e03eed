"""One in-order queue of launches and copies. The host only waits when it needs a value."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from pliant.kernels.base import abi
from pliant.kernels.base.errors import InputError, RunError
from pliant.vm.memory.allocator import Allocator
from pliant.vm.memory.raw import address_of, view
from pliant.vm.opencl.drivers import require_same_process
from pliant.vm.opencl.memory import DeviceMemory
from pliant.vm.opencl.program import DeviceProgram, explained, explanation
from pliant.vm.opencl.state import DeviceBuffer
from pliant.vm.program.bytecode import DEVICE, Instruction, Opcode
from pliant.vm.program.dtypes import I64, U8, Array
from pliant.vm.program.program import PackedFunction
from pliant.vm.state.buffers import Buffer

# A loop that never needs a value must not run far ahead: Ctrl-C and timeouts would have to wait.
_MOST_PENDING = 1024
_MOST_STAGED_BYTES = 256 << 20
_SMALLER_BUFFERS_HINT = 'pass smaller inputs, or compile with disable=["share_storage"]'
_word = struct.Struct("q").pack


class DeviceQueue:
    """The device's side of one run at a time."""

    def __init__(
        self, program: DeviceProgram, rows: Sequence[PackedFunction], host: Allocator, exact: bool
    ) -> None:
        require_same_process()
        self._program, self._rows, self._host = program, rows, host
        self._memory = DeviceMemory(program, exact)
        self._report: Array = np.zeros(2 + abi.MAX_DETAILS, I64)
        with explained(program.device, "start a run"):
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(program.context, properties=profiling)
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            self._status = cl.Buffer(program.context, flags, hostbuf=self._report)
        self._kernels: dict[str, Any] = {}  # Arguments are set on these, so threads share none.
        self._pending: list[Any] = []  # An upload's event keeps its bytes alive.
        self._staged_bytes = 0
        self._may_have_failed = self._has_state = False
        self.timed: list[Any] | None = None  # For a profile: each step's event, if it had work.

    def execute(self, instruction: Instruction, words: list[int]) -> Sequence[int]:
        require_same_process()
        try:
            if instruction.opcode == Opcode.ALLOC_STORAGE:
                return [self._allocate(words[0], instruction.note or "intermediate tensors")]
            if instruction.opcode == Opcode.KILL:
                self._host.uncount(self._memory.free(words[0]))
            elif instruction.opcode == Opcode.INVOKE_OP:
                self._record(self._launch(self._rows[instruction.immediate], words))
            else:
                copy = self._upload if instruction.immediate == DEVICE else self._download
                self._record(copy(*words) if words[2] else None)
        except cl.Error as error:
            raise explanation(error, self._program.device, "run the model") from error
        return ()

    def address_of(self, buffer: Buffer) -> int:
        assert isinstance(buffer, DeviceBuffer)
        if buffer.program.context != self._program.context:
            raise InputError("the state lies on another device than this VM runs on")
        self._has_state = True
        return self._memory.lend(buffer.memory)

    def abandon(self) -> None:
        """After a failure. A kernel that is still running might write to a state."""
        if self._has_state:
            with contextlib.suppress(cl.Error):
                self._queue.finish()

    def fetch(self, address: int, size: int) -> Array:
        """A copy of the device's bytes, once everything before has run."""
        require_same_process()
        copy = np.empty(size, U8)
        with explained(self._program.device, "show a tensor to the hook"):
            self._download(address_of(copy), address, size)
        return copy

    def store(self, address: int, data: Array) -> None:
        """Copies bytes to the device, before anything later runs."""
        with explained(self._program.device, "take a tensor from the hook"):
            self._upload(address, address_of(data), data.nbytes).wait()

    def _allocate(self, size: int, note: str) -> int:
        what = f"the device's storage for {note}"
        self._program.require_room(size, what, _SMALLER_BUFFERS_HINT)
        return self._host.counted(size, what, lambda: self._memory.allocate(size))

    def _record(self, event: Any) -> None:
        if self.timed is not None:
            self.timed.append(event)
        self._pending.append(event)
        if len(self._pending) > _MOST_PENDING or self._staged_bytes > _MOST_STAGED_BYTES:
            self._wait()
        elif event is not None:
            self._queue.flush()  # A driver need not start before this, while the host goes on.

    def _launch(self, row: PackedFunction, words: list[int]) -> Any:
        """Enqueues a kernel. The last of `words` is the number of work-groups."""
        *operands, groups = words
        if groups <= 0:
            return None
        info = self._program.code.kernels[row.symbol]
        if row.symbol not in self._kernels:
            self._kernels[row.symbol] = cl.Kernel(self._program.built, row.symbol)
        kernel, values = self._kernels[row.symbol], []
        for argument, word in zip(row.arguments, operands):
            if argument.role != "size":
                buffer, word = self._memory.locate(word)
                values.append(buffer)
            values.append(_word(word))
        if info.can_fail:
            values += self._status, _word(row.index)
            self._may_have_failed = True
        for position, value in enumerate(values):
            kernel.set_arg(position, value)
        size = self._program.group_sizes[row.symbol]
        return cl.enqueue_nd_range_kernel(self._queue, kernel, (groups * size,), (size,))

    def _upload(self, destination: int, source: int, size: int) -> Any:
        """Uploads a copy, since the host may reuse its storage before the device reads it."""
        staged = view(source, U8, [size], None, writable=False, owner=None).copy()
        self._staged_bytes += size
        buffer, offset = self._memory.locate(destination)
        return cl.enqueue_copy(self._queue, buffer, staged, dst_offset=offset, is_blocking=False)

    def _download(self, destination: int, source: int, size: int) -> Any:
        array = view(destination, U8, [size], None, writable=True, owner=None)
        buffer, offset = self._memory.locate(source)
        event = cl.enqueue_copy(self._queue, array, buffer, src_offset=offset)
        self._wait()
        return event

    def _wait(self) -> None:
        """Waits for the device, and raises any kernel's failure before its results can be used."""
        if self._may_have_failed:
            cl.enqueue_copy(self._queue, self._report, self._status)
        self._queue.finish()
        self._pending.clear()
        self._staged_bytes, self._may_have_failed = 0, False
        if number := int(self._report.view(np.int32)[0]):
            _, row, *details = self._report.tolist()
            raise RunError(self._rows[row].checks[number - 1].format(*details))

    def end_run(self) -> None:
        require_same_process()
        with explained(self._program.device, "run the model"):
            self._wait()
        self._memory.end_run()

    def times(self) -> list[tuple[int, int]]:
        """For each step of a profile, the nanoseconds that it waited and that it then took."""
        events, self.timed = self.timed or [], None
        spans = (event and event.profile for event in events)
        return [(s.start - s.queued, s.end - s.start) if s else (0, 0) for s in spans]
