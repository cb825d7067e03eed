"""What fusion and lowering add to the graph IR: calls of loop functions, and places in memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pliant.compiler.ir.graph import Node, Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.kernel import Kernel, Stage
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.vm.program.bytecode import HOST

Order = tuple[int, ...]  # A tensor's dims, from the outermost in memory to the innermost.


@dataclass(eq=False)
class Fused(Node):
    """A `Kernel` that is still written on the graph's own values. It computes `hidden` too."""

    axes: tuple[Sym, ...]
    stages: tuple[Stage, ...]
    hidden: tuple[Value, ...] = ()
    notes: tuple[str, ...] = ()

    def terms(self) -> tuple[Any, ...]:
        return (self.axes, tuple(stage.terms() for stage in self.stages))


@dataclass(eq=False)
class Alias(Node):
    """Its output shares its elements with `source`, and takes no memory and no time."""

    source: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.source,)


@dataclass(eq=False)
class DeviceCopy(Node):
    """Its output is `source`, which is dense, on the other of the host and the device."""

    source: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.source,)


@dataclass(eq=False)
class Launch(Node):
    """Calls a loop function. `arguments` and `argument_sizes` match its inputs and its sizes.

    The first output takes over the storage of `updates`. Each pair in `reusable` is an output and
    an input that it may overwrite. `messages` are those of the kernel's numbered failures.
    """

    kernel: Kernel
    arguments: tuple[Value, ...]
    argument_sizes: Shape
    name: str
    messages: tuple[str, ...] = ()
    updates: Value | None = None
    reusable: tuple[tuple[Value, Value], ...] = ()
    hidden: tuple[Value, ...] = ()
    notes: tuple[str, ...] = ()
    device: int = HOST

    def operands(self) -> tuple[Value, ...]:
        return self.arguments if self.updates is None else (self.updates, *self.arguments)

    def terms(self) -> tuple[Any, ...]:
        return (self.argument_sizes,)


@dataclass(frozen=True)
class Placement:
    """A value's elements lie in the storage of `root`. Both other fields count elements."""

    root: Value
    offset: Size
    strides: Shape


@dataclass
class Layouts:
    """Where values lie. One that is in none of these tables is row-major, in storage of its own.

    `slices` gives a Concat's result, the axis and the start. `aliases` a source and an offset.
    `embedded` gives a view that shares a value's first element, and the value's own strides.
    `devices` is by root, and `host_reasons` says why a kernel's result was not made on the device.
    """

    orders: dict[Value, Order] = field(default_factory=dict)
    slices: dict[Value, tuple[Value, int, Size]] = field(default_factory=dict)
    aliases: dict[Value, tuple[Value, Size]] = field(default_factory=dict)
    embedded: dict[Value, tuple[Value, Shape]] = field(default_factory=dict)
    devices: dict[Value, int] = field(default_factory=dict)
    host_reasons: dict[Value, str] = field(default_factory=dict)

    def device(self, value: Value) -> int:
        return self.devices.get(self.root(value), HOST)

    def order(self, value: Value) -> Order:
        while value in self.slices:
            value = self.slices[value][0]
        return self.orders.get(value, tuple(range(value.rank)))

    def placement(self, value: Value) -> Placement:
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
        return Placement(root, offset, strides)

    def root(self, value: Value) -> Value:
        while (parent := self._parent(value)) is not None:
            value = parent
        return value

    def _parent(self, value: Value) -> Value | None:
        entry = self.aliases.get(value) or self.slices.get(value) or self.embedded.get(value)
        return None if entry is None else entry[0]


def strides_in_order(shape: Shape, order: Order) -> Shape:
    strides = dict(zip(order, sizes.row_major([shape[dim] for dim in order])))
    return tuple(strides[dim] for dim in range(len(shape)))
