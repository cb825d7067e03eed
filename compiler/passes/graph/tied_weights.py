"""Keeps one copy of an embedding table that a product also uses as its weights.

The lookup is made to read the table in the layout that the product packs it into. Equal constants
are stored once, so if a schedule chooses another layout the only loss is the sharing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Node, Value
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.lower import narrowest
from pliant.kernels.base.dtypes import F32, Array
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import Expr, load, loads, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.microkernels.tile_sizes import default_tile_sizes

# A lookup in the packed layout is slower, which a small saving is not worth.
_SMALLEST_TABLE = 1 << 18


def tie_weights(module: Module, options: Options) -> Module:
    computes = [node for node in module.all_nodes() if isinstance(node, Compute)]
    matrices = [matrix for node in computes if (matrix := _weights_by_column(node)) is not None]
    tables = dict.fromkeys(e.tensor for node in computes for e in loads(node.body) if _is_lookup(e))
    packed = {
        table: _packed(table, options)
        for table in tables
        if any(are_equal(table.data, matrix) for matrix in matrices)
    }

    def from_packed(element: Expr) -> Expr:
        if element.tensor not in packed or not _is_lookup(element):
            return element
        (row, k), panels = element.indices, packed[element.tensor]
        return load(panels, (row // panels.shape[2], k, row % panels.shape[2])).cast(F32)

    def tied(node: Node) -> Node:
        if isinstance(node, Compute) and not packed.keys().isdisjoint(node.inputs):
            return replace(node, body=replace_loads(node.body, from_packed))
        return node

    return module.rewritten(lambda node: [tied(node)]) if packed else module


def looks_up_rows(element: Expr) -> bool:
    """Whether it reads a constant matrix at a row that data chooses."""
    row = element.indices[0] if element.tensor.rank == 2 else 0
    return element.tensor.data is not None and isinstance(row, Sym) and row.reads_memory


def _is_lookup(element: Expr) -> bool:
    return (
        looks_up_rows(element) and element.dtype == F32 and element.tensor.size >= _SMALLEST_TABLE
    )


def _weights_by_column(node: Compute) -> Array | None:
    product = Contraction.of(node.body)
    if product is None or product.right.op is not Op.LOAD or product.right.tensor.rank != 2:
        return None
    data: Array | None = product.right.tensor.data
    return data.T if data is not None and product.right.indices[0] is product.depth else data


def are_equal(a: Array, b: Array) -> bool:
    blocks = (slice(start, start + 256) for start in range(0, len(a), 256))
    return a.shape == b.shape and all(np.array_equal(a[rows], b[rows]) for rows in blocks)


def _packed(table: Value, options: Options) -> Value:
    assert table.data is not None
    (rows, depth), cpu = table.data.shape, options.target.cpu
    width = default_tile_sizes(rows, cpu).vectors * cpu.lanes
    panels = np.zeros((-(-rows // width), depth, width), narrowest(table, options))
    for panel, start in zip(panels, range(0, rows, width)):
        panel[:, : rows - start] = table.data[start : start + width].T
    return Value(f"{table.name}.packed", panels.dtype, panels.shape, panels)
