"""Where the fuser has decided so far that values lie. When it is done, each gets a `Layout`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from pliant.compiler.ir.graph import Layout, Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Shape, Size

# A tensor's dims, from the outermost in memory to the innermost. NHWC is (0, 2, 3, 1).
Order: TypeAlias = tuple[int, ...]


@dataclass
class Placements:
    """A value that is in none of these tables is row-major, in storage of its own.

    They are relative, since a value's parent may itself be moved into a Concat later.
    """

    orders: dict[Value, Order] = field(default_factory=dict)
    # A Concat's result, the axis, and where on it the value starts.
    slices: dict[Value, tuple[Value, int, Size]] = field(default_factory=dict)
    # The value that it views, and the offset in that.
    aliases: dict[Value, tuple[Value, Size]] = field(default_factory=dict)
    # A view that has the same first element, and the value's own strides.
    embedded: dict[Value, tuple[Value, Shape]] = field(default_factory=dict)

    def order(self, value: Value) -> Order:
        while value in self.slices:
            value = self.slices[value][0]
        return self.orders.get(value, tuple(range(value.rank)))

    def strides(self, value: Value) -> Shape:
        return self._resolved(value)[2]

    def root(self, value: Value) -> Value:
        while (parent := self._parent(value)) is not None:
            value = parent
        return value

    def laid_out(self) -> dict[Value, Value]:
        """For each value that is not row-major and on its own, one with its layout."""
        new: dict[Value, Value] = {}
        placed = [*self.orders, *self.slices, *self.aliases, *self.embedded]
        for value in sorted(dict.fromkeys(placed), key=lambda value: self.root(value) is not value):
            root, offset, strides = self._resolved(value)
            layout = Layout(
                None if strides == sizes.row_major(value.shape) else strides,
                None if root is value else new.get(root, root),
                offset,
            )
            if layout != Layout():
                new[value] = value.with_layout(layout)
        return new

    def _resolved(self, value: Value) -> tuple[Value, Size, Shape]:
        """Its root, its offset there, and its strides."""
        chain = [value]
        while (parent := self._parent(chain[-1])) is not None:
            chain.append(parent)
        root = chain.pop()
        offset: Size = 0
        strides = strides_in_order(root.shape, self.order(root))
        for inner in reversed(chain):
            if inner in self.slices:
                _, axis, start = self.slices[inner]
                offset = offset + start * strides[axis]
            elif inner in self.aliases:
                offset, strides = offset + self.aliases[inner][1], sizes.row_major(inner.shape)
            else:
                strides = self.embedded[inner][1]
        return root, offset, strides

    def _parent(self, value: Value) -> Value | None:
        entry = self.aliases.get(value) or self.slices.get(value) or self.embedded.get(value)
        return None if entry is None else entry[0]


def strides_in_order(shape: Shape, order: Order) -> Shape:
    strides = dict(zip(order, sizes.row_major([shape[dim] for dim in order])))
    return tuple(strides[dim] for dim in range(len(shape)))
