"""Compile ONNX models with dynamic shapes, and run, inspect, time and check them."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from pliant import __version__
from pliant._cli.text import caution, complain
from pliant.kernels.base.errors import Error, InternalError

# The modules of `commands`, in the order in which the help lists them.
COMMANDS = (
    "compile",
    "export",
    "run",
    "generate",
    "inspect",
    "bench",
    "profile",
    "verify",
    "tune",
    "devices",
    "cache",
)
_INTERNAL_ERROR = 70  # EX_SOFTWARE.


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: caution(str(message))
            status: int = args.command.main(args)
        sys.stdout.flush()
    except Error as error:
        complain(error.message, error.hint)
        return 1
    except BrokenPipeError:  # As in `pliant inspect ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except MemoryError as error:
        complain(f"out of memory. {error}")
        return 1
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except Exception as error:
        traceback.print_exc()
        text = str(error) if isinstance(error, InternalError) else f"a fault in Pliant: {error!r}"
        complain(f"internal error: {text}", "please report it, with the traceback above")
        return _INTERNAL_ERROR
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pliant", description=__doc__)
    parser.add_argument("--version", action="version", version=f"pliant {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", title="commands")
    for name in COMMANDS:
        module = importlib.import_module(f"pliant._cli.commands.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=module)
        module.add_arguments(command)
    return parser
