"""A state's buffer on the device. Each operation has ended when it returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from pliant.vm.memory.raw import as_bytes
from pliant.vm.opencl.drivers import require_same_process
from pliant.vm.opencl.program import DeviceProgram, explained
from pliant.vm.program.dtypes import Array, DType
from pliant.vm.state.buffers import Buffer


class DeviceBuffer(Buffer):
    def __init__(self, program: DeviceProgram, dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        require_same_process()
        program.require_room(self.nbytes, "the state", "keep fewer positions, or a smaller batch")
        self.program = program
        with explained(program.device, "hold the state"):
            self.memory = cl.Buffer(program.context, cl.mem_flags.READ_WRITE, max(self.nbytes, 1))

    def like(self, shape: Sequence[int]) -> Buffer:
        return DeviceBuffer(self.program, self.dtype, shape)

    def read(self, dims: Sequence[int]) -> Array:
        whole = np.empty(self.shape, self.dtype)
        if self.nbytes:
            self._copy(as_bytes(whole), self.memory)
        return whole[tuple(map(slice, dims))].copy()

    def write(self, array: Array) -> None:
        if self.nbytes:
            self._copy(self.memory, as_bytes(array))

    def copy_from(self, source: Buffer, dims: Sequence[int], axis: int, to: int, at: int) -> None:
        """The other axes are copied whole, with their room to spare, as one rectangle."""
        assert isinstance(source, DeviceBuffer)
        entry = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
        if 0 not in dims:
            self._copy(
                self.memory,
                source.memory,
                src_origin=(at * entry, 0),
                dst_origin=(to * entry, 0),
                region=(dims[axis] * entry, math.prod(self.shape[:axis])),
                src_pitches=(source.shape[axis] * entry,),
                dst_pitches=(self.shape[axis] * entry,),
            )

    def _copy(self, destination: Any, source: Any, **rectangle: Any) -> None:
        require_same_process()
        with explained(self.program.device, "copy the state"):
            cl.enqueue_copy(self.program.state_queue, destination, source, **rectangle).wait()
