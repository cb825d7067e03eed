"""The model that a command works on: a .plx to load, or an ONNX file to compile first."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pliant
from pliant._cached import compiled
from pliant._cli.options import positive
from pliant._cli.text import console, suggest
from pliant._session import _is_compiled
from pliant.kernels.base.errors import Error, FileError

_COMPILER_OPTIONS = (
    "target",
    "shape",
    "typical",
    "overridable",
    "quantize",
    "state",
    "last",
    "database",
    "keep",
    "max_function_args",
    "dump_ir",
)


def add_arguments(
    parser: argparse.ArgumentParser, help: str = "a .plx or .onnx file", tunes: bool = False
) -> None:
    parser.add_argument("model", type=Path, help=help)
    add = parser.add_argument_group("compiling an .onnx file").add_argument
    add(
        "--target",
        action="append",
        help="cpu (this machine, the default), cpu:LEVEL[-SYSTEM], cpu:x86-64-all, opencl or"
        " opencl:DEVICE. Of several, the best that a CPU has runs",
    )
    add(
        "--shape",
        type=_shape,
        action="append",
        metavar="INPUT=N,N,...",
        help="fix an input's whole shape, or give it a rank that the file leaves out",
    )
    add(
        "--quantize",
        choices=["int8", "int4"],
        help="round the weights, and what they are multiplied by: faster and smaller, less exact",
    )
    add(
        "--state",
        action="append",
        metavar="auto|INPUT=OUTPUT",
        help="keep an input in the VM, and feed it that output in the next run",
    )
    add("--last", action="append", metavar="OUTPUT", help="compute only its last position")
    add("--database", type=Path, required=tunes, metavar="FILE", help="a file of tuned schedules")
    add("--max-function-args", type=positive, metavar="N", help="limit a kernel's arguments")
    if not tunes:
        about = "a dynamic dim's usual size, for which code is chosen"
        add("--typical", type=_typical, action="append", metavar="DIM=N", help=about)
        add("--overridable", action="append", metavar="INPUT", help="let runs replace its default")
        add("--keep", action="append", metavar="TENSOR", help="do not fuse this tensor away")
        add("--dump-ir", type=Path, metavar="DIR", help="write the module after each pass")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace(",", " ").split()
    if not name or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected INPUT=N,N,... but got {text!r}")
    return name, tuple(map(int, parts))


def _typical(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected DIM=N but got {text!r}")
    return name, int(size)


def target_option(args: argparse.Namespace) -> str | list[str]:
    names: list[str] = args.target or ["cpu"]
    return names[0] if len(names) == 1 else names


def state_option(args: argparse.Namespace) -> dict[str, str] | str | None:
    if args.state in (None, ["auto"]):
        return args.state and "auto"
    for text in (text for text in args.state if "=" not in text):
        raise Error(f"--state takes auto alone, or else INPUT=OUTPUT, not {text!r}")
    return dict(text.split("=", 1) for text in args.state)


def require_whole(has_state_or_last: object, what: str) -> None:
    if has_state_or_last:
        raise Error(
            f"{what} compares the model as its file has it", "compile it without --state and --last"
        )


def is_onnx(path: Path) -> bool:
    """Whatever is not compiled goes to the compiler, which can say what else it is."""
    if path.is_dir():
        found = sorted(str(file) for suffix in ("onnx", "plx") for file in path.glob(f"*.{suffix}"))
        raise FileError(f"{path} is a folder, not a model", suggest("", found) if found else "")
    return not _is_compiled(path)


def require_onnx(path: Path) -> None:
    if not is_onnx(path):
        raise Error(f"{path} is compiled already", "this command takes the .onnx file")


def executable(args: argparse.Namespace, keep: Sequence[str] = ()) -> pliant.Executable:
    if is_onnx(args.model):
        return compile_model(args, keep=keep)
    for option in _COMPILER_OPTIONS:
        if getattr(args, option):
            raise Error(
                f"--{option.replace('_', '-')} is for compiling, but {args.model} is compiled",
                "give the .onnx file instead",
            )
    return pliant.load(args.model)


def compile_model(
    args: argparse.Namespace, dims: Mapping[str, int] | None = None, keep: Sequence[str] = ()
) -> pliant.Executable:
    from pliant.kernels.schedule.databases.json_database import JSONDatabase

    if args.database and not args.database.exists():
        raise Error(f"there is no tuning file {args.database}", "make one with pliant tune")
    with progress_bar() as progress:
        return compiled(
            args.model,
            target=target_option(args),
            shapes={**(dims or {}), **dict(args.shape or ())} or None,
            typical=dict(args.typical or ()) or None,
            overridable=args.overridable or False,
            quantize=args.quantize,
            state=state_option(args),
            last=args.last,
            database=JSONDatabase(args.database) if args.database else None,
            max_function_args=args.max_function_args,
            keep=(*(args.keep or ()), *keep),
            dump_ir=args.dump_ir,
            progress=progress,
        )


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float], None]]:
    """It shows only if someone is watching."""
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    watched = console(stderr=True)
    label = TextColumn("{task.description:<28}", markup=False)
    columns = SpinnerColumn(), label, BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=watched, transient=True, disable=not watched.is_terminal
    ) as bar:
        task = bar.add_task("reading the model", total=None)

        def progress(stage: str, done: float, total: float) -> None:
            # Short of the total, since a finished task would stop the clock for good.
            bar.update(task, description=stage, completed=min(done, total), total=total + 1)

        yield progress
