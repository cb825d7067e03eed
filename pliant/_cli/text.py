"""What reaches the terminal. Names come from users' files, so nothing is ever read as markup."""

from __future__ import annotations

import difflib
import json
import math
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pliant.kernels.base.dtypes import DType, dtype_name


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with the status of an error.


def console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return Text(text, style)


def say(text: str = "", style: str = "") -> None:
    """Print without wrapping, so that a search finds the whole line."""
    console().print(plain(text, style), soft_wrap=True)


def complain(message: str, hint: str = "") -> None:
    for label, style, text in ("error: ", "bold red", message), ("hint: ", "bold", hint):
        if text:
            console(stderr=True).print(Text.assemble((label, style), plain(text)), soft_wrap=True)


def caution(message: str) -> None:
    text = Text.assemble(("warning: ", "bold yellow"), plain(message))
    console(stderr=True).print(text, soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A header that starts with ">" marks a column of numbers. Other cells fold, losing nothing."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        if header.startswith(">"):
            grid.add_column(plain(header[1:]), justify="right", no_wrap=True)
        else:
            grid.add_column(plain(header), overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    _print_trimmed(grid)


def fields(rows: Iterable[tuple[str, str]], indent: int = 0, label_width: int = 0) -> None:
    """Labelled values, wrapped beside their labels. Empty ones are left out."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True, min_width=label_width)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if value:
            grid.add_row(plain(label), plain(value))
    _print_trimmed(Padding(grid, (0, 0, 0, indent), expand=False))


def _print_trimmed(block: RenderableType) -> None:
    """Padding at the ends of lines would wrap in a narrower window, and clutter a saved file."""
    out = console()
    for segments in out.render_lines(block, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


def print_json(document: object) -> None:
    json.dump(document, sys.stdout, indent=1, allow_nan=False)
    print()


def tensor_type(dtype: DType, shape: Iterable[int | str]) -> str:
    return f"{dtype_name(dtype)}[{', '.join(map(str, shape))}]"


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def size(count: float) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= scale:
            return f"{figure(count / scale)} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    for unit, scale in ("s", 1), ("ms", 1e-3):
        if seconds >= scale:
            return f"{figure(seconds / scale)} {unit}"
    return f"{figure(seconds * 1e6)} us"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suggest(name: str, known: Collection[str]) -> str:
    """A hint for a name that is not among `known`."""
    near = [other for other in known if name in other] or difflib.get_close_matches(name, known)
    if near:
        return f"did you mean {' or '.join(map(repr, near[:3]))}?"
    return f"choose from {', '.join(known)}" if 0 < len(known) <= 12 else ""
