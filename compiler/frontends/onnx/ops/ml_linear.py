"""The linear models of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import Floats
from pliant.compiler.frontends.onnx.ops.ml_scores import (
    best_class,
    class_labels,
    final_scores,
    scores_of_both,
)
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_rank
from pliant.compiler.library.gather import take_unchecked
from pliant.compiler.library.linalg import matmul
from pliant.kernels.base.dtypes import F32, Array


@op("LinearRegressor", domain="ai.onnx.ml")
def linear_regressor(
    g: Graph,
    x: Value,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    used = intercepts if len(intercepts) == targets else ()  # ONNX Runtime ignores any others.
    return final_scores(g, linear_scores(g, x, coefficients, targets, used), post_transform)


@op("LinearClassifier", domain="ai.onnx.ml")
def linear_classifier(
    g: Graph,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,  # It says how the model was trained, which changes nothing.
    post_transform: str = "NONE",
) -> list[Value]:
    listed = len(classlabels_strings or classlabels_ints)
    count = len(intercepts) or listed
    scores = linear_scores(g, x, coefficients, count, intercepts)
    if count > 1:
        g.require(listed >= count, "it has {0} labels for {1} classes", listed, count)
        labels = class_labels(g, classlabels_ints, classlabels_strings)
        winners = take_unchecked(g, labels, 0, best_class(g, scores))
        return [winners, final_scores(g, scores, post_transform)]
    g.require(listed in (0, 2), "it has {0} labels, but one score decides between 2", listed)
    labels = class_labels(g, classlabels_ints or (0, 1), classlabels_strings)
    winners = g.compute(scores.shape[:1], lambda n: labels[(scores[n, 0] > 0).as_index()])
    if not listed:
        return [winners, final_scores(g, scores, post_transform)]
    return [winners, scores_of_both(g, scores, post_transform, is_margin=False)]


def linear_scores(g: Graph, x: Value, weights: Floats, count: int, intercepts: Floats) -> Value:
    """`count` scores for each sample. There is an intercept for each, one for all, or none."""
    rows = samples(g, x)
    matrix = feature_rows(g, "coefficients", weights, count, rows)
    products = matmul(g, rows, g.constant(np.ascontiguousarray(matrix.T)))
    if not intercepts:
        return products
    return tensors.elementwise(g, lambda a, b: a + b, products, g.constant(intercepts, F32))


def samples(g: Graph, x: Value) -> Value:
    """A model's input as a float32 matrix. A vector is one sample."""
    shape = check_rank(g, "the input", x, 1, 2)
    return tensors.cast(g, tensors.reshape(g, x, (1, *shape)[-2:]), F32)


def feature_rows(g: Graph, name: str, numbers: Floats, count: int, rows: Value) -> Array:
    """An attribute as `count` rows that are as long as the samples in `rows`.

    Like ONNX Runtime it ignores numbers that are left over, if the samples' length is fixed.
    """
    if not 0 < count <= len(numbers):
        raise g.error(f"{name} has {len(numbers)} numbers, which cannot make {count} rows")
    given, width = rows.shape[1], len(numbers) // count
    if isinstance(given, int) and 0 < given < width:
        width = given
    g.same(given, width, f"the input has {{0}} features, but {name} is for {{1}}")
    return np.array(numbers[: count * width], F32).reshape(count, width)
