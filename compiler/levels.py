"""One program with code for several targets, which share their weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.compiler.backend.constants import StoredConstants
from pliant.compiler.ir.graph import Module
from pliant.compiler.options import Options
from pliant.compiler.pipeline import compile_module
from pliant.kernels.base.dtypes import INTEGERS, NARROW_INTEGERS
from pliant.kernels.base.target import CPU_LEVELS, Target
from pliant.vm.program.program import Program


def compile_levels(module: Module, options: Options, targets: Sequence[Target]) -> Program:
    """The first target's weights are stored, and the others make theirs from those."""
    if options.quantize is None and options.database is None and not _has_bytes(module):
        targets = [t for t in targets if _plain(t) == t or _plain(t) not in targets]
    stored, programs = StoredConstants(), []
    for target in targets:
        folder = options.dump_ir and options.dump_ir / f"{target.cpu.level}-{target.system.name}"
        own = replace(options, target=target, dump_ir=folder, peers=tuple(targets))
        programs.append(compile_module(module, own, stored))
    return replace(programs[0], fallbacks=tuple(programs[1:]))


def _plain(target: Target) -> Target:
    return replace(target, cpu=CPU_LEVELS[target.cpu.plain_level])


def _has_bytes(module: Module) -> bool:
    """Without them, a level that adds only products of bytes would repeat the one below it."""
    dtypes = {value.dtype for node in module.all_nodes() for value in node.inputs}
    return any(dtype.itemsize == 1 for dtype in dtypes & {*INTEGERS, *NARROW_INTEGERS})
