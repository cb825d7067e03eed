"""What one run does to a state. None of it shows until the run has succeeded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pliant.kernels.base.errors import InputError
from pliant.vm.memory.allocator import Allocator
from pliant.vm.program.bytecode import HOST
from pliant.vm.program.program import StateGroup
from pliant.vm.state.buffers import Buffer, Held, HostBuffer
from pliant.vm.state.state import Contents, Saved, State


class Step:
    """The caller holds the state's lock. `address` says where kernels find a buffer."""

    def __init__(
        self,
        state: State,
        input_dims: Callable[[], Mapping[str, int]],
        memory: Allocator,
        address: Callable[[Buffer], int],
    ) -> None:
        state._restored()
        self._state, self._memory, self._address = state, memory, address
        self._old = state._packed()
        pairs = zip(state._program.states, self._old.groups)
        self._before = [held or self._first(group, input_dims()) for group, held in pairs]
        self._after = list(self._before)
        memory.hold(sum([held.buffer.nbytes for held in self._before]), "the state", tuple)

    def _first(self, group: StateGroup, dims: Mapping[str, int]) -> Held:
        for size in group.first:
            if isinstance(size, str) and size not in dims:
                raise InputError(
                    f"nothing says what {size!r} is in state {group.inputs[0]!r}",
                    "set that tensor to zeros before the first run, or compile with `shapes=`",
                )
        shape = [len(group.inputs), *(n if isinstance(n, int) else dims[n] for n in group.first)]
        zeros = np.broadcast_to(np.zeros((), group.tensor.dtype), shape)
        return self._memory.reserve(
            zeros.nbytes, "the state", lambda: self._state._holding(group, zeros)
        )

    def entry_words(self) -> list[int]:
        words: list[int] = []
        for buffer, dims in self._before:
            words += self._address(buffer), *buffer.shape, 0, 0, *dims[1:]
        return words

    def open(self, number: int, words: Sequence[int]) -> int:
        """Carries out `alloc_state`."""
        group, (old, held) = self._state._program.states[number], self._before[number]
        count, rank = held[0], len(held) - 1
        room, dims, start, stop = (words[rank * n : rank * (n + 1)] for n in range(4))
        shape = (count, *room)
        if not words[-1]:
            buffer = self._allocated(group, shape, is_reused=room == dims)
        elif shape != old.shape:
            buffer = self._allocated(group, shape, is_reused=False)
            assert group.axis is not None
            buffer.copy_from(old, held, 1 + group.axis, 0, 0)
        else:
            buffer = old
            overwritten = [min(high, size) - low for low, high, size in zip(start, stop, held[1:])]
            if min(overwritten) > 0:
                axis = min(range(rank), key=lambda axis: overwritten[axis] / held[1 + axis])
                self._save(self._before[number], 1 + axis, start[axis], overwritten[axis])
        self._after[number] = Held(buffer, (count, *dims))
        return self._address(buffer)

    def _allocated(self, group: StateGroup, shape: Sequence[int], is_reused: bool) -> Buffer:
        """What is replaced in every run comes from the pool of outputs, to spare page faults."""
        name, dtype = group.inputs[0], group.tensor.dtype
        if is_reused and group.device == HOST:
            return HostBuffer(self._memory.output(name, "the state", list(shape), dtype))
        size = int(np.prod(shape)) * dtype.itemsize
        return self._memory.hold(size, "the state", lambda: self._state._new_buffer(group, shape))

    def _save(self, held: Held, axis: int, start: int, count: int) -> None:
        shape, dims = ((*s[:axis], count, *s[axis + 1 :]) for s in (held.buffer.shape, held.dims))
        copy = held.buffer.like(shape)
        copy.copy_from(held.buffer, dims, axis, 0, start)
        self._old.undo.append(Saved(held.buffer, copy, dims, axis, start))

    def contents(self) -> Contents:
        return Contents(tuple(self._after))
