"""The nodes of destination-passing form, in which memory is allocated before a kernel fills it.

Each is one instruction of the bytecode. A size that a node takes is an int, a symbol, or a result
of a `ShapeCall` before it. Branches, loops and calls stay as they were, and each value that one of
them gives owns its storage.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from pliant.compiler.ir.graph import Node, ReadSizes, Require, Value
from pliant.compiler.ir.lowered import CallInfo, ScheduledKernel
from pliant.kernels.ir.sizes import Shape, Size, Sym


@dataclass(eq=False)
class Allocation(Node):
    """Its output is storage, a vector of bytes. `note` says in the model's terms what it is for.

    Storage `is_shared` if the memory plan has made it, to hold other storage.
    """

    note: str
    is_shared: bool = field(default=False, kw_only=True)

    def terms(self) -> tuple[Any, ...]:
        return (self.output.shape,)


@dataclass(eq=False)
class AllocStorage(Allocation):
    """New storage, which a `Kill` frees unless it is handed on."""


@dataclass(eq=False)
class AllocOutput(Allocation):
    """The array of shape `dims` that the caller gets as the model's output tensor `number`."""

    number: int
    dims: Shape

    def terms(self) -> tuple[Any, ...]:
        return (self.dims,)


@dataclass(eq=False)
class AllocState(Allocation):
    """An `OpenState`, for a buffer of shape `room` after its first dim. The VM owns it."""

    number: int
    room: Shape
    dims: Shape
    start: Shape
    stop: Shape
    keeps: int

    def terms(self) -> tuple[Any, ...]:
        return (self.room, self.dims, self.start, self.stop, (self.keeps,))


@dataclass(eq=False)
class Suballocate(Allocation):
    """Storage that the memory plan has put `offset` bytes into `base`, and that dies with that."""

    base: Value
    offset: Size

    def operands(self) -> tuple[Value, ...]:
        return (self.base,)

    def terms(self) -> tuple[Any, ...]:
        return ((self.offset,),)


@dataclass(eq=False)
class AllocTensor(Node):
    """A tensor that starts `offset` bytes into `base`, which is storage or another tensor."""

    base: Value
    offset: Size = 0

    def operands(self) -> tuple[Value, ...]:
        return (self.base,)

    def terms(self) -> tuple[Any, ...]:
        return ((self.offset,),)


@dataclass(eq=False)
class Kill(Node):
    """Frees the storage that `owner` owns."""

    owner: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.owner,)


@dataclass(frozen=True)
class Limit:
    """A check that storage of `size` bytes could exist. `note` is the allocation's."""

    # No address space is larger, and sums of such sizes cannot overflow.
    MOST_BYTES: ClassVar[int] = 1 << 48
    size: Size
    note: str


@dataclass(eq=False)
class ShapeCall(Node):
    """Calls a region's shape function, which does `reads`, makes `checks`, and gives `results`.

    Its symbols are those of `reads`. `arguments` are the sizes that it starts from.
    """

    reads: tuple[ReadSizes, ...]
    checks: tuple[Require, ...]
    limits: tuple[Limit, ...]
    arguments: tuple[Sym, ...]
    results: tuple[Sym, ...]

    def operands(self) -> tuple[Value, ...]:
        return tuple(read.source for read in self.reads)

    def terms(self) -> tuple[Any, ...]:
        return (self.arguments,)


@dataclass(eq=False)
class InvokeOp(Node):
    """Calls a kernel, which reads `arguments` and fills `results`. It may use `scratch` freely.

    With `updates`, it reads its first result too. On a device, `groups` counts its work-groups.
    """

    callee: ScheduledKernel
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    argument_sizes: Shape
    info: CallInfo
    scratch: Value | None = None
    groups: Size | None = None
    updates: bool = False

    def operands(self) -> tuple[Value, ...]:
        return (*self.arguments, *self.results, *([self.scratch] if self.scratch else []))

    def destinations(self) -> tuple[Value, ...]:
        return self.results

    def terms(self) -> tuple[Any, ...]:
        return (self.argument_sizes, () if self.groups is None else (self.groups,))


@dataclass(eq=False)
class InvokeExternal(Node):
    """An `External`, which fills `results`. It is also given every dim of every tensor."""

    name: str
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    pure: bool

    def operands(self) -> tuple[Value, ...]:
        return (*self.arguments, *self.results)

    def destinations(self) -> tuple[Value, ...]:
        return self.results

    def terms(self) -> tuple[Any, ...]:
        return tuple(value.shape for value in self.operands())


@dataclass(eq=False)
class CopyTensor(Node):
    """A `DeviceCopy`, which fills `destination`."""

    source: Value
    destination: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.source, self.destination)

    def destinations(self) -> tuple[Value, ...]:
        return (self.destination,)

    def terms(self) -> tuple[Any, ...]:
        return ((self.destination.bytes_spanned,),)


def size_operands(node: Node) -> list[Size]:
    """The sizes that a node of this form takes, in the order of its instruction's operands."""
    parts = () if isinstance(node, Require) else node.terms()
    return [size for part in parts for size in (part if isinstance(part, tuple) else (part,))]
