"""Sizes at which a model runs on tensors of ones, as an exported example has them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

import pliant
from pliant._cli import dims
from pliant._cli.plan import plan_memory
from pliant.kernels.base.errors import Error, InputError, RunError
from pliant.vm.program.dtypes import STRING
from pliant.vm.program.program import Port

# Small ones, and then those of images and of frames of sound.
_GUESSES = (1, 2, 16, 64, 224, 256, 288, 512, 576, 640)
_EMPTY: dict[str, object] = {"sequence": [], "map": {}}
_MOST_ELEMENTS, _MOST_BYTES, _SECONDS = 1 << 24, 1 << 31, 10


def example_sizes(
    executable: pliant.Executable, given: Mapping[str, str]
) -> tuple[dict[str, int], bool]:
    """The first guess that the model accepts, and whether there is one."""
    ports = [port for port in executable.inputs if not port.optional]
    shapes = {port.name: port.shape or () for port in ports}
    stated, trial = dims.stated(shapes, {}, given), _trial(executable, ports)
    # A sequence or a map is left empty.
    parts = (tensor for port in ports if port.kind in _EMPTY for tensor in port.tensors)
    stated |= {name: 0 for tensor in parts if isinstance(name := tensor.shape[0], str)}
    names = dict.fromkeys(d for shape in shapes.values() for d in shape if isinstance(d, str))
    for guess in _guesses([name for name in names if name not in stated]):
        with contextlib.suppress(InputError, RunError):
            trial(guess | stated)
            return guess | stated, True
    return stated, False


def _guesses(names: Sequence[str]) -> Iterator[dict[str, int]]:
    usual = {
        name: 1 if "batch" in name else 3 for name in names if "batch" in name or "chan" in name
    }
    free = [name for name in names if name not in usual]
    for size in _GUESSES:
        ones, all_alike = (usual | dict.fromkeys(free, n) for n in (1, size))
        yield from (ones | {name: size} for name in free)
        # One may be a batch, the sum of two others, or an empty cache.
        yield from (all_alike | {name: n} for n in (1, 2 * size, 0) for name in free)
        yield from (all_alike, dict.fromkeys(names, size))


def _trial(executable: pliant.Executable, ports: Sequence[Port]) -> dims.Trial:
    try:
        vm = pliant.VirtualMachine(executable, memory_limit=_MOST_BYTES)
    except Error:  # It is for another machine, or calls externals. Then only sizes are checked.
        return lambda sizes: plan_memory(executable._program, sizes, threads=1)

    def run(sizes: Mapping[str, int]) -> None:
        feed: dict[str, object] = {}
        for port in ports:
            shape = [n if isinstance(n, int) else sizes.get(n, 1) for n in port.shape or ()]
            if np.prod(shape, dtype=float) > _MOST_ELEMENTS:
                raise InputError("too large")
            ones = np.full(shape, "1" if port.dtype == STRING else 1, port.dtype)
            feed[port.name] = _EMPTY.get(port.kind, ones)
        vm.run(feed, state=vm.new_state() if executable.state else None, timeout=_SECONDS)

    return run
