"""Sets of characters, and those that RE2's patterns name."""

from __future__ import annotations

import functools
import itertools
import sys
import unicodedata
from bisect import bisect
from collections.abc import Iterable
from typing import TypeAlias

# The code points at which membership changes, in order, starting from outside the set.
Characters: TypeAlias = tuple[int, ...]

_END = sys.maxunicode + 1
EVERYTHING = (0, _END)


def between(first: int, last: int) -> Characters:
    return first, last + 1


def union(sets: Iterable[Characters]) -> Characters:
    edges: list[int] = []
    for start, stop in sorted(pair for each in sets for pair in zip(each[::2], each[1::2])):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], stop)
        else:
            edges += start, stop
    return tuple(edges)


def complement(characters: Characters) -> Characters:
    return tuple(sorted({*characters} ^ {*EVERYTHING}))


@functools.lru_cache(256)
def in_any_case(characters: Characters) -> Characters:
    """With every character that differs from one of them only in case."""
    met = (group for group in _case_groups() if any(bisect(characters, c) % 2 for c in group))
    return union([characters, *(between(c, c) for group in met for c in group)])


@functools.cache
def _case_groups() -> list[list[int]]:
    groups: dict[str, set[int]] = {}
    for letter in map(chr, range(0x20000)):  # No later plane has letters with case.
        if (folded := letter.casefold()) != letter:
            members = groups.setdefault(folded, {ord(folded)} if len(folded) == 1 else set())
            members.add(ord(letter))
    return list(map(sorted, groups.values()))


def category(name: str) -> Characters | None:
    """A general category of Unicode, such as Lu, or all that start with one letter, such as L."""
    found = [each for key, each in _categories().items() if key != "Cn" and name in (key, key[0])]
    return union(found) if found else None


def unassigned() -> Characters:
    """What Python's edition of Unicode does not know, and a later one may."""
    return _categories()["Cn"]


@functools.cache
def _categories() -> dict[str, Characters]:
    edges: dict[str, list[int]] = {}
    start = 0
    for name, run in itertools.groupby(map(unicodedata.category, map(chr, range(_END)))):
        stop = start + len(list(run))
        edges.setdefault(name, []).extend((start, stop))
        start = stop
    return {name: tuple(found) for name, found in edges.items()}


def _spans(ends: str) -> Characters:
    return union(between(ord(first), ord(last)) for first, last in zip(ends[::2], ends[1::2]))


# Both hold only ASCII characters. Each is written as the first and the last of its spans.
POSIX = {
    "alnum": _spans("09AZaz"),
    "alpha": _spans("AZaz"),
    "ascii": _spans("\x00\x7f"),
    "blank": _spans("\t\t  "),
    "cntrl": _spans("\x00\x1f\x7f\x7f"),
    "digit": _spans("09"),
    "graph": _spans("!~"),
    "lower": _spans("az"),
    "print": _spans(" ~"),
    "punct": _spans("!/:@[`{~"),
    "space": _spans("\t\r  "),
    "upper": _spans("AZ"),
    "word": _spans("09AZ__az"),
    "xdigit": _spans("09AFaf"),
}
PERL = {"d": POSIX["digit"], "s": _spans("\t\n\f\r  "), "w": POSIX["word"]}
