"""Imports a whole model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Any

from pliant.compiler.external import External
from pliant.compiler.frontends.onnx import calls, files, idioms, ports, source
from pliant.compiler.frontends.onnx.externals import Externals
from pliant.compiler.frontends.onnx.importer import Importer, Scope
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Block, Module, Origin, Value
from pliant.kernels.base.errors import Error, ModelError


def import_model(
    model: object,
    shapes: Mapping[str, Any] | None = None,
    externals: Sequence[External] = (),
    keep: Set[str] = frozenset(),
) -> Module:
    """`model` is a path, bytes, a ModelProto, or what `pliant.ir` has recorded.

    `keep` names tensors that the user wants to see.
    """
    user_code = Externals(externals)
    read = model if isinstance(model, source.Model) else _read(model, user_code)
    g, main = Graph(), read.main
    importer = Importer(g, read.functions, user_code)
    importer.refuse_unknown_ops(main, read.opsets)
    user_code.check_all_used()
    called = _called_functions(importer, read)
    g.origin = Origin("inputs", "Input")
    inputs = ports.Inputs(g, main.declared, shapes)
    results = importer.run(main, inputs.items, Scope(read.opsets))
    g.origin = Origin("outputs", "Output")
    block, outputs = ports.finish_main(g, inputs.params, list(zip(main.outputs, results)))
    _label(importer.names, keep, main.outputs)
    g.forget_twins()
    return Module(
        {"main": block} | called,
        inputs.limited_ports(importer.lookups),
        outputs,
        tuple(g.strings),
        read.metadata,
    )


def _label(tensors: Mapping[str, Value], keep: Set[str], outputs: Sequence[str]) -> None:
    """Give values the names that they have in the model.

    A float16 or bfloat16 tensor is only computed if the user asks for it. Otherwise its name goes
    to the float32 value that it is the rounding of.
    """
    for name in sorted(keep - tensors.keys()):
        raise Error(f"`keep` names {name!r}, but no output depends on a tensor of that name")
    asked_for = {*keep, *outputs}
    # Hooks show a value's first name, so one that was asked for goes first.
    for name, value in sorted(tensors.items(), key=lambda item: item[0] not in keep):
        (value if name in asked_for else value.unrounded or value).labels += (name,)


def _called_functions(importer: Importer, model: source.Model) -> dict[str, Block]:
    """Build the functions that are not inlined. They share only constants with main."""
    scope = Scope(model.opsets, ChainMap(dict(importer.constants(model.main))))
    return {
        name: calls.define(
            importer.g, name, function, partial(importer.run, function.body, outer=scope)
        )
        for (_, name), function in model.functions.items()
        if function.results is not None
    }


def _read(model: object, user_code: Externals) -> source.Model:
    """Read a model as plain data. The protobuf is freed on return, with its copy of weights."""
    proto, path = files.read_model(model)
    opsets = source.opsets_of(proto)
    reader = source.Reader(files.Weights(path), proto.functions, user_code.has_effect)
    main = reader.graph(proto.graph, is_main=True)
    if len(main.declared) < len(main.inputs):
        raise ModelError("two of the model's inputs have one name")
    if "" in main.outputs:
        raise ModelError("one of the model's outputs has no name")
    if "" not in opsets and any(node.domain == "" for node in main.all_nodes()):
        raise ModelError("the model does not say which opset of ONNX it uses")
    main = idioms.with_log_softmax(main, opsets.get("", 1), user_code.handler_of)
    metadata = {files.text(entry.key): files.text(entry.value) for entry in proto.metadata_props}
    return source.Model(main, reader.functions, opsets, metadata)
