"""What the words passed to a packed function mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Literal

from pliant.kernels.base.record import Record
from pliant.vm.io.strings import StringTable
from pliant.vm.memory.raw import address_of, view
from pliant.vm.program.dtypes import STRING, Array, stored_type
from pliant.vm.program.program import Argument, PackedFunction, Polynomial

Fetch = Callable[[int, int], Array]  # From a device's address and a size to a copy of those bytes.
Store = Callable[[int, Array], None]  # Copies bytes to a device's address.


class HookCall(Record):
    """What a hook receives, before and after each packed call.

    Each argument comes with its value: a read-only array, an int for a size, or None where there
    is nothing to show (packed weights, scratch, an output not yet written). Arrays on the host are
    views of live storage, so copy one to keep it. `results` are the sizes that it returned.
    """

    function: PackedFunction
    when: Literal["before", "after"]
    arguments: tuple[tuple[Argument, Array | int | None], ...]
    results: tuple[int, ...] = ()
    # Replaces the values of the result at a position. `pliant verify` needs that.
    _overwrite: Callable[[int, Array], None] | None = field(default=None, repr=False, compare=False)


def evaluate_polynomial(polynomial: Polynomial, words: Sequence[int]) -> int:
    return sum(term[0] * math.prod(words[at] for at in term[1:]) for term in polynomial)


def tensor_view(
    row: PackedFunction,
    position: int,
    words: Sequence[int],
    *,
    writable: bool,
    owner: object,
    fetch: Fetch | None = None,
) -> Array:
    """With `fetch`, the tensor is on a device, and the view is of a copy."""
    argument = row.arguments[position]
    shape = [evaluate_polynomial(dim, words) for dim in argument.shape]
    strides = [evaluate_polynomial(stride, words) for stride in argument.strides or ()] or None
    dtype = stored_type(argument.dtype)
    address = words[position]
    if fetch and 0 not in shape:
        reaches = [(dim - 1) * stride * dtype.itemsize for dim, stride in zip(shape, strides or ())]
        before = -sum(reach for reach in reaches if reach < 0)
        owner = copy = fetch(address - before, sum(map(abs, reaches)) + dtype.itemsize)
        address = address_of(copy) + before
    return view(address, dtype, shape, strides, writable=writable, owner=owner)


def overwrite(
    row: PackedFunction,
    words: Sequence[int],
    device: tuple[Fetch, Store] | None,
    position: int,
    values: Array,
) -> None:
    """On a device the tensor's whole span goes there and back, which keeps what is in its gaps."""
    spans: list[tuple[int, Array]] = []

    def fetch(address: int, size: int) -> Array:
        assert device
        spans.append((address, device[0](address, size)))
        return spans[-1][1]

    tensor = tensor_view(row, position, words, writable=True, owner=None, fetch=device and fetch)
    tensor[...] = values
    if device and spans:
        device[1](*spans[0])


def shown_arguments(
    row: PackedFunction,
    words: Sequence[int],
    has_run: bool,
    strings: StringTable,
    owner: object,
    fetch: Fetch | None,
) -> tuple[tuple[Argument, Array | int | None], ...]:
    def value(position: int, argument: Argument) -> Array | int | None:
        if argument.role == "size":
            return words[position]
        has_layout = argument.strides is not None or row.kind == "external"
        is_filled = argument.role in ("input", "inout") or (has_run and argument.role == "output")
        if not (has_layout and is_filled):
            return None
        array = tensor_view(row, position, words, writable=False, owner=owner, fetch=fetch)
        return strings.decode(array) if argument.dtype == STRING else array

    return tuple((argument, value(at, argument)) for at, argument in enumerate(row.arguments))


def bytes_touched(row: PackedFunction, words: Sequence[int]) -> int:
    """The size of all its tensors, each counted once however often it is read or broadcast."""
    total = 0
    for argument in row.arguments:
        if argument.role not in ("size", "scratch"):
            dims = [evaluate_polynomial(dim, words) for dim in argument.shape]
            for axis, stride in enumerate(argument.strides or ()):
                if evaluate_polynomial(stride, words) == 0:
                    dims[axis] = min(dims[axis], 1)
            total += math.prod(dims) * argument.dtype.itemsize
    return total
