"""The device memory of one run at a time."""

from __future__ import annotations

import itertools
from typing import Any

import pyopencl as cl

from pliant.vm.opencl.program import OFFSET_BITS, DeviceProgram

_SMALLEST_BUFFER = 256


class DeviceMemory:
    """Freed buffers are used again at once, which is safe because the queue runs in order.

    If `exact`, each is new and has the size that was asked for, so that a checker sees its end.
    """

    def __init__(self, program: DeviceProgram, exact: bool) -> None:
        self._program, self._exact = program, exact
        self._buffers = dict(program.buffers)
        self._numbers = itertools.count(len(self._buffers) + 1)
        self._spare_numbers: list[int] = []
        self._requested: dict[int, int] = {}
        self._lent: list[int] = []
        self._free: list[Any] = []
        self._unused: list[Any] = []  # Left by the last run, and not yet wanted by this one.

    def locate(self, address: int) -> tuple[Any, int]:
        return self._buffers[address >> OFFSET_BITS], address & ((1 << OFFSET_BITS) - 1)

    def allocate(self, size: int) -> int:
        number = self._number()
        self._buffers[number], self._requested[number] = self._buffer(max(size, 1)), size
        return number << OFFSET_BITS

    def lend(self, buffer: Any) -> int:
        """An address for a state's buffer, until the run ends."""
        number = self._number()
        self._buffers[number] = buffer
        self._lent.append(number)
        return number << OFFSET_BITS

    def _number(self) -> int:
        return self._spare_numbers.pop() if self._spare_numbers else next(self._numbers)

    def _buffer(self, size: int) -> Any:
        if not self._exact:
            # Eight sizes to each doubling, so that a tensor that grows seldom needs a new buffer.
            grain = max(1 << size.bit_length() >> 4, _SMALLEST_BUFFER)
            size = min(-(-size // grain) * grain, self._program.largest_buffer)
            for pool in self._free, self._unused:
                for position, buffer in enumerate(pool):
                    if size <= buffer.size <= 2 * size:
                        return pool.pop(position)
            self._free = [buffer for buffer in self._free if not size // 2 <= buffer.size < size]
            self._unused.clear()
        return cl.Buffer(self._program.context, cl.mem_flags.READ_WRITE, size)

    def free(self, address: int) -> int:
        """Gives the bytes that it was allocated with."""
        if not address:
            return 0
        number = address >> OFFSET_BITS
        buffer = self._buffers.pop(number)
        self._spare_numbers.append(number)
        if not self._exact:
            self._free.append(buffer)
        return self._requested.pop(number)

    def end_run(self) -> None:
        while self._lent:
            self._spare_numbers.append(self._lent.pop())
            del self._buffers[self._spare_numbers[-1]]
        self._free, self._unused = [], self._free
