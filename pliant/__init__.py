"""Pliant: an ahead-of-time compiler and virtual machine for networks with dynamic shapes."""

import importlib
import os as _os
from typing import TYPE_CHECKING

# In a checkout without symbolic links, the links to the four folders are plain files.
if _os.path.isfile(_os.path.join(__path__[0], "vm")):
    __path__.append(_os.path.dirname(__path__[0]))

from pliant import _moved
from pliant._executable import Executable, load
from pliant._generate import generate
from pliant._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from pliant.kernels.base.errors import (
    Error,
    FileError,
    InputError,
    InternalError,
    ModelError,
    RunError,
    ScheduleError,
    TargetError,
    UnsupportedError,
)
from pliant.kernels.base.limits import rare_collections
from pliant.kernels.base.process import NO_FORK
from pliant.vm.machine import VirtualMachine
from pliant.vm.state.state import State

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Executable",
    "ExecutionMode",
    "External",
    "FileError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "InternalError",
    "ModelError",
    "RunError",
    "RunOptions",
    "ScheduleError",
    "SessionOptions",
    "State",
    "TargetError",
    "UnsupportedError",
    "VirtualMachine",
    "compile",
    "generate",
    "get_available_providers",
    "get_device",
    "load",
    "set_default_logger_severity",
]

_moved.install()

# Tracebacks and pickles then name these as `pliant.InputError`, wherever they are defined.
for _error in (
    Error,
    FileError,
    InputError,
    InternalError,
    ModelError,
    RunError,
    ScheduleError,
    TargetError,
    UnsupportedError,
):
    _error.__module__ = __name__

# Imported on first use, so that loading and running never wait for onnx or the compiler.
_LAZY = {"compile": "_compile", "External": "compiler.external"}

if TYPE_CHECKING:
    from pliant._compile import compile
    from pliant.compiler.external import External
else:

    def __getattr__(name: str) -> object:
        if name not in (*_LAZY, "backend", "ir", "onnxruntime", "tuning"):
            raise AttributeError(f"module 'pliant' has no attribute {name!r}")
        with NO_FORK, rare_collections():
            module = importlib.import_module(f"pliant.{_LAZY.get(name, name)}")
        return getattr(module, name) if name in _LAZY else module

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
