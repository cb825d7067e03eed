"""A session behind ONNX's backend interface."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from onnx.backend.base import BackendRep

from pliant.kernels.base.errors import InputError
from pliant.onnxruntime._errors import also
from pliant.onnxruntime._inference import InferenceSession
from pliant.onnxruntime._options import RunOptions

_T = TypeVar("_T")


class OnnxRuntimeBackendRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs` is a list in the model's order, or one array. `kwargs` are for RunOptions."""
        names = [arg.name for arg in self._session.get_inputs()]
        values = inputs if isinstance(inputs, list) else [inputs]
        if len(values) != len(names):
            error = InputError(f"the model takes {len(names)} inputs, not {len(values)}")
            raise also(error, RuntimeError)
        return self._session.run(None, dict(zip(names, values)), configured(RunOptions(), kwargs))


def configured(options: _T, settings: Mapping[str, Any]) -> _T:
    """ONNX's test runner passes its own settings along, so other names are no error."""
    for name in settings.keys() & vars(options).keys():
        setattr(options, name, settings[name])
    return options
