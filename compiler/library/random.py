"""Random numbers. A sample is a hash of a key and its own index, so any thread can compute any one.

A node takes a new key each time that it runs. With a `seed`, that is the next key of the node's own
stream, which every new VM starts again. Without one, the VM draws the key.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence

import numpy as np

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import External, Value
from pliant.compiler.ir.tensors import elementwise, widen
from pliant.compiler.library.lookups import search
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import F32, F64, FLOATS, I64, U64, DType, dtype_name, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, fail, guard, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.maths import exp_flush
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def uniform(
    g: Graph, shape: Sequence[Size], dtype: DType, low: float, high: float, seed: float | None
) -> Value:
    return _samples(g, shape, dtype, seed, lambda u: u * (high - low) + low)


def normal(
    g: Graph, shape: Sequence[Size], dtype: DType, mean: float, scale: float, seed: float | None
) -> Value:
    def box_muller(u: Expr, v: Expr) -> Expr:
        return (-2 * u.apply(Op.LOG)).apply(Op.SQRT) * (v * math.tau).apply(Op.COS) * scale + mean

    return _samples(g, shape, dtype, seed, box_muller, draws=2)


def bernoulli(g: Graph, p: Value, seed: float | None) -> Value:
    """Bools, each of which is true with the probability in `p`."""
    return elementwise(g, lambda u, a: u < a, _samples(g, p.shape, widened(p.dtype), seed), p)


def multinomial(g: Graph, logits: Value, sample_size: int, seed: float | None) -> Value:
    """Class indices, drawn from the softmax of each row of a matrix.

    Each sample is a binary search of the running sums. A NaN counts as the largest logit.
    """
    (batch, classes), wide = logits.shape, widen(g, logits)
    g.require(classes > 0, "there are no classes to sample from")

    def weight(logit: Expr, peak: Expr) -> Expr:
        power = select(peak.eq(peak), exp_flush(logit - peak), 0)
        return select(logit.eq(peak) | logit.ne(logit), 1, power)

    weights = elementwise(g, weight, wide, reduce_over(g, Op.MAX, wide, [1]))
    shares = _samples(g, (batch, sample_size), F64, seed)
    with g.routine([(I64, shares.shape)], [batch]) as code:
        (row,), before = code.indices, code.scratch(F64, [classes])
        total = code.variable(const(0, F64))
        with code.loop(classes) as c:
            code.emit(Store((before[c], total), (total, total + weights[row, c].cast(F64))))
        with code.loop(sample_size) as sample:
            code.set(
                code.outputs[0][row, sample], search(code, before, shares[row, sample] * total)[0]
            )
    return code.outputs[0]


def dropout(g: Graph, x: Value, ratio: Expr, seed: float | None) -> list[Value]:
    """Zero each element with probability `ratio`, and scale up the rest. Also returns the mask."""
    error = fail(F32, g.message("ratio must be at least 0 and under 1"))
    dropped = g.compute((), lambda: guard((ratio >= 0) & (ratio < 1), ratio, error))[()]
    mask = elementwise(g, lambda u: u >= dropped, _samples(g, x.shape, F32, seed))
    scaled = elementwise(
        g, lambda a, kept: select(kept, a / (1 - dropped).cast(a.dtype), 0), x, mask
    )
    return [scaled, mask]


def _samples(
    g: Graph,
    shape: Sequence[Size],
    dtype: DType,
    seed: float | None,
    transform: Callable[..., Expr] = lambda u: u,
    draws: int = 1,
) -> Value:
    """Each element is `transform` of `draws` numbers that are uniform strictly between 0 and 1."""
    if dtype not in FLOATS:
        raise g.error(f"random numbers must have a floating-point type, not {dtype_name(dtype)}")
    key, wide = _key(g, seed), widened(dtype)
    digits = int(np.finfo(wide).nmant)

    def draw_at(counter: Size) -> Expr:
        bits = mixed(mixed(key + _GOLDEN_RATIO) + scalar(counter, U64) * _GOLDEN_RATIO)
        return ((bits >> (64 - digits)).cast(wide) + 0.5) * 2.0**-digits

    def element(*i: Size) -> Expr:
        first = sizes.ravel(i, shape) * draws
        return transform(*(draw_at(first + draw) for draw in range(draws))).cast(dtype)

    return g.compute(shape, element)


def _key(g: Graph, seed: float | None) -> Expr:
    def ask(builtin: str) -> Expr:
        return g.external(builtin, [], [(I64, ())], pure=False)[0][()].bitcast(U64)

    if seed is None:
        return ask("pliant.seed")
    # A stream is named after the model's node, so the copies of a node that are built for each
    # possible rank, in different blocks, share one. All nodes of an inlined function have their
    # caller's name, so nodes of one name within a block are numbered to tell them apart.
    namesakes = sum(isinstance(n, External) and n.origins[0] == g.origin for n in g.nodes)
    options = json.dumps({"stream": f"{g.origin.name} {seed} {namesakes}"})
    return const(seed, F64).bitcast(U64) ^ mixed(ask(f"pliant.advance:{options}"))


def mixed(state: Expr) -> Expr:
    """SplitMix64's output function."""
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return state ^ (state >> 31)
