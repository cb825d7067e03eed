"""turn a model into a C library that needs no Python"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import pliant
from pliant._cli import cases, models
from pliant._cli.example_sizes import example_sizes
from pliant._cli.text import caution, duration, say, size, table
from pliant.kernels.base.errors import Error, FileError
from pliant.vm.program.program import Program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write into")
    add("--name", default="model", help="as in libNAME.so and pliant_get_NAME (default: model)")
    add(
        "--external",
        action="append",
        default=[],
        metavar="NAME",
        help="an external function that your program will supply in C",
    )
    add(
        "--machine",
        metavar="ARCH-SYSTEM",
        help="which code to take from a file for several, such as aarch64-linux",
    )
    add(
        "--linker",
        choices=["system", "zig"],
        help="default: the system's C compiler for this machine if there is one, or else Zig",
    )
    add(
        "--dim",
        type=cases.assignment,
        action="append",
        default=[],
        metavar="NAME=N",
        help="a size for example.c to use; the library still takes any",
    )


def main(args: argparse.Namespace) -> int:
    from pliant.compiler.export.library import check_library, write_library

    if args.output.exists() and not args.output.is_dir():
        raise FileError(f"cannot write into {args.output}: it is not a folder")
    start = time.perf_counter()
    executable = models.executable(args)
    levels = _levels(executable, args.machine)
    check_library(levels, args.name, args.external)
    sizes, fit = example_sizes(executable, {name: values[0] for name, values in args.dim})
    with models.progress_bar() as progress:
        paths = write_library(levels, args.output, args.name, args.linker, sizes, progress)
    table(["file", ">size"], [(str(path), size(path.stat().st_size)) for path in paths])
    targets = ", ".join(level.full_target for level in levels)
    say(f"Exported in {duration(time.perf_counter() - start)}, for {targets}.")
    if not fit:
        caution("the model refuses the inputs in example.c: edit them, or give sizes with --dim")
    return 0


def _levels(executable: pliant.Executable, machine: str | None) -> list[Program]:
    """By default, those for this kind of machine, or for the only kind that the file has."""
    kinds: dict[str, list[Program]] = {}
    for level in executable._stored.levels:
        architecture = level.cpu.architecture.replace("_", "-")
        kinds.setdefault(f"{architecture}-{level.system.name}", []).append(level)
    if machine is None:
        machine = next(k for k, own in kinds.items() if own[0].triple == executable._program.triple)
    if machine not in kinds:
        raise Error(f"the model has no code for {machine}", f"choose from {', '.join(kinds)}")
    return kinds[machine]
