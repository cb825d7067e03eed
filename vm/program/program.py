"""Everything that a compiled model consists of, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TypeAlias

from pliant.kernels.base.record import Record
from pliant.kernels.base.system import HOST_SYSTEM, SYSTEMS, System
from pliant.kernels.base.target import Cpu
from pliant.vm.program.bytecode import HOST, Function
from pliant.vm.program.dtypes import STRING, Array, DType, dtype_name

# A sum of terms. Each is a coefficient, then the positions of the arguments that multiply it.
Polynomial: TypeAlias = tuple[tuple[int, ...], ...]


class TensorInfo(Record):
    """One tensor that crosses the model's border. Input dims of one name must be equal."""

    dtype: DType
    shape: tuple[int | str, ...]


def shape_text(shape: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


class Port(Record):
    """An input or output as the user sees it, and the tensors that carry it.

    kind "tensor":   one tensor.
    kind "sequence": a list. Its items' elements end to end (rank 1), then an int64 [items, R + 1]
                     table with a row for each: its rank, then its dims padded with 1 on the right.
    kind "unranked": an array whose rank depends on the run, carried as a sequence of one item.
    kind "map":      a dict. Its values, then its keys, each of rank 1. An input's are in key order.
    kind "maps":     a list of dicts with the same keys. A row of values for each, then the keys.
    If `optional`, a bool scalar comes first. When that is false the value is None, and the other
    tensors hold nothing of meaning: as inputs they are zeros, with 0 for every dynamic dim.
    """

    name: str
    tensors: tuple[TensorInfo, ...]
    kind: str = "tensor"
    optional: bool = False
    # For an integer input that indexes a table: the smallest such table's length.
    index_limit: int | None = None
    # The shape to show, where the file has one name for dims that differ, or the rank varies.
    declared: tuple[int | str, ...] | None = None
    has_default: bool = False  # An optional input that replaces an initializer.

    @property
    def dtype(self) -> DType:
        return self.tensors[self.optional].dtype

    @property
    def shape(self) -> tuple[int | str, ...] | None:
        """None for a sequence or a map. An output whose rank varies shows the highest."""
        if self.declared is None and self.kind == "tensor":
            return self.tensors[self.optional].shape
        return self.declared

    def shown(self, tensor: TensorInfo) -> tuple[int | str, ...]:
        """The shape of one of its tensors, in the names that users see."""
        is_content = self.kind == "tensor" and tensor is self.tensors[-1]
        return self.declared if is_content and self.declared else tensor.shape

    @property
    def is_plain(self) -> bool:
        """Whether the user's array is the very tensor that the kernels see."""
        return self.kind == "tensor" and not self.optional and self.dtype != STRING

    @property
    def type_text(self) -> str:
        element, keys = dtype_name(self.dtype), dtype_name(self.tensors[-1].dtype)
        text = {
            "tensor": element + shape_text(self.shape or ()),
            "unranked": f"{element}[...]",
            "sequence": f"sequence of {element}",
            "map": f"map from {keys} to {element}",
            "maps": f"sequence of maps from {keys} to {element}",
        }[self.kind]
        return f"optional {text}" if self.optional else text


def inputs_text(ports: Sequence[Port]) -> str:
    """For messages, which both hosts word alike."""
    return ", ".join(f"{port.name!r} ({port.type_text})" for port in ports) or "no inputs"


class Listed(Record):
    """An input or output as its ONNX file lists it. A dim with no size and no name is ""."""

    name: str
    shape: tuple[int | str, ...] | None = None
    denotations: tuple[str, ...] = ()  # One for each dim, if any dim has one.


class Header(Record):
    """What an ONNX file says about itself."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int | None = None


NO_HEADER = Header()


class StateGroup(Record):
    """Tensors of one type and shape that outlive a run, side by side in one buffer.

    Each was one of the model's `inputs`, and its next value one of its `outputs`. `first` is their
    shape in a new state, where a name is a dim of the inputs, or else is for the user to give.
    They grow along `axis`. If they are only a history, then they can be cut back along that.
    """

    tensor: TensorInfo
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    first: tuple[int | str, ...]
    axis: int | None = None
    batch_axis: int | None = None
    is_history: bool = False
    device: int = HOST

    @property
    def words(self) -> int:
        """How many the entry function takes for it."""
        return 2 * (2 + len(self.tensor.shape))


class Argument(Record):
    """One argument of a packed function.

    `role` is "input", "output", "inout", "scratch" or "size". `name` is the ONNX name of the tensor
    where it has one, and `text` its type with symbolic dims, or a size's formula. `strides` count
    elements, and are None for packed weights, which have no view in the model's terms.
    """

    role: str
    name: str
    text: str
    dtype: DType
    shape: tuple[Polynomial, ...] = ()
    strides: tuple[Polynomial, ...] | None = None


class PackedFunction(Record):
    """A row of the table that `invoke_op` indexes. Rows with equal code share a `symbol`."""

    index: int
    name: str
    kind: str  # "kernel", "shape_func" or "external"
    device: str  # "cpu" or "opencl"
    num_args: int  # As the device counts them, with scalars and results.
    op_types: tuple[str, ...]
    nodes: tuple[str, ...]
    shape_func: int | None
    schedule: str
    symbol: str  # For an external, the name under which the user supplies it.
    arguments: tuple[Argument, ...]
    results: tuple[str, ...] = ()  # The formulas of the sizes that it returns.
    size_steps: tuple[int, ...] = ()  # The same and its checks, as `size_steps` evaluates them.
    checks: tuple[str, ...] = ()  # Status n means checks[n - 1], with `{0}`... for the details.
    flops: Polynomial = ()
    copied_bytes: Polynomial = ()  # Not empty if all that it does is to move data.
    notes: tuple[str, ...] = ()  # Why a copy stayed, a fast path was missed, or it is on the host.
    workload: str = ""  # A kernel's key in tuning databases.

    @property
    def description(self) -> str:
        """What it stands for in the user's model."""
        return f"node {', '.join(map(repr, self.nodes))}" if self.nodes else self.name

    @property
    def title(self) -> str:
        """What messages call it."""
        name = f"external function {self.symbol!r}" if self.kind == "external" else self.name
        return f"{name} (for {self.description})"


class Constant(Record):
    """`data` is contiguous and aligned. Strings are int64 indices into `Program.strings`.

    With a `packer`, the data is another level's. That symbol is a packed function, which takes it
    and fills `packed_bytes` with what this level's kernels read.
    """

    name: str
    data: Array
    device: int = HOST
    packer: str = ""
    packed_bytes: int = 0


class KernelInfo(Record):
    group_size: int
    local_bytes: int
    can_fail: bool


class DeviceCode(Record):
    """OpenCL C, and what a launch must know of each symbol in it. `choice` names the device."""

    choice: str
    source: str
    kernels: dict[str, KernelInfo]
    uses_float64: bool


class Program(Record):
    """`functions[0]` is the entry. For each input tensor in turn it takes the address, then every
    dim. It returns nothing: it fills each output tensor, numbered across all the ports, exactly
    once through `alloc_output`. For each of `states` it then takes the buffer's address and dims,
    two zeros, and the dims of its tensors.
    """

    target: str
    cpu: Cpu
    triple: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    functions: tuple[Function, ...]
    packed_functions: tuple[PackedFunction, ...]
    constants: tuple[Constant, ...]
    objects: tuple[bytes, ...]
    strings: tuple[str, ...] = ()
    # For tensors of the model that no kernel stores: ONNX name -> the row that computes it.
    fused_away: dict[str, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    quantize: str = ""  # What the compiler was asked to round the weights to, if anything.
    last: tuple[str, ...] = ()  # The outputs that have only their last position.
    states: tuple[StateGroup, ...] = ()
    folded_inputs: tuple[Port, ...] = ()  # Initializers that `overridable` would have left open.
    header: Header = NO_HEADER
    listed: tuple[Listed, ...] = ()
    opencl: DeviceCode | None = None
    listings: bytes = field(default=b"", repr=False)  # See `listings.py`.
    # The same model for other targets. The first of them all that a machine can run is used.
    fallbacks: tuple[Program, ...] = field(default=(), repr=False)

    @property
    def levels(self) -> tuple[Program, ...]:
        return self, *self.fallbacks

    @property
    def largest_frame(self) -> int:
        return max(function.registers for function in self.functions)

    @property
    def most_arguments(self) -> int:
        code = (instruction for function in self.functions for instruction in function.code)
        return max(len(each.operands) + len(each.results) for each in code)

    @property
    def system(self) -> System:
        return next((s for s in SYSTEMS.values() if self.triple.endswith(s.triple)), HOST_SYSTEM)

    @property
    def full_target(self) -> str:
        """The name that gives this code on any machine."""
        level = f"cpu:{self.cpu.level}-{self.system.name}"
        return self.target if self.opencl else level
