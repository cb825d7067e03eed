"""Graphs of floats of any size, where each result has an error bound of its own."""

import numpy as np

from tests.property import error_bounds, reference
from tests.property.error_bounds import ESTIMATE, exactly
from tests.property.expected import Between
from tests.property.graphs import Graph


class BoundedGraph(Graph):
    """What a node computes is held as estimates, and inputs and constants as plain arrays."""

    unary = "Relu Relu Sigmoid Tanh Neg Abs Exp Softplus LeakyRelu Identity"

    def dtype_of(self, x):
        dtype = super().dtype_of(x)
        return self.dtype if dtype == ESTIMATE else dtype

    def _evaluate(self, node, feeds):
        scopes = ({x: exactly(value) for x, value in feed.items()} for feed in feeds)
        return [reference.evaluate(node, scope, error_bounds.OPS) for scope in scopes]

    def _can_judge(self, values):
        """Bounds widen and NaN spreads with every sum. Some run must keep most elements sharp."""
        return values[0].dtype != ESTIMATE or any(
            2 * np.count_nonzero(x["error"] <= 0.02 * abs(x["value"])) > x.size for x in values
        )

    def _expect(self, value):
        return Between.around(value["value"], value["error"], self.dtype)
