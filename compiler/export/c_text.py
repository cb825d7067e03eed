"""Constant data as C source."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias


class Code(str):
    """An expression that is C already."""


# A dict is a struct, and None is NULL.
Item: TypeAlias = "int | str | dict[str, Item] | None"

# A `?` could begin a trigraph.
_ESCAPES = {n: f"\\{n:03o}" for n in range(256) if not 32 <= n < 127 or chr(n) in '"\\?'}


class Definitions:
    """Arrays get names in the order in which they are made. Equal ones are made once."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], Code] = {}

    def array(self, kind: str, items: Iterable[Item]) -> Code:
        # C has no empty arrays.
        nothing = "0" if kind in ("int64_t", "char *const") else "{0}"
        body = ",\n".join(map(spelled, items)) or nothing
        return self._names.setdefault((kind, body), Code(f"data{len(self._names)}"))

    def texts(self, texts: Iterable[str | None]) -> Code:
        return self.array("char *const", texts)

    def __str__(self) -> str:
        pairs = self._names.items()
        return "".join(f"static const {kind} {n}[] = {{\n{body}}};\n" for (kind, body), n in pairs)


def spelled(item: Item) -> str:
    match item:
        case None:
            return "NULL"
        case Code():
            return item
        case str():
            return f'"{encoded(item).decode("latin-1").translate(_ESCAPES)}"'
        case dict():
            return f"{{{', '.join(f'.{name} = {spelled(x)}' for name, x in item.items())}}}"
    return "INT64_MIN" if item == -(2**63) else f"{item:d}{'u' * (item >= 2**63)}"


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
