"""The options of a session and of a run. Those that nothing reads cannot change a result."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pliant import _session
from pliant.kernels.base.errors import Error, RunError
from pliant.onnxruntime._devices import OrtEpDevice
from pliant.onnxruntime._errors import Fail, InvalidArgument, also, refusal
from pliant.onnxruntime._values import OrtValue, content
from pliant.vm.program.dtypes import Array

# Entries that ask for other arithmetic, another layout or a file, each with the value that is off.
_REFUSED_ENTRIES = {
    "ep.context_enable": "0",
    "mlas.qnbit.force_fp32": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.moe.offload.min_expert_weight": "0",
    "session.moe.offload.tail_substitution_threshold": "0",
}


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions(_session.SessionOptions):
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def __post_init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._initializers: dict[str, Array] = {}
        self._required: set[str] = set()  # Those of the initializers that the model must have.
        self._files: dict[str, memoryview] = {}
        self._providers: list[str] = []
        self._has_policy = self._is_cancelled = False

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value != _REFUSED_ENTRIES.get(key, value):
            raise refusal(f"setting {key!r} to {value!r}", "leave the entry out")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = int(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """The value is read when a session is made."""
        if name in self._initializers:
            raise also(Error(f"{name!r} has been added already"), InvalidArgument, RuntimeError)
        self._initializers[name] = content(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        _check_lengths(names, values)
        for name, value in zip(names, values):
            self.add_initializer(name, value)
        self._required.update(names)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        _check_lengths(names, buffers, lengths)
        for name, buffer, length in zip(names, buffers, lengths):
            self._files[os.path.normpath(name)] = memoryview(buffer).cast("B")[:length]

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append(name)

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]
    ) -> None:
        self._providers += [device.ep_name for device in devices]

    def set_provider_selection_policy(self, policy: object) -> None:
        """There is one device to choose."""
        self._has_policy = True

    def set_provider_selection_policy_delegate(self, delegate: object) -> None:
        self._has_policy = True

    def has_providers(self) -> bool:
        return bool(self._providers) or self._has_policy

    def register_custom_ops_library(self, path: str) -> None:
        """The library is never loaded, so a model that uses one of its ops is refused."""

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._is_cancelled = value


@dataclass(eq=False)
class RunOptions(_session.RunOptions):
    """Setting `terminate` stops the runs that have these options, from any thread."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> None:
        raise refusal("a LoRA adapter", "feed its parameters as inputs")


def check_not_terminated(options: object) -> None:
    if getattr(options, "terminate", False):
        raise also(RunError("the run was stopped, since its `terminate` flag is set"), Fail)


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise also(Error(f"the options have no entry {key!r}"), RuntimeError)
    return entries[key]


def _check_lengths(*lists: Sequence[Any]) -> None:
    if len(set(map(len, lists))) > 1:
        raise also(Error("the lists must be equally long"), RuntimeError, Fail)
