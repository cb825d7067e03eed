"""Dataclasses that are spelled as calls: `word(positional, ..., field=value, ...)`.

The printer and the parser read the same `CallForm`, so a class's new field needs no code in either.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from pliant.kernels.ir.loops import (
    Barrier,
    BlockMicrokernelCall,
    ItemMicrokernelCall,
    MicrokernelCall,
    Prefetch,
)


@dataclass(frozen=True)
class CallForm:
    """The items of a tuple among the `positional` fields are spread out. Other fields are keywords.

    A `target` field stands between the word and the bracket. `defaults` add to the class's own.
    """

    word: str
    kind: type
    positional: tuple[str, ...] = ()
    target: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)


STATEMENT_FORMS = (
    CallForm("microkernel", MicrokernelCall),
    CallForm("block_microkernel", BlockMicrokernelCall),
    CallForm("item_microkernel", ItemMicrokernelCall),
    CallForm("prefetch", Prefetch, ("elements",)),
    CallForm("barrier", Barrier),
)


def settings(item: Any, without: Collection[str | None] = (), **defaults: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    return {
        part.name: getattr(item, part.name)
        for part in fields(item)
        if part.name not in without
        if getattr(item, part.name) != defaults.get(part.name, part.default)
    }
