"""Workloads: the keys under which databases keep the records of kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import xxhash

from pliant.kernels.base.dtypes import dtype_name
from pliant.kernels.base.target import Target
from pliant.kernels.ir.estimates import typical_sizes
from pliant.kernels.ir.grid import DeviceKernel
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.terms import Term
from pliant.kernels.schedule.cpu.nest import CpuLoopNest
from pliant.kernels.schedule.gpu.nest import GpuLoopNest
from pliant.kernels.schedule.nest import LoopNest
from pliant.kernels.schedule.trace import TraceStep

# Users keep tuning records by these keys, so what is renamed here is still hashed as it was.
_RELEASED_NAMES = {"exp_flush": "decay", "reverse_panel_order": "turn"}


class Workload(str):
    """A kernel's key, which is all that most databases need, with the kernel attached.

    `claims` are the schedule functions that have answered for it.
    """

    kernel: Kernel
    target: Target
    task_name: str
    op_types: tuple[str, ...]
    claims: list[object]

    @classmethod
    def of(cls, kernel: Kernel, target: Target, task_name: str, op_types: Sequence[str]) -> Self:
        self = cls(structural_key(kernel))
        self.kernel, self.target, self.claims = kernel, target, []
        self.task_name, self.op_types = task_name, tuple(op_types)
        return self

    def schedule(self, trace: Sequence[TraceStep] = ()) -> LoopNest:
        """The kernel's loops after the steps of `trace`. A step that is refused raises an error."""
        kind = GpuLoopNest if isinstance(self.kernel, DeviceKernel) else CpuLoopNest
        with self.at_typical_sizes():
            nest = kind(self.kernel, self.target)
            nest.replay(trace)
        return nest

    def at_typical_sizes(self) -> AbstractContextManager[None]:
        return typical_sizes({s.name: n for s, n in zip(self.kernel.sizes, self.kernel.typical)})

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def structural_key(kernel: Kernel) -> str:
    """A hash of what is computed, on which types, shapes and layouts.

    A kernel's buffers are named by position and its weights are arguments, so the same kernel has
    the same key in every model. The names of IR classes, fields and operators are hashed too.
    """
    digests: dict[Term, str] = {}

    def spell(item: Any) -> str:
        if isinstance(item, Term):
            if item not in digests:
                digests[item] = _digest(spell((_RELEASED_NAMES.get(item.op, item.op), *item.args)))
            return digests[item]
        if isinstance(item, tuple):
            return f"({','.join(map(spell, item))})"
        if isinstance(item, Buffer):
            return spell((item.name, item.dtype, item.shape, item.strides, item.scope))
        if dataclasses.is_dataclass(item):
            # Leaving defaults out lets a class gain a field without changing every key.
            values = ((f, getattr(item, f.name)) for f in dataclasses.fields(item))
            given = (
                (_RELEASED_NAMES.get(f.name, f.name), value)
                for f, value in values
                if value != f.default
            )
            return spell((type(item).__name__, *given))
        return dtype_name(item) if isinstance(item, np.dtype) else str(item)

    return _digest(spell(dataclasses.replace(kernel, typical=())))


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="replace"))
