"""Keeps one copy of an embedding table that a product also uses as its weights.

The lookup is made to read the table in the layout that the product packs it into. Equal constants
are stored once, so if a schedule chooses another layout the only loss is the sharing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Node, Value, axes_of
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.contractions import quantized_weights
from pliant.compiler.passes.fusion.lower import narrowest
from pliant.kernels.base.dtypes import F32, Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import Expr, guard, load, loads, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import LEVEL_TYPES
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables
from pliant.kernels.microkernels.formats import WeightFormat
from pliant.kernels.microkernels.tile_sizes import default_tile_sizes

# A lookup in the packed layout is slower, which a small saving is not worth.
_SMALLEST_TABLE = 1 << 18
_Reader: TypeAlias = Callable[[Size, Size], Expr]  # Takes a row of a table, and a place in it.


def tie_weights(module: Module, options: Options) -> Module:
    computes = [node for node in module.all_nodes() if isinstance(node, Compute)]
    tables = dict.fromkeys(e.tensor for node in computes for e in loads(node.body) if _is_lookup(e))
    readers: dict[Value, _Reader] = {}
    for table, node in itertools.product(tables, computes):
        tie = _tied_floats if table.dtype == F32 else _tied_levels
        if table not in readers and (reader := tie(table, node, options)):
            readers[table] = reader

    def from_packed(element: Expr) -> Expr:
        if element.tensor not in readers or not _is_lookup(element):
            return element
        return readers[element.tensor](*element.indices).cast(element.dtype)

    def tied(node: Node) -> Node:
        if isinstance(node, Compute) and not readers.keys().isdisjoint(node.inputs):
            return replace(node, body=replace_loads(node.body, from_packed))
        return node

    return module.rewritten(lambda node: [tied(node)]) if readers else module


def looks_up_rows(element: Expr) -> bool:
    """Whether it reads a constant matrix at a row that data chooses."""
    row = element.indices[0] if element.tensor.rank == 2 else 0
    return element.tensor.data is not None and isinstance(row, Sym) and row.reads_memory


def _is_lookup(element: Expr) -> bool:
    is_weights = element.dtype == F32 or element.dtype in LEVEL_TYPES
    return looks_up_rows(element) and is_weights and element.tensor.size >= _SMALLEST_TABLE


def _holds(table: Value, weights: Expr, depth: Sym) -> bool:
    """Whether `weights` is a load of a matrix with a row of `table` for each column."""
    if weights.op is not Op.LOAD or weights.tensor.rank != 2 or weights.dtype != table.dtype:
        return False
    data = weights.tensor.data
    if data is None or table.data is None:
        return False
    return are_equal(table.data, data.T if depth in free_variables(weights.indices[0]) else data)


def are_equal(a: Array, b: Array) -> bool:
    blocks = (slice(start, start + 256) for start in range(0, len(a), 256))
    return a.shape == b.shape and all(np.array_equal(a[rows], b[rows]) for rows in blocks)


def _panel_width(table: Value, options: Options) -> int:
    return default_tile_sizes(table.shape[0], options.target.cpu).vectors * options.target.cpu.lanes


def _tied_floats(table: Value, node: Compute, options: Options) -> _Reader | None:
    product = Contraction.of(node.body)
    if product is None or table.data is None or not _holds(table, product.right, product.depth):
        return None
    (rows, depth), width = table.data.shape, _panel_width(table, options)
    panels = np.zeros((-(-rows // width), depth, width), narrowest(table, options))
    for panel, start in zip(panels, range(0, rows, width)):
        panel[:, : rows - start] = table.data[start : start + width].T
    packed = Value(f"{table.name}.packed", panels.dtype, panels.shape, panels)
    return lambda row, k: load(packed, (row // width, k, row % width))


def _tied_levels(table: Value, node: Compute, options: Options) -> _Reader | None:
    found = quantized_weights(node)
    if found is None or not _holds(table, found[0].weights.levels, found[0].within):
        return None
    product, width = found[0], _panel_width(table, options)
    format_ = WeightFormat.of(product, width, options.target.cpu)
    axes = axes_of((sizes.ceildiv(table.shape[0], width), product.block.extent, *format_.shape))
    panel, block, word, lane, slot = axes

    def level(k: Size) -> Expr:
        row = panel * width + lane
        exists = (row < table.shape[0]) * (k < product.size)
        return guard(exists, table[row, block * product.size + k], 0)

    panels = evaluate(format_.pack(level, word, slot), axes, lambda value: value.data)
    packed = Value(f"{table.name}.packed", panels.dtype, panels.shape, panels)

    def read(row: Size, k: Size) -> Expr:
        at = row // width, k // product.size
        return format_.read(lambda w, s: packed[*at, w, row % width, s], k % product.size)

    return read
