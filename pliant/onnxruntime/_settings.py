"""ONNX Runtime's functions for the whole process."""

from __future__ import annotations

import pliant
from pliant.onnxruntime._errors import refusal

VERSION = "1.32.0"  # The release of ONNX Runtime whose API this is. `_path` has it too.

# Each session that is made later reads these.
seed: int | None = None
shared_threads = 0


def set_seed(value: int, /) -> None:
    global seed
    seed = int(value) % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """For sessions that turn `use_per_session_threads` off."""
    global shared_threads
    shared_threads = intra_op_num_threads


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"ORT Build Info: Pliant {pliant.__version__}, with the API of {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def get_all_providers() -> list[str]:
    """Libraries look a name up here to tell a missing provider from a misspelt one."""
    names = "Tensorrt CUDA MIGraphX ROCM OpenVINO Dnnl QNN CoreML Dml WebGpu Xnnpack CANN Azure CPU"
    return [f"{name}ExecutionProvider" for name in names.split()]


def has_collective_ops() -> bool:
    return False


def register_execution_provider_library(name: str, path: str) -> None:
    raise refusal(f"the provider library {name!r}")


def unregister_execution_provider_library(name: str) -> None:
    raise refusal(f"the provider library {name!r}")


def ignored(*args: object, **kwargs: object) -> None:
    """Pliant logs nothing, sends nothing, needs no CUDA libraries and has its own allocator."""
