"""`--inputs` and `--dim`: the sets of inputs that a command runs the model on."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pliant._cli import files, made_inputs
from pliant._cli.dims import resolve
from pliant._cli.values import Feed
from pliant.kernels.base.errors import InputError, RunError
from pliant.vm.program.program import Port

_TRIAL_SECONDS = 10


@dataclass(frozen=True)
class Case:
    files: Sequence[str]
    dims: Mapping[str, str]
    feed: Feed
    generated: bool

    @property
    def label(self) -> str:
        return label(self.files, self.dims) or "generated inputs"

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            if not self.generated:
                raise
            hint = "the inputs were generated: check the sizes, or give real values with --inputs"
            raise RunError(str(error), hint) from error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("inputs").add_argument
    add(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help=".npz or .json files of named inputs; .npy or .pb files, or NAME=FILE, for one input",
    )
    add(
        "--dim",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=N[,N...]",
        help="generate inputs with this size; N may be a formula of other dims, as in past+seq",
    )


def assignment(text: str) -> tuple[str, list[str]]:
    name, _, values = text.rpartition("=")
    if not name or not all(value.strip() for value in values.split(",")):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, but got {text!r}")
    return name, [value.strip() for value in values.split(",")]


def collect(
    args: argparse.Namespace,
    ports: Sequence[Port],
    run: Callable[..., object],
    only_one_for: str = "",
) -> list[Case]:
    """With `--dim`, files may omit inputs. Trials with a VM's `run` may size a missing dim."""

    def run_at(sizes: Mapping[str, int]) -> object:
        return run(made_inputs.complete(ports, {}, sizes), timeout=_TRIAL_SECONDS)

    cases = []
    for names, given, dims in choices(args, ports):
        feed = given
        if dims or not names:
            feed = made_inputs.complete(ports, given, resolve(ports, given, dims, run_at))
        cases.append(Case(names, dims, feed, len(feed) > len(given)))
    if only_one_for and len(cases) > 1:
        raise InputError(f"{only_one_for} takes one set of inputs, but there are {len(cases)}")
    return cases


def choices(
    args: argparse.Namespace, ports: Sequence[Port]
) -> Iterator[tuple[list[str], Feed, dict[str, str]]]:
    """Every set of files, as their names and their values, at every combination of sizes."""
    dims = dict(args.dim)
    if len(dims) < len(args.dim):
        raise InputError("--dim names a dimension twice", "list its sizes once, as in seq=16,64")
    for names, given in _file_sets(args.inputs, ports):
        for values in itertools.product(*dims.values()):
            yield names, given, dict(zip(dims, values))


def label(names: Sequence[str], dims: Mapping[str, str]) -> str:
    return " ".join([*names, *(f"{name}={value}" for name, value in dims.items())])


def _file_sets(specs: Sequence[str], ports: Sequence[Port]) -> list[tuple[list[str], Feed]]:
    """Files add up to one set of inputs, until one gives an input again and starts the next."""
    sets: list[tuple[list[str], Feed]] = [([], {})]
    for spec in specs:
        feed = files.read(spec, ports)
        if feed.keys() & sets[-1][1].keys():
            sets.append(([], {}))
        sets[-1][0].append(Path(spec).name)
        sets[-1][1].update(feed)
    return sets
