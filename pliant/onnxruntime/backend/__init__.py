"""ONNX's backend interface, as ONNX Runtime offers it."""

from pliant.onnxruntime.backend.backend import OnnxRuntimeBackend as _Backend

__all__ = ["is_compatible", "prepare", "run", "supports_device"]

is_compatible, supports_device = _Backend.is_compatible, _Backend.supports_device
prepare, run = _Backend.prepare, _Backend.run_model
