"""Makes a program ready to run in this process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pliant.kernels.base.errors import TargetError
from pliant.vm import externals
from pliant.vm.builtins import Services
from pliant.vm.constants import host_constants
from pliant.vm.encoder import EncodedProgram, Encoder, Mode
from pliant.vm.io.inputs import Inputs
from pliant.vm.io.outputs import Outputs
from pliant.vm.io.strings import StringTable
from pliant.vm.levels import VerifiedProgram, check_host
from pliant.vm.library import Library
from pliant.vm.memory.raw import address_of
from pliant.vm.opencl.drivers import installed
from pliant.vm.program.bytecode import HOST
from pliant.vm.program.program import PackedFunction, Program, StateGroup
from pliant.vm.runtime import runtime
from pliant.vm.state.buffers import Buffer, HostBuffer

if TYPE_CHECKING:
    from pliant.vm.opencl.program import DeviceProgram


class LinkedProgram:
    """What all of one VM's runs share, and none of them changes."""

    def __init__(
        self,
        exe: VerifiedProgram,
        supplied: Mapping[str, Any],
        services: Services,
        threads: int,
        checked: bool,
    ) -> None:
        check_host(exe)
        self.program = program = exe._program
        self.checked = checked
        self.inputs = Inputs(program.inputs, program.folded_inputs)
        self.outputs, self.strings = Outputs(program.outputs), StringTable(program.strings)
        self._supplied = dict(supplied)  # A cffi callback's code lives as long as its object.
        self.externals = externals.resolve(program.packed_functions, supplied, services)
        self.runtime = runtime()
        self._library = _link(program)
        self._constants = exe._constants = exe._constants or host_constants(
            program, self._library.__getitem__, self.runtime, threads
        )
        self.device: DeviceProgram | None = None
        if program.opencl is not None:
            installed()  # Says what to do if pyopencl cannot be imported.
            from pliant.vm.opencl import program as opencl

            self.device = opencl.DeviceProgram(program, program.opencl)
        uploaded = self.device.constant_addresses if self.device else {}
        self._encoder = Encoder(
            program,
            [self._address(row) for row in program.packed_functions],
            [
                uploaded.get(i) if a is None else address_of(a)
                for i, a in enumerate(self._constants)
            ],
            native_arena=not checked,
        )
        self._codes: dict[Mode, EncodedProgram] = {}
        self.largest_frame, self.most_arguments = program.largest_frame, program.most_arguments

    def code(self, mode: Mode) -> EncodedProgram:
        return self._codes.get(mode) or self._codes.setdefault(mode, self._encoder.encode(mode))

    def new_buffer(self, group: StateGroup, shape: Sequence[int]) -> Buffer:
        if self.device is None or group.device == HOST:
            return HostBuffer.empty(group.tensor.dtype, shape)
        from pliant.vm.opencl.state import DeviceBuffer

        return DeviceBuffer(self.device, group.tensor.dtype, shape)

    def _address(self, row: PackedFunction) -> int | None:
        if row.kind == "external":
            implementation = self.externals[row.symbol]
            return implementation if isinstance(implementation, int) else None
        return self._library[row.symbol] if row.device == "cpu" else None


def _link(program: Program) -> Library:
    rows = [row for row in program.packed_functions if row.kind != "external"]
    symbols = {row.symbol for row in rows if row.device == "cpu"}
    symbols |= {constant.packer for constant in program.constants if constant.packer}
    try:
        return Library(program.objects, symbols)
    except RuntimeError as error:
        raise TargetError(
            f"the model's machine code cannot be linked here: {error}", "compile the model again"
        ) from error
