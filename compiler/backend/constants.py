"""The program's constants. Equal bytes are stored once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from pliant.compiler.backend.repacking import Repacking, find_repacking
from pliant.compiler.ir.graph import Value
from pliant.compiler.threads import map_in_threads
from pliant.kernels.base.dtypes import Array, bits_type
from pliant.kernels.ir.kernel import Procedure
from pliant.vm.memory.raw import as_bytes
from pliant.vm.program.dtypes import is_narrow
from pliant.vm.program.program import Constant

_SMALLEST_REPACKED = 1 << 12  # Bytes. The code that would make it takes about half as many.


class ConstantPool:
    def __init__(self) -> None:
        self.constants: list[Constant] = []
        self._by_value: dict[tuple[Value, int], int] = {}
        self._by_content: dict[tuple[bytes, int], int] = {}

    def index_of(self, value: Value, device: int) -> int:
        if (value, device) not in self._by_value:
            self._by_value[value, device] = self._add(value, device)
        return self._by_value[value, device]

    def _add(self, value: Value, device: int) -> int:
        data = value.data
        assert data is not None
        # As plain bits, so that loading need not import the library of narrow types.
        bits = data.view(bits_type(data.dtype)) if is_narrow(data.dtype) else data
        dense = np.require(bits, requirements=["C", "A"])
        index = self._by_content.setdefault((_digest(dense), device), len(self.constants))
        if index == len(self.constants):
            self.constants.append(Constant(value.label, dense, device))
        return index


class StoredConstants:
    """The arrays of a file with several levels. Each level adds only what it cannot make."""

    def __init__(self) -> None:
        self._by_content: dict[bytes, Array] = {}
        self._by_name: dict[str, list[Array]] = {}
        self._made: dict[bytes, tuple[Array, Repacking]] = {}

    def shared(
        self, constants: Sequence[Constant], symbol: Callable[[Procedure], str]
    ) -> list[Constant]:
        digests = [*map_in_threads(self._looked_up, constants)]
        results = []
        for constant, digest in zip(constants, digests):
            if digest in self._made:
                source, way = self._made[digest]
                packer, size = symbol(way.procedure()), constant.data.nbytes
                results.append(replace(constant, data=source, packer=packer, packed_bytes=size))
            else:
                data = self._by_content.setdefault(digest, constant.data)
                if data is constant.data:
                    self._by_name.setdefault(constant.name, []).append(data)
                results.append(replace(constant, data=data))
        return results

    def _looked_up(self, constant: Constant) -> bytes:
        digest, data = _digest(constant.data), constant.data
        is_known = digest in self._by_content or digest in self._made
        if not is_known and data.nbytes >= _SMALLEST_REPACKED:
            for source in self._by_name.get(constant.name, ()):
                if way := find_repacking(data, source):
                    self._made[digest] = source, way
                    break
        return digest


def _digest(dense: Array) -> bytes:
    return xxhash.xxh3_128_digest(as_bytes(dense).data)
