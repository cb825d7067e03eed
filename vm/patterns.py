"""Matches the patterns that the compiler has turned into automata, the longest match first."""

from __future__ import annotations

import functools
import json
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from pliant.kernels.base.errors import RunError

# What can lie on one side of a position in a text, as far as a pattern's anchors care.
EDGE, NEWLINE, WORD, OTHER = "e", "n", "w", "o"
SIDES = EDGE + NEWLINE + WORD + OTHER
# A test, and the steps that follow if it passes. A number reads a character of that set, a list
# names pairs of sides between which the step may be taken, and None always passes.
Step: TypeAlias = tuple[int | Sequence[str] | None, list[int]]
ACCEPT = 0
_MAX_MOVES = 100_000


class Automaton:
    """Matches a compiled pattern. Sets of steps become states as texts need them, so that a
    character costs one lookup.

    A set lists the code points at which membership changes. No text may hold those in `unknown`.
    """

    def __init__(
        self, steps: list[Step], start: int, sets: list[list[int]], unknown: list[int]
    ) -> None:
        self._steps, self._sets, self._unknown = steps, sets, unknown
        self._start = frozenset([start])
        self._forget()

    def longest(self, text: str, start: int) -> int:
        """Where the longest match from `start` ends, or -1."""
        state, end = self._first[text[start - 1] if start else ""], -1
        for at in range(start, len(text) + 1):
            is_match, state = state[text[at : at + 1]]
            end = at if is_match else end
            if state is None:
                break
        return end

    def _forget(self) -> None:
        self._moves = 0
        self._states = _Memo(lambda key: _Memo(functools.partial(self._move, *key)))
        self._first = _Memo(lambda before: self._states[self._start, _side(before)])

    def _move(self, steps: frozenset[int], before: str, letter: str) -> tuple[bool, object]:
        """Whether a match ends before `letter`, which is "" at the end, and the state after it."""
        if letter and bisect(self._unknown, ord(letter)) % 2:
            raise RunError(
                f"a pattern needs the properties of U+{ord(letter):04X}, which are not known",
                "compile the model with a newer Python",
            )
        self._moves += 1
        if self._moves > _MAX_MOVES:
            self._forget()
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
        return ACCEPT in reached, self._states[frozenset(after), _side(letter)] if after else None


class _Memo(dict[Any, Any]):
    def __init__(self, compute: Callable[[Any], object]) -> None:
        self._compute = compute

    def __missing__(self, key: object) -> Any:
        return self.setdefault(key, self._compute(key))


def _side(letter: str) -> str:
    if letter.isascii() and (letter.isalnum() or letter == "_"):
        return WORD
    return {"": EDGE, "\n": NEWLINE}.get(letter, OTHER)


@functools.lru_cache(64)
def described(description: str) -> Automaton:
    return Automaton(**json.loads(description))


def long_matches(automaton: Automaton, text: str, least: int) -> Iterator[str]:
    at = 0
    while at < len(text):
        end = automaton.longest(text, at)
        if end - at >= least:
            yield text[at:end]
            at = end
        else:
            at += 1


def between_matches(automaton: Automaton, text: str, least: int) -> Iterator[str]:
    """As in ONNX Runtime, a separator that matches no text takes a character with it."""
    start = at = 0
    while at <= len(text):
        end = automaton.longest(text, at)
        if (end >= 0 or at == len(text)) and at - start >= least:
            yield text[start:at]
        at = max(end, at + 1)
        start = at if end >= 0 else start
