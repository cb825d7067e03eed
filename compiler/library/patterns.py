"""Compiles regular expressions into the automata that the VM's built-ins run.

Python's `re` will not do. It takes the first alternative that matches rather than the longest, and
gives some of RE2's syntax another meaning.
"""

from __future__ import annotations

import json

from pliant.compiler.ir.builder import Graph
from pliant.compiler.library import character_sets
from pliant.compiler.library.character_sets import Characters
from pliant.compiler.library.pattern_syntax import (
    Choice,
    OneOf,
    Parser,
    Pattern,
    PatternError,
    Position,
    Repeat,
)
from pliant.vm.patterns import ACCEPT, Step

_MAX_STEPS = 20_000


def automaton(g: Graph, text: str, for_search: bool) -> str:
    """The description of a `vm.patterns.Automaton` for a pattern in RE2's syntax."""
    parser, builder = Parser(text), _Builder()
    try:
        pattern = parser.parse()
        if for_search and parser.has_non_boundary and _may_be_empty(pattern):
            raise PatternError(r"has \B, which RE2 may find between the bytes of a character")
        start = builder.add(pattern, ACCEPT)
    except PatternError as error:
        raise g.unsupported(f"the pattern {text!r} {error}") from None
    unknown = character_sets.unassigned() if parser.needs_unicode else ()
    parts = {"steps": builder.steps, "start": start, "sets": list(builder.sets), "unknown": unknown}
    return json.dumps(parts, separators=(",", ":"))


class _Builder:
    """Thompson's construction, from the end of a pattern to its start."""

    def __init__(self) -> None:
        self.steps: list[Step] = [(None, [])]  # ACCEPT.
        self.sets: dict[Characters, int] = {}

    def add(self, pattern: Pattern, then: int) -> int:
        """The first of new steps that match `pattern` and go on to the step `then`."""
        match pattern:
            case OneOf(characters):
                return self._step(self.sets.setdefault(characters, len(self.sets)), [then])
            case Position(places):
                return self._step(places, [then])
            case Choice(sequences):
                return self._step(None, [self._sequence(items, then) for items in sequences])
            case Repeat(body, least, most):
                rest = then
                if most is None:
                    exits = [then]
                    rest = self._step(None, exits)
                    exits.append(self.add(body, rest))
                for _ in range(least, most or 0):
                    rest = self._step(None, [then, self.add(body, rest)])
                return self._sequence([body] * least, rest)

    def _sequence(self, items: list[Pattern], then: int) -> int:
        for item in reversed(items):
            then = self.add(item, then)
        return then

    def _step(self, test: int | tuple[str, ...] | None, targets: list[int]) -> int:
        if len(self.steps) >= _MAX_STEPS:
            raise PatternError(f"takes more than {_MAX_STEPS} steps")
        self.steps.append((test, targets))
        return len(self.steps) - 1


def _may_be_empty(pattern: Pattern) -> bool:
    match pattern:
        case Choice(sequences):
            return any(all(map(_may_be_empty, items)) for items in sequences)
        case Repeat(body, least):
            return least == 0 or _may_be_empty(body)
    return isinstance(pattern, Position)
