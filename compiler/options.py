"""What a compilation is asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pliant.kernels.base.target import Target
from pliant.kernels.ir.kernel import Procedure
from pliant.kernels.schedule.databases.database import Database

OPTIMISATIONS = (
    "widen_weights",
    "integer_arithmetic",
    "flush_weights",
    "inline_masks",
    "reciprocals",
    "hoist",
    "winograd",
    "pack_small_channel_conv",
    "block_products",
    "tie_weights",
    "fuse",
    "fuse_rows",
    "layouts",
    "place_concat",
    "in_place",
    "share_storage",
    "narrow_weights",
)
RENAMED_OPTIMISATIONS = {"deepen": "pack_small_channel_conv"}  # Both names are accepted.
ROUNDINGS = ("int8", "int4")
_DEFAULT_ARGUMENT_LIMIT = 128


@dataclass(frozen=True)
class Options:
    target: Target
    max_function_args: int | None = None
    keep: frozenset[str] = frozenset()  # Names of tensors that must be stored, for hooks to see.
    disable: frozenset[str] = frozenset()  # Any of OPTIMISATIONS.
    dump_ir: Path | None = None
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    on_scheduled: Callable[[Procedure], object] = lambda procedure: None
    database: Database | None = None
    pin: Mapping[str, str] = field(default_factory=dict)  # A node or op type: "cpu" or "opencl".
    quantize: str | None = None  # One of ROUNDINGS.
    state: Mapping[str, str] | str | None = None  # From inputs to outputs, or "auto".
    last: frozenset[str] = frozenset()  # Outputs of which only the last position is wanted.
    typical: Mapping[str, int] = field(default_factory=dict)  # Sizes, by the names of dims.
    peers: tuple[Target, ...] = ()  # The targets that share the file's weights, if several do.
    folds_routines: bool = True  # Not while one is being compiled in order to fold it.
    tightened_budget: int | None = None  # Set when a kernel came out with too many arguments.

    @property
    def argument_limit(self) -> int | None:
        """For a kernel's final signature. The host has no limit of its own."""
        if self.target.device is None:
            return self.max_function_args
        return min(self.max_function_args or _DEFAULT_ARGUMENT_LIMIT, self.target.device.arguments)

    @property
    def fusion_budget(self) -> int:
        """The arguments that fusion may give a kernel, counting each tensor once."""
        if self.tightened_budget is not None:
            return self.tightened_budget
        limit = self.argument_limit or _DEFAULT_ARGUMENT_LIMIT
        return limit if self.target.device is None else limit // 2
