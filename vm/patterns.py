"""Matches the patterns that the compiler has turned into automata, the longest match first."""

from __future__ import annotations

import functools
import json
import sys
import threading
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from pliant.kernels.base.errors import RunError
from pliant.vm.memory.raw import address_of
from pliant.vm.native import layout as at
from pliant.vm.program.dtypes import I64, Array

# What can lie on one side of a position in a text, as far as a pattern's anchors care.
EDGE, NEWLINE, WORD, OTHER = "e", "n", "w", "o"
SIDES = EDGE + NEWLINE + WORD + OTHER
_SIDE_CHANGES = [0, *b"\n\v0:A[_`a{"]
# A test, and the steps that follow if it passes. A number reads a character of that set, a list
# names pairs of sides between which the step may be taken, and None always passes.
Step: TypeAlias = tuple[int | Sequence[str] | None, list[int]]
ACCEPT = 0
_State: TypeAlias = tuple[frozenset[int], str]  # The steps that are due, and the side before them.
_MOST_STATES = 4096
_MOST_MOVES = 1 << 22


class Pieces(NamedTuple):
    """Stretches of one string, in order. `owners` numbers the texts that they come from."""

    whole: str
    starts: Array
    ends: Array
    owners: Array

    @staticmethod
    def of(texts: Sequence[str]) -> Pieces:
        """The texts, with a spare character before and after each."""
        lengths = np.fromiter(map(len, texts), I64, len(texts))
        ends = np.cumsum(lengths + 1)
        return Pieces("\0".join(["", *texts, ""]), ends - lengths, ends, np.arange(len(texts)))

    def part(self, starts: Array, ends: Array) -> Pieces:
        """The stretches given, which each lie within one of these."""
        return Pieces(self.whole, starts, ends, self.owners[np.searchsorted(self.ends, starts)])

    def texts(self) -> Iterator[str]:
        return map(self.whole.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))


class _Table:
    """A row of moves for each state, with a column for each kind of character.

    A move is 0 until it is known. Then it is 1, plus 2 if a match ends before the character, plus
    4 times the place of the next row. A search starts in the row at 0, on the character before its
    first, and is over when it comes back there.
    """

    def __init__(self, width: int) -> None:
        self.width, self.rows = width, min(max(_MOST_MOVES // width, 4), _MOST_STATES)
        self.moves = np.zeros(self.rows * width, np.int32)
        self.states: list[_State] = [(frozenset(), EDGE)]
        self._places: dict[_State, int] = {}

    def place(self, state: _State) -> int:
        if state[0] and state not in self._places:
            self.states.append(state)
            self._places[state] = (len(self.states) - 1) * self.width
        return self._places.get(state, 0)


class Automaton:
    """Matches a compiled pattern. Sets of steps become states as texts need them, so that a
    character costs one lookup. Only one thread may use it.

    A set lists the code points at which membership changes. No text may hold those in `unknown`.
    """

    def __init__(
        self, steps: list[Step], start: int, sets: list[list[int]], unknown: list[int], whole: bool
    ) -> None:
        self._steps, self._sets, self._unknown = steps, sets, unknown
        self._start, self._starts_at_edges = frozenset([start]), whole
        changes = sorted({*_SIDE_CHANGES, *unknown, *chain(*sets)} - {sys.maxunicode + 1})
        # Characters between two changes are of one kind. Kind 0 is the edge of a text.
        kinds = np.arange(1, len(changes) + 1, dtype=np.int32)
        self._kinds = np.repeat(kinds, np.diff([*changes, changes[-1] + 1]))
        self._table = _Table(len(changes) + 1)

    def matches(self, texts: Pieces, least: int) -> Pieces:
        """Those of at least `least` characters. `texts` is as `Pieces.of` gives them."""
        from pliant.vm.runtime import runtime  # The compiler reads this module too.

        codes = np.frombuffer(texts.whole.encode("utf-32-le", "surrogatepass"), "<u4")
        letters = self._kinds.take(codes, mode="clip")
        letters[0] = letters[texts.ends] = 0
        spans, cursor = np.empty((len(letters), 2), I64), np.zeros(at.SCAN_WORDS, I64)
        cursor[at.SCAN_START], cursor[at.SCAN_STOP], cursor[at.SCAN_LEAST] = 1, len(letters), least
        scan = runtime().scan
        while cursor[at.SCAN_START] < len(letters):
            if scan(*map(address_of, (cursor, self._table.moves, letters, spans))):
                kind = letters[position := cursor[at.SCAN_NEXT]]
                letter = texts.whole[position] if kind else ""
                cursor[at.SCAN_STATE] = self._learn(cursor[at.SCAN_STATE], kind, letter)
        return texts.part(*spans[: cursor[at.SCAN_FOUND]].T)

    def _learn(self, place: int, kind: int, letter: str) -> int:
        """Add a move to the table, or if that is full to a new one. Gives the place of its row."""
        table = self._table
        state = table.states[place // table.width]
        if len(table.states) == table.rows:
            table = self._table = _Table(table.width)
            place = table.place(state)
        if place:
            is_match, after = self._move(*state, letter)
        else:
            may_start = not (letter and self._starts_at_edges)
            is_match, after = False, self._start if may_start else frozenset()
        table.moves[place + kind] = 1 + 2 * is_match + 4 * table.place((after, _side(letter)))
        return place

    def _move(self, steps: frozenset[int], before: str, letter: str) -> tuple[bool, frozenset[int]]:
        """Whether a match ends before `letter`, which is "" at the end, and the steps after it."""
        if letter and bisect(self._unknown, ord(letter)) % 2:
            raise RunError(
                f"a pattern needs the properties of U+{ord(letter):04X}, which are not known",
                "compile the model with a newer Python",
            )
        pending, reached, after = list(steps), set(), set[int]()
        while pending:
            if (step := pending.pop()) not in reached:
                reached.add(step)
                test, targets = self._steps[step]
                if isinstance(test, int):
                    if letter and bisect(self._sets[test], ord(letter)) % 2:
                        after.update(targets)
                elif test is None or before + _side(letter) in test:
                    pending += targets
        return ACCEPT in reached, frozenset(after)


def _side(letter: str) -> str:
    if letter.isascii() and (letter.isalnum() or letter == "_"):
        return WORD
    return {"": EDGE, "\n": NEWLINE}.get(letter, OTHER)


@functools.lru_cache(64)
def _described(description: str, whole: bool, _thread: int) -> Automaton:
    return Automaton(**json.loads(description), whole=whole)


def full_matches(description: str, texts: Pieces) -> Array:
    """The numbers of the texts that match as a whole."""
    found = _described(description, True, threading.get_ident()).matches(texts, 0)
    owners: Array = found.owners[found.ends == texts.ends[found.owners]]
    return owners


def long_matches(description: str, texts: Pieces, least: int) -> Pieces:
    return _described(description, False, threading.get_ident()).matches(texts, least)


def between_matches(description: str, texts: Pieces, least: int) -> Pieces:
    """As in ONNX Runtime, a separator that matches no text takes a character with it."""
    found = long_matches(description, texts, 0)
    is_inside = found.starts < texts.ends[found.owners]
    afters = np.maximum(found.ends, found.starts + 1)[is_inside]
    starts = np.sort(np.concatenate([texts.starts, afters]), kind="stable")
    ends = np.sort(np.concatenate([found.starts[is_inside], texts.ends]), kind="stable")
    is_long = ends - starts >= least
    return texts.part(starts[is_long], ends[is_long])
