"""The nodes by which a run writes the tensors that outlive it.

State comes in groups of tensors with one type and shape, which share a buffer. For each group,
"main" has two more params: that buffer, and an empty tensor whose other dims are those that the
group's tensors now have. Along an axis that grows, the buffer has room to spare.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pliant.compiler.ir.graph import Node, Value
from pliant.kernels.ir.sizes import Shape


@dataclass(eq=False)
class OpenState(Node):
    """Gives storage for the next value of each tensor in group `number`, at most once in a run.

    Those tensors have `dims`. If `keeps` is 1, the storage starts out with their present values.
    The run writes only from `start` to `stop` on each axis, which is what a failure must undo.
    """

    number: int
    dims: Shape
    start: Shape
    stop: Shape
    keeps: int

    def terms(self) -> tuple[Any, ...]:
        return (self.dims, self.start, self.stop, (self.keeps,))


@dataclass(eq=False)
class CloseState(Node):
    """Ends a block, and keeps the writes that made `values` from an `OpenState`'s storage."""

    values: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.values
