"""Scheduled loops as text for people. Each long formula gets a name where it is first needed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import holds
from pliant.kernels.ir.loops import (
    Body,
    For,
    If,
    Statement,
    While,
    format_body,
    map_terms,
    terms_of,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import Term, rewrite, walk

_LONGEST_INLINE = 10
_LONGEST_READ = 200  # A chain of indices that are read from memory would double at each link.


def readable(body: Body) -> str:
    numbers = itertools.count(1)

    def lines(body: Body, indent: str, outer: dict[Term, Size]) -> Iterator[str]:
        names = dict(outer)

        def short(root: Any) -> Any:
            return rewrite(root, enter=_is_compound, replacements=names, simplifies=False)

        for statement in body:
            if isinstance(statement, If) and statement.condition is holds(1):
                yield from lines(statement.body, indent, names)
                continue
            head = (_without_bodies(statement),)
            terms = list(walk(terms_of(head), lambda t: _is_compound(t) and t not in names))
            summed = {axis for t in terms if t.op is Op.REDUCE for axis in t.axes}
            for term in terms:
                is_atom = isinstance(term, Sym) and term.op is not Op.SUM
                text = str(short(term)) if is_atom and term.variables.isdisjoint(summed) else ""
                if len(text) > (_LONGEST_READ if term.reads_memory else _LONGEST_INLINE):
                    names[term] = sizes.symbol(f"n{next(numbers)}", signed=True)
                    yield f"{indent}{names[term]} = {text}"
            yield from format_body(map_terms(head, short), indent)
            for term in (term for term in terms if term.reads_memory):  # Memory may change.
                names.pop(term, None)
            yield from lines(getattr(statement, "body", ()), indent + "  ", names)
            if isinstance(statement, If) and statement.otherwise:
                yield f"{indent}else:"
                yield from lines(statement.otherwise, indent + "  ", names)

    return "\n".join(_without_unused_names(list(lines(body, "", {}))))


def _without_unused_names(lines: list[str]) -> list[str]:
    """Drops definitions that nothing uses, since a statement's text leaves some fields out."""
    kept, used = [], set()
    for line in reversed(lines):
        defined = re.match(r" *(n\d+) = ", line)
        if not defined or defined[1] in used:
            kept.append(line)
            used.update(re.findall(r"\bn\d+\b", line))
    return kept[::-1]


def _is_compound(term: Term) -> bool:
    return term.op is not Op.VAR


def _without_bodies(statement: Statement) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, ())
    return replace(statement, body=()) if isinstance(statement, For | While) else statement
