"""A library's machine code.

Levels and models all number their kernels from 0, so a file's objects could not be linked side by
side. They are compiled again from its LLVM IR, under names of their own.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence

from pliant.compiler.backend.workers import Workers
from pliant.kernels.base.errors import FileError
from pliant.kernels.base.target import Target, baseline
from pliant.vm.native.source import core
from pliant.vm.program.listings import Listings
from pliant.vm.program.program import Program

_DEFINED = re.compile(r"^define (?!internal)([^@\n]*@)([\w.]+)", re.M)
_USED = re.compile(r"(?<=@)[\w.]+")


def core_source(program: Program) -> str:
    return _hidden(str(core(program.cpu.architecture, program.system)))


def library_objects(
    levels: Sequence[Program], prefixes: Sequence[str], progress: Callable[[str, int, int], None]
) -> list[bytes]:
    """The core's, and then those of each level, whose symbols get its prefix."""
    system = levels[0].system.exported
    sources = [_renamed(*pair) for pair in zip(levels, prefixes)]
    cpus = [baseline(levels[0].cpu.architecture), *(level.cpu for level in levels)]
    images: list[bytes] = []
    for cpu, modules in zip(cpus, [[core_source(levels[0])], *sources]):
        with contextlib.closing(Workers(Target("cpu", cpu, system=system))) as workers:
            for job in [workers.submit(module) for module in modules]:
                progress("generating code", len(images), 1 + sum(map(len, sources)))
                try:
                    images.append(workers.result(job))
                except RuntimeError as error:
                    reason = f"this LLVM cannot read the file's IR: {error}"
                    raise FileError(reason, "compile the model again") from None
    return images


def _renamed(level: Program, prefix: str) -> list[str]:
    modules = Listings.unpack(level.listings).modules
    if len(modules) != len(level.objects):
        raise FileError("the file lacks the LLVM IR of its code", "compile the model again")
    own = {name for module in modules for _, name in _DEFINED.findall(module)}
    return [_hidden(_USED.sub(lambda m: prefix * (m[0] in own) + m[0], text)) for text in modules]


def _hidden(module: str) -> str:
    return _DEFINED.sub(r"define hidden \1\2", module)
