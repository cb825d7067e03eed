"""Shapes as ONNX Runtime reports them, and the dims that a session's options pin."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from dataclasses import replace

from pliant._session import NodeArg
from pliant.kernels.base.errors import Error
from pliant.onnxruntime._errors import InvalidArgument, also
from pliant.vm.program.program import Listed, Port, Program

_Dims = list[int | str | None]
_MADE_UP = re.compile(r"_dim\d+_*\b|<size from ")  # The compiler's names for unnamed dims.


class Shapes:
    def __init__(self, program: Program) -> None:
        self._listed = {listed.name: listed for listed in program.listed}
        self._inputs = {port.name: port for port in (*program.inputs, *program.folded_inputs)}
        self._outputs = {port.name: port for port in program.outputs}
        self._names = {dim for port in program.inputs for dim in self._of_input(port)}

    def input(self, arg: NodeArg) -> NodeArg:
        return replace(arg, shape=self._of_input(self._inputs[arg.name]))

    def output(self, arg: NodeArg) -> NodeArg:
        port = self._outputs[arg.name]
        if (listed := self._listed.get(arg.name)) is None:
            return replace(arg, shape=_without_file(port))
        return replace(arg, shape=_merged(port, listed, self._names))

    def _of_input(self, port: Port) -> _Dims:
        if (listed := self._listed.get(port.name)) is None:
            return _without_file(port)
        pairs = zip(port.shape or (), listed.shape or ())
        return [ours if isinstance(ours, int) else theirs or None for ours, theirs in pairs]


def _without_file(port: Port) -> _Dims:
    """For a graph that was built without ONNX, or compiled by an earlier release."""
    return [None if _MADE_UP.search(str(dim)) else dim for dim in port.shape or ()]


def _merged(port: Port, listed: Listed, input_dims: Set[int | str | None]) -> _Dims:
    """The file's shape, with the sizes that are known, and the inputs' names where it has none."""
    claimed: _Dims = [None if dim == "" else dim for dim in listed.shape or ()]
    if port.kind != "tensor":
        return claimed
    found = [d if isinstance(d, int) or d in input_dims else None for d in port.shape or ()]
    if listed.shape is None:
        return found
    if len(claimed) != len(found):
        return []
    pairs = list(zip(found, claimed))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        return [a if a == b else None for a, b in pairs]  # The file is wrong: keep what is agreed.
    return [a if isinstance(a, int) or b is None else b for a, b in pairs]


def pinned_dims(
    program: Program, by_name: Mapping[str, int], by_denotation: Mapping[str, int]
) -> dict[str, int]:
    """The option `shapes` for these overrides. One that no input's dim has means nothing."""
    listed = {each.name: each for each in program.listed}
    pins: dict[str, int] = {}
    for port in program.inputs:
        file = listed.get(port.name) or Listed(port.name, port.shape)
        denotations = file.denotations or [""] * len(file.shape or ())
        for axis, (dim, name, meaning) in enumerate(
            zip(port.shape or (), file.shape or (), denotations)
        ):
            for size in by_denotation.get(meaning.lower()), by_name.get(str(name)):
                if size is None:
                    continue
                if size != (known := dim if isinstance(dim, int) else pins.setdefault(dim, size)):
                    text = f"axis {axis} of input {port.name!r} cannot be both {known} and {size}"
                    raise also(Error(text), InvalidArgument)
    return pins
