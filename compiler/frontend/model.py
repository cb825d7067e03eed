"""Imports a whole model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pliant._errors import ModelError, UnsupportedError
from pliant._external import External
from pliant.compiler.builder import Graph
from pliant.compiler.frontend import files, ports, schemas, source
from pliant.compiler.frontend.externals import Externals
from pliant.compiler.frontend.importer import Importer, Scope
from pliant.compiler.graph import Module, Origin


def import_model(
    model: object, shapes: Mapping[str, Any] | None = None, externals: Sequence[External] = ()
) -> Module:
    """`model` is a path, bytes or a ModelProto. The module refers to no part of the protobuf."""
    user_code = Externals(externals)
    main, functions, opsets, metadata = _read(model, user_code)
    user_code.check_all_used()
    g = Graph()
    importer = Importer(g, functions, user_code)
    importer.refuse_unknown_ops(main, opsets)
    g.origin = Origin("inputs", "Input")
    inputs = ports.Inputs(g, main.declared, shapes)
    results = importer.run(main, inputs.items, Scope(opsets))
    g.origin = Origin("outputs", "Output")
    block, outputs = ports.finish_main(g, inputs.params, list(zip(main.outputs, results)))
    limited = inputs.limited_ports(importer.lookups)
    return Module({"main": block}, limited, outputs, importer.names, tuple(g.strings), metadata)


def _read(
    model: object, user_code: Externals
) -> tuple[source.Body, dict[tuple[str, str], source.Function], dict[str, int], dict[str, str]]:
    """The protobuf dies on return, so that only one copy of the weights stays."""
    proto, folder = files.read_model(model)
    opsets = source.opsets_of(proto)
    reader = source.Reader(files.Weights(folder), proto.functions, user_code.has_effect)
    main = reader.graph(proto.graph, is_main=True)
    if len(main.declared) < len(main.inputs):
        raise ModelError("two of the model's inputs have one name")
    if any(node.domain == "" for node in main.all_nodes()):
        _check_opset(opsets.get(""))
    metadata = {files.text(entry.key): files.text(entry.value) for entry in proto.metadata_props}
    return main, reader.functions, opsets, metadata


def _check_opset(opset: int | None) -> None:
    if opset is None:
        raise ModelError("the model does not say which opset of ONNX it uses")
    if opset > schemas.NEWEST_OPSET:
        raise UnsupportedError(
            f"the model uses opset {opset}, and the newest known is {schemas.NEWEST_OPSET}",
            "export it for an older opset",
        )
