"""Describes a group of state tensors to the VM: how it starts out, and what its axes mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pliant.compiler.ir.graph import Module, Require, Value
from pliant.compiler.passes.state.updates import Update
from pliant.kernels.ir import sizes
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import walk
from pliant.vm.program.program import StateGroup, TensorInfo


@dataclass(frozen=True)
class Pair:
    """An input, the output that follows it, and how each path of a run updates it."""

    input: str
    output: str
    past: Value
    updates: tuple[Update | None, ...]
    is_history: bool


class Describer:
    """`given` are the symbols that the inputs which are no state define."""

    def __init__(self, module: Module, given: set[Size]) -> None:
        self.given = given
        conditions = tuple(n.condition for n in module.all_nodes() if isinstance(n, Require))
        self.differences = [term.tested for term in walk(conditions) if term.op is Op.EQ]

    def group(self, pairs: Sequence[Pair]) -> StateGroup:
        past, updates = pairs[0].past, pairs[0].updates
        writes = [update for update in updates if update is not None]
        next_dims = [[update.value.shape[d] for update in writes] for d in range(past.rank)]
        growing = [d for d, n in enumerate(past.shape) if any(_grows(n, m) for m in next_dims[d])]
        appended = [u.axis for u in writes if u.axis in growing]
        axis = next(iter(appended or growing), None)
        first = [
            0 if d in growing else self.first_size(n, next_dims[d])
            for d, n in enumerate(past.shape)
        ]
        batch_axes = (d for d, size in enumerate(first) if isinstance(size, Sym))
        return StateGroup(
            TensorInfo(past.dtype, tuple(map(_shown, past.shape))),
            tuple(pair.input for pair in pairs),
            tuple(pair.output for pair in pairs),
            tuple(map(_shown, first)),
            axis,
            next(batch_axes, None),
            is_history=pairs[0].is_history and (axis is not None or None in updates),
        )

    def first_size(self, size: Size, next_sizes: Sequence[Size]) -> Size:
        """What a dim that does not grow is in a new state. Its own symbol if nothing says."""
        if isinstance(size, int) or size in self.given:
            return size
        for other in (*self.equals(size), *(n for n in next_sizes if isinstance(n, int))):
            return other
        return size if all(n == size for n in next_sizes) else 0

    def equals(self, symbol: Sym) -> Iterator[Size]:
        """What the model's checks compare it with. 0 and 1 are only what broadcasts and so on."""
        for difference in self.differences:
            slope, rest = sizes.split_linear(difference, symbol) or (0, 0)
            if slope in (1, -1) and (other := -slope * rest) not in (0, 1):
                if other in self.given or (isinstance(other, int) and other > 0):
                    yield other


def _grows(old: Size, new: Size) -> bool:
    return isinstance(new, Sym) and new is not old and old in new.variables and not _broadcasts(new)


def _broadcasts(size: Sym) -> bool:
    return size.op is Op.BROADCAST


def _shown(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)
