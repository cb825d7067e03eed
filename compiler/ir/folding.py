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


def is_cheap(work: int, given: int) -> bool:
    return work <= max(_FOLD_FREELY, _FOLD_GROWTH * given)


def folded(
    node: Compute | Concat, operands: Mapping[Value, Array], allowance: int = 0
) -> Array | None:
    """`operands` has the content of each input. They count as `allowance` elements at least."""
    given = sum(array.size for array in operands.values())
    if isinstance(node, Concat):
        arrays = [operands[part] for part in node.parts]
        fits = sum(array.size for array in arrays) <= _FOLD_FREELY + given
        return np.concatenate(arrays, node.axis) if fits else None
    is_fixed = all(isinstance(axis, int) or isinstance(axis.extent, int) for axis in node.axes)
    if not is_fixed or not all(variable.is_axis for variable in node.body.variables):
        return None
    work = effort(node.body, node.axes)
    if not isinstance(work, int) or not is_cheap(work, max(given, allowance)):
        return None
    try:
        return evaluate(node.body, node.axes, operands.__getitem__)
    except NotConstantError:
        return None


class Constants:
    """The values of a graph under construction that depend only on constants.

    They are left for the folding pass, and only computed here if an op asks for their content.
    """

    def __init__(self) -> None:
        self._nodes: dict[Value, Compute | Concat] = {}
        self._contents: dict[Value, Array | None] = {}

    def note(self, node: Compute | Concat) -> None:
        if self._reads_only_constants(node):
            self._nodes[node.output] = node

    def content(self, value: Value) -> Array | None:
        """Without recursion, since a chain of such nodes may be long."""
        pending = [value] if value in self._nodes else []
        while pending:
            node = self._nodes[pending[-1]]
            unknown = [v for v in node.inputs if v.data is None and v not in self._contents]
            pending += unknown
            if not unknown and pending.pop() not in self._contents:
                self._contents[node.output] = self.result(node)
        return self._contents.get(value, value.data)

    def result(self, node: Compute | Concat) -> Array | None:
        if not self._reads_only_constants(node):
            return None
        operands = {v: data for v in node.inputs if (data := self.content(v)) is not None}
        return folded(node, operands) if len(operands) == len(node.inputs) else None

    def _reads_only_constants(self, node: Compute | Concat) -> bool:
        return all(value.data is not None or value in self._nodes for value in node.inputs)
