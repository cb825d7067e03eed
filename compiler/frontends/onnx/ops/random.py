"""Random ops."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import element_type
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import random
from pliant.compiler.library.checks import check_rank, only_element
from pliant.kernels.base.dtypes import BOOL, F32, DType
from pliant.kernels.ir.expr import const, select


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
    return random.uniform(g, shape, element_type(g, dtype), low, high, seed)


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
    return random.uniform(g, x.shape, _type_or(g, dtype, x), low, high, seed)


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
    return random.normal(g, shape, element_type(g, dtype), mean, scale, seed)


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
    return random.normal(g, x.shape, _type_or(g, dtype, x), mean, scale, seed)


@op("Bernoulli")
def bernoulli(g: Graph, p: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    return tensors.cast(g, random.bernoulli(g, p, seed), _type_or(g, dtype, p))


@op("Multinomial")
def multinomial(
    g: Graph, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    check_rank(g, "the input", logits, 2)
    return tensors.cast(g, random.multinomial(g, logits, sample_size, seed), element_type(g, dtype))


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
    is_training = only_element(g, training_mode, "training_mode")
    return random.dropout(g, x, select(is_training, given, 0), seed)
