"""The program's constants. Equal bytes are stored once."""

from __future__ import annotations

import numpy as np
import xxhash

from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import bits_type
from pliant.vm.program.dtypes import is_narrow
from pliant.vm.program.program import Constant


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
        digest = xxhash.xxh3_128_digest(dense.reshape(-1).view(np.uint8).data)
        index = self._by_content.setdefault((digest, device), len(self.constants))
        if index == len(self.constants):
            self.constants.append(Constant(value.label, dense, device))
        return index
