"""Graphs of integers, whose results must equal numpy's to the bit."""

import functools

import numpy as np
import onnx.defs

from tests import oracle
from tests.property import reference
from tests.property.expected import Close
from tests.property.graphs import Graph, need

BYTES = (np.uint8, np.int8)
INTEGERS = (*BYTES, np.uint16, np.int16, np.uint32, np.int32, np.uint64, np.int64)


class ExactGraph(Graph):
    """The pool holds several types. Each recipe works in one of them, which is then `dtype`."""

    unary = "Neg Abs Sign Relu BitwiseNot Identity"
    binary = "Add Add Sub Sub Mul Mul Min Max BitwiseAnd BitwiseOr BitwiseXor"
    squash = "Identity"
    widths = (1, 2, 3, 4, 8, 8, 16, 16, 17, 32, 32, 48, 64, 64)

    def attempt(self, recipe):
        if present := [dtype for dtype in map(self.dtype_of, self.pool) if dtype.kind in "iu"]:
            self.dtype = present[-1] if self.chance(0.7) else self.random.choice(present)
        return super().attempt(recipe)

    def of_type(self, dtype):
        return self.using(dtype=np.dtype(dtype))

    def weight(self, sizes, scale=1.0):
        return self.constant(self._elements(sizes, scale))

    def _elements(self, sizes, scale):
        """Any values, small ones (which tie), or those at which types overflow."""
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        if self.chance(0.2):
            edges = np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high], self.dtype)
            return np.asarray(self.numbers.choice(np.append(edges, ~edges), sizes))
        if self.chance(0.25):
            low, high = max(low, -5), 5
        return self.numbers.integers(low, high, sizes, self.dtype, endpoint=True)

    def _evaluate(self, node, feeds):
        allowed = _types_allowed(node.op_type)
        need(node.op_type == "Loop" or self.dtype_of(node.input[0]).name in allowed)
        return [reference.evaluate(node, feed, reference.OPS) for feed in feeds]

    def _can_judge(self, values):
        return True

    def _expect(self, value):
        return Close(value, rtol=0, atol=0)


@functools.cache
def _types_allowed(op_type):
    """For the first operand, by numpy's names. numpy itself would take any."""
    types = onnx.defs.get_schema(op_type, oracle.OPSET).inputs[0].types
    names = {name.removeprefix("tensor(").removesuffix(")") for name in types}
    return {"float32" if name == "float" else name for name in names}
