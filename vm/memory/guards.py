"""The checking mode's allocator, which catches a bad memory plan or a kernel that overruns."""

from __future__ import annotations

from collections import deque

from pliant.kernels.base.errors import RunError
from pliant.kernels.base.record import Record
from pliant.vm.memory.raw import address_of, aligned_bytes
from pliant.vm.program.dtypes import Array

_GUARD_BYTES = 256
_GUARD = 0xA5
_POISON = 0xFF  # NaN as any float, and -1 as any signed integer.
_QUARANTINE_BYTES = 32 << 20


class _Block(Record):
    what: str
    whole: Array

    @property
    def data(self) -> Array:
        return self.whole[_GUARD_BYTES:-_GUARD_BYTES]

    def check_guards(self) -> None:
        if (self.whole[:_GUARD_BYTES] != _GUARD).any():
            raise RunError(f"a write landed before the start of {self.what}")
        if (self.whole[-_GUARD_BYTES:] != _GUARD).any():
            raise RunError(f"a write landed past the end of {self.what}")

    def check_dead(self) -> None:
        self.check_guards()
        if (self.data != _POISON).any():
            raise RunError(f"{self.what} was written after it was killed")


class GuardedHeap:
    """Serves one run. Every storage and output is a block of its own, between guards."""

    def __init__(self) -> None:
        self.live: dict[int, _Block] = {}
        self._outputs: list[_Block] = []
        self._dead: deque[_Block] = deque()
        self._dead_bytes = 0

    def storage(self, size: int, what: str) -> int:
        block = _new_block(size, what)
        address = address_of(block.whole) + _GUARD_BYTES
        self.live[address] = block
        return address

    def output(self, size: int, what: str) -> Array:
        self._outputs.append(_new_block(size, what))
        return self._outputs[-1].data

    def kill(self, address: int, what: str) -> int:
        """Gives the number of bytes freed."""
        if address == 0:
            return 0
        if address not in self.live:
            raise RunError(f"{what} was killed twice, or never allocated")
        block = self.live.pop(address)
        block.check_guards()
        block.data[:] = _POISON
        self._dead.append(block)
        self._dead_bytes += block.whole.nbytes
        while self._dead_bytes > _QUARANTINE_BYTES and len(self._dead) > 1:
            self._dead[0].check_dead()
            self._dead_bytes -= self._dead.popleft().whole.nbytes
        return block.data.nbytes

    def finish(self) -> None:
        for block in self._outputs:
            block.check_guards()
        for block in self._dead:
            block.check_dead()
        for block in self.live.values():
            raise RunError(f"{block.what} was never killed")


def _new_block(size: int, what: str) -> _Block:
    block = _Block(what, aligned_bytes(size + 2 * _GUARD_BYTES))
    block.whole[:] = _GUARD
    block.data[:] = _POISON
    return block
