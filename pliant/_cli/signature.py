"""A model's inputs and outputs, in a few lines even if it has sixty for its cache."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import pliant
from pliant._cli.text import fields
from pliant.vm.program.program import Port

_MOST_ALIKE = 3


def print_signature(executable: pliant.Executable) -> None:
    groups = executable._program.states
    held = [Port(name, (group.tensor,)) for group in groups for name in group.inputs]
    sides = ("input", executable.inputs), ("output", executable.outputs), ("state", held)
    fields((side, line) for side, ports in sides for line in _lines(ports))


def _lines(ports: Sequence[Port]) -> Iterator[str]:
    """Ports that differ only by a number in their names share a line."""
    families: dict[tuple[str, str], list[Port]] = {}
    for port in ports:
        families.setdefault((re.sub(r"\d+", "0", port.name), port.type_text), []).append(port)
    for (_, type_text), family in families.items():
        if len(family) > _MOST_ALIKE:
            yield f"{family[0].name} to {family[-1].name} ({len(family)} alike): {type_text}"
        else:
            yield from (f"{port.name}: {type_text}" for port in family)
