"""What reaches the terminal. Names come from users' files, so nothing is ever read as markup."""

from __future__ import annotations

import difflib
import json
import math
import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.text import Text

from pliant._cli import layout
from pliant.kernels.base.dtypes import DType, dtype_name

_GAP = 2  # Between a table's columns.
_PIPED_WIDTH = 240  # Of a message that no terminal shows. A search then finds it in one line.


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with the status of an error.


def console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "", style: str = "") -> None:
    out = console()
    out.print(Text(_wrapped(out, text), style), soft_wrap=True)


def complain(message: str, hint: str = "") -> None:
    _alert("error:", "bold red", message)
    if hint:
        _alert("hint:", "bold", hint)


def caution(message: str) -> None:
    _alert("warning:", "bold yellow", message)


def _alert(label: str, style: str, message: str) -> None:
    out = console(stderr=True)
    text = Text(_wrapped(out, f"{label} {message}"))
    text.stylize(style, 0, len(label))
    out.print(text, soft_wrap=True)


def _wrapped(out: Console, text: str) -> str:
    width = out.width if out.is_terminal else max(out.width, _PIPED_WIDTH)
    return "\n".join(layout.wrap(plain(text), width, width, hang=4))


def spare_width(rows: Sequence[Sequence[str]]) -> int:
    """What a table of these rows leaves for one more column."""
    return console().width - sum(width + _GAP for width in layout.natural_widths(rows))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A header that starts with ">" marks a column of numbers. Other cells wrap, losing nothing."""
    out, numeric = console(), [header.startswith(">") for header in headers]
    titles = [header.removeprefix(">") for header in headers]
    cells = [list(map(plain, row)) for row in (titles, *rows)]
    most, gaps = out.width, _GAP * (len(headers) - 1)
    widths = layout.squeezed(layout.natural_widths(cells), numeric, most - gaps)
    head, *body = ("\n".join(layout.row_lines(row, widths, numeric, _GAP, most)) for row in cells)
    rule = ("-" if out.options.ascii_only else "─") * min(sum(widths) + gaps, most)
    out.print(Text(head, "bold"), Text("\n".join([rule, *body])), sep="\n", soft_wrap=True)


def fields(rows: Iterable[tuple[str, str]], indent: int = 0, label_width: int = 0) -> None:
    """Labelled values, wrapped beside their labels. Empty ones are left out."""
    out = console()
    cells = [(" " * indent + plain(label), plain(value)) for label, value in rows if value]
    left = max([indent + label_width, *(len(label) for label, _ in cells)])
    most = out.width
    for row in cells:
        text = Text(
            "\n".join(layout.row_lines(row, (left, most - left - 1), (False,) * 2, 1, most))
        )
        text.stylize("dim", 0, len(row[0]))
        out.print(text, soft_wrap=True)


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
