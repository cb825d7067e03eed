"""Lays weights out as their schedules want them, by folding the computes that scheduling left."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any, TypeAlias

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Value
from pliant.compiler.ir.substitution import replace_values
from pliant.compiler.options import Options
from pliant.kernels.base.dtypes import Array
from pliant.kernels.ir.evaluate import evaluate

PackedWeights: TypeAlias = MutableMapping[Any, Array]


def pack_weights(module: Module, options: Options, cache: PackedWeights | None = None) -> Module:
    """Through `cache`, several schedules of one module share the weights that they pack alike."""
    arrays: PackedWeights = {} if cache is None else cache
    nodes = [node for node in module.all_nodes() if isinstance(node, Compute)]
    packed = {}
    for done, node in enumerate(nodes):
        options.progress("packing weights", done, len(nodes))
        if (data := arrays.get((node.axes, node.body))) is None:
            data = np.ascontiguousarray(evaluate(node.body, node.axes, lambda value: value.data))
            arrays[node.axes, node.body] = data
        old = node.output
        packed[old] = Value(old.name, old.dtype, old.shape, data, labels=old.labels)
    launches = module.rewritten(lambda node: [] if isinstance(node, Compute) else [node])
    return replace_values(launches, packed)
