"""From the tensors that the entry function fills to what the user gets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pliant.kernels.base.errors import InputError, RunError
from pliant.vm.io.strings import StringTable
from pliant.vm.program.dtypes import STRING, Array, dtype_name, stored_type
from pliant.vm.program.program import Port


class Outputs:
    """A model's output ports. The lists have an entry for each tensor that carries one."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.ports = ports
        self._are_plain = all(port.is_plain for port in ports)
        self.names = [port.name for port in ports for _ in port.tensors]
        self._numbered = list(enumerate(self.names))
        self.dtypes = [stored_type(tensor.dtype) for port in ports for tensor in port.tensors]

    def assemble(
        self, arrays: Mapping[int, Array], strings: Callable[[], StringTable]
    ) -> dict[str, Any]:
        results = {}
        for index, name in self._numbered:
            if index not in arrays:
                raise RunError(f"the bytecode never fills output {name!r}")
            results[name] = arrays[index]
        if self._are_plain:
            return results
        remaining = (arrays[index] for index in range(len(arrays)))
        return {
            port.name: _value(port, [next(remaining) for _ in port.tensors], strings())
            for port in self.ports
        }

    def fitted(self, index: int, destination: Array, shape: list[int]) -> Array:
        if (found := list(destination.shape)) != shape:
            name = self.names[index]
            raise InputError(f"out[{name!r}] has shape {found}, but that output is {shape}")
        return destination

    def destinations(self, out: Mapping[str, Array], inputs: Iterable[object]) -> dict[int, Array]:
        """The caller's arrays by tensor number. Their shapes are checked once those are known."""
        if not isinstance(out, Mapping):
            raise InputError(f"`out` must be a dict of arrays by name, not {type(out).__name__}")
        taken = [(array, "an input") for array in inputs if isinstance(array, np.ndarray)]
        chosen = {}
        for name, array in out.items():
            what = f"out[{name!r}]"
            port = next((port for port in self.ports if port.name == name), None)
            if port is None:
                names = ", ".join(repr(port.name) for port in self.ports)
                raise InputError(f"{what} is not an output", f"the model gives {names}")
            _check_destination(what, port, array)
            for other, owner in taken:
                if np.may_share_memory(array, other):
                    raise InputError(f"{what} overlaps {owner}", "give it memory of its own")
            taken.append((array, what))
            # A model may list one name twice, and then the last is the one that is returned.
            chosen[len(self.names) - 1 - self.names[::-1].index(name)] = array
        return chosen


def _check_destination(what: str, port: Port, array: object) -> None:
    if not port.is_plain:
        raise InputError(f"{what} cannot be supplied, since that output is {port.type_text}")
    if not isinstance(array, np.ndarray):
        raise InputError(f"{what} must be a numpy array, not {type(array).__name__}")
    if array.dtype != port.dtype:
        raise InputError(f"{what} is {array.dtype}, but that output is {dtype_name(port.dtype)}")
    if not array.flags.writeable:
        raise InputError(f"{what} is read-only")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(f"{what} is not contiguous and aligned", "make it with np.empty")


def _value(port: Port, arrays: list[Array], strings: StringTable) -> Array | list[Array] | None:
    if port.optional and not arrays.pop(0):
        return None

    def decoded(array: Array) -> Array:
        return strings.decode(array) if port.dtype == STRING else array

    if port.kind == "tensor":
        return decoded(arrays[0])
    elements, table = arrays
    items, start = [], 0
    for rank, *dims in table.tolist():
        end = start + math.prod(dims[:rank])
        items.append(decoded(elements[start:end].reshape(dims[:rank])))
        start = end
    return items if port.kind == "sequence" else items[0]
