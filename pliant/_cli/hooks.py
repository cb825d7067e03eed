"""Hooks that watch a run: to keep tensors by their ONNX names, and to catch the first NaN."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain, repeat

import numpy as np

from pliant._cli.text import suggest
from pliant.kernels.base.dtypes import FLOATS, Array
from pliant.kernels.base.errors import Error, RunError
from pliant.vm.io.arguments import HookCall
from pliant.vm.program.program import PackedFunction, Program

_READ, WRITTEN = ("input", "inout"), ("output", "inout")


def tensors(call: HookCall, roles: Collection[str]) -> Iterator[tuple[str, Array]]:
    for argument, value in call.arguments:
        if argument.role in roles and isinstance(value, np.ndarray):
            yield argument.name, value


def observable(program: Program) -> list[str]:
    """The tensors that a hook sees whole, or that the caller holds anyway."""
    names = [port.name for port in (*program.inputs, *program.outputs)]
    for function in program.packed_functions:
        names += [
            argument.name
            for argument in function.arguments
            if argument.role in (*_READ, *WRITTEN)
            and (argument.strides is not None or function.kind == "external")
        ]
    return [name for name in dict.fromkeys(names) if name]


def require_observable(program: Program, name: str) -> None:
    known = observable(program)
    if name in known:
        return
    if name in program.fused_away:
        function = program.packed_functions[program.fused_away[name]]
        raise Error(
            f"{name!r} is never stored: it was fused into #{function.index} {function.name}",
            f"compile with --keep {name}, or run the .onnx file, which does that for you",
        )
    for function in program.packed_functions:
        if any(argument.name == name for argument in function.arguments):
            raise Error(f"{name!r} exists only in a packed layout, which a hook cannot show")
    raise Error(
        f"no tensor called {name!r} is computed when the model runs:"
        " there is none, it is a constant, or it needs --keep when compiling",
        suggest(name, [*known, *program.fused_away]),
    )


class Recorder:
    """Copies the named tensors. Of one that a loop computes, the last value stays."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names) - {""}
        self.values: dict[str, Array] = {}
        self.writers: dict[str, PackedFunction] = {}

    def __call__(self, call: HookCall) -> None:
        for name, value in tensors(call, WRITTEN if call.when == "after" else ("input",)):
            if name in self._names:
                if call.when == "after":
                    self.writers[name] = call.function
                elif name in self.writers:  # Readers may overwrite it, but its writer came first.
                    continue
                self.values[name] = value.copy()


class NanTrap:
    """Raises at the first packed call that writes a NaN."""

    def __init__(self) -> None:
        self._carriers: list[str] = []
        # A buffer that is filled bit by bit starts with whatever its memory held.
        self._stale: list[Array] = []

    def __call__(self, call: HookCall) -> None:
        if call.when == "before":  # Afterwards, a kernel that works in place has lost its input.
            self._carriers = [
                name for name, value in tensors(call, ["input"]) if _nans(value).any()
            ]
            self._stale = [_nans(value) for _, value in tensors(call, ["inout"])]
            return
        written = *tensors(call, ["inout"]), *tensors(call, ["output"])
        for (name, value), stale in zip(written, chain(self._stale, repeat(np.array(False)))):
            if (nans := _nans(value) & ~stale).any():
                first = [int(index) for index in np.unravel_index(nans.argmax(), nans.shape)]
                function = call.function
                raise RunError(
                    f"the first NaN comes from {function.description}"
                    f" ({', '.join(function.op_types)}; #{function.index} {function.name}):"
                    f" {nans.sum():,} of the {nans.size:,} values of {name or 'its result'!r},"
                    f" starting at {first}",
                    self._hint(function),
                )

    def _hint(self, function: PackedFunction) -> str:
        if self._carriers:
            name = self._carriers[0]
            return f"{f'its operand {name!r}' if name else 'an operand'} held a NaN already"
        if len(function.nodes) > 1:
            return "to tell these nodes apart, --keep the tensors between them"
        return ""


def _nans(value: Array) -> Array:
    return np.isnan(value) if value.dtype in FLOATS else np.zeros((), bool)
