"""A form is a template for a kernel's code: outer axes, and the body that runs at each index.

A schedule rearranges the outer axes. It reaches into the body only through the tile sizes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from pliant.kernels.ir.kernel import Pack
from pliant.kernels.ir.loops import BodyBuilder, Buffer
from pliant.kernels.ir.sizes import Size, Sym

Index: TypeAlias = Mapping[Sym, Size]  # A value for each axis.


class Form:
    """The iterations of `axes` are independent. `cost` is about how many operations one takes.

    `notes` tell the user why a fast path was missed.
    """

    axes: tuple[Sym, ...]
    cost: Size
    notes: tuple[str, ...] = ()

    def emit(self, code: BodyBuilder, index: Index) -> None:
        raise NotImplementedError

    def packs(self) -> dict[Buffer, Pack]:
        """The buffers of packed weights that the body reads, and how to fill each."""
        return {}

    def formats(self) -> tuple[str, ...]:
        """In words, what each of those holds, if the weights are quantised."""
        return ()
