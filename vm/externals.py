"""Finding the implementation of each external function, and calling those written in Python."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pliant.kernels.base.errors import Error, FileError, InputError, RunError, TargetError
from pliant.kernels.base.process import NO_FORK
from pliant.vm.builtins import BUILTINS, PREFIX, Services
from pliant.vm.io.arguments import tensor_view
from pliant.vm.io.casting import to_array
from pliant.vm.io.strings import StringTable
from pliant.vm.program.dtypes import STRING, Array
from pliant.vm.program.program import PackedFunction

Implementation = int | Callable[..., object]  # The address of a C function, or a Python callable.


def resolve(
    rows: Sequence[PackedFunction], supplied: Mapping[str, Any], services: Services
) -> dict[str, Implementation]:
    """The implementation of each external's symbol."""
    users = {row.symbol: row for row in rows if row.kind == "external"}
    missing = [name for name in users if name not in supplied and not name.startswith(PREFIX)]
    if missing:
        listed = ", ".join(f"{name!r} (for {users[name].description})" for name in missing)
        raise Error(
            f"the model calls external functions that were not supplied: {listed}",
            f"pass externals={{{missing[0]!r}: function}} when making the VirtualMachine",
        )
    return {
        name: _builtin(name, services) if name.startswith(PREFIX) else _users(name, supplied[name])
        for name in users
    }


def _builtin(symbol: str, services: Services) -> Implementation:
    name, _, options = symbol.partition(":")
    if name not in BUILTINS:
        raise TargetError(f"the model calls {name!r}, which this release lacks", "upgrade Pliant")
    try:
        return functools.partial(BUILTINS[name], services, **json.loads(options or "{}"))
    except (TypeError, ValueError):
        raise FileError(f"the model calls {name!r} with malformed options") from None


def _users(name: str, function: Any) -> Implementation:
    if type(function).__module__ == "_cffi_backend":
        with NO_FORK:
            from cffi import FFI

            ffi = FFI()
        signature: Any = ffi.typeof(function)
        is_packed = signature.kind == "function" and len(signature.args) == 2
        if is_packed and signature.result.cname in ("int", "int32_t") and function != ffi.NULL:
            return int(ffi.cast("intptr_t", function))
        raise Error(
            f"external function {name!r} is {function!r}",
            "a C external must be an int32_t (*)(int64_t *args, void *context)",
        )
    if not callable(function):
        kind = type(function).__name__
        raise Error(f"external function {name!r} is a {kind}", "pass a callable or a cffi pointer")
    return function  # type: ignore[no-any-return]


def call_python(
    row: PackedFunction,
    function: Callable[..., object],
    words: Sequence[int],
    strings: StringTable,
    owner: object,
) -> None:
    """Call `function(*inputs, *outputs)`. It fills the outputs, or returns their values."""
    passed: list[Array] = []
    outputs = []
    for position, argument in enumerate(row.arguments):
        if argument.role == "size":
            continue
        is_output = argument.role != "input"
        memory = value = tensor_view(row, position, words, writable=is_output, owner=owner)
        if argument.dtype == STRING and is_output:
            value = np.empty(memory.shape, STRING)
            value.fill("")  # np.full would convert the text anew for each element.
        elif argument.dtype == STRING:
            value = strings.decode(memory)
        passed.append(value)
        if is_output:
            outputs.append((argument, memory, value))

    who = row.title
    try:
        returned = function(*passed)
    except TypeError as error:
        if accepts(function, len(passed)):
            raise
        counts = f"{len(passed) - len(outputs)} for its inputs, then {len(outputs)} for its outputs"
        raise RunError(f"{who} must take {len(passed)} arrays: {counts}") from error

    values: Sequence[object]
    if returned is None or not outputs:
        values = [value for _, _, value in outputs]
    elif isinstance(returned, tuple) or (isinstance(returned, list) and _all_arrays(returned)):
        values = returned
    else:
        values = [returned]
    if len(values) != len(outputs):
        raise RunError(f"{who} returned {len(values)} arrays, but has {len(outputs)} outputs")
    for index, ((argument, memory, _), result) in enumerate(zip(outputs, values)):
        if result is memory:
            continue
        what = f"output {index} of {who}"
        try:
            array = to_array(what, result, argument.dtype, strings)
        except InputError as error:
            raise RunError(error.message, error.hint) from None
        if array.shape != memory.shape:
            rule = f"its shape rule gives {list(memory.shape)}"
            raise RunError(f"{what} has shape {list(array.shape)}, but {rule}")
        memory[...] = array


def accepts(function: Callable[..., object], count: int) -> bool:
    """Whether it can be called with that many positional arguments."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # A built-in need not have a signature.
        pass
    return True


def _all_arrays(values: list[object]) -> bool:
    return bool(values) and all(isinstance(value, np.ndarray) for value in values)
