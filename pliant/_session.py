"""ONNX Runtime's Python interface, so that ordinary code works after `import pliant as ort`."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pliant
from pliant._errors import InputError
from pliant._executable import Executable, from_bytes, load
from pliant.serialization.container import MAGIC
from pliant.vm.dtypes import dtype_name
from pliant.vm.machine import VirtualMachine
from pliant.vm.program import Port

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
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: _Providers = None,
        provider_options: object = None,
        **kwargs: object,
    ) -> None:
        self.set_providers(providers)
        self._options = sess_options or SessionOptions()
        self._exe = _executable(path_or_bytes)
        self._vm = VirtualMachine(self._exe, self._options.intra_op_num_threads or None)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The named outputs, or with None all of them."""
        if isinstance(output_names, str | Mapping):
            raise InputError("the first argument must be a list of output names, or None")
        results = self._vm.run(input_feed)
        try:
            return [results[name] for name in output_names or (p.name for p in self._exe.outputs)]
        except KeyError as error:
            names = ", ".join(map(repr, results))
            raise InputError(f"unknown output {error}", f"the model gives {names}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._exe.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._exe.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._exe._program.metadata))

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: _Providers = None, provider_options: object = None) -> None:
        """As in ONNX Runtime, a provider that is not available earns a warning."""
        for provider in providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != _CPU:
                warnings.warn(f"provider {name!r} is not available; using {_CPU!r}", stacklevel=2)


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Accepted and ignored: Pliant logs nothing."""


def _executable(model: str | os.PathLike[str] | bytes) -> Executable:
    if isinstance(model, bytes) and model.startswith(MAGIC):
        return from_bytes(model)
    if isinstance(model, str | os.PathLike) and _is_compiled(model):
        return load(model)
    return pliant.compile(model)


def _is_compiled(path: str | os.PathLike[str]) -> bool:
    """A damaged or missing .plx counts too, so that the error comes from its own reader."""
    if os.fspath(path).endswith(".plx"):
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
