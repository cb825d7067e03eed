"""Float ops in float64, each element with a bound on how far float32 may be from it.

A sum may err by a small part of its own terms, whatever their number and order, and by nothing for
the size of any other element. So a sum of zeros is zero. An infinity or a NaN has no error: an op
is rejected if rounding could decide whether, or which, one appears.
"""

import functools
import math

import numpy as np

from tests.property import reference
from tests.property.graphs import need

# One array holds both, so that ops which only move elements need no rule here.
ESTIMATE = np.dtype([("value", np.float64), ("error", np.float64)])

_ROUNDING = 2.0**-20  # Eight units in the last place. Tanh may be off by six.
_SUMMATION = 1e-4  # As `expected.RTOL`. 1,024 equal terms at a stretch lose up to a third of it.
_UNDERFLOW = 1e-37
_LARGEST_TERM = 1e34  # Beyond it, the order of a sum or of its scaling could decide an overflow.


def exactly(x):
    """Floats as estimates. Anything else stays as it is."""
    return _pack(x, 0) if x.dtype.kind == "f" else x


def _pack(value, error):
    result = np.empty(np.shape(value), ESTIMATE)
    result["value"], result["error"] = value, error
    return result


def _estimate(value, error):
    error = np.where(np.isfinite(value), error, 0)
    need(np.isfinite(error).all())
    return _pack(value, error)


def _size(x):
    """The most that each finite element may be, in magnitude. Others are accounted for apart."""
    size = np.abs(x["value"]) + x["error"]
    return np.where(np.isfinite(size), size, 0)


def _rounded(value, error, terms, share):
    need(np.max(terms, initial=0) < _LARGEST_TERM)
    return _estimate(value, error + share * terms + _UNDERFLOW * (terms > 0))


def _increasing(function, is_exact=True):
    """The rule for a function that never falls as any of its float operands rises."""

    def rule(*operands, **attributes):
        def at(side):
            ends = (x["value"] + side * x["error"] if x.dtype == ESTIMATE else x for x in operands)
            result = np.asarray(function(*ends, **attributes))
            return np.where(np.isinf(result.astype(np.float32)), result * np.inf, result)

        low, value, high = at(-1), at(0), at(1)
        need((np.isfinite(value) | (low == high) | np.isnan(high)).all())
        error = np.maximum(high - value, value - low)
        return _estimate(value, error if is_exact else error + _ROUNDING * abs(value) + _UNDERFLOW)

    return rule


def _linear(function):
    """The rule for a function that adds up elements of its first operand."""

    def rule(x, *rest, **attributes):
        parts = x["value"], x["error"], _size(x)
        return _rounded(*(function(part, *rest, **attributes) for part in parts), _SUMMATION)

    return rule


def _bilinear(function, share=_SUMMATION):
    """The rule for a function that adds up products of an element of each operand."""

    def rule(a, b, **attributes):
        f = functools.partial(function, **attributes)
        need(not _is_ambiguous(a, b, f) and not _is_ambiguous(b, a, lambda x, y: f(y, x)))
        size_a, size_b = _size(a), _size(b)
        need(max(size_a.max(initial=0), size_b.max(initial=0)) < _LARGEST_TERM)
        terms = f(size_a, size_b)
        error = f(a["error"].copy(), size_b) if a["error"].any() else 0
        error = error + f(size_a, b["error"].copy()) if b["error"].any() else error
        return _rounded(f(a["value"].copy(), b["value"].copy()), error, terms, share)

    return rule


def _is_ambiguous(a, b, f):
    """Whether an infinity in `a` meets an element of `b` that may be zero or have either sign."""
    infinite = np.isinf(a["value"])
    if not infinite.any():
        return False
    unsure = (b["error"] > 0) & (abs(b["value"]) <= b["error"])
    return f(infinite.astype(np.float64), unsure.astype(np.float64)).any()


def _negate(x):
    return _pack(-x["value"], x["error"])


def _abs(x):
    return _pack(abs(x["value"]), x["error"])


def _add(a, b):
    value, error = a["value"] + b["value"], a["error"] + b["error"]
    return _rounded(value, error, np.where(np.isfinite(value), abs(value), 0), _ROUNDING)


def _subtract(a, b):
    return _add(a, _negate(b))


def _divide(a, b):
    size = abs(b["value"])
    need(not (size <= 2 * b["error"]).any())  # The sign of a zero is not tracked.
    error = b["error"] / size / (size - b["error"])
    return _multiply(a, _estimate(1 / b["value"], error))


def _compare(function):
    def rule(a, b):
        if a.dtype != ESTIMATE:
            return function(a, b)
        need(not (a["error"].any() or b["error"].any()))
        return function(a["value"], b["value"])

    return rule


def _sqrt(x):
    need(not ((x["error"] > 0) & (abs(x["value"]) < x["error"])).any())
    return _increasing(np.sqrt, is_exact=False)(x)


_multiply = _bilinear(np.multiply, _ROUNDING)
_matmul = _bilinear(np.matmul)
_sum = _linear(reference.OPS["ReduceSum"])
_max = _increasing(reference.OPS["ReduceMax"])
_exp = _increasing(np.exp, is_exact=False)
_log = _increasing(np.log, is_exact=False)


def _number(value):
    return _pack(np.float32(value), 0)


def _mean(x, axes, keepdims):
    return _divide(_sum(x, axes, keepdims), _number(math.prod(x.shape[axis] for axis in axes)))


def _sum_square(x, axes, keepdims):
    return _sum(_multiply(x, x), axes, keepdims)


def _pixels(x):
    return np.arange(2, x.ndim)


def _per_channel(x, parameter):
    return parameter.reshape(-1, *[1] * (x.ndim - 2))


def _gemm(a, b, c=None, *, transA, transB, alpha, beta):
    product = _multiply(_matmul(a.T if transA else a, b.T if transB else b), _number(alpha))
    return product if c is None else _add(product, _multiply(c, _number(beta)))


def _convolution(function):
    def rule(x, w, bias=None, **window):
        need(np.isfinite(w["value"]).all())  # ONNX does not say whether padding is multiplied.
        total = _bilinear(function)(x, w, **window)
        return total if bias is None else _add(total, _per_channel(total, bias))

    return rule


def _average_pool(x, count_include_pad, **window):
    def total(pixels, fill=0):
        return sum(under for _, under in reference.windows(pixels, fill, **window))

    return _divide(_linear(total)(x), exactly(total(np.ones(x.shape), count_include_pad)))


def _shifted(x, axis):
    need(x.shape[axis] > 0)
    return _subtract(x, _max(x, np.array([axis]), keepdims=1))


def _softmax(x, axis=-1):
    powers = _exp(_shifted(x, axis))
    return _divide(powers, _sum(powers, [axis], 1))


def _log_softmax(x, axis=-1):
    shifted = _shifted(x, axis)
    total = _sum(_exp(shifted), [axis], 1)
    need(not (total["value"] <= total["error"]).any())
    return _subtract(shifted, _log(total))


def _normalise(x, axes, scale, bias, epsilon):
    centred = _subtract(x, _mean(x, axes, 1))
    variance = _mean(_multiply(centred, centred), axes, 1)
    return _add(_multiply(_divide(centred, _sqrt(_add(variance, _number(epsilon)))), scale), bias)


def _instance_norm(x, scale, bias, epsilon):
    return _normalise(x, _pixels(x), _per_channel(x, scale), _per_channel(x, bias), epsilon)


def _scatter(function):
    def rule(x, indices, updates, reduction):
        if reduction == b"none":
            return function(x, indices, updates, reduction=reduction)
        return _add(x, function(np.zeros_like(x), indices, updates, reduction=b"none"))

    return rule


def _on_floats(rule, on_integers):
    return lambda x, *rest: (rule if x.dtype == ESTIMATE else on_integers)(x, *rest)


OPS = reference.MOVES | {
    "ScatterND": _scatter(reference.OPS["ScatterND"]),
    "ScatterElements": _scatter(reference.OPS["ScatterElements"]),
    "Cast": lambda x, to: exactly(reference.OPS["Cast"](x, to)),  # Of a loop's counter.
    "Greater": _compare(np.greater),
    "Neg": _negate,
    "Abs": _abs,
    "Relu": _increasing(reference.OPS["Relu"]),
    "Clip": _increasing(reference.OPS["Clip"]),
    "LeakyRelu": _increasing(lambda x: np.where(x < 0, 0.01 * x, x), is_exact=False),
    "Sigmoid": _increasing(lambda x: 1 / (1 + np.exp(-x)), is_exact=False),
    "Softplus": _increasing(lambda x: np.logaddexp(x, 0), is_exact=False),
    "Tanh": _increasing(np.tanh, is_exact=False),
    "Exp": _exp,
    "Sqrt": _sqrt,
    "Add": _add,
    "Sub": _subtract,
    "Mul": _on_floats(_multiply, np.multiply),
    "Div": _divide,
    "Min": _increasing(np.minimum),
    "Max": _increasing(np.maximum),
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes, keepdims: _sum(_abs(x), axes, keepdims),
    "ReduceL2": lambda x, axes, keepdims: _sqrt(_sum_square(x, axes, keepdims)),
    "ReduceSumSquare": _sum_square,
    "ReduceMax": _max,
    "ReduceMin": _increasing(reference.OPS["ReduceMin"]),
    "CumSum": _linear(reference.OPS["CumSum"]),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Conv": _convolution(reference.conv),
    "ConvTranspose": _convolution(reference.conv_transpose),
    "MaxPool": _increasing(reference.OPS["MaxPool"]),
    "AveragePool": _average_pool,
    "GlobalMaxPool": lambda x: _max(x, _pixels(x), keepdims=1),
    "GlobalAveragePool": lambda x: _mean(x, _pixels(x), 1),
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "LayerNormalization": lambda x, scale, bias, epsilon: _normalise(x, [-1], scale, bias, epsilon),
    "InstanceNormalization": _instance_norm,
}
