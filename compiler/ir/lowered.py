"""The nodes that fusion and lowering bring: kernels, their calls, and views that cost nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pliant.compiler.ir.graph import Node, Value
from pliant.kernels.ir.kernel import Kernel, Procedure, Stage
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.sizes import Shape, Size, Sym


@dataclass(eq=False)
class Fused(Node):
    """A `Kernel` that is still written on the graph's own values.

    `hidden` are the labels of the tensors that it computes without storing them.
    """

    axes: tuple[Sym, ...]
    stages: tuple[Stage, ...]
    hidden: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def terms(self) -> tuple[Any, ...]:
        return (self.axes, tuple(stage.terms() for stage in self.stages))


@dataclass(eq=False)
class Fence(Node):
    """Keeps fusion from reaching across `values`. It computes nothing, so it is dead code after."""

    values: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.values


@dataclass(eq=False)
class Alias(Node):
    """Its output is a view of `source`, as its layout says, and takes no memory and no time."""

    source: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.source,)


@dataclass(eq=False)
class PlacedConcat(Node):
    """A Concat that copies nothing: each of `parts` was written into its slice of the output."""

    parts: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.parts


@dataclass(eq=False)
class DeviceCopy(Node):
    """Its output is `source`, with the same strides, on the other of the host and the device."""

    source: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class ScheduledKernel:
    """A kernel with its loops arranged, and all that later passes need to know of it.

    The last `output_count` of the procedure's buffers are its outputs. `overwrites` pairs an output
    with an input that it may share storage with. `description` says where the schedule came from
    and what its steps were. `copied_bytes` is 0 unless all that the kernel does is to move data.
    """

    procedure: Procedure
    output_count: int
    description: str
    workload: str
    flops: Size = 0
    copied_bytes: Size = 0
    overwrites: tuple[tuple[Buffer, Buffer], ...] = ()
    is_empty: bool = False

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return self.procedure.buffers[: -self.output_count]

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.procedure.buffers[-self.output_count :]

    @property
    def sizes(self) -> tuple[Sym, ...]:
        return self.procedure.sizes


@dataclass(frozen=True)
class CallInfo:
    """What users see of one call of a kernel. `messages` are those of its numbered failures."""

    name: str
    messages: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(eq=False)
class Launch(Node):
    """Calls a loop function, on the device of its outputs.

    `arguments` and `argument_sizes` match the callee's inputs and sizes. The first output starts
    out equal to `updates`, and takes over its storage.
    """

    callee: Kernel | ScheduledKernel
    arguments: tuple[Value, ...]
    argument_sizes: Shape
    info: CallInfo
    updates: Value | None = None

    @property
    def kernel(self) -> Kernel:
        """The callee, until it is scheduled."""
        assert isinstance(self.callee, Kernel)
        return self.callee

    @property
    def device(self) -> int:
        return self.outputs[0].device

    def operands(self) -> tuple[Value, ...]:
        return self.arguments if self.updates is None else (self.updates, *self.arguments)

    def terms(self) -> tuple[Any, ...]:
        return (self.argument_sizes,)
