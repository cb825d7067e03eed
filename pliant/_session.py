"""ONNX Runtime's Python interface, so that ordinary code works after `import pliant as ort`."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pliant._executable import Executable, from_bytes, load
from pliant.kernels.base.errors import Error, InputError
from pliant.kernels.base.process import NO_FORK
from pliant.serialization.container import MAGIC
from pliant.vm.machine import VirtualMachine
from pliant.vm.program.dtypes import dtype_name
from pliant.vm.program.program import Port

_CPU = "CPUExecutionProvider"
_Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted and ignored: every optimisation is always on."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted and ignored: kernels run in turn, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Any attribute may be set. Only `intra_op_num_threads` has an effect: 0 means every core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted and ignored."""


class RunOptions:
    """Any attribute may be set, and none has an effect."""


@dataclass(frozen=True)
class NodeArg:
    """`type` is spelled as in ONNX: `tensor(float)`. Dynamic dims are strings."""

    name: str
    type: str
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class InferenceSession:
    """Takes a .onnx or .plx file, as a path or as bytes. An ONNX model is compiled first."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | Executable,
        sess_options: Any = None,
        providers: _Providers = None,
        provider_options: object = None,
        **kwargs: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        if not hasattr(self._options, "intra_op_num_threads"):
            hint = "providers go in `providers=`"
            raise Error(f"`sess_options` must be a SessionOptions, not {sess_options!r}", hint)
        _check_providers(providers)
        self._exe = _executable(path_or_bytes)
        self._output_names = [port.name for port in self._exe.outputs]
        self._known_outputs = frozenset(self._output_names)
        self._vm = VirtualMachine(self._exe, self._options.intra_op_num_threads or None)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The named outputs, or with None all of them."""
        names = self._output_names if output_names is None else self._chosen(output_names)
        results = self._vm.run(input_feed)
        return [results[name] for name in names]

    def _chosen(self, given: object) -> list[str]:
        if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
            raise InputError("the first argument must be a list of output names, or None")
        names = list(given)
        for name in names:
            if not (isinstance(name, str) and name in self._known_outputs):
                known = ", ".join(map(repr, self._output_names))
                raise InputError(f"unknown output {name!r}", f"the model gives {known}")
        return names or self._output_names

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._exe.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._exe.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: initializers are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._exe._program.metadata))

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: _Providers = None, provider_options: object = None) -> None:
        """As in ONNX Runtime, a provider that is not available earns a warning."""
        _check_providers(providers)


def _check_providers(providers: object) -> None:
    if isinstance(providers, str) or not isinstance(providers, Iterable):
        providers = [providers or _CPU]
    for provider in providers:
        name = provider[0] if isinstance(provider, tuple | list) and provider else provider
        if name != _CPU:
            warnings.warn(f"provider {name!r} is not available; using {_CPU!r}", stacklevel=3)


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Accepted and ignored: Pliant logs nothing."""


def _executable(model: object) -> Executable:
    if isinstance(model, Executable):
        return model
    if isinstance(model, bytes | bytearray | memoryview) and model[: len(MAGIC)] == MAGIC:
        return from_bytes(bytes(model))
    if isinstance(model, str | os.PathLike) and _is_compiled(model):
        return load(model)
    with NO_FORK:  # Only now, so that a session on a .plx file never waits for the compiler.
        from pliant._compile import compile

    return compile(model)


def _is_compiled(path: str | os.PathLike[str]) -> bool:
    """A damaged or missing .plx counts too, so that the error comes from its own reader."""
    if os.fsdecode(path).lower().endswith(".plx"):
        return True
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except (OSError, ValueError):
        return False


def _node_arg(port: Port) -> NodeArg:
    name = dtype_name(port.dtype)
    element = {"float32": "float", "float64": "double"}.get(name, name.replace("_", ""))
    text = f"seq(tensor({element}))" if port.kind == "sequence" else f"tensor({element})"
    return NodeArg(
        port.name, f"optional({text})" if port.optional else text, list(port.shape or ())
    )
