"""Lays weights out as their schedules want them, by folding the computes that scheduling left."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from pliant.compiler.ir.graph import Compute, Module, Value
from pliant.compiler.ir.substitution import replace_values
from pliant.compiler.options import Options
from pliant.compiler.threads import map_in_threads
from pliant.kernels.base.dtypes import Array
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.sizes import Size

PackedWeights: TypeAlias = MutableMapping[Any, Array]


def pack_weights(module: Module, options: Options, cache: PackedWeights | None = None) -> Module:
    """Through `cache`, several schedules of one module share the weights that they pack alike."""
    nodes = [node for node in module.all_nodes() if isinstance(node, Compute)]
    # A cache may hold its arrays weakly, so this holds them until the module does.
    shared: PackedWeights = {} if cache is None else cache
    arrays = {key: shared.get(key) for key in ((node.axes, node.body) for node in nodes)}
    missing = [key for key, data in arrays.items() if data is None]
    for done, (key, data) in enumerate(zip(missing, map_in_threads(_evaluated, missing))):
        options.progress("packing weights", done, len(missing))
        arrays[key] = shared[key] = data
    packed = {}
    for node in nodes:
        old, array = node.output, arrays[node.axes, node.body]
        packed[old] = Value(old.name, old.dtype, old.shape, array, labels=old.labels)
    launches = module.rewritten(lambda node: [] if isinstance(node, Compute) else [node])
    return replace_values(launches, packed)


def _evaluated(compute: tuple[Sequence[Size], Expr]) -> Array:
    axes, body = compute
    return np.ascontiguousarray(evaluate(body, axes, lambda value: value.data))
