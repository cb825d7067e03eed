"""What ONNX says of each op: the inputs and attributes that it takes, and its function body."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError

from pliant.compiler.frontends.onnx import contrib
from pliant.compiler.frontends.onnx.files import Weights
from pliant.compiler.frontends.onnx.ops.registry import NEWEST_OPSETS
from pliant.compiler.frontends.onnx.source import Body, Declared, LocalFunction, Node, Reader
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Map, describe, kind_of
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import DType

_ATTRIBUTE_TYPES: dict[str, Any] = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "TENSOR": np.ndarray,
    "SPARSE_TENSOR": np.ndarray,
    "GRAPH": Body,
    "TYPE_PROTO": Declared,
}
# These schemas give the inputs after the first, which are counts, the float type of the data.
_WITH_FLOAT_COUNTS = (("Split", 1), ("Tile", 1))


class Schema:
    """Caches the properties of an `OpSchema`, which are copied out of C++ at each access."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self.since: int = schema.since_version
        self._inputs = [(p.name, p.type_str, p.option, p.is_homogeneous) for p in schema.inputs]
        self._input_counts = range(schema.min_input, schema.max_input + 1)
        self._output_counts = range(schema.min_output, schema.max_output + 1)
        self._allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        if (schema.name, self.since) in _WITH_FLOAT_COUNTS:
            self._allowed["count"] = [*self._allowed["T"], "tensor(int32)", "tensor(int64)"]
            self._inputs[1:] = [(name, "count", how, False) for name, _, how, _ in self._inputs[1:]]
        attributes = schema.attributes.items()
        self.attribute_types: dict[str, str] = {name: a.type.name for name, a in attributes}
        self._required = [name for name, a in attributes if a.required]
        reader = Reader(Weights(None))
        self.defaults = {
            name: reader.attribute(a.default_value)
            for name, a in attributes
            if a.default_value.type
        }
        self.has_function: bool = schema.has_function or schema.has_context_dependent_function

    def check(self, g: Graph, node: Node, inputs: Sequence[Item | None], types: bool) -> None:
        """Check a node's inputs, outputs and attributes.

        `types` is false in ONNX's own function bodies, which use ops on types that their schemas
        do not list.
        """
        # A required input whose name is "" counts as listed, and is then reported as missing.
        listed = max(len(inputs), min(len(node.inputs), self._input_counts.start))
        inputs = [*inputs, *[None] * (listed - len(inputs))]
        for noun, count, counts in (
            ("input", listed, self._input_counts),
            ("output", len(node.outputs), self._output_counts),
        ):
            if count not in counts:
                bound = f"at least {counts[0]}" if count < counts[0] else f"at most {counts[-1]}"
                raise g.error(f"it has {count} {noun}{'s' * (count != 1)}, but takes {bound}")
        for name in self._required:
            if name not in node.attributes:
                raise g.error(f"the attribute {name!r} is missing")
        for name, value in node.attributes.items():
            if name in self.attribute_types:
                check_attribute(g, name, value, self.attribute_types[name])
        self._check_inputs(g, inputs, types)

    def type_in_other_versions(self, attribute: str) -> str | None:
        domain, op_type = self._schema.domain, self._schema.name
        version = find(domain, op_type, NEWEST_OPSETS.get(domain, self.since))
        while version and attribute not in version.attribute_types:
            version = find(domain, op_type, version.since - 1)
        return version.attribute_types[attribute] if version else None

    def _check_inputs(self, g: Graph, inputs: Sequence[Item | None], types: bool) -> None:
        bound: dict[str, tuple[str, Item]] = {}
        for position, item in enumerate(inputs):
            name, parameter, option, is_uniform = self._inputs[min(position, len(self._inputs) - 1)]
            if item is None:
                if option != OpSchema.FormalParameterOption.Optional:
                    raise g.error(f"its input {name!r} is missing")
                continue
            found = _type_string(item)
            if types and found not in self._allowed.get(parameter, [parameter]):
                raise g.error(
                    f"its input {name!r} is {describe(item)}, which ONNX does not allow "
                    f"in version {self.since} of the op"
                )
            first, other = bound.setdefault(parameter, (found, item))
            if is_uniform and found != first:
                raise g.error(f"{describe(other)} and {describe(item)} must be of one type")

    def function(
        self, g: Graph, node: Node, inputs: Sequence[Item | None], opset: int
    ) -> LocalFunction | None:
        """The body that ONNX defines the op by, if it has one for these inputs."""
        schema = self._schema
        if schema.has_function:
            version = _nearest(schema.function_opset_versions, opset)
            data = schema.get_function_with_opset_version(version)
        else:
            version = _nearest(schema.context_dependent_function_opset_versions, opset)
            types = [_type_proto(item).SerializeToString() for item in inputs]
            call = self._proto(node, inputs).SerializeToString()
            build = schema.get_context_dependent_function_with_opset_version
            try:
                data = build(version, call, types)
            except (RuntimeError, ValueError, InferenceError) as error:  # ONNX's own checks.
                raise g.error(str(error)) from error
        if not data:
            return None
        proto = onnx.FunctionProto.FromString(data)
        # A body may leave out the outputs that the node does not ask for.
        del proto.output[len(node.outputs) :]
        for position, name in enumerate(node.outputs[: len(proto.output)]):
            if not name:
                proto.output[position] = ""
        function = Reader(Weights(None)).function(proto)
        return LocalFunction(function.body, {node.domain: version} | function.opsets, self.defaults)

    def _proto(self, node: Node, inputs: Sequence[Item | None]) -> onnx.NodeProto:
        names = ["" if item is None else f"input{i}" for i, item in enumerate(inputs)]
        proto = helper.make_node(node.op_type, names, node.outputs, domain=node.domain)
        for name, value in (self.defaults | node.attributes).items():
            if isinstance(value, np.ndarray):
                value = onnx.numpy_helper.from_array(value)
            elif name in node.raw_graphs:
                value = onnx.GraphProto.FromString(node.raw_graphs[name])
            kind = getattr(AttributeProto, self.attribute_types[name])
            proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        return proto


@functools.cache
def find(domain: str, op_type: str, opset: int) -> Schema | None:
    try:
        return Schema(onnx.defs.get_schema(op_type, opset, domain))
    except (onnx.defs.SchemaError, TypeError):
        return None


@functools.cache
def fallback(domain: str, op_type: str) -> Schema | None:
    """What to check a node against, if ONNX does not define its op in the model's opset."""
    if schema := contrib.schema(domain, op_type):
        return Schema(schema)
    return find(domain, op_type, NEWEST_OPSETS[domain]) if domain in NEWEST_OPSETS else None


def newest_known(domain: str) -> int | None:
    """The last opset of which we can tell what it changed: ours, or the installed onnx's."""
    if domain:
        _, installed = onnx.defs.C.schema_version_map().get(domain, (0, 0))
    else:
        installed = onnx.defs.onnx_opset_version()
    return max(installed, NEWEST_OPSETS.get(domain, 0)) or None


def check_attribute(g: Graph, name: str, value: object, kind: str) -> None:
    if not _is_of(value, kind):
        raise g.error(f"the attribute {name!r} must be of type {kind.lower()}")


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _is_of(value: object, kind: str) -> bool:
    if kind in _ATTRIBUTE_TYPES:
        return isinstance(value, _ATTRIBUTE_TYPES[kind])
    wanted = _ATTRIBUTE_TYPES[kind[:-1]]
    return isinstance(value, list) and all(issubclass(t, wanted) for t in set(map(type, value)))


@functools.cache
def _tensor_string(dtype: DType) -> str:
    code = helper.np_dtype_to_tensor_dtype(dtype)
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def _type_string(item: Item) -> str:
    if isinstance(item, Value):
        return _tensor_string(item.dtype)
    if isinstance(item, Map):
        keys, values = (
            _tensor_string(x.dtype)[len("tensor(") : -1] for x in (item.keys, item.values)
        )
        return f"map({keys}, {values})" if item.values.rank == 1 else f"seq(map({keys}, {values}))"
    kind = kind_of(item)
    found = f"seq({_tensor_string(kind.dtype)})" if kind.is_sequence else _tensor_string(kind.dtype)
    return f"optional({found})" if kind.is_optional else found


def _type_proto(item: Item | None) -> onnx.TypeProto:
    if not isinstance(item, Value):
        return onnx.TypeProto()
    dims = [dim if isinstance(dim, int) else None for dim in item.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), dims)
