"""How names and numbers are spelled, in both directions."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pliant.kernels.base.dtypes import BOOL, BY_NAME, FLOATS, I64, STRING, DType, dtype_name

_BARE = "[%A-Za-z_][A-Za-z0-9_.%]*"
# A suffix such as ~2 tells equal names apart. It is no part of the name.
NAME_PATTERN = f"(?:{_BARE}|`[^`\\n]*`)(?:~[0-9]+)?"
WORDS: dict[str, object] = {"True": True, "False": False, "inf": np.inf, "nan": np.nan, **BY_NAME}
KEYWORDS = frozenset(
    {"level", "metadata", "strings", "input", "output", "const", "fn", "kernel", "procedure"}
    | {"let", "var", "where", "with", "pack", "as", "at", "in", "on", "signed"}
    | {"folded", "state", "device", "strides", "elements", "routine", "fused", "shape_func"}
    | {"if", "else", "for", "while", "once", "together", "pass", "taking", "return", "yield"}
)


@dataclass(frozen=True)
class Bits:
    """A number given by its bits, which is how a NaN keeps its sign and payload."""

    pattern: int


Literal: TypeAlias = bool | int | float | Bits


def quoted(name: str) -> str:
    """In backticks, unless it can stand bare."""
    if re.fullmatch(_BARE, name) and name not in KEYWORDS and name not in WORDS:
        return name
    escaped = (c if c.isprintable() and c not in "`\\" else f"\\{{{ord(c):x}}}" for c in name)
    return f"`{''.join(escaped)}`"


def unquoted(spelling: str) -> str:
    name = re.sub(r"~[0-9]+$", "", spelling)
    if not name.startswith("`"):
        return name
    return re.sub(r"\\\{([0-9a-f]{1,5}|10[0-9a-f]{4})\}", lambda m: chr(int(m[1], 16)), name[1:-1])


class Names:
    """Gives each thing a spelling that nothing else has, here or in the `outer` names."""

    def __init__(self, outer: Names | None = None) -> None:
        self._outer = outer
        self._spellings: dict[object, str] = {}
        self._taken: set[str] = set()

    def get(self, thing: object) -> str | None:
        return self._spellings.get(thing) or (self._outer.get(thing) if self._outer else None)

    def is_taken(self, spelling: str) -> bool:
        return spelling in self._taken or bool(self._outer and self._outer.is_taken(spelling))

    def add(self, thing: object, name: str) -> str:
        if (spelling := self.get(thing)) is None:
            self.assign(thing, spelling := self.unused(name))
        return spelling

    def assign(self, thing: object, spelling: str) -> None:
        self._spellings[thing] = spelling
        self._taken.add(spelling)

    def unused(self, name: str) -> str:
        spelling, count = quoted(name), 1
        while self.is_taken(spelling):
            count += 1
            spelling = f"{quoted(name)}~{count}"
        return spelling


def stored_type(dtype: DType) -> DType:
    """A string is stored as its index in the module's table."""
    return I64 if dtype == STRING else dtype


def format_number(data: bytes, dtype: DType) -> str:
    """In decimal if that gives the same bits back, and otherwise as the bits."""
    element = np.frombuffer(data, stored_type(dtype))[0]
    if dtype in FLOATS:
        literal = float(str(element).replace("-nan", "nan"))
    else:
        literal = bool(element) if dtype == BOOL else int(element)
    if number_bytes(literal, dtype) == data:
        return str(literal)
    return f"0x{int.from_bytes(data, 'little'):0{2 * len(data)}x}"


def number_bytes(literal: Literal, dtype: DType) -> bytes:
    """Floats are rounded to `dtype`. Any other number that does not fit is a ValueError."""
    stored = stored_type(dtype)
    try:
        if isinstance(literal, Bits):
            return literal.pattern.to_bytes(stored.itemsize, "little")
        with np.errstate(all="ignore"):
            element = np.asarray(float(literal) if dtype in FLOATS else literal).astype(stored)
        if dtype in FLOATS or int(element) == literal:
            return element.tobytes()
    except OverflowError:
        pass
    raise ValueError(f"the number does not fit in {dtype_name(dtype)}")
