"""I/O binding: a run reads and writes the caller's memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from pliant.kernels.base.errors import InputError
from pliant.onnxruntime._devices import check_device
from pliant.onnxruntime._values import OrtValue, OrtValueVector, at_address, content, misuse
from pliant.vm.io.outputs import OverlapError
from pliant.vm.program.dtypes import Array

_Run = Callable[[Mapping[str, Any], Mapping[str, Array] | None], dict[str, Any]]


class _Session(Protocol):
    _known_inputs: frozenset[str]
    _output_types: dict[str, str]


class IOBinding:
    def __init__(self, session: _Session) -> None:
        self._known_inputs, self._types = session._known_inputs, session._output_types
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}  # In the order in which they were bound.
        self._destinations: dict[str, Array] = {}
        self._overlaps = False

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._known_inputs:
            raise misuse(f"unknown input {name!r}")
        self._inputs[name], self._overlaps = arr_on_cpu, False

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, content(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, at_address(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr` each run allocates the output, in whatever shape it has."""
        check_device(device_type)
        value = None if buffer_ptr is None else at_address(buffer_ptr, element_type, shape)
        self.bind_ortvalue_output(name, OrtValue(value))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations.pop(name, None)
        if isinstance(array := content(ortvalue), np.ndarray):
            self._destinations[name] = array
        self._outputs[name], self._overlaps = ortvalue, False

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._destinations.clear()

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = map(content, self._outputs.values())
        return [value.copy() if isinstance(value, np.ndarray) else value for value in values]

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """A run has ended by the time that it returns."""

    def _run(self, run: _Run) -> None:
        if not self._outputs:
            raise InputError("no output is bound")
        for name in sorted(self._outputs.keys() - self._types.keys()):
            raise InputError(f"unknown output {name!r}")
        if not self._overlaps:
            try:
                results = run(self._inputs, self._destinations)
            except OverlapError:
                self._overlaps = True
        if self._overlaps:  # As when a state is updated in place. Kernels must not see that.
            results = run(self._inputs, None)
            for name, array in self._destinations.items():
                if (array.dtype, array.shape) != (results[name].dtype, results[name].shape):
                    found = f"{results[name].dtype}{list(results[name].shape)}"
                    raise InputError(f"the memory for output {name!r} does not fit {found}")
            for name, array in self._destinations.items():
                array[...] = results[name]
        for name in self._outputs.keys() - self._destinations.keys():
            self._outputs[name] = OrtValue(results[name], self._types[name])
