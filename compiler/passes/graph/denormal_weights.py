"""Zeroes the denormal weights and biases of products. Weight decay leaves them in dead filters.

Many CPUs take a hundred times as long to multiply by one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Node, Value
from pliant.compiler.options import Options
from pliant.compiler.passes.graph.tied_weights import are_equal, looks_up_rows
from pliant.kernels.base.dtypes import F32, F64, Array, bits_type
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import load, loads, replace_loads
from pliant.kernels.ir.operators import Op


def flush_weights(module: Module, options: Options) -> Module:
    computes = [node for node in module.all_nodes() if isinstance(node, Compute)]
    products = {node.output for node in computes if Contraction.of(node.body)}
    tables = {e.tensor: e.tensor.data for n in computes for e in loads(n.body) if looks_up_rows(e)}
    flushed: dict[Value, Value] = {}

    def without_denormals(value: Value) -> Value:
        data = value.data
        if data is None or value.dtype not in (F32, F64) or not _has_denormals(data):
            return value
        # A lookup keeps its values, and a copy of a table that it shares would double the file.
        if any(are_equal(t, data) or are_equal(t, data.T) for t in tables.values()):
            return value
        normal = np.where(np.abs(data) < np.finfo(data.dtype).tiny, np.copysign(0, data), data)
        return Value(f"{value.name}.normal", value.dtype, value.shape, normal, labels=value.labels)

    def rewritten(node: Node) -> list[Node]:
        if not isinstance(node, Compute):
            return [node]
        is_bias = node.body.op is Op.ADD and not products.isdisjoint(node.inputs)
        if node.output not in products and not is_bias:
            return [node]
        flushed.update({v: without_denormals(v) for v in node.inputs if v not in flushed})
        if all(flushed[value] is value for value in node.inputs):
            return [node]
        body = replace_loads(node.body, lambda e: load(flushed[e.tensor], e.indices))
        return [replace(node, body=body)]

    return module.rewritten(rewritten)


def _has_denormals(data: Array) -> bool:
    """In pieces that stay in the cache. Doubling the bits drops the sign, and 0 wraps round."""
    bits = data.view(bits_type(data.dtype))
    smallest = np.finfo(data.dtype).tiny.view(bits.dtype)
    pieces = np.nditer(bits, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 15)
    return any((2 * np.asarray(piece) - 1).min() < 2 * smallest - 1 for piece in pieces)
