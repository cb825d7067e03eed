"""Reads regular expressions in RE2's syntax."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import TypeAlias

from pliant.compiler.library import character_sets as sets
from pliant.compiler.library.character_sets import Characters
from pliant.vm.patterns import EDGE, NEWLINE, SIDES, WORD


@dataclass(frozen=True)
class OneOf:
    characters: Characters


@dataclass(frozen=True)
class Position:
    """Matches no text. Each place is the sort of character before it, then the sort after it."""

    places: tuple[str, ...]


@dataclass(frozen=True)
class Choice:
    sequences: list[list[Pattern]]


@dataclass(frozen=True)
class Repeat:
    body: Pattern
    least: int
    most: int | None


Pattern: TypeAlias = OneOf | Position | Choice | Repeat


class PatternError(Exception):
    """Its text completes "the pattern ..."."""


def _between(before: str, after: str) -> Position:
    return Position(tuple(a + b for a in before for b in after))


_NOT_WORD = SIDES.replace(WORD, "")
_ANCHORS = {
    "^": _between(EDGE, SIDES),
    "$": _between(SIDES, EDGE),
    r"\A": _between(EDGE, SIDES),
    r"\z": _between(SIDES, EDGE),
    r"\b": Position(_between(WORD, _NOT_WORD).places + _between(_NOT_WORD, WORD).places),
    r"\B": Position((WORD + WORD, *_between(_NOT_WORD, _NOT_WORD).places)),
}
_LINE_ANCHORS = {"^": _between(EDGE + NEWLINE, SIDES), "$": _between(SIDES, EDGE + NEWLINE)}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v"))
_COUNT = r"(0|[1-9][0-9]{0,8})"
_REPETITION = rf"(?:([*+?])|\{{{_COUNT}(,{_COUNT}?)?\}})\??"
_MAX_COUNT = 1000  # As in RE2.
_MAX_DEPTH = 50


class Parser:
    """Whether a repetition is greedy is dropped, since it cannot change the longest match."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._flags: set[str] = set()
        self.needs_unicode = False  # Whether it depends on the properties of non-ASCII characters.
        self.has_non_boundary = False

    def parse(self) -> Pattern:
        pattern = self._choice(0)
        if self._at < len(self._text):
            raise PatternError("closes a group that it did not open")
        return pattern

    def _take(self, expected: str) -> re.Match[str] | None:
        if found := re.compile(expected, re.DOTALL).match(self._text, self._at):
            self._at = found.end()
        return found

    def _choice(self, depth: int) -> Choice:
        if depth > _MAX_DEPTH:
            raise PatternError(f"nests more than {_MAX_DEPTH} groups")
        sequences: list[list[Pattern]] = [[]]
        while not self._take(r"(?=\))|\Z"):
            items = sequences[-1]
            if self._take(r"\|"):
                sequences.append([])
            elif found := self._take(_REPETITION):
                if not items or isinstance(items[-1], Repeat):
                    raise PatternError(f"has nothing for {found[0]} to repeat")
                items[-1] = _repeated(items[-1], found)
            elif found := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
                items += (self._literal(ord(letter)) for letter in found[1])
            elif found := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(found)
            else:
                items.append(self._atom(depth))
        return Choice(sequences)

    def _set_flags(self, found: re.Match[str]) -> None:
        self._flags = (self._flags | set(found[1] or "")) - set(found[2] or "")

    def _atom(self, depth: int) -> Pattern:
        if found := self._take(r"\((?:\?([imsU]*)(?:-([imsU]+))?:|\?P?<\w+>|(?!\?))"):
            outer = self._flags
            self._set_flags(found)
            group = self._choice(depth + 1)
            self._flags = outer
            if not self._take(r"\)"):
                raise PatternError("leaves a group open")
            return group
        if found := self._take(r"\(\?.?"):
            raise PatternError(f"has a group that starts with {found[0]}, which RE2 lacks")
        if found := self._take(r"[$^]|\\[AzbB]"):
            self.has_non_boundary |= found[0] == r"\B"
            return (_ANCHORS | _LINE_ANCHORS if "m" in self._flags else _ANCHORS)[found[0]]
        if self._take(r"\."):
            excluded = () if "s" in self._flags else sets.between(ord("\n"), ord("\n"))
            return OneOf(sets.complement(excluded))
        if found := self._take(r"\[(\^?)"):
            listed = self._bracketed()
            return OneOf(sets.complement(listed) if found[1] else listed)
        named = self._escaped_class()
        return self._literal(self._character()) if named is None else OneOf(named)

    def _literal(self, character: int) -> OneOf:
        return OneOf(self._cased(sets.between(character, character)))

    def _bracketed(self) -> Characters:
        parts: list[Characters] = []
        while not (parts and self._take(r"\]")):
            if found := self._take(r"\[:(\^?)(.*?):\]"):
                if found[2] not in sets.POSIX:
                    raise PatternError(f"has the unknown class {found[0]}")
                parts.append(self._cased(sets.POSIX[found[2]], bool(found[1])))
            elif (named := self._escaped_class()) is not None:
                parts.append(named)
            else:
                first = self._character()
                last = self._character() if self._take(r"-(?!\])") else first
                if last < first:
                    raise PatternError(f"has the backward range {chr(first)}-{chr(last)}")
                parts.append(self._cased(sets.between(first, last)))
        return sets.union(parts)

    def _escaped_class(self) -> Characters | None:
        if found := self._take(r"\\([dswDSW])"):
            return self._cased(sets.PERL[found[1].lower()], found[1].isupper())
        if not (found := self._take(r"\\([pP])(?:\{(\^?)(.*?)\}|(.))")):
            return None
        name = found[3] or found[4] or ""
        members = sets.EVERYTHING if name == "Any" else sets.category(name)
        if members is None:
            raise PatternError(f"has {found[0]}, but only Unicode's general categories are known")
        self.needs_unicode |= name != "Any"
        return self._cased(members, (found[1] == "P") != bool(found[2]))

    def _cased(self, members: Characters, is_negated: bool = False) -> Characters:
        if "i" in self._flags:
            self.needs_unicode |= members[-1] > 0x80
            members = sets.in_any_case(members)
        return sets.complement(members) if is_negated else members

    def _character(self) -> int:
        if found := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return int(found[1], 8)
        if found := self._take(r"\\x(?:([0-9a-fA-F]{2})|\{([0-9a-fA-F]+)\})"):
            if (number := int(found[1] or found[2], 16)) > sys.maxunicode:
                raise PatternError(f"has {found[0]}, which is not a character")
            return number
        if found := self._take(r"\\(.?)"):
            if found[1] in _CONTROLS:
                return ord(_CONTROLS[found[1]])
            if not found[1] or found[1].isalnum() or not found[1].isascii():
                raise PatternError(f"has the unknown escape {found[0]}")
            return ord(found[1])
        if found := self._take("."):
            return ord(found[0])
        raise PatternError("leaves a bracket open")


def _repeated(body: Pattern, found: re.Match[str]) -> Repeat:
    sign, least, comma, most = found.groups()
    if sign:
        return Repeat(body, int(sign == "+"), 1 if sign == "?" else None)
    limit = int(most) if most else None if comma else int(least)
    if not int(least) <= (int(least) if limit is None else limit) <= _MAX_COUNT:
        raise PatternError(f"has the impossible count {found[0]}")
    return Repeat(body, int(least), limit)
