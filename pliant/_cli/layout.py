"""Fits text and columns into a width. A name stays whole, so that it can be copied."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest

from rich.cells import cell_len

_NARROWEST = 12  # A column of text is squeezed no further.
_TERMS = re.compile(r"(?:[^ \[]|\[[^\[\]]*\]|\[)+ *")  # A type's spaces are inside its brackets.
_WORDS = re.compile(r"[^ ]+ *")
_PARTS = re.compile(r".[^/.,*+()_]*[/.,*+()_]* *")


def wrap(text: str, width: int, most: int, hang: int = 0) -> list[str]:
    """Lines of `width`, each after the first indented by `hang` more than its paragraph.

    A longer word sticks out. Only one that is longer than `most` is broken, at its punctuation.
    """
    lines = []
    for paragraph in text.split("\n"):
        margin = paragraph[: len(paragraph) - len(paragraph.lstrip(" "))]
        line, indent = margin, margin + " " * hang
        for piece in _pieces(paragraph[len(margin) :], width - len(indent), most - len(indent)):
            if line.strip() and cell_len(line + piece.rstrip()) > width:
                lines.append(line.rstrip())
                line = indent
            line += piece
        lines.append(line.rstrip())
    return lines


def _pieces(text: str, width: int, most: int) -> Iterator[str]:
    for term in _TERMS.findall(text):
        for word in [term] if cell_len(term.rstrip()) <= width else _WORDS.findall(term):
            yield from [word] if cell_len(word.rstrip()) <= most else _PARTS.findall(word)


def natural_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, "\n".join(column).split("\n"))) for column in zip(*rows)]


def squeezed(widths: Sequence[int], numeric: Sequence[bool], room: int) -> list[int]:
    """Take from the widest columns of text until all fit in `room`."""
    fitted = list(widths)
    while sum(fitted) > room:
        widest = max(range(len(fitted)), key=lambda column: fitted[column] * (not numeric[column]))
        if numeric[widest] or fitted[widest] <= _NARROWEST:
            break
        fitted[widest] -= 1
    return fitted


def row_lines(
    cells: Sequence[str], widths: Sequence[int], numeric: Sequence[bool], gap: int, most: int
) -> Iterator[str]:
    """The cells that follow a name that sticks out go on the next line, in their columns."""
    starts = list(accumulate((width + gap for width in widths), initial=0))
    wrapped = (wrap(cell, width, most) for cell, width in zip(cells, widths))
    for parts in zip_longest(*wrapped, fillvalue=""):
        line = ""
        for part, start, width, is_numeric in zip(parts, starts, widths, numeric):
            if part:
                length = cell_len(part)
                place = max(0, min(start + (width - length) * is_numeric, most - length))
                if line and cell_len(line) >= place:
                    yield line
                    line = ""
                line += " " * (place - cell_len(line)) + part
        yield line


def tail(name: str, width: int) -> str:
    """`name`, or as many of the last steps of its path as fit."""
    if cell_len(name) <= width:
        return name
    tails = [f"...{name[step.start() :]}" for step in re.finditer("/", name)]
    return next((each for each in tails if cell_len(each) <= width), min([name, *tails], key=len))
