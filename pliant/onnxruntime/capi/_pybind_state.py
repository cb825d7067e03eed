"""Another name for the native module."""

from pliant.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from pliant.onnxruntime.capi.onnxruntime_pybind11_state import __getattr__ as __getattr__
