"""From what a user passes to the arrays that the entry function takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pliant.kernels.base.errors import InputError, RunError
from pliant.vm.io.casting import to_array
from pliant.vm.io.strings import StringTable
from pliant.vm.program.dtypes import I64, STRING, Array, DType, dtype_name, dtype_named, stored_type
from pliant.vm.program.program import Port, TensorInfo, inputs_text, shape_text


class _Dim(NamedTuple):
    input: str
    axis: int
    size: int


class MisfitError(InputError, RunError):
    """A check has failed, in a run whose inputs have two sizes for one name."""


class Inputs:
    """A model's input ports.

    Most calls pass arrays that need no conversion. For those, `pick` takes them from the dict and
    native code checks them against `table`. Everything else goes through `convert`.
    """

    def __init__(self, ports: Sequence[Port], folded: Sequence[Port] = ()) -> None:
        self.ports = ports
        self._folded = {port.name for port in folded}
        self._names = {port.name for port in ports}
        tensors = [tensor for port in ports for tensor in port.tensors]
        # These are in the machine's byte order, and stay alive for `table` to point at.
        self._dtypes = [stored_type(dtype_named(dtype_name(tensor.dtype))) for tensor in tensors]
        self.pick: Callable[[Mapping[str, Any]], tuple[Any, ...]] | None = None
        if ports and all(port.is_plain for port in ports):
            # The extra name makes the result a tuple even for one input.
            self.pick = operator.itemgetter(*(port.name for port in ports), ports[0].name)
        self.table = np.array(_signature(tensors, self._dtypes, self.pick is not None), I64)

    def convert(self, values: Mapping[str, Any], strings: StringTable) -> tuple[Array, ...]:
        self._check_names(values)
        arrays: list[Array] = []
        bound: dict[str, _Dim] = {}
        for port in self.ports:
            value = values.get(port.name)
            given = _tensors_of(port, value, strings)
            if value is not None:
                for tensor, array in zip(port.tensors, given):
                    _check_shape(port, tensor, array, bound)
            arrays += given
        return tuple(map(_as_native, arrays, self._dtypes))

    def dims(self, values: Mapping[str, Any]) -> dict[str, int]:
        """The size that `values` give each named dim."""
        tensors = (tensor for port in self.ports for tensor in port.tensors)
        pairs = zip(tensors, self.convert(values, StringTable()))
        shapes = (zip(tensor.shape, array.shape) for tensor, array in pairs)
        return {dim: size for shape in shapes for dim, size in shape if isinstance(dim, str)}

    def explained(self, error: RunError, arrays: Sequence[Array]) -> RunError:
        """Dims of one name need not be equal. If they are not, that is the likeliest cause."""
        firsts: dict[str, _Dim] = {}
        tensors = ((port, tensor) for port in self.ports for tensor in port.tensors)
        for (port, tensor), array in zip(tensors, arrays):
            for axis, (name, size) in enumerate(zip(port.shown(tensor), array.shape)):
                if isinstance(name, str) and array.size:  # An empty one may be a stand-in.
                    first = firsts.setdefault(name, here := _Dim(port.name, axis, size))
                    if size != first.size:
                        return MisfitError(f"{_unequal(name, here, first)}; {error.message}")
        return error

    def _check_names(self, values: object) -> None:
        if not isinstance(values, Mapping):
            kind = type(values).__name__
            raise self._refusal(f"inputs must be a dict from names to arrays, not a {kind}")
        unknown = [name for name in values if name not in self._names]
        missing = [port.name for port in self.ports if not (port.optional or port.name in values)]
        if folded := [name for name in unknown if name in self._folded]:
            raise InputError(
                f"the initializer {folded[0]!r} is compiled in, and so cannot be replaced",
                f"compile the model with overridable={folded!r}",
            )
        if unknown or missing:
            faults = [
                f"{kind} input{'s' * (len(found) > 1)} {', '.join(map(repr, found))}"
                for kind, found in (("unknown", unknown), ("missing", missing))
                if found
            ]
            raise self._refusal(" and ".join(faults))

    def _refusal(self, fault: str) -> InputError:
        return InputError(fault, f"the model takes {inputs_text(self.ports)}")


def _signature(tensors: Sequence[TensorInfo], dtypes: Sequence[DType], tied: bool) -> list[int]:
    """The table that `native.cpython` matches arrays against.

    If `tied`, it also checks that dims of one name are equal. Otherwise `convert` has done that,
    and has exempted the dims of optional inputs that are absent.
    """
    words = [id(np.ndarray), len(tensors)]
    first_register: dict[str, int] = {}
    register = 0
    for tensor, dtype in zip(tensors, dtypes):
        words += id(dtype), len(tensor.shape)
        for place, dim in enumerate(tensor.shape, register + 1):
            if isinstance(dim, int):
                words.append(dim)
            else:
                words.append(~(first_register.setdefault(dim, place) if tied else place))
        register += 1 + len(tensor.shape)
    return words


def _as_native(array: Array, dtype: DType) -> Array:
    is_usable = array.flags.c_contiguous and array.flags.aligned
    return (array if is_usable else array.copy()).view(dtype)


def _tensors_of(port: Port, value: Any, strings: StringTable) -> list[Array]:
    what = f"input {port.name!r}"
    if value is None:
        if not port.optional:
            raise InputError(f"{what} is None, but it is not optional", f"pass {port.type_text}")
        return [
            np.zeros([d if isinstance(d, int) else 0 for d in t.shape], stored_type(t.dtype))
            for t in port.tensors
        ]
    flag = [np.array(True)] if port.optional else []
    if port.kind == "tensor":
        return [*flag, to_array(what, value, port.dtype, strings)]
    if port.kind == "map":
        return _map_tensors(what, value, port, strings)
    if port.kind == "unranked":
        items = [to_array(what, value, port.dtype, strings)]
    elif isinstance(value, list | tuple):
        items = [
            to_array(f"item {index} of {what}", item, port.dtype, strings)
            for index, item in enumerate(value)
        ]
    else:
        kind = type(value).__name__
        raise InputError(f"{what} is a sequence, but a {kind} was passed", "pass a list of arrays")
    return [*flag, *_flatten(what, items, port)]


def _map_tensors(what: str, value: Any, port: Port, strings: StringTable) -> list[Array]:
    if not isinstance(value, Mapping):
        raise InputError(f"{what} is a map, but a {type(value).__name__} was passed", "pass a dict")
    key_dtype = port.tensors[1].dtype
    keys = to_array(f"the list of keys of {what}", [*value], key_dtype, strings)
    values = to_array(f"the list of values of {what}", [*value.values()], port.dtype, strings)
    if keys.ndim != 1 or values.ndim != 1:
        raise InputError(f"{what} must have one number or string for each key")
    if key_dtype == STRING:  # Python compares strings several times as fast as numpy does.
        spelling = strings.decode(keys).tolist().__getitem__
        order = np.array(sorted(range(len(keys)), key=spelling), I64)
    else:
        order = keys.argsort()
    return [values[order], keys[order]]


def _flatten(what: str, items: Sequence[Array], port: Port) -> list[Array]:
    deepest = max((item.ndim for item in items), default=0)
    columns = port.tensors[-1].shape[1]
    room = columns - 1 if isinstance(columns, int) else deepest
    if deepest > room:
        raise InputError(f"{what} holds an array of rank {deepest}, but the model takes {room}")
    rows = [[item.ndim, *item.shape, *[1] * (room - item.ndim)] for item in items]
    elements = [np.empty(0, stored_type(port.dtype)), *(item.ravel() for item in items)]
    return [np.concatenate(elements), np.array(rows, I64).reshape(len(items), room + 1)]


def _check_shape(port: Port, tensor: TensorInfo, array: Array, bound: dict[str, _Dim]) -> None:
    """`bound` gives each named dim that has been met its size, and where it was met."""
    what = f"input {port.name!r}"
    shown = port.shown(tensor)

    def mismatch(hint: str) -> InputError:
        takes = f"the model takes {shape_text(shown)}"
        return InputError(f"{what} has shape {list(array.shape)}, but {takes}", hint)

    if array.ndim != len(tensor.shape):
        raise mismatch(f"pass an array of rank {len(tensor.shape)}, not {array.ndim}")
    for axis, (size, dim) in enumerate(zip(array.shape, tensor.shape)):
        if isinstance(dim, int):
            if size != dim:
                raise mismatch(f"axis {axis} must be {dim}, not {size}")
            continue
        first = bound.setdefault(dim, here := _Dim(port.name, axis, size))
        if size != first.size:
            raise InputError(
                _unequal(str(shown[axis]), here, first),
                "make them equal, or if they may differ, rename one with `shapes=` when compiling",
            )


def _unequal(name: str, this: _Dim, first: _Dim) -> str:
    return (
        f"input {this.input!r} has {this.size} on axis {this.axis}, but {name!r} is {first.size}"
        f" on axis {first.axis} of input {first.input!r}"
    )
