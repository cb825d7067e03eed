"""From the tensors that the entry function fills to what the user gets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from pliant.kernels.base.errors import InputError, RunError
from pliant.vm.io.strings import StringTable
from pliant.vm.memory.raw import address_of
from pliant.vm.program.dtypes import STRING, Array, dtype_name, stored_type
from pliant.vm.program.program import Port

_Span: TypeAlias = tuple[int, int, bool, str]  # Start, end, whether it is written, and its name.


class OverlapError(InputError):
    """An array in `out` shares memory with an input, or with another."""


class Outputs:
    """A model's output ports. The lists have an entry for each tensor that carries one."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.ports = ports
        ends = itertools.accumulate(len(port.tensors) for port in ports)
        self._assembled = [
            (port, range(end - len(port.tensors), end))
            for port, end in zip(ports, ends)
            if not port.is_plain
        ]
        self.names = [port.name for port in ports for _ in port.tensors]
        self._numbered = list(enumerate(self.names))
        # A model may list one name twice, and then the last is the one that is returned.
        owners = (port for port in ports for _ in port.tensors)
        self._by_name = {port.name: (port, number) for number, port in enumerate(owners)}
        self.dtypes = [stored_type(tensor.dtype) for port in ports for tensor in port.tensors]

    def assemble(
        self, arrays: Mapping[int, Array], strings: Callable[[], StringTable]
    ) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for index, name in self._numbered:
            if index not in arrays:
                raise RunError(f"the bytecode never fills output {name!r}")
            results[name] = arrays[index]
        for port, numbers in self._assembled:
            results[port.name] = _value(port, [*map(arrays.__getitem__, numbers)], strings)
        return results

    def fitted(self, index: int, destination: Array, shape: list[int]) -> Array:
        if (found := list(destination.shape)) != shape:
            name = self.names[index]
            if self._by_name[name][0].is_plain:
                raise _misfit(name, found, shape)
            raise InputError(f"out[{name!r}] has {found[0]} elements, but that output {shape[0]}")
        return destination

    def filled(self, out: Mapping[str, Array], results: Mapping[str, Array]) -> Mapping[str, Array]:
        """`out`, once the shapes of those outputs whose rank varies are checked too."""
        for name, array in out.items():
            if array.shape != results[name].shape:
                raise _misfit(name, list(array.shape), list(results[name].shape))
        return out

    def destinations(self, out: Mapping[str, Array], inputs: Iterable[object]) -> dict[int, Array]:
        """The caller's arrays by tensor number. Their shapes are checked once those are known."""
        if not isinstance(out, Mapping):
            raise InputError(f"`out` must be a dict of arrays by name, not {type(out).__name__}")
        spans = [_span(array, "an input") for array in inputs if isinstance(array, np.ndarray)]
        chosen = {}
        for name, array in out.items():
            what = f"out[{name!r}]"
            if name not in self._by_name:
                names = ", ".join(repr(port.name) for port in self.ports)
                raise InputError(f"{what} is not an output", f"the model gives {names}")
            port, number = self._by_name[name]
            _check_destination(what, port, array)
            spans.append(_span(array, what, is_written=True))
            if port.is_plain:
                chosen[number] = array
            else:  # Its elements come before its table of dims.
                chosen[number - 1] = array.reshape(-1)
        _check_apart(spans)
        return chosen


def _misfit(name: str, found: list[int], shape: list[int]) -> InputError:
    return InputError(f"out[{name!r}] has shape {found}, but that output is {shape}")


def _span(array: Array, what: str, is_written: bool = False) -> _Span:
    if array.flags.c_contiguous:
        start = address_of(array)
        return start, start + array.nbytes, is_written, what
    return *byte_bounds(array), is_written, what


def _check_apart(spans: list[_Span]) -> None:
    """In order of address, each need only be compared with those that reach furthest so far."""
    furthest = {False: (0, ""), True: (0, "")}
    for start, end, is_written, what in sorted(spans):
        if start == end:
            continue
        for was_written, (reach, other) in furthest.items():
            if start < reach and (is_written or was_written):
                first, second = (what, other) if is_written else (other, what)
                raise OverlapError(f"{first} overlaps {second}", "give it memory of its own")
        furthest[is_written] = max(furthest[is_written], (end, what))


def _check_destination(what: str, port: Port, array: object) -> None:
    if port.kind not in ("tensor", "unranked") or port.optional or port.dtype == STRING:
        raise InputError(f"{what} cannot be supplied, since that output is {port.type_text}")
    if not isinstance(array, np.ndarray):
        raise InputError(f"{what} must be a numpy array, not {type(array).__name__}")
    if array.dtype != port.dtype:
        raise InputError(f"{what} is {array.dtype}, but that output is {dtype_name(port.dtype)}")
    if not array.flags.writeable:
        raise InputError(f"{what} is read-only")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(f"{what} is not contiguous and aligned", "make it with np.empty")


def _value(port: Port, arrays: Sequence[Array], strings: Callable[[], StringTable]) -> object:
    if port.optional and not arrays[0]:
        return None
    content, last = arrays[port.optional], arrays[-1]
    if port.dtype == STRING:
        content = strings().decode(content)
    if port.kind == "tensor":
        return content
    if port.kind in ("map", "maps"):
        keys = (strings().decode(last) if port.tensors[1].dtype == STRING else last).tolist()
        if port.kind == "map":
            return dict(zip(keys, content.tolist()))
        return list(map(dict, map(zip, itertools.repeat(keys), content.tolist())))
    items, start = [], 0
    for rank, *dims in last.tolist():
        end = start + math.prod(dims[:rank])
        items.append(content[start:end].reshape(dims[:rank]))
        start = end
    return items if port.kind == "sequence" else items[0]
