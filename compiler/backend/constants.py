"""The program's constants. Equal bytes are stored once."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import Array, bits_type
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import loads
from pliant.kernels.ir.kernel import Pack
from pliant.kernels.ir.loops import Buffer
from pliant.vm.program.dtypes import is_narrow
from pliant.vm.program.program import Constant


class ConstantPool:
    """Through `packed`, several programs of one model share the weights that they pack alike."""

    def __init__(self, packed: MutableMapping[Any, Array] | None = None) -> None:
        self._packed = WeakValueDictionary[Any, Array]() if packed is None else packed
        self.constants: list[Constant] = []
        self._by_source: dict[Any, int] = {}
        self._by_content: dict[tuple[bytes, int], int] = {}

    def of_value(self, value: Value, name: str, device: int) -> int:
        if (value, device) not in self._by_source:
            assert value.data is not None
            self._by_source[value, device] = self._add(name, value.data, device)
        return self._by_source[value, device]

    def of_pack(self, pack: Pack, values: dict[Buffer, Value], name: str, device: int) -> int:
        key = (pack, tuple(values[element.tensor] for element in loads(pack.element)), device)
        if key not in self._by_source:
            if (data := self._packed.get(key)) is None:
                data = evaluate(pack.element, pack.axes, lambda b: np.asarray(values[b].data))
            self._by_source[key] = index = self._add(name, data, device)
            if (kept := self.constants[index].data).shape == data.shape:
                self._packed[key] = kept
        return self._by_source[key]

    def _add(self, name: str, data: Array, device: int) -> int:
        # As plain bits, so that loading need not import the library of narrow types.
        bits = data.view(bits_type(data.dtype)) if is_narrow(data.dtype) else data
        dense = np.require(bits, requirements=["C", "A"])
        digest = xxhash.xxh3_128_digest(dense.reshape(-1).view(np.uint8).data)
        index = self._by_content.setdefault((digest, device), len(self.constants))
        if index == len(self.constants):
            self.constants.append(Constant(name, dense, device))
        return index
