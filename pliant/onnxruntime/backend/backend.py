"""Makes sessions for ONNX's backend interface."""

from __future__ import annotations

from typing import Any

from onnx.backend.base import Backend

from pliant.onnxruntime._devices import check_device
from pliant.onnxruntime._inference import InferenceSession
from pliant.onnxruntime._options import SessionOptions
from pliant.onnxruntime.backend.backend_rep import OnnxRuntimeBackendRep, configured


class OnnxRuntimeBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **kwargs: Any) -> bool:
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(cls, model: Any, device: str | None = None, **kwargs: Any) -> OnnxRuntimeBackendRep:
        """`model` may be a session too. `kwargs` are attributes of SessionOptions."""
        check_device((device or "CPU").partition(":")[0].lower())
        if isinstance(model, OnnxRuntimeBackendRep):
            return model
        if not isinstance(model, InferenceSession):
            model = InferenceSession(model, configured(SessionOptions(), kwargs))
        return OnnxRuntimeBackendRep(model)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)

    @classmethod
    def run_node(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("as in ONNX Runtime, only models run; pliant.backend runs nodes")
