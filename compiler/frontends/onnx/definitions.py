"""Calls an op's definition with a node's inputs and attributes, as `registry.op` promises."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pliant.compiler.frontends.onnx.schemas import Schema, check_attribute
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32

_Parameter = inspect.Parameter
# Parameters that the importer fills in, unless the op's schema has an attribute of that name.
_FROM_CONTEXT = ("opset", "outputs")
# The type of an attribute that no schema lists, by the annotation of its parameter.
_ATTRIBUTE_TYPES = {
    "int": "INT",
    "float": "FLOAT",
    "str": "STRING",
    "Ints": "INTS",
    "Floats": "FLOATS",
    "Sequence[int]": "INTS",
    "Sequence[Size]": "INTS",
    "Sequence[float]": "FLOATS",
    "Sequence[str]": "STRINGS",
}


@dataclass(frozen=True)
class _Signature:
    positional: list[_Parameter]  # After the graph.
    keywords: dict[str, _Parameter]
    takes_more_inputs: bool
    takes_more_attributes: bool


@functools.cache
def _signature(define: Callable[..., Any]) -> _Signature:
    found = list(inspect.signature(define).parameters.values())[1:]
    return _Signature(
        [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)],
        {p.name: p for p in found if p.kind == p.KEYWORD_ONLY},
        any(p.kind == p.VAR_POSITIONAL for p in found),
        any(p.kind == p.VAR_KEYWORD for p in found),
    )


def apply(
    g: Graph,
    define: Callable[..., Any],
    inputs: Sequence[Item | None],
    attributes: Mapping[str, Any],
    context: Mapping[str, Any],
    schema: Schema | None,
) -> list[Item]:
    """`context` supplies `opset`, `outputs`, and the schema's defaults for missing attributes."""
    signature = _signature(define)
    positional, keywords = signature.positional, signature.keywords
    if len(inputs) > len(positional) and not signature.takes_more_inputs:
        raise g.unsupported(f"it has {len(inputs)} inputs, and {len(positional)} are supported")
    arguments: list[Any] = list(inputs)
    for parameter in positional[len(inputs) :]:
        if parameter.name in attributes:
            _check_type(g, parameter, attributes[parameter.name], schema)
            arguments.append(_as_input(g, attributes[parameter.name]))
        elif parameter.default is not parameter.empty:
            arguments.append(parameter.default)
        elif parameter.name in context:
            arguments.append(_as_input(g, context[parameter.name]))
        else:
            raise g.error(f"its input {parameter.name!r} is missing")
    moved = {parameter.name for parameter in positional[len(inputs) :]}
    options = {name: value for name, value in attributes.items() if name not in moved}
    reserved = [name for name in _FROM_CONTEXT if not (schema and name in schema.attribute_types)]
    for name in options:
        if name in reserved or not (name in keywords or signature.takes_more_attributes):
            raise g.unsupported(f"the attribute {name!r} is not supported")
        if name in keywords:
            _check_type(g, keywords[name], options[name], schema)
    for name, parameter in keywords.items():
        if name not in options and (name in reserved or parameter.default is parameter.empty):
            if name not in context:
                raise g.error(f"the attribute {name!r} is missing")
            options[name] = context[name]
    result = define(g, *arguments, **options)
    return list(result) if isinstance(result, Sequence) else [result]


def _check_type(g: Graph, parameter: _Parameter, value: object, schema: Schema | None) -> None:
    """Check the type of an attribute that the definition takes but this opset's schema lacks."""
    if schema is None or parameter.name in schema.attribute_types:
        return
    annotated = _ATTRIBUTE_TYPES.get(str(parameter.annotation).removesuffix(" | None"))
    if not (kind := schema.type_in_other_versions(parameter.name) or annotated):
        raise g.unsupported(f"the attribute {parameter.name!r} is not supported")
    if not (kind == "FLOAT" and isinstance(value, int)):
        check_attribute(g, parameter.name, value, kind)


def _as_input(g: Graph, attribute: Any) -> Value:
    if isinstance(attribute, np.ndarray):
        return g.constant(attribute)
    data = np.asarray(attribute, int if attribute == [] else None)
    return g.constant(data, F32 if data.dtype.kind == "f" else None)
