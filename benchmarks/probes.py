"""Loops of machine code that do nothing but multiply, or nothing but read.

Each is `void probe(data, steps, passes)`, and leaves its sums in `data` so that LLVM keeps them.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from pliant.kernels.base import llvm_builder as ir
from pliant.kernels.codegen.llvm.machine import compile_object
from pliant.kernels.microkernels.dots import byte_dot
from pliant.vm.host import host_cpu
from pliant.vm.library import Library

LINE = 64
STEP_BYTES = 8 * LINE  # What a step reads, over all its streams.
# The number of streams, and the cache to prefetch into, with 0 for no prefetch.
READERS = {f"read{n}_{level}": (n, level) for n in (1, 2, 4, 8) for level in (0, 1, 2)}
_BYTES_AHEAD = {1: 1024, 2: 4096}
_PARAMS = [ir.PTR, ir.I64, ir.I64]


def probe(name: str) -> Callable[[int, int, int], None]:
    """`name` is "floats", "bytes" or one of `READERS`. The call releases the GIL."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(_library()[name])


def operations_per_step(name: str) -> int:
    """Two for each multiply-add, of which a lane of bytes has four."""
    return _chains() * host_cpu().lanes * {"floats": 2, "bytes": 8}[name]


def _chains() -> int:
    """As many independent sums as leave room for the operands, to hide the latency."""
    return host_cpu().registers * 3 // 4


@functools.cache
def _library() -> Library:
    module = ir.Module()
    _multiply(module, "floats", ir.F32, _multiply_add)
    _multiply(module, "bytes", ir.I32, _dot_of_bytes)
    for name, (streams, level) in READERS.items():
        _read(module, name, streams, level)
    return Library([compile_object(str(module), host_cpu())], module.definitions)


def _multiply(
    module: ir.Module, name: str, element: ir.Type, step: Callable[[ir.Value, ir.Value], ir.Value]
) -> None:
    vector = element.vector(host_cpu().lanes)
    with module.function(name, ir.VOID, _PARAMS) as f:
        data, steps, passes = f.params
        sums = [f.variable(f.load(vector, data, chain)) for chain in range(_chains())]
        factor = f.load(vector, data, len(sums))
        with f.loop(0, passes), f.loop(0, steps):
            for total in sums:
                total.set(step(total.get(), factor))
        for chain, total in enumerate(sums):
            f.store(total.get(), data, chain)


def _multiply_add(total: ir.Value, factor: ir.Value) -> ir.Value:
    return total.function.intrinsic("fmuladd", total, factor, factor)


def _dot_of_bytes(total: ir.Value, factor: ir.Value) -> ir.Value:
    """The sum is also a factor, or LLVM would lift the products out of the loop."""
    cpu = host_cpu()
    if (dot := byte_dot(cpu)).group == 4:
        return dot.emit(total, total, factor)
    # With no such instruction, one multiplication of whole vectors is faster than any dot can be.
    halves, factors = (
        value.convert("bitcast", ir.I16.vector(2 * cpu.lanes)) for value in (total, factor)
    )
    return (halves * factors).convert("bitcast", total.type)


def _read(module: ir.Module, name: str, streams: int, level: int) -> None:
    vector = ir.I32.vector(host_cpu().lanes)
    width, run = 4 * vector.lanes, STEP_BYTES // streams
    with module.function(name, ir.VOID, _PARAMS) as f:
        data, steps, passes = f.params
        sums = [f.variable(f.constant(vector, 0)) for _ in range(STEP_BYTES // LINE)]
        with f.loop(0, passes), f.loop(0, steps) as step:
            for line, total in enumerate(sums):
                stream, offset = divmod(line * LINE, run)
                place = data.at((steps * stream + step) * run + offset)
                if level:
                    f.prefetch(place.at(_BYTES_AHEAD[level]), level)
                for part in range(LINE // width):
                    total.set(total.get() + f.load(vector, place, part))
        for line, total in enumerate(sums):
            f.store(total.get(), data, line)
