"""What a compilation is asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pliant.kernels.base.target import Target
from pliant.kernels.schedule.databases.database import Database

OPTIMISATIONS = (
    "reciprocals",
    "hoist",
    "winograd",
    "deepen",
    "tie_weights",
    "fuse",
    "fuse_rows",
    "layouts",
    "place_concat",
    "in_place",
    "share_storage",
    "narrow_weights",
)


@dataclass(frozen=True)
class Options:
    target: Target
    max_function_args: int | None = None
    keep: frozenset[str] = frozenset()  # Names of tensors that must be stored, for hooks to see.
    disable: frozenset[str] = frozenset()  # Any of OPTIMISATIONS.
    dump_ir: Path | None = None
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    database: Database | None = None
    pin: Mapping[str, str] = field(default_factory=dict)  # A node or op type: "cpu" or "opencl".
