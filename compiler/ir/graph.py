"""The module: tensors with symbolic shapes, in blocks of nodes that run in order.

This file has the nodes of the graph, of which nearly every one is a `Compute`, an index expression.
`lowered` has those that fusion and lowering bring, and `allocations` those that manage memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any

from pliant.kernels.base.dtypes import Array, DType
from pliant.kernels.base.process import cached_property
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, const, guard, load, loads, scalar, select
from pliant.kernels.ir.loops import Body, Buffer, terms_of
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import free_variables
from pliant.vm.program.bytecode import HOST
from pliant.vm.program.program import NO_HEADER, Header, Listed, Port, StateGroup


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie: `offset` elements into the storage of `root`, if it has one,
    and else in storage of its own. `strides` count elements, and None means row-major.
    """

    strides: Shape | None = None
    root: Value | None = None
    offset: Size = 0
    device: int = HOST


class Value(Tensor):
    """A tensor that one node defines, or a constant, which none does.

    `data` is a constant's content. `elements` are those of a small integer tensor that follows from
    shapes, in row-major order: reading it costs no memory access, so it seldom needs a kernel.
    `labels` are its names in the user's model. A value does not change once a module holds it.
    """

    # While a graph is built: the float32 value that a float16 or bfloat16 one is the rounding of.
    unrounded: Value | None = None

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[Size],
        data: Array | None = None,
        elements: Shape | None = None,
        layout: Layout | None = None,
        labels: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name, dtype, shape)
        self.data = data
        self.elements = elements
        self.layout = layout or _OWN_STORAGE
        self.labels = labels

    @property
    def label(self) -> str:
        return self.labels[0] if self.labels else ""

    @property
    def root(self) -> Value:
        """The value whose storage it lies in, which may be itself."""
        return self.layout.root or self

    @property
    def device(self) -> int:
        return self.layout.device

    @cached_property
    def strides(self) -> Shape:
        return sizes.row_major(self.shape) if self.layout.strides is None else self.layout.strides

    @cached_property
    def bytes_spanned(self) -> Size:
        """From its first element to the end of its last."""
        if self.layout.strides is None or _is_dense(self.shape, self.strides):
            return self.size * self.dtype.itemsize
        last = sizes.dot((dim - 1 for dim in self.shape), self.strides)
        return sizes.choose(self.size > 0, last + 1, 0) * self.dtype.itemsize

    def with_layout(self, layout: Layout, name: str | None = None) -> Value:
        parts = self.dtype, self.shape, self.data, self.elements, layout, self.labels
        return type(self)(name or self.name, *parts)

    def __getitem__(self, indices: Size | Sequence[Size]) -> Expr:
        element = load(self, indices)
        if self.elements:
            flat = sizes.ravel(element.indices, self.shape)
            if isinstance(flat, int):  # Out of range only under a guard.
                return scalar(self.elements[flat % len(self.elements)], self.dtype)
            result = scalar(self.elements[0], self.dtype)
            for position, size in enumerate(self.elements[1:], 1):
                result = select(sizes.equal(flat, position), scalar(size, self.dtype), result)
            return result
        if self.data is not None and self.data.size and self.unrounded is None:
            picked = [i if step else 0 for i, step in zip(element.indices, self.data.strides)]
            if all(isinstance(index, int) for index in picked):
                position_in: Any = tuple(i % n for i, n in zip(picked, self.data.shape))
                return const(self.data[position_in], self.dtype)
        return element


_OWN_STORAGE = Layout()


def _is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether its elements leave no gaps, in whatever order."""
    dims = {stride: dim for dim, stride in zip(shape, strides) if dim != 1}
    covered: Size = 1
    while covered in dims:
        covered *= dims.pop(covered)
    return covered == sizes.product(shape)


@dataclass(frozen=True)
class Origin:
    """A node of the user's model."""

    name: str
    op_type: str

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r}"


@dataclass(eq=False, kw_only=True)
class Node:
    """Defines `outputs`, and the size `symbols` that are only known once it has run."""

    outputs: tuple[Value, ...] = ()
    symbols: tuple[Sym, ...] = ()
    origins: tuple[Origin, ...] = ()

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def with_blocks(self, blocks: Sequence[Block]) -> Node:
        return self

    def operands(self) -> tuple[Value, ...]:
        """The values that it takes whole."""
        return ()

    def terms(self) -> tuple[Any, ...]:
        """The sizes and expressions that it computes."""
        return ()

    def destinations(self) -> tuple[Value, ...]:
        """In destination-passing form, the operands that it writes."""
        return ()

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """Every value from outside that it reads, in its blocks too."""
        read = [*self.operands(), *(element.tensor for element in loads(self.terms()))]
        read += [value for block in self.blocks for value in block.captured]
        return tuple(
            v for v in dict.fromkeys(read) if isinstance(v, Value) and v not in self.outputs
        )

    @cached_property
    def free_symbols(self) -> frozenset[Sym]:
        shapes = tuple(value.shape for value in (*self.inputs, *self.outputs))
        inner = (block.free_symbols for block in self.blocks)
        found = free_variables((self.terms(), shapes)).union(*inner)
        return frozenset(symbol for symbol in found if not symbol.is_axis) - set(self.symbols)


@dataclass(eq=False)
class Compute(Node):
    """output[axes] = body. An axis of extent 1 is the int 0.

    `note` tells the user why a fast path was missed. It goes to the row of the node's kernel.
    """

    axes: Shape
    body: Expr
    is_reshape: bool = False
    note: str = ""

    def terms(self) -> tuple[Any, ...]:
        return (self.body,)


@dataclass(eq=False)
class Concat(Node):
    parts: tuple[Value, ...]
    axis: int

    def operands(self) -> tuple[Value, ...]:
        return self.parts


def axes_of(shape: Sequence[Size]) -> Shape:
    """Those of a `Compute` whose result has this shape."""
    return tuple(0 if n == 1 else sizes.axis(f"i{dim}", n) for dim, n in enumerate(shape))


def concat_element(node: Concat, indices: Shape) -> Expr:
    """A Concat as an index expression."""
    index, end = indices[node.axis], node.output.shape[node.axis]
    result = None
    for part in reversed(node.parts):
        start = end - part.shape[node.axis]
        element = load(part, (*indices[: node.axis], index - start, *indices[node.axis + 1 :]))
        result = element if result is None else guard(index < end, element, result)
        end = start
    assert result is not None
    return result


@dataclass(eq=False)
class Routine(Node):
    """An op written as loops. `body` runs once for each index of `axes`, in any order.

    If `updates` is given, the first output starts out equal to it. `note` is as for a `Compute`.
    """

    axes: tuple[Sym, ...]
    body: Body
    scratch: tuple[Buffer, ...] = ()
    updates: Value | None = None
    note: str = ""

    def operands(self) -> tuple[Value, ...]:
        return () if self.updates is None else (self.updates,)

    def terms(self) -> tuple[Any, ...]:
        return (self.axes, terms_of(self.body), tuple(buffer.shape for buffer in self.scratch))


@dataclass(eq=False)
class Require(Node):
    """Stops the run unless `condition` holds.

    An op that only computes sizes has no other node, so it leaves one whose condition is 1. That
    credits the op to the shape function.
    """

    condition: Size
    message: str = ""
    details: Shape = ()

    def terms(self) -> tuple[Any, ...]:
        return (self.condition, self.details)


@dataclass(eq=False)
class ReadSizes(Node):
    """Sets its symbols to the elements of `source`."""

    source: Value

    def operands(self) -> tuple[Value, ...]:
        return (self.source,)


@dataclass(eq=False)
class Branch(Node):
    """Its outputs and symbols are the results of the block that is taken.

    The params of both blocks are outer values whose storage the branch takes over.
    """

    condition: Size
    then: Block
    otherwise: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.then, self.otherwise)

    def with_blocks(self, blocks: Sequence[Block]) -> Node:
        return replace(self, then=blocks[0], otherwise=blocks[1])

    def operands(self) -> tuple[Value, ...]:
        return self.then.params

    def terms(self) -> tuple[Any, ...]:
        return (self.condition,)


@dataclass(eq=False)
class Loop(Node):
    """Feeds the body's results back to it while `condition`, on the body's symbols, holds.

    The first of those symbols counts the iterations. `trips` is their number, if it is known ahead.
    """

    initial: tuple[Value, ...]
    initial_sizes: Shape
    condition: Size
    body: Block
    trips: Size | None = None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, blocks: Sequence[Block]) -> Node:
        return replace(self, body=blocks[0])

    def operands(self) -> tuple[Value, ...]:
        return self.initial

    def terms(self) -> tuple[Any, ...]:
        outer = free_variables(self.condition) - set(self.body.symbols)
        return (self.initial_sizes, tuple(sorted(outer, key=lambda symbol: symbol.key)))


@dataclass(eq=False)
class Call(Node):
    """Calls the module's graph function of that name."""

    function: str
    arguments: tuple[Value, ...]
    argument_sizes: Shape

    def operands(self) -> tuple[Value, ...]:
        return self.arguments

    def terms(self) -> tuple[Any, ...]:
        return (self.argument_sizes,)


@dataclass(eq=False)
class External(Node):
    """Calls code that is supplied when the VM is made. Unless `pure`, it always runs, in order."""

    name: str
    arguments: tuple[Value, ...]
    pure: bool

    def operands(self) -> tuple[Value, ...]:
        return self.arguments


@dataclass(eq=False)
class Block:
    """Takes `params` and `symbols`, and gives `results` and `result_sizes`.

    The body of a `Branch` or a `Loop` may also use what is defined before that node.
    """

    params: tuple[Value, ...]
    symbols: tuple[Sym, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    result_sizes: Shape = ()

    @cached_property
    def captured(self) -> tuple[Value, ...]:
        defined = {*self.params, *(value for node in self.nodes for value in node.outputs)}
        read = [*(value for node in self.nodes for value in node.inputs), *self.results]
        return tuple(value for value in dict.fromkeys(read) if value not in defined)

    @cached_property
    def free_symbols(self) -> frozenset[Sym]:
        ends = free_variables((self.result_sizes, tuple(value.shape for value in self.results)))
        used = ends.union(*(node.free_symbols for node in self.nodes))
        return used.difference(self.symbols, *(node.symbols for node in self.nodes))

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.all_nodes()

    def transformed(self, change: Callable[[Block], Block]) -> Block:
        """Apply `change` to each block within, and then to this one."""

        def within(node: Node) -> Node:
            blocks = tuple(block.transformed(change) for block in node.blocks)
            return node if blocks == node.blocks else node.with_blocks(blocks)

        return change(self.with_nodes(map(within, self.nodes)))

    def with_nodes(self, nodes: Iterable[Node]) -> Block:
        """Itself if they are the same, which tells the verifier that a pass changed nothing."""
        new = tuple(nodes)
        return self if new == self.nodes else replace(self, nodes=new)


class Level(IntEnum):
    """How far a module has been lowered, which decides what nodes it may hold."""

    GRAPH = auto()
    FUSED = auto()
    LOWERED = auto()
    SCHEDULED = auto()
    DESTINATION_PASSING = auto()


@dataclass(eq=False)
class Module:
    """The function "main" takes the tensors of `inputs`, and gives those of `outputs`.

    Every dim of its params is an int or one of its symbols. `strings` is the table that string
    constants index. The params of `states` come last: see `state.py`.
    """

    functions: dict[str, Block]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    strings: tuple[str, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    level: Level = Level.GRAPH
    states: tuple[StateGroup, ...] = ()
    folded_inputs: tuple[Port, ...] = ()
    header: Header = NO_HEADER
    listed: tuple[Listed, ...] = ()

    def transformed(self, change: Callable[[Block], Block]) -> Module:
        functions = {name: block.transformed(change) for name, block in self.functions.items()}
        return replace(self, functions=functions)

    def rewritten(self, change: Callable[[Node], Iterable[Node]]) -> Module:
        """With the nodes that `change` gives in place of each node, at every depth."""
        return self.transformed(
            lambda block: block.with_nodes(new for node in block.nodes for new in change(node))
        )

    def values_labelled(self, names: Set[str]) -> set[Value]:
        outputs = (value for node in self.all_nodes() for value in node.outputs) if names else ()
        return {value for value in outputs if not names.isdisjoint(value.labels)}

    def all_nodes(self) -> Iterator[Node]:
        for block in self.functions.values():
            yield from block.all_nodes()
