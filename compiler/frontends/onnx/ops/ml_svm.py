"""The support vector machines of ai.onnx.ml. One that has no vectors is a linear model."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import Floats, one_of
from pliant.compiler.frontends.onnx.ops.ml_linear import feature_rows, linear_scores, samples
from pliant.compiler.frontends.onnx.ops.ml_scores import (
    POST_TRANSFORMS,
    best_class,
    class_labels,
    final_scores,
    scores_of_both,
)
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import support_vectors as svm
from pliant.compiler.library.activations import sigmoid
from pliant.compiler.library.arithmetic import power
from pliant.compiler.library.gather import take_unchecked
from pliant.kernels.base.dtypes import F32, Array
from pliant.kernels.ir.expr import Expr, maximum, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_LEAST_CHANCE = 1e-7


@op("SVMRegressor", domain="ai.onnx.ml")
def svm_regressor(
    g: Graph,
    x: Value,
    *,
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Value:
    one_of(g, "post_transform", post_transform, *POST_TRANSFORMS)  # ONNX Runtime applies none.
    if n_supports:
        x = _kernels(g, x, support_vectors, n_supports, kernel_type, kernel_params)
    y = linear_scores(g, x, coefficients, 1, list(_first(g, "rho", rho, 1)))
    return elementwise(g, lambda a: select(a > 0, a.like(1), -1), y) if one_class else y


@op("SVMClassifier", domain="ai.onnx.ml")
def svm_classifier(
    g: Graph,
    x: Value,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
) -> list[Value]:
    labels = class_labels(g, classlabels_ints, classlabels_strings)
    classes = len(classlabels_strings or classlabels_ints)
    g.same(len(prob_a), len(prob_b), "prob_a has {0} numbers, but prob_b has {1}")
    if not any(vectors_per_class):
        scores = linear_scores(g, x, coefficients, classes, list(_first(g, "rho", rho, 1)))
        winners = best_class(g, scores)
        if classes == 2 and not prob_a:
            winners = _favouring_second(g, winners, scores, all(c >= 0 for c in coefficients))
        return [take_unchecked(g, labels, 0, winners), final_scores(g, scores, post_transform)]

    if classes < 2 or len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise g.error(f"vectors_per_class is {list(vectors_per_class)} for {classes} classes")
    count, pairs = sum(vectors_per_class), math.comb(classes, 2)
    kernels = _kernels(g, x, support_vectors, count, kernel_type, kernel_params)
    weights = _first(g, "coefficients", coefficients, (classes - 1) * count).reshape(-1, count)
    scores = svm.pair_decisions(
        g, kernels, vectors_per_class, weights, _first(g, "rho", rho, pairs)
    )
    winners = take_unchecked(g, labels, 0, best_class(g, svm.votes(g, scores, classes)))
    if prob_a:
        slopes = g.constant(_first(g, "prob_a", prob_a, pairs))
        offsets = g.constant(prob_b[:pairs], F32)
        scores = svm.coupled(g, elementwise(g, _chance, scores, slopes, offsets), classes)
    elif classes == 2:
        return [winners, scores_of_both(g, scores, post_transform, post_transform == "NONE")]
    return [winners, final_scores(g, scores, post_transform)]


def _kernels(g: Graph, x: Value, numbers: Floats, count: int, kind: str, params: Floats) -> Value:
    """The kernel of each sample with each of `count` support vectors."""
    one_of(g, "kernel_type", kind, "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = _first(g, "kernel_params", params or (0, 0, 0), 3).tolist()
    rows = samples(g, x)
    vectors = feature_rows(g, "support_vectors", numbers, count, rows)
    if kind == "RBF":
        return svm.radial_kernel(g, rows, vectors, gamma)
    dots = svm.dot_products(g, rows, vectors)
    if kind == "LINEAR":
        return dots
    moved = elementwise(g, lambda a: a * gamma + offset, dots)
    if kind == "POLY":
        return power(g, moved, g.constant(degree, F32))
    return elementwise(g, lambda a: a.apply(Op.TANH), moved)


def _chance(decision: Expr, slope: Expr, offset: Expr) -> Expr:
    """Platt's scaling, kept away from 0 and 1."""
    chance = sigmoid(-(decision * slope + offset))
    return minimum(maximum(chance, _LEAST_CHANCE), 1 - _LEAST_CHANCE)


def _favouring_second(g: Graph, winners: Value, scores: Value, is_positive: bool) -> Value:
    """ONNX Runtime takes the second of two classes if the best score is high, whosever it is."""

    def element(n: Size) -> Expr:
        best = scores[n, winners[n].as_index()]
        return select(best >= 0.5 if is_positive else best > 0, 1, winners[n])

    return g.compute(winners.shape, element)


def _first(g: Graph, name: str, numbers: Floats, count: int) -> Array:
    if len(numbers) < count:
        raise g.error(f"{name} has {len(numbers)} numbers, but needs {count}")
    return np.array(numbers[:count], F32)
