"""ONNX Runtime's Python interface, so that ordinary code works after `import pliant as ort`.

This is the part of it that `pliant` itself offers. `pliant.onnxruntime` builds the rest on it.
"""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pliant._cached import compiled
from pliant._executable import Executable, from_bytes, load
from pliant.kernels.base.errors import Error, FileError, InputError
from pliant.kernels.base.record import Record
from pliant.serialization.container import MAGIC
from pliant.vm.machine import VirtualMachine
from pliant.vm.program.dtypes import DType, dtype_name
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


class NodeArg(Record):
    """`type` is spelled as in ONNX: `tensor(float)`. Dynamic dims are strings."""

    name: str
    type: str
    shape: list[Any]


class ModelMetadata(Record):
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
        threads = self._options.intra_op_num_threads or None
        self._start(path_or_bytes, _executable(path_or_bytes), threads)

    def _start(
        self,
        model: object,
        exe: Executable,
        threads: int | None,
        seed: int | None = None,
        flushes: bool = False,
        **options: object,
    ) -> None:
        """`exe` was made from `model`, with `options` if it was compiled."""
        self._exe = exe
        self._output_names = [port.name for port in self._exe.outputs]
        self._known_outputs = frozenset(self._output_names)
        self._vm = VirtualMachine(exe, threads, seed=seed, flush_denormals=flushes)
        ports = (*self._exe.inputs, *self._exe._program.folded_inputs)
        self._scalars = [port.name for port in ports if port.shape == ()]
        can_reopen = self._exe._program.folded_inputs and not _is_executable(model)
        given = model, exe, threads, seed, flushes, options
        self._overrides = _Overrides(*given) if can_reopen else None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The named outputs, or with None all of them."""
        names = self._output_names if output_names is None else self._chosen(output_names)
        vm = self._vm
        if (self._scalars or self._overrides) and isinstance(input_feed, Mapping):
            vm, input_feed = self._prepared(input_feed)
        results = vm.run(input_feed)
        return [results[name] for name in names]

    def _prepared(self, feed: Mapping[str, Any]) -> tuple[VirtualMachine, Mapping[str, Any]]:
        vm = (self._overrides and self._overrides.machine_for(feed)) or self._vm
        return vm, self._with_scalars(feed)

    def _with_scalars(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        """ONNX Runtime takes an array of one element for a scalar."""
        for name in self._scalars:
            value = feed.get(name)
            if isinstance(value, np.ndarray) and value.ndim and value.size == 1:
                feed = {**feed, name: value.reshape(())}
            elif isinstance(value, list) and len(value) == 1:
                feed = {**feed, name: value[0]}
        return feed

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
        return [_node_arg(port) for port in self._exe.inputs if not port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._exe.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        opened = (port for port in self._exe.inputs if port.has_default)
        ports = [replace(port, tensors=port.tensors[1:], optional=False) for port in opened]
        ports += self._exe._program.folded_inputs if self._overrides else ()
        return [_node_arg(port) for port in ports]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._exe._program.metadata))

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: _Providers = None, provider_options: object = None) -> None:
        """As in ONNX Runtime, a provider that is not available earns a warning."""
        _check_providers(providers)


class _Overrides:
    """Compiles a model again when a run replaces an initializer that has been folded so far."""

    # Sessions that earlier releases pickled lack these.
    _seed: int | None = None
    _options: Mapping[str, object] = {}
    _flushes = False

    def __init__(
        self,
        model: object,
        exe: Executable,
        threads: int | None,
        seed: int | None,
        flushes: bool,
        options: Mapping[str, object],
    ) -> None:
        is_path = isinstance(model, str | os.PathLike)
        self._model = os.path.abspath(model) if isinstance(model, str | os.PathLike) else model
        self._version = _version_of(str(self._model)) if is_path else None
        self._folded = frozenset(port.name for port in exe._program.folded_inputs)
        self._threads, self._seed, self._flushes, self._options = threads, seed, flushes, options
        self._latest: tuple[frozenset[str], VirtualMachine | None] = frozenset(), None

    def machine_for(self, feed: Mapping[str, Any]) -> VirtualMachine | None:
        """None if the first one will do. Threads that race here only repeat some work."""
        if not (replaced := self._folded.intersection(feed)):
            return None
        opened, vm = self._latest
        if not replaced <= opened:
            if self._version and self._version != _version_of(str(self._model)):
                raise FileError(
                    f"{self._model!r} has changed or gone, and it must be compiled again to"
                    f" replace the initializer {min(replaced - opened)!r}",
                    "make the session from the file's bytes, or compile it with `overridable=`",
                )
            exe = compiled(self._model, overridable=sorted(opened | replaced), **self._options)
            vm = VirtualMachine(exe, self._threads, seed=self._seed, flush_denormals=self._flushes)
            self._latest = opened | replaced, vm
        return vm


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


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


def _executable(model: Any) -> Executable:
    if not _is_executable(model):
        return compiled(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return from_bytes(bytes(model))
    return model if isinstance(model, Executable) else load(model)


def _is_executable(model: object) -> bool:
    if isinstance(model, bytes | bytearray | memoryview):
        return bool(model[: len(MAGIC)] == MAGIC)
    is_file = isinstance(model, str | os.PathLike) and _is_compiled(model)
    return is_file or isinstance(model, Executable)


def _is_compiled(path: str | os.PathLike[str]) -> bool:
    """A damaged or missing .plx counts too, so that the error comes from its own reader."""
    if os.fsdecode(path).lower().endswith(".plx"):
        return True
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except (OSError, ValueError):
        return False


def _spelled(dtype: DType) -> str:
    name = dtype_name(dtype)
    return {"float32": "float", "float64": "double"}.get(name, name.replace("_", ""))


def _node_arg(port: Port) -> NodeArg:
    text = f"tensor({_spelled(port.dtype)})"
    if port.kind in ("map", "maps"):
        text = f"map({_spelled(port.tensors[1].dtype)},{text})"
    if port.kind in ("sequence", "maps"):
        text = f"seq({text})"
    return NodeArg(
        port.name, f"optional({text})" if port.optional else text, list(port.shape or ())
    )
