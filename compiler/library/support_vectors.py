"""Support vector machines: kernels, and classifiers for each pair of classes.

Pairs are in the order (0, 1), (0, 2)... (1, 2)..., and a positive decision favours the first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.linalg import matmul, squared_distances
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import F32, F64, I32, Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, holds, maximum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# |x|² + |v|² - 2 x·v is off by a few ulps of the squares, and gamma times that is the kernel's
# relative error. Up to this gamma * |v|² it stays near 1e-6.
_MAX_SPREAD = 16
# The coupling stops where LIBSVM's does, since its result is no closer than this.
_TOLERANCE = 0.005
_MAX_SWEEPS = 100


def dot_products(g: Graph, rows: Value, vectors: Array) -> Value:
    """Of each float32 row with each vector."""
    return matmul(g, rows, g.constant(np.ascontiguousarray(vectors.T)))


def radial_kernel(g: Graph, rows: Value, vectors: Array, gamma: float) -> Value:
    """exp(-gamma * |row - vector|²) for each row and vector, by a product if that is accurate."""
    with np.errstate(all="ignore"):
        centre = vectors.mean(0, F64).astype(F32)
        centred = vectors - centre
        squares = np.square(centred, dtype=F64).sum(1).astype(F32)
    if 0 < gamma * float(squares.max()) <= _MAX_SPREAD:
        moved = elementwise(g, lambda a, b: a - b, rows, g.constant(centre))
        own = reduce_over(g, Op.ADD, elementwise(g, lambda a: a * a, moved), [1])
        distances = elementwise(
            g,
            lambda a, b, dot: select(a < math.inf, maximum(a + b - dot * 2, 0), a),
            own,
            g.constant(squares),
            dot_products(g, moved, centred),
        )
    else:
        distances = squared_distances(g, rows, g.constant(vectors))
    return elementwise(g, lambda a: (a * -gamma).apply(Op.EXP), distances)


def pair_decisions(
    g: Graph, kernels: Value, counts: Sequence[int], weights: Array, biases: Array
) -> Value:
    """The decision of each pair's classifier, from the kernels of the vectors of its two classes.

    The vectors are in order of class, with `counts` in each. `weights` has a row for each of a
    vector's rival classes. The sums are float64, because those of the two classes nearly cancel.
    """
    batch, classes = kernels.shape[0], len(counts)
    starts = g.constant(np.cumsum([0, *counts]))
    table = g.constant(np.ascontiguousarray(weights.T))
    with g.routine([(F64, (batch, classes, classes - 1))], (batch, classes)) as code:
        n, own = code.indices
        sums = code.outputs[0]
        with code.loop(classes - 1) as rival:
            code.set(sums[n, own, rival], 0)
        vector = code.variable(starts[own])
        with code.while_(vector < starts[own + 1]):
            with code.loop(classes - 1) as rival:
                term = kernels[n, vector.as_index()] * table[vector.as_index(), rival]
                code.set(sums[n, own, rival], sums[n, own, rival] + term.cast(F64))
            code.set(vector, vector + 1)
    firsts, seconds = map(g.constant, np.triu_indices(classes, 1))
    bias = g.constant(biases, F64)

    def decision(n: Size, pair: Size) -> Expr:
        a, b = firsts[pair].as_index(), seconds[pair].as_index()
        return (sums[n, a, b - 1] + sums[n, b, a] + bias[pair]).cast(F32)

    return g.compute((batch, bias.size), decision)


def votes(g: Graph, decisions: Value, classes: int) -> Value:
    """How many of its pairs each class wins."""
    wins = _against(g, elementwise(g, lambda a: (a > 0).cast(F32), decisions), classes)
    return reduce_over(g, Op.ADD, wins, [2], keep=False)


def coupled(g: Graph, chances: Value, classes: int) -> Value:
    """Each class's probability, from the chance that the first class of each pair wins it.

    By the second method of Wu, Lin and Weng (2004): minimise p·Qp, with the sum of p held at 1.
    """
    r = _against(g, chances, classes)
    lost = reduce_over(g, Op.ADD, elementwise(g, lambda a: a * a, r), [1], keep=False)
    q = g.compute(
        r.shape, lambda n, a, b: select(sizes.equal(a, b), lost[n, a], -r[n, a, b] * r[n, b, a])
    )
    with g.routine([(F32, lost.shape)], lost.shape[:1]) as code:
        (n,), (p,) = code.indices, code.outputs
        qp = code.scratch(F32, [classes])
        with code.loop(classes) as a:
            code.set(p[n, a], 1 / classes)
        sweeps = code.variable(0)
        with code.while_(sweeps < _MAX_SWEEPS):
            pqp, is_far = code.variable(const(0, F32)), code.variable(holds(0))
            with code.loop(classes) as a:
                code.set(qp[a], 0)
                with code.loop(classes) as b:
                    code.set(qp[a], qp[a] + q[n, a, b] * p[n, b])
                code.set(pqp, pqp + p[n, a] * qp[a])
            with code.loop(classes) as a:
                code.set(is_far, is_far | (abs(qp[a] - pqp) >= _TOLERANCE / classes))
            with code.when(is_far), code.loop(classes) as a:
                step = code.variable((pqp - qp[a]) / q[n, a, a])
                total = 1 + step
                code.set(p[n, a], p[n, a] + step)
                code.set(pqp, (pqp + step * (step * q[n, a, a] + qp[a] * 2)) / total / total)
                with code.loop(classes) as b:
                    code.set(qp[b], (qp[b] + step * q[n, a, b]) / total)
                    code.set(p[n, b], p[n, b] / total)
            code.set(sweeps, select(is_far, sweeps + 1, _MAX_SWEEPS))
    return p


def _against(g: Graph, shares: Value, classes: int) -> Value:
    """At [n, a, b], class a's share of its pair with b, from the first's share of each pair."""
    places = np.zeros((classes, classes), I32)
    places[np.triu_indices(classes, 1)] = range(math.comb(classes, 2))
    pairs = g.constant(places + places.T)

    def element(n: Size, a: Size, b: Size) -> Expr:
        share = shares[n, pairs[a, b].as_index()]
        return select(a < b, share, select(b < a, 1 - share, 0))

    return g.compute((shares.shape[0], classes, classes), element)
