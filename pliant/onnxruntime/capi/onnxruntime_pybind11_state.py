"""In ONNX Runtime, the native module. It is the one public home of the exceptions."""

from pliant.onnxruntime import *  # noqa: F403
from pliant.onnxruntime._errors import *  # noqa: F403
from pliant.onnxruntime._install import real_extension as _real_extension
from pliant.onnxruntime._values import OrtValueVector as OrtValueVector


def __getattr__(name: str) -> object:
    """The quantization tools round weights with native functions, which run no model."""
    if name.startswith(("quantize_", "pack_")) and (native := _real_extension()):
        return getattr(native, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
