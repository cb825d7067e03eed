"""What the classifiers and regressors of ai.onnx.ml share: labels, and transforms of scores."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.activations import sigmoid
from pliant.compiler.library.reductions import arg_extremum, reduce_over
from pliant.compiler.library.softmax import softmax
from pliant.kernels.base.dtypes import I64, STRING
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, holds, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_NEARLY_ZERO = 1e-7
_WINITZKI = 0.147


def post_transformed(g: Graph, scores: Value, post_transform: str) -> Value:
    """Transform float32 or float64 scores along their last axis."""
    match one_of(g, "post_transform", post_transform, *POST_TRANSFORMS):
        case "SOFTMAX":
            return softmax(g, scores, [scores.rank - 1])
        case "LOGISTIC":
            return elementwise(g, sigmoid, scores)
        case "SOFTMAX_ZERO":
            return _softmax_of_nonzeros(g, scores)
        case "PROBIT":
            return elementwise(g, _probit, scores)
    return scores


def class_labels(g: Graph, ints: Sequence[int], strings: Sequence[str]) -> Value:
    """A vector of a classifier's labels. As in ONNX Runtime, strings win if it lists both."""
    if not ints and not strings:
        raise g.error("it has no class labels")
    return g.constant(np.array(strings, STRING) if strings else np.array(ints, I64))


def best_class(g: Graph, scores: Value) -> Value:
    """The place of the first largest score in each row. A NaN wins only in the first place."""

    def ranked(n: Size, k: Size) -> Expr:
        score = scores[n, k]
        return select(score.eq(score) | holds(sizes.is_zero(k)), score, -math.inf)

    return arg_extremum(g, Op.MAX, g.compute(scores.shape, ranked), 1, keep=False)


def final_scores(g: Graph, scores: Value, post_transform: str) -> Value:
    """`post_transformed`, but ONNX Runtime leaves one score for each row alone unless by PROBIT."""
    one_of(g, "post_transform", post_transform, *POST_TRANSFORMS)
    is_kept = scores.shape[-1] == 1 and post_transform != "PROBIT"
    return scores if is_kept else post_transformed(g, scores, post_transform)


def scores_of_both(g: Graph, score: Value, post_transform: str, is_margin: bool) -> Value:
    """Two columns from a binary classifier's one, as ONNX Runtime makes them.

    The other class has the opposite of a margin, and the complement of any other score.
    """
    match one_of(g, "post_transform", post_transform, *POST_TRANSFORMS):
        case "PROBIT":  # ONNX Runtime leaves half of its output unwritten.
            raise g.unsupported("PROBIT is not defined for two classes with one score")
        case "LOGISTIC":
            other = elementwise(g, lambda a: sigmoid(-a), score)
            score = elementwise(g, sigmoid, score)
        case _:
            other = elementwise(g, lambda a: -a if is_margin else 1 - a, score)
    shape = score.shape[0], 2
    return g.compute(shape, lambda n, k: select(sizes.is_zero(k), other[n, 0], score[n, 0]))


def _softmax_of_nonzeros(g: Graph, scores: Value) -> Value:
    """Scores of about 0 are scaled like the rest, but add nothing to the sum."""
    last = [scores.rank - 1]

    def power(x: Expr, peak: Expr) -> Expr:
        return select(abs(x) > _NEARLY_ZERO, (x - peak).apply(Op.EXP), x * (-peak).apply(Op.EXP))

    powers = elementwise(g, power, scores, reduce_over(g, Op.MAX, scores, last))
    counted = elementwise(g, lambda x, p: select(abs(x) > _NEARLY_ZERO, p, 0), scores, powers)
    return elementwise(g, operator.truediv, powers, reduce_over(g, Op.ADD, counted, last))


def _probit(p: Expr) -> Expr:
    """The normal quantile by Winitzki's inverse of erf, which ONNX Runtime uses: good to 0.2%."""
    x = p * 2 - 1
    logarithm = ((1 - x) * (1 + x)).apply(Op.LOG)
    middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
    square = (middle * middle - logarithm * (1 / _WINITZKI)).apply(Op.SQRT) - middle
    return select(x < 0, x.like(-math.sqrt(2)), math.sqrt(2)) * square.apply(Op.SQRT)
