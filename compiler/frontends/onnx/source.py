"""An ONNX model as plain data, sorted and without dead nodes. Protobuf stops here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto

from pliant.compiler.frontends.onnx.element_types import dtype_of
from pliant.compiler.frontends.onnx.files import Weights, text
from pliant.compiler.ir.graph import Origin
from pliant.kernels.base.dtypes import Array, DType
from pliant.kernels.base.errors import ModelError, UnsupportedError
from pliant.kernels.base.process import cached_property
from pliant.vm.program.program import NO_HEADER, Header, Listed

MAX_NESTING = 64  # Of subgraphs and function calls together.
Dims: TypeAlias = tuple[int | str | None, ...]


@dataclass(frozen=True)
class Declared:
    """The type that a file claims. A dim is a size, a name, or None if the file gives neither."""

    dtype: DType
    shape: Dims | None
    is_sequence: bool = False
    is_optional: bool = False
    key_dtype: DType | None = None  # Of a map, whose values have `dtype`.


@dataclass(frozen=True)
class Reference:
    """In a function, an attribute that takes the value of one of the caller's."""

    name: str


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    # Serialised subgraphs. Outside the default domain, ONNX may build an op's function from them.
    raw_graphs: dict[str, bytes] = field(default_factory=dict)

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.op_type)

    @property
    def bodies(self) -> list[Body]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The names that it uses, in its subgraphs too."""
        inner = (name for body in self.bodies for name in body.captured)
        return tuple(name for name in dict.fromkeys((*self.inputs, *inner)) if name)


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, or a function's nodes.

    `declared` has the types of the inputs, and `defaults` those of the constants that the file
    lists as inputs too. `claimed` has the shapes that it gives to others, which may be stale.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: dict[str, Array] = field(default_factory=dict)
    declared: dict[str, Declared] = field(default_factory=dict)
    defaults: dict[str, Declared] = field(default_factory=dict)
    claimed: dict[str, Dims] = field(default_factory=dict)

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The names that it reads from enclosing graphs."""
        own = {*self.inputs, *self.constants, *(name for n in self.nodes for name in n.outputs)}
        read = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return tuple(name for name in dict.fromkeys(read) if name not in own)

    @cached_property
    def last_read(self) -> dict[str, int]:
        """The position of each name's last reader. Outputs are read after all the nodes."""
        reads = {name: place for place, node in enumerate(self.nodes) for name in node.reads}
        return reads | dict.fromkeys(filter(None, self.outputs), len(self.nodes))

    def claimed_ranks(self, node: Node) -> list[int]:
        """For each of its results, or 0. Many files write any shape at all for an output."""
        claims = (
            () if name in self.outputs else self.claimed.get(name, ()) for name in node.outputs
        )
        return list(map(len, claims))

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


@dataclass(frozen=True)
class LocalFunction:
    """A function of the model. One that declares its `results` is called, and not inlined."""

    body: Body
    opsets: dict[str, int]
    defaults: dict[str, Any]
    results: tuple[Declared, ...] | None = None


@dataclass(frozen=True)
class Model:
    main: Body
    functions: dict[tuple[str, str], LocalFunction]
    opsets: dict[str, int]
    metadata: dict[str, str] = field(default_factory=dict)
    header: Header = NO_HEADER
    listed: tuple[Listed, ...] = ()


class Reader:
    """Turns protobuf messages into plain data.

    A node that no output depends on is dropped, unless `has_effect` is true of it, or of a node in
    its subgraphs or its function.
    """

    def __init__(
        self,
        weights: Weights,
        functions: Iterable[onnx.FunctionProto] = (),
        has_effect: Callable[[Node], bool] = lambda _: False,
    ) -> None:
        self._weights = weights
        self._has_effect = has_effect
        self._protos = {(_domain(f.domain), _call_name(f.name, f.overload)): f for f in functions}
        self._open: list[str] = []
        self._effects: dict[Body, bool] = {}
        self._unnamed = 0
        self.functions: dict[tuple[str, str], LocalFunction] = {}

    def graph(
        self, graph: onnx.GraphProto, is_main: bool = False, has_defaults: bool = False
    ) -> Body:
        dense = {text(tensor.name): tensor for tensor in graph.initializer}
        sparse = {text(tensor.values.name): tensor for tensor in graph.sparse_initializer}
        # Old files list their weights among the inputs.
        listed = [v for v in graph.input if text(v.name) not in dense and v.name not in sparse]
        inputs = tuple(text(value.name) for value in listed)
        outputs = tuple(text(value.name) for value in graph.output)
        nodes = self._live_nodes(graph.node, [*inputs, *dense, *sparse], outputs)
        used = {*outputs, *(name for node in nodes for name in node.reads)}
        constants = {n: self._weights.dense(t) for n, t in dense.items() if n in used}
        constants |= {n: self._weights.sparse(t) for n, t in sparse.items() if n in used}
        declared = {
            text(value.name): _declared(value.type, f"input {text(value.name)!r}")
            for value in listed
            if is_main or _is_typed(value.type)
        }
        defaults = {
            name: _declared(value.type, f"input {name!r}")
            for value in (graph.input if has_defaults else ())
            if (name := text(value.name)) not in declared and _is_typed(value.type)
        }
        claimed = {
            text(value.name): _dims(value.type.tensor_type)
            for value in (*graph.value_info, *graph.output)
            if value.type.tensor_type.HasField("shape")
        }
        return Body(inputs, outputs, nodes, constants, declared, defaults, claimed)

    def function(self, proto: onnx.FunctionProto) -> LocalFunction:
        inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
        body = Body(inputs, outputs, self._live_nodes(proto.node, inputs, outputs))
        defaults = {text(a.name): self.attribute(a) for a in proto.attribute_proto}
        return LocalFunction(body, opsets_of(proto), defaults)

    def attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return Reference(text(attribute.ref_attr_name))
        what = f"attribute {text(attribute.name)!r}"
        if attribute.type == AttributeProto.UNDEFINED:
            raise ModelError(f"{what} has no type")
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS):
            return value  # A forest has millions of them.
        if attribute.type == AttributeProto.STRINGS:
            return list(map(text, value))
        if isinstance(value, list):
            return [self._converted(item, what) for item in value]
        return self._converted(value, what)

    def _converted(self, value: object, what: str) -> Any:
        match value:
            case bytes():
                return text(value)
            case onnx.TensorProto():
                return self._weights.dense(value)
            case onnx.SparseTensorProto():
                return self._weights.sparse(value)
            case onnx.TypeProto():
                return _declared(value, what)
            case onnx.GraphProto():
                return self._nested("", lambda: self.graph(value))
        return value

    def _nested(self, name: str, read: Callable[[], Any]) -> Any:
        if name and name in self._open:
            raise ModelError(f"function {name!r} calls itself, which ONNX does not allow")
        if len(self._open) >= MAX_NESTING:
            raise too_deep()
        self._open.append(name)
        result = read()
        self._open.pop()
        return result

    def _node(self, proto: onnx.NodeProto) -> Node:
        op_type, name = _call_name(proto.op_type, proto.overload), text(proto.name)
        if not name:
            name = f"{op_type}#{self._unnamed}"
            self._unnamed += 1
        key = (_domain(proto.domain), op_type)
        if key in self._protos and key not in self.functions:
            self.functions[key] = self._nested(
                ".".join(filter(None, key)), lambda: self.function(self._protos[key])
            )
        try:
            attributes = {text(a.name): self.attribute(a) for a in proto.attribute}
        except ModelError as error:
            if any(a.type == AttributeProto.GRAPH for a in proto.attribute):
                raise
            raise type(error)(f"{Origin(name, op_type)}: {error.message}", error.hint) from None
        inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
        graphs = (a for a in proto.attribute if key[0] and a.type == AttributeProto.GRAPH)
        raw_graphs = {text(a.name): a.g.SerializeToString() for a in graphs}
        return Node(name, op_type, key[0], inputs, outputs, attributes, raw_graphs)

    def _live_nodes(
        self, protos: Iterable[onnx.NodeProto], given: Sequence[str], outputs: Sequence[str]
    ) -> tuple[Node, ...]:
        wanted, live = set(filter(None, outputs)), []
        for node in reversed(_topological_order([self._node(proto) for proto in protos], given)):
            if not wanted.isdisjoint(node.outputs) or self._must_run(node):
                live.append(node)
                wanted.update(node.reads)
        return tuple(reversed(live))

    def _must_run(self, node: Node) -> bool:
        called = self.functions.get((node.domain, node.op_type))
        bodies = [*node.bodies, *([called.body] if called else [])]
        for body in bodies:
            if body not in self._effects:
                self._effects[body] = any(map(self._must_run, body.nodes))
        return self._has_effect(node) or any(self._effects[body] for body in bodies)


def too_deep() -> UnsupportedError:
    return UnsupportedError(f"subgraphs and functions are nested more than {MAX_NESTING} deep")


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def header_of(model: onnx.ModelProto) -> Header:
    return Header(
        producer_name=text(model.producer_name),
        graph_name=text(model.graph.name),
        graph_description=text(model.graph.doc_string),
        domain=text(model.domain),
        description=text(model.doc_string),
        version=model.model_version if model.HasField("model_version") else None,
    )


def listed_in(graph: onnx.GraphProto, main: Body) -> tuple[Listed, ...]:
    """An input that is an output too is listed once, as the input."""
    wanted = {*main.inputs, *main.defaults, *main.outputs}
    listed: dict[str, Listed] = {}
    for value in (*graph.input, *graph.output):
        if (name := text(value.name)) in wanted and name not in listed:
            is_optional = value.type.HasField("optional_type")
            tensor = (value.type.optional_type.elem_type if is_optional else value.type).tensor_type
            shape = tuple("" if dim is None else dim for dim in _dims(tensor))
            denotations = tuple(text(dim.denotation) for dim in tensor.shape.dim)
            listed[name] = Listed(
                name, shape if tensor.HasField("shape") else None, denotations * any(denotations)
            )
    return tuple(listed.values())


def _topological_order(nodes: Sequence[Node], given: Sequence[str]) -> list[Node]:
    """Each node after those that it reads, and otherwise in the file's order."""
    producers: dict[str, Node] = {}
    taken = set(given)
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in producers or name in taken:
                raise ModelError(f"{node.origin}: its output {name!r} is already defined")
            producers[name] = node
    placed: dict[Node, None] = {}
    visiting: set[Node] = set()
    stack = [(node, False) for node in reversed(nodes)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            placed[node] = None
        elif node not in placed:
            if node in visiting:
                raise ModelError(f"the graph has a cycle: {node.origin} depends on its own output")
            visiting.add(node)
            stack.append((node, True))
            sources = (producers[name] for name in reversed(node.reads) if name in producers)
            stack += [(source, False) for source in sources]
    return list(placed)


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def _call_name(name: str, overload: str) -> str:
    return f"{text(name)}:{text(overload)}" if overload else text(name)


def _is_typed(proto: onnx.TypeProto) -> bool:
    return bool(proto.tensor_type.elem_type)


def _declared(proto: onnx.TypeProto, what: str) -> Declared:
    if is_optional := proto.HasField("optional_type"):
        proto = proto.optional_type.elem_type
    if is_sequence := proto.HasField("sequence_type"):
        proto = proto.sequence_type.elem_type
    if (form := proto.WhichOneof("value")) is None:
        raise ModelError(f"{what} has no type")
    if form == "map_type" and not (is_optional or is_sequence):
        values = _declared(proto.map_type.value_type, what)
        if values == Declared(values.dtype, values.shape):
            return Declared(
                values.dtype, (None,), key_dtype=dtype_of(proto.map_type.key_type, what)
            )
    if form != "tensor_type":
        raise UnsupportedError(
            f"{what} holds a {form.removesuffix('_type')}, which is not supported"
        )
    tensor = proto.tensor_type
    shape = _dims(tensor) if tensor.HasField("shape") else None
    return Declared(dtype_of(tensor.elem_type, what), shape, is_sequence, is_optional)


def _dims(tensor: onnx.TypeProto.Tensor) -> Dims:
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else text(dim.dim_param) or None
        for dim in tensor.shape.dim
    )
