"""A valid model for each op, and ways to bend one that a user's file might."""

import functools
import math

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from pliant.compiler.frontends.onnx import schemas
from pliant.compiler.frontends.onnx.ops.registry import NEWEST_OPSETS
from pliant.kernels.base.dtypes import BY_NAME
from tests.compiler.frontends.onnx.seeds import WRITTEN
from tests.conformance import node_cases
from tests.oracle import parse

TYPES = sorted(helper.np_dtype_to_tensor_dtype(dtype) for dtype in BY_NAME.values())
USUAL_TYPES = [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64]
INTEGERS = [0, 1, -1, 2, -2, 3, 4, 5, -7, 8, 16, 99, 2**31, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 1.0, -1.0, 0.5, 2.5, 1e-30, 1e30, math.inf, -math.inf, math.nan]
_MAX_CONSTANT = 4096


@functools.cache
def seeds():
    """By domain and op: pairs of a model, and values that its inputs may have."""
    found = {}
    for case in node_cases.cases():
        if "_expanded" not in case.name and case.model.ByteSize() < 20_000:
            ports = (port.name for port in case.model.graph.input)
            values = dict(zip(ports, node_cases.arrays(list(case.data_sets[0][0]))))
            for node in case.model.graph.node:
                found.setdefault((node.domain, node.op_type), []).append((case.model, values))
    for inputs, text in WRITTEN:
        model = parse(f"g ({inputs}) => ({text.partition(' = ')[0]}) {{ {text} }}")
        (node,) = model.graph.node
        found.setdefault((node.domain, node.op_type), []).append((model, {}))
    return found


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def mutated(rng, key):
    """A model of the op `key`, with a few changes. Some of its inputs become constants."""
    original, values = rng.choice(seeds()[key])
    model = copied(original)
    node = next(node for node in model.graph.node if (node.domain, node.op_type) == key)
    for _ in range(rng.choice([1, 1, 2, 3])):
        rng.choice(_MUTATIONS)(rng, model, node)
    share = rng.choice([0, 0.5, 1])
    for port in _tensor_ports(model):
        if rng.random() < share:
            _make_constant(rng, model, port, values.get(port.name))
    return model


def with_each_type(key):
    """The op's models, with each element type that its newest schema allows."""
    domain, op_type = key
    if domain or not schemas.find(*key, NEWEST_OPSETS[""]):
        return
    schema = onnx.defs.get_schema(op_type, NEWEST_OPSETS[""])
    original = max((model for model, _ in seeds()[key]), key=lambda model: len(model.graph.input))
    node = next(node for node in original.graph.node if node.op_type == op_type)
    formal = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(node.input))]
    for constraint in schema.type_constraints:
        names = {n for n, f in zip(node.input, formal) if f.type_str == constraint.type_param_str}
        for code in TYPES:
            if f"tensor({TensorProto.DataType.Name(code).lower()})" in constraint.allowed_type_strs:
                model = copied(original)
                if not schema.deprecated:
                    model.opset_import[0].version = max(
                        schema.since_version, model.opset_import[0].version
                    )
                if ports := [port for port in _tensor_ports(model) if port.name in names]:
                    for port in ports:
                        port.type.tensor_type.elem_type = code
                    yield model


def _tensor_ports(model):
    return [port for port in model.graph.input if port.type.HasField("tensor_type")]


def _make_constant(rng, model, port, given):
    tensor = port.type.tensor_type
    shape = [dim.dim_value for dim in tensor.shape.dim]
    if math.prod(shape) > _MAX_CONSTANT or any(dim.dim_param for dim in tensor.shape.dim):
        return
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    is_usable = isinstance(given, np.ndarray) and given.size and given.dtype.kind not in "OU"
    data = np.resize(given, shape) if is_usable else np.ones(shape)
    data = data if data.dtype == dtype else data.astype(np.float64)
    with np.errstate(all="ignore"):
        data = data.astype(str).astype(object) if dtype.kind == "O" else data.astype(dtype)
        if 0 < data.size <= 8 and dtype.kind in "if" and rng.random() < 0.25:
            new = rng.choice(INTEGERS if dtype.kind == "i" else FLOATS)
            data.flat[rng.randrange(data.size)] = np.asarray(new).astype(dtype)
    model.graph.initializer.append(numpy_helper.from_array(data, port.name))


def _some_tensors(rng, model):
    """One input, or all that are like it, so that the change gets past checks that they agree."""
    tensors = [port.type.tensor_type for port in _tensor_ports(model)]
    if not tensors:
        return []
    one = rng.choice(tensors)
    same_type = [each for each in tensors if each.elem_type == one.elem_type]
    return rng.choice([[one], [one], same_type, [each for each in tensors if each == one]])


def _change_rank(rng, model, node):
    change, size = rng.choice([-9, -2, -1, -1, 1, 1]), rng.choice([1, 1, 2])
    place = rng.choice([0, -1, 1])
    for tensor in _some_tensors(rng, model):
        dims = tensor.shape.dim
        if change > 0:
            dims.insert(len(dims) if place < 0 else place, type(tensor.shape).Dimension())
            dims[min(place, len(dims) - 1)].dim_value = size
        for _ in range(min(-change, len(dims))):
            del dims[min(place, len(dims) - 1)]


def _change_dim(rng, model, node):
    size, place = rng.choice([0, 0, 1, 1, 2, 3, 7, "n", "n", "m"]), rng.randrange(60)
    for tensor in _some_tensors(rng, model):
        if dims := tensor.shape.dim:
            field = "dim_param" if isinstance(size, str) else "dim_value"
            setattr(dims[place % len(dims)], field, size)


def _free_dims(rng, model, node):
    for number, tensor in enumerate(_some_tensors(rng, model)):
        for axis, dim in enumerate(tensor.shape.dim):
            dim.dim_param = f"d{number}_{axis}"


def _change_type(rng, model, node):
    code = rng.choice(rng.choice([TYPES, USUAL_TYPES]))
    for tensor in _some_tensors(rng, model):
        tensor.elem_type = code


def _change_attribute(rng, model, node):
    """Also adds one, from any version of the op."""
    kinds = {a.name: AttributeProto.AttributeType.Name(a.type) for a in node.attribute}
    for opset in (rng.randint(1, NEWEST_OPSETS[""]), NEWEST_OPSETS[""]):
        schema = schemas.find(node.domain, node.op_type, opset)
        kinds |= schema.attribute_types if schema else {}
    if not kinds:
        return
    name = rng.choice(sorted(kinds))
    kind = kinds[name] if rng.random() < 0.9 else rng.choice(["INT", "FLOAT", "STRING", "INTS"])
    old = _take_attribute(node, name)
    words = ["", "x", *_words(node.domain, node.op_type)]
    choices = {"INT": INTEGERS + TYPES[:4], "FLOAT": FLOATS, "STRING": words}
    if kind in choices:
        value = rng.choice(choices[kind])
    elif kind[:-1] in choices:
        has_kind = old is not None and old.type == getattr(AttributeProto, kind)
        value = list(helper.get_attribute_value(old)) if has_kind else []
        place = rng.randint(0, len(value))
        new = [rng.choice(choices[kind[:-1]]) for _ in range(rng.choice([0, 1, 1, 2]))]
        value[place : place + rng.choice([0, 1, 1, 99])] = new
    else:
        return
    node.attribute.append(
        helper.make_attribute(name, value, attr_type=getattr(AttributeProto, kind))
    )


@functools.cache
def _words(*key):
    nodes = (node for model, _ in seeds()[key] for node in model.graph.node)
    return sorted({word for n in nodes for a in n.attribute for word in (a.s, *a.strings)})


def _take_attribute(node, name):
    for place, attribute in enumerate(node.attribute):
        if attribute.name == name:
            return node.attribute.pop(place)
    return None


def _drop_attribute(rng, model, node):
    if node.attribute:
        _take_attribute(node, rng.choice(node.attribute).name)


def _change_inputs(rng, model, node):
    names, place = list(node.input), rng.randint(0, len(node.input))
    new = rng.choice([[], [""], [""], [rng.choice(names or [""])]])
    names[place : place + rng.choice([1, 1, 99])] = new
    node.input[:] = names


def _change_outputs(rng, model, node):
    names, place = list(node.output), rng.randint(0, len(node.output))
    names[place : place + 1] = rng.choice([[], [""], [f"more{len(names)}"]])
    node.output[:] = names
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name)


def _change_opset(rng, model, node):
    for entry in model.opset_import:
        if not entry.domain:
            entry.version = rng.randint(1, NEWEST_OPSETS[""])


def _change_subgraph(rng, model, node):
    if graphs := [a.g for a in node.attribute if a.type == AttributeProto.GRAPH]:
        graph = rng.choice(graphs)
        ports = rng.choice([graph.input, graph.output])
        if ports and rng.random() < 0.5:
            del ports[rng.randrange(len(ports)) : rng.choice([1, 99])]
        elif ports:
            ports.append(rng.choice(ports))


_MUTATIONS = [
    *[_change_rank, _change_dim, _change_attribute] * 3,
    *[_change_type] * 2,
    _free_dims,
    _drop_attribute,
    _change_inputs,
    _change_outputs,
    _change_opset,
    _change_subgraph,
]
