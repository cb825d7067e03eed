"""ONNX Runtime's Python API on Pliant. After `install()`, `import onnxruntime` gives this."""

import importlib as _importlib
import sys as _sys

from pliant._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    NodeArg,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from pliant.kernels.base.process import NO_FORK as _NO_FORK
from pliant.onnxruntime._binding import IOBinding
from pliant.onnxruntime._devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    get_ep_devices,
)
from pliant.onnxruntime._inference import InferenceSession, ModelMetadata
from pliant.onnxruntime._install import install
from pliant.onnxruntime._options import ExecutionOrder, RunOptions, SessionOptions
from pliant.onnxruntime._settings import VERSION as _VERSION
from pliant.onnxruntime._settings import (
    get_all_providers,
    get_build_info,
    get_version_string,
    has_collective_ops,
    print_debug_info,
    register_execution_provider_library,
    set_global_thread_pool_sizes,
    set_seed,
    unregister_execution_provider_library,
)
from pliant.onnxruntime._settings import ignored as _ignored
from pliant.onnxruntime._values import OrtValue, copy_tensors

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]

__version__ = version = _VERSION
package_name, cuda_version = "onnxruntime", ""

SessionIOBinding = IOBinding
create_and_register_allocator = create_and_register_allocator_v2 = preload_dlls = _ignored
disable_telemetry_events = enable_telemetry_events = _ignored
set_default_logger_callback = set_default_logger_verbosity = _ignored


def __getattr__(name: str) -> object:
    """Submodules are imported on first use. The tools are the real ONNX Runtime's."""
    if name in ("backend", "capi", "datasets"):
        with _NO_FORK:
            return _importlib.import_module(f"{__name__}.{name}")
    if name in ("quantization", "tools", "transformers"):
        if _sys.modules.get("onnxruntime") is _sys.modules[__name__]:
            from pliant.onnxruntime._install import real_folder

            if real_folder():
                return _importlib.import_module(f"onnxruntime.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
