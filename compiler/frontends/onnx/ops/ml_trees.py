"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import look_up, one_of
from pliant.compiler.frontends.onnx.ops.ml_scores import (
    POST_TRANSFORMS,
    best_class,
    class_labels,
    final_scores,
    scores_of_both,
)
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.tree_attributes import TreeAttributes
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_rank
from pliant.compiler.library.forests import Forest
from pliant.compiler.library.gather import take_unchecked
from pliant.compiler.library.tree_ensembles import Votes, combined_votes
from pliant.kernels.base.dtypes import F32, F64, Array
from pliant.kernels.ir.expr import Expr, neutral, select
from pliant.kernels.ir.operators import Op

_AGGREGATES = {"AVERAGE": Op.ADD, "SUM": Op.ADD, "MIN": Op.MIN, "MAX": Op.MAX}


@op("TreeEnsemble", since=5, domain="ai.onnx.ml")
def tree_ensemble(
    g: Graph,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attributes: Any,
) -> Value:
    check_rank(g, "the input", x, 2)
    rows = _samples(g, x)
    trees = TreeAttributes(g, attributes, rows.dtype).numbered(n_targets)
    aggregate = [*_AGGREGATES][one_of(g, "aggregate_function", aggregate_function, *range(4))]
    transform = POST_TRANSFORMS[one_of(g, "post_transform", post_transform, *range(5))]
    scores = _scores(g, rows, *trees, np.zeros(n_targets), aggregate)
    return g.cast(final_scores(g, scores, transform), x.dtype)


@op("TreeEnsembleRegressor", domain="ai.onnx.ml")
def tree_ensemble_regressor(
    g: Graph,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Value:
    rows = _samples(g, x)
    given = TreeAttributes(g, attributes, rows.dtype)
    trees, base = given.labelled("target", n_targets), given.base_values(n_targets)
    scores = _scores(g, rows, *trees, base, aggregate_function)
    return g.cast(final_scores(g, scores, post_transform), F32)


@op("TreeEnsembleClassifier", domain="ai.onnx.ml")
def tree_ensemble_classifier(
    g: Graph,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> list[Value]:
    rows, labels = _samples(g, x), class_labels(g, classlabels_int64s, classlabels_strings)
    classes = len(classlabels_strings or classlabels_int64s)
    given = TreeAttributes(g, attributes, rows.dtype)
    forest, votes = given.labelled("class", classes)
    base, has_bases = given.base_values(classes), len(given.numbers("base_values")) == classes
    voted = np.unique(votes.targets).tolist()
    if classes == 2 and len(voted) == 1:
        # Converters give one score: a probability, or a margin if any weight is negative.
        is_margin, is_alone = bool((votes.weights < 0).any()), voted == [0] and not has_bases
        scores = _scores(g, rows, forest, votes, base[:1] if is_alone else base)
        limit = 0 if is_margin else 0.5
        winners = g.compute(
            rows.shape[:1], lambda n: labels[(scores[n, *voted] > limit).as_index()]
        )
        if is_alone:
            return [winners, g.cast(scores_of_both(g, scores, post_transform, is_margin), F32)]
    else:
        scores = ranked = _scores(g, rows, forest, votes, base)
        if not has_bases and (votes.weights < 0).any() and not _all_get_votes(votes, classes):
            # A class that no tree has voted for cannot win, even against negative scores.
            counted = replace(votes, weights=np.ones_like(votes.weights))
            counts = combined_votes(g, rows, forest, counted, classes, Op.ADD)
            ranked = tensors.elementwise(g, lambda a, n: select(n > 0, a, -np.inf), scores, counts)
        winners = take_unchecked(g, labels, 0, best_class(g, ranked))
    return [winners, g.cast(final_scores(g, scores, post_transform), F32)]


def _all_get_votes(votes: Votes, classes: int) -> bool:
    """Whether each class has a tree of which every leaf votes for it."""
    assert votes.trees is not None
    leaves, voted = np.divmod(np.unique(votes.leaves * classes + votes.targets), classes)
    pairs, counts = np.unique(votes.trees[leaves] * classes + voted, return_counts=True)
    is_unanimous = counts == np.bincount(votes.trees)[pairs // classes]
    return len(np.unique(pairs[is_unanimous] % classes)) == classes


def _samples(g: Graph, x: Value) -> Value:
    """The input as a matrix of the type that thresholds are compared in. A vector is one sample."""
    shape = check_rank(g, "the input", x, 1, 2)
    return g.cast(tensors.reshape(g, x, (1, *shape)[-2:]), F64 if x.dtype == F64 else F32)


def _scores(
    g: Graph, rows: Value, forest: Forest, votes: Votes, base: Array, aggregate: str = "SUM"
) -> Value:
    """A score for each of the `base` values, in the type of `rows`."""
    kind = look_up(g, "aggregate_function", aggregate, _AGGREGATES)

    def score(total: Expr, start: Expr) -> Expr:
        if kind is not Op.ADD:  # With no votes it is 0.
            total = select(total.eq(neutral(kind, F64)), 0, total)
        mean = total / len(forest.roots) if aggregate == "AVERAGE" else total
        return (mean + start).cast(rows.dtype)

    totals = combined_votes(g, rows, forest, votes, len(base), kind)
    return tensors.elementwise(g, score, totals, g.constant(base, F64))
