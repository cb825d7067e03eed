"""Computes one node whose operands are all constants, if that is cheap enough."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pliant.compiler.ir.graph import Compute, Concat, Value
from pliant.kernels.base.dtypes import Array
from pliant.kernels.ir.evaluate import NotConstantError, effort, evaluate

# A small file must not fold into a huge constant, or take minutes to do so.
_FOLD_FREELY = 1 << 16
_FOLD_GROWTH = 4


def folded(node: Compute | Concat, operands: Mapping[Value, Array]) -> Array | None:
    """`operands` has the content of each of the node's inputs."""
    given = sum(array.size for array in operands.values())
    if isinstance(node, Concat):
        arrays = [operands[part] for part in node.parts]
        is_cheap = sum(array.size for array in arrays) <= _FOLD_FREELY + given
        return np.concatenate(arrays, node.axis) if is_cheap else None
    is_fixed = all(isinstance(axis, int) or isinstance(axis.extent, int) for axis in node.axes)
    if not is_fixed or not all(variable.is_axis for variable in node.body.variables):
        return None
    work = effort(node.body, node.axes)
    if not isinstance(work, int) or work > max(_FOLD_FREELY, _FOLD_GROWTH * given):
        return None
    try:
        return evaluate(node.body, node.axes, operands.__getitem__)
    except NotConstantError:
        return None
