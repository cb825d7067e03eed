"""What a library without Python cannot do."""

from __future__ import annotations

from collections.abc import Collection

from pliant.kernels.base.errors import Error, TargetError, UnsupportedError
from pliant.kernels.base.target import ARM_FEATURES, X86_FEATURES
from pliant.vm.builtins import PREFIX
from pliant.vm.program.program import PackedFunction, Program

SEED, ADVANCE = "pliant.seed", "pliant.advance"  # The built-ins that the C host has too.
_MOST_LISTED = 8


def check_exportable(program: Program, externals: Collection[str]) -> None:
    """`externals` are the functions that the user will supply in C."""
    rows = program.packed_functions
    if program.opencl is not None:
        nodes = _nodes([row for row in rows if row.device != "cpu"])
        raise TargetError(
            f"a C library cannot use OpenCL, which the model was compiled for{nodes}",
            "compile it for a CPU",
        )
    if unknown := {*program.cpu.features} - {*X86_FEATURES, *ARM_FEATURES}:
        names = ", ".join(sorted(unknown))
        raise TargetError(
            f"the model's code uses {names}, which this release lacks", "upgrade Pliant"
        )
    called = [row for row in rows if row.kind == "external"]
    builtins = [row for row in called if row.symbol.startswith(PREFIX)]
    if textual := [row for row in builtins if row.symbol.partition(":")[0] not in (SEED, ADVANCE)]:
        raise UnsupportedError(
            f"the model needs Python for its string functions{_nodes(textual)}",
            "take those nodes out of the model, and do their work in your program",
        )
    own = [row for row in called if row not in builtins]
    if lacking := [row for row in own if row.symbol not in externals]:
        raise UnsupportedError(
            f"the model calls external functions, which cannot be Python's here{_nodes(lacking)}",
            f"if your program will supply one in C, say so with --external {lacking[0].symbol}",
        )
    for name in sorted({*externals} - {row.symbol for row in own}):
        raise Error(f"the model calls no external function {name!r}")
    if any("\0" in text for text in program.strings):
        raise UnsupportedError("the model has a string with a NUL in it, which C cannot hold")


def _nodes(rows: list[PackedFunction]) -> str:
    names = [*dict.fromkeys(name for row in rows for name in row.nodes or [row.name])]
    more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
    listed = ", ".join(map(repr, names[:_MOST_LISTED]))
    return f", in node{'s' * (len(names) > 1)} {listed}{more}" if names else ""
