"""What the scripts share: their options, compiled models, engines in workers, and reports."""

from __future__ import annotations

import argparse
import json
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import jobs, machine, zoo
from benchmarks.engines import ENGINES
from benchmarks.worker import ROOT, Worker, WorkerError

BUILD = ROOT / "build" / "benchmarks"

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def parser(
    description: str | None, default: Sequence[str] = ("float",), results: bool = True
) -> argparse.ArgumentParser:
    """`default` is the models to take when none is named."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    choices = f"a group ({', '.join(zoo.GROUPS)}) or a model ({', '.join(zoo.NAMES)})"
    about = f"{choices}; by default {', '.join(default)}"
    add("names", nargs="*", default=default, metavar="NAME[/CASE]", help=about)
    add("--zoo", type=_folder, default=zoo.DEFAULT_FOLDER, help="where the models are kept")
    if results:
        add_out_option(parser)
        add("--reuse", action="store_true", help="keep .plx files that are older than the compiler")
    return parser


def add_out_option(parser: argparse.ArgumentParser) -> None:
    about = "the folder for results and .plx files"
    parser.add_argument("--out", type=_folder, default=str(BUILD), help=about)


def add_race_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=_counts, default="1,2", help="thread counts (default: %(default)s)")
    add("--seconds", type=float, default=1.5, help="for each case (default: %(default)s)")


def _counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def _folder(text: str) -> Path:
    folder = Path(text).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def models(args: argparse.Namespace) -> list[zoo.Model]:
    names = (name for given in args.names for name in zoo.GROUPS.get(given, [given]))
    return [zoo.get(name, args.zoo) for name in dict.fromkeys(names)]


def compiled(
    args: argparse.Namespace, model: zoo.Model, fixed_case: str = "", quantize: str = ""
) -> Path:
    """The model's .plx, compiled if it is out of date. `fixed_case` pins every input's shape."""
    # A dot sets the mode apart, since "bert-int8" is the name of another model.
    stem = f"{model.name}{fixed_case and '-'}{fixed_case}{quantize and '.'}{quantize}"
    path: Path = args.out / f"{stem}.plx"
    sources = [model.path, *(ROOT / "pliant").glob("*.py")]
    for package in "compiler", "kernels", "serialization", "vm":
        sources += (ROOT / package).rglob("*.py")
    newest = max(source.stat().st_mtime for source in sources)
    if not path.exists() or (path.stat().st_mtime < newest and not args.reuse):
        feed = model.feed(fixed_case) if fixed_case else {}
        shapes = {name: value.shape for name, value in feed.items()}
        with Worker() as worker:
            worker.run(jobs.compile_model, model.path, path, shapes or None, quantize or None)
    return path


def file_for(args: argparse.Namespace, engine: str, model: zoo.Model) -> Path:
    return compiled(args, model) if engine == "pliant" else model.path


@contextmanager
def started(engine: str, path: Path, threads: int) -> Iterator[Worker]:
    with Worker() as worker:
        worker.hold(ENGINES[engine], path, threads)
        yield worker


def show(title: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    table.show_edge, table.collapse_padding = False, True
    for position, header in enumerate(headers):
        table.add_column(header, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(table, "", soft_wrap=False)


def show_times(threads: int, rows: Sequence[Mapping[str, str]]) -> None:
    """A race's table, less the columns that are empty."""
    if rows:
        headers = [header for header in rows[0] if any(row[header] != "-" for row in rows)]
        title = f"Milliseconds on {threads} thread{'s' * (threads > 1)}"
        show(title, headers, [[row[header] for header in headers] for row in rows])


def save(args: argparse.Namespace, name: str, results: Mapping[str, Any]) -> None:
    """Write NAME.json, which also says what the results were measured on."""
    versions = {"python": platform.python_version()}
    for engine in ENGINES:
        for package in metadata.distributions(name=engine):
            versions[engine] = package.version
    path = args.out / f"{name}.json"
    document = {"cpu": machine.describe(), "versions": versions, **results}
    path.write_text(json.dumps(document, indent=1) + "\n")
    console.print(f"Wrote {path}")


class Attempts:
    """Lets a script go on past a model that fails, and still end with a failure."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}

    @contextmanager
    def at(self, label: str) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            self.fail(label, str(error))

    def fail(self, label: str, why: str) -> None:
        if self.failures.get(label) != why:
            console.print(f"{label} failed: {why}")
        self.failures[label] = why

    def save(self, args: argparse.Namespace, name: str, results: Mapping[str, Any]) -> int:
        """Save the results with the failures, and return the exit status."""
        save(args, name, {**results, "failures": self.failures})
        return 1 if self.failures else 0


def shown(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else format(seconds * 1e3, ".0f" if seconds >= 0.1 else "#.3g")


def megabytes(size: float) -> str:
    """Only nothing at all reads as 0."""
    return f"{size / 1e6:,.0f}" if abs(size) >= 1e8 else f"{size / 1e6:.3g}"
