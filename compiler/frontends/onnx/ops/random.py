"""Random ops. A sample is a hash of a key and its own index, so any thread can compute any one.

A node takes a new key each time that it runs. With a `seed`, that is the next of the node's own
stream, which every new VM starts again. Without one, the VM draws it.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops._checks import shape_of
from pliant.compiler.frontends.onnx.ops.casts import element_type
from pliant.compiler.frontends.onnx.ops.operands import only_element
from pliant.compiler.frontends.onnx.ops.reductions import best_index
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import External, Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import BOOL, F32, F64, FLOATS, I64, U64, DType, dtype_name, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, fail, guard, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _mixed(state: Expr) -> Expr:
    """SplitMix64's output function."""
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return state ^ (state >> 31)


def _key(g: Graph, seed: float | None) -> Expr:
    def ask(builtin: str) -> Expr:
        return g.external(builtin, [], [(I64, ())], pure=False)[0][()].bitcast(U64)

    if seed is None:
        return ask("pliant.seed")
    # A node is built once for each rank that a tensor may have, and those copies share a stream.
    # Within a block, nodes of one name do not: all of a function's go by their caller's.
    namesakes = sum(isinstance(n, External) and n.origins[0] == g.origin for n in g.nodes)
    options = json.dumps({"stream": f"{g.origin.name} {seed} {namesakes}"})
    return const(seed, F64).bitcast(U64) ^ _mixed(ask(f"pliant.advance:{options}"))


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

    def uniform(counter: Size) -> Expr:
        bits = _mixed(_mixed(key + _GOLDEN_RATIO) + scalar(counter, U64) * _GOLDEN_RATIO)
        return ((bits >> (64 - digits)).cast(wide) + 0.5) * 2.0**-digits

    def element(*i: Size) -> Expr:
        first = sizes.ravel(i, shape) * draws
        return transform(*(uniform(first + draw) for draw in range(draws))).cast(dtype)

    return g.compute(shape, element)


def _uniform(
    g: Graph, shape: Sequence[Size], dtype: DType, low: float, high: float, seed: float | None
) -> Value:
    return _samples(g, shape, dtype, seed, lambda u: u * (high - low) + low)


def _normal(
    g: Graph, shape: Sequence[Size], dtype: DType, mean: float, scale: float, seed: float | None
) -> Value:
    def box_muller(u: Expr, v: Expr) -> Expr:
        return (-2 * u.apply(Op.LOG)).apply(Op.SQRT) * (v * math.tau).apply(Op.COS) * scale + mean

    return _samples(g, shape, dtype, seed, box_muller, draws=2)


def _type_or(g: Graph, code: int | None, like: Value) -> DType:
    return like.dtype if code is None else element_type(g, code)


@op("RandomUniform")
def random_uniform(
    g: Graph,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _uniform(g, shape, element_type(g, dtype), low, high, seed)


@op("RandomUniformLike")
def random_uniform_like(
    g: Graph,
    x: Value,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _uniform(g, x.shape, _type_or(g, dtype, x), low, high, seed)


@op("RandomNormal")
def random_normal(
    g: Graph,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(g, shape, element_type(g, dtype), mean, scale, seed)


@op("RandomNormalLike")
def random_normal_like(
    g: Graph,
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(g, x.shape, _type_or(g, dtype, x), mean, scale, seed)


@op("Bernoulli")
def bernoulli(g: Graph, p: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    hits = elementwise(g, lambda u, a: u < a, _samples(g, p.shape, widened(p.dtype), seed), p)
    return tensors.cast(g, hits, _type_or(g, dtype, p))


@op("Multinomial")
def multinomial(
    g: Graph, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    """The largest logit after adding Gumbel noise is a sample from their softmax."""
    shape_of(g, "the input", logits, 2)
    batch, classes = logits.shape
    g.require(classes > 0, "there are no classes to sample from")
    shape, wide = (batch, sample_size, classes), widened(logits.dtype)
    noise = _samples(g, shape, wide, seed, lambda u: -(-u.apply(Op.LOG)).apply(Op.LOG))
    scores = g.compute(shape, lambda b, s, c: logits[b, c].cast(wide) + noise[b, s, c])
    return tensors.cast(g, best_index(g, Op.MAX, scores, 2, keep=False), element_type(g, dtype))


@op("Dropout")
def dropout(
    g: Graph,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    opset: int,
) -> list[Value]:
    if training_mode is None or (training_mode.data is not None and not training_mode.data.any()):
        return [x, tensors.full(g, x.shape, 1, x.dtype if opset < 10 else BOOL)]
    given = const(0.5, F32) if ratio is None else only_element(g, ratio, "ratio").cast(F32)
    share = select(only_element(g, training_mode, "training_mode"), given, 0)
    error = fail(F32, g.message("ratio must be at least 0 and under 1"))
    dropped = g.compute((), lambda: guard((share >= 0) & (share < 1), share, error))[()]
    mask = elementwise(g, lambda u: u >= dropped, _samples(g, x.shape, F32, seed))
    scaled = elementwise(
        g, lambda a, kept: select(kept, a / (1 - dropped).cast(a.dtype), 0), x, mask
    )
    return [scaled, mask]
