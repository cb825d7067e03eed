"""compile an ONNX model into one .plx file"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from pliant._cli import cases, files, models
from pliant._cli.signature import print_signature
from pliant._cli.text import counted, duration, say, size
from pliant.kernels.base.system import HOST_SYSTEM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, help="an .onnx file")
    parser.add_argument("-o", "--output", type=Path, help="default: the model's path, with .plx")
    parser.add_argument(
        "--dim",
        type=_pinned,
        action="append",
        default=[],
        metavar="NAME=N",
        help="pin a dimension to one size; the others stay dynamic",
    )


def _pinned(text: str) -> tuple[str, int]:
    name, sizes = cases.assignment(text)
    if len(sizes) > 1 or not sizes[0].isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=N with one whole number, but got {text!r}")
    return name, int(sizes[0])


def main(args: argparse.Namespace) -> int:
    models.require_onnx(args.model)
    output: Path = args.output or args.model.with_suffix(".plx")
    files.require_writable(output, args)
    start = time.perf_counter()
    executable = models.compile_model(args, dims=dict(args.dim))
    executable.save(output)
    seconds = time.perf_counter() - start
    print_signature(executable)
    kernels = sum(function.kind == "kernel" for function in executable.packed_functions)
    # The system goes without saying, unless it is another.
    targets = (name.removesuffix(f"-{HOST_SYSTEM.name}") for name in executable.targets)
    say(
        f"Wrote {output} in {duration(seconds)}: {size(output.stat().st_size)},"
        f" {counted(kernels, 'kernel')}, for {', '.join(targets)}."
    )
    return 0
