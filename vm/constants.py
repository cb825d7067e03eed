"""A program's constants, as its kernels read them."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_int64

import numpy as np

from pliant.kernels.base import abi
from pliant.kernels.base.errors import RunError
from pliant.vm.memory.raw import address_of, aligned, let_go, map_pages
from pliant.vm.program.bytecode import HOST
from pliant.vm.program.dtypes import U8, Array
from pliant.vm.program.program import Program
from pliant.vm.runtime import Runtime


def host_constants(
    program: Program, address: Callable[[str], int], runtime: Runtime, threads: int
) -> list[Array | None]:
    """None stands for one on a device. `address` finds a symbol of the program's code."""
    arrays = [aligned(c.data) if c.device == HOST else None for c in program.constants]
    sizes = [c.packed_bytes + -c.packed_bytes % abi.ALIGNMENT for c in program.constants]
    if not (total := sum(sizes)):
        return arrays
    try:
        free = np.frombuffer(map_pages(total), U8)
    except MemoryError:
        raise RunError(f"the system refused {total:,} bytes for the model's weights") from None
    context = (c_int64 * abi.CONTEXT_WORDS)(runtime.parallel_for, threads)
    for index, (constant, stored) in enumerate(zip(program.constants, arrays)):
        if constant.packer and stored is not None:
            arrays[index], free = (packed := free[: sizes[index]]), free[sizes[index] :]
            args = (c_int64 * 2)(address_of(stored), address_of(packed))
            runtime.call(address(constant.packer), args, context)
            let_go(stored)
    return arrays
