"""Finds the nodes that the user's external functions take, and emits the calls."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pliant.compiler.external import External, TensorType
from pliant.compiler.frontends.onnx.source import Node
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, describe
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BY_NAME, F32, DType, dtype_name
from pliant.kernels.base.errors import Error
from pliant.kernels.ir.sizes import Size, Sym

Signature = list[tuple[DType, Sequence[Size]]]


class Externals:
    def __init__(self, externals: Sequence[External]) -> None:
        self._externals = externals
        self._taken: set[tuple[int, str]] = set()

    def handler_of(self, node: Node) -> External | None:
        for index, external in enumerate(self._externals):
            op_type = external.op_type or (node.op_type if external.nodes else external.name)
            domain = "" if external.domain == "ai.onnx" else external.domain
            is_chosen = not external.nodes or node.name in external.nodes
            if op_type == node.op_type and domain in (None, node.domain) and is_chosen:
                self._taken |= {(index, ""), (index, node.name)}
                return external
        return None

    def has_effect(self, node: Node) -> bool:
        external = self.handler_of(node)
        return external is not None and not external.pure

    def check_all_used(self) -> None:
        """A misspelt name must not leave the model quietly running without the user's code."""
        for index, external in enumerate(self._externals):
            for name in external.nodes or [""]:
                if (index, name) not in self._taken:
                    op_type = external.op_type or external.name
                    wanted = f"named {name!r}" if name else f"of type {op_type!r}"
                    raise Error(
                        f"external function {external.name!r} finds no node {wanted} to take"
                    )


def call(
    g: Graph,
    external: External,
    inputs: Sequence[Item | None],
    attributes: Mapping[str, Any],
    standard: Sequence[Item] = (),
) -> tuple[Value, ...]:
    """Emit a call. Without a shape rule, its types are those of the op's `standard` results."""
    arguments = _tensors(g, [item for item in inputs if item is not None])
    for name in external.attributes:
        if name not in attributes:
            raise g.error(f"it has no attribute {name!r} to pass to {external.name!r}")
        data = np.asarray(value := attributes[name])
        is_onnx_float = data.dtype.kind == "f" and not isinstance(value, np.ndarray)
        arguments.append(g.constant(data, F32 if is_onnx_float else None))
    if external.shape_rule is None:
        outputs: Signature = [(x.dtype, x.shape) for x in _tensors(g, standard)]
    else:
        types = [TensorType(x.dtype, x.shape) if isinstance(x, Value) else None for x in inputs]
        try:
            outputs = _signature(external.shape_rule(*types, **attributes))
        except Exception as error:
            raise Error(
                f"{g.origin}: the shape rule of {external.name!r} failed: {error!r}",
                "it takes the inputs' types and the attributes, and gives (dtype, shape) pairs",
            ) from error
    checked = [(dtype, [g.dim(dim) for dim in shape]) for dtype, shape in outputs]
    return g.external(external.name, arguments, checked, external.pure)


def _tensors(g: Graph, items: Sequence[Item]) -> list[Value]:
    for item in items:
        if not isinstance(item, Value):
            raise g.unsupported(f"an external function cannot take or give {describe(item)}")
    return [item for item in items if isinstance(item, Value)]


def _signature(result: Any) -> Signature:
    is_one = len(result) == 2 and not isinstance(result[0], tuple | list)
    return [
        (
            BY_NAME[dtype_name(np.dtype(dtype))],
            [dim if isinstance(dim, Sym) else operator.index(dim) for dim in shape],
        )
        for dtype, shape in ([result] if is_one else result)
    ]
