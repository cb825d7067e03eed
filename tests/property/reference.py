"""ONNX ops in numpy, for the graphs on which ONNX Runtime cannot be trusted.

ONNX Runtime saturates some products of bytes, reduces some integers in float64, drops NaN from some
maxima and drifts on long sums. Only the attributes that recipes use are implemented.
"""

import functools
import math

import numpy as np
from onnx import helper

from tests.property.graphs import Rejected, need


def evaluate(node, scope, ops):
    """The results of `node`, given the tensors that it can see and a function for each op."""
    operands = [scope[x] if x else None for x in node.input]
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type == "If":
        return _call(attributes["then_branch" if operands[0] else "else_branch"], [], scope, ops)
    if node.op_type == "Loop":
        return _loop(attributes["body"], scope, ops, *operands)
    try:
        with np.errstate(all="ignore"):
            results = ops[node.op_type](*operands, **attributes)
    except ValueError as error:  # The shapes do not suit the op.
        raise Rejected(error) from None
    return [np.asarray(x) for x in (results if isinstance(results, list) else [results])]


def _call(graph, arguments, outer, ops):
    scope = outer | {param.name: x for param, x in zip(graph.input, arguments, strict=True)}
    for node in graph.node:
        scope.update(zip(node.output, evaluate(node, scope, ops), strict=True))
    return [scope[result.name] for result in graph.output]


def _loop(body, scope, ops, trips, going, *carried):
    stacked = []
    for step in range(trips):
        going, *results = _call(body, [np.array(step), going, *carried], scope, ops)
        assert going, "no recipe leaves a loop early"
        carried, rest = results[: len(carried)], results[len(carried) :]
        stacked.append(rest)
    return [*carried, *map(np.stack, zip(*stacked))]


def _slice(x, starts, stops, axes, steps):
    index = [slice(None)] * x.ndim
    for start, stop, axis, step in zip(starts, stops, axes, steps):
        index[axis] = slice(start, stop, step)
    return x[tuple(index)]


def _pad(x, pads, _, axes, mode):
    widths = [pads if axis == axes[0] else (0, 0) for axis in range(x.ndim)]
    return np.pad(x, widths, mode.decode())


def _scatter_rows(x, rows, updates, reduction):
    result = x.copy()
    result[rows] = x[rows] + updates if reduction == b"add" else updates
    return result


def _scatter_elements(x, indices, updates, reduction):
    return _scatter_rows(x, (indices, *np.indices(indices.shape)[1:]), updates, reduction)


MOVES = {
    "Identity": lambda x: x,
    "Shape": lambda x: np.array(x.shape, np.int64),
    "Size": lambda x: np.int64(x.size),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Reshape": lambda x, shape, allowzero: x.reshape(shape),
    "Flatten": lambda x, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Slice": _slice,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "Pad": _pad,
    "Gather": lambda x, indices, axis=0: x.take(indices, axis),
    "Where": np.where,
}


def _taps(sides, kernel, strides, dilations=None):
    """For each tap of a window that stops at `sides` places, its index and the pixels under it."""
    for tap in np.ndindex(*kernel):
        steps = zip(tap, dilations or [1] * len(kernel), sides, strides)
        yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in steps)


def windows(x, fill, kernel_shape, pads, strides, dilations=None):
    """For each tap, its index and the pixel that it reads for every output."""
    rank = len(kernel_shape)
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:])], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel_shape, dilations or [1] * rank)]
    sides = [(n - span) // s + 1 for n, span, s in zip(x.shape[2:], spans, strides)]
    need(min(sides) > 0)
    return [(tap, x[..., *at]) for tap, at in _taps(sides, kernel_shape, strides, dilations)]


def conv(x, w, group=1, **window):
    total = 0
    for tap, pixels in windows(x, 0, **window):
        images, channels, *sides = pixels.shape
        columns = pixels.reshape(images, group, channels // group, math.prod(sides))
        total = total + w[..., *tap].reshape(group, -1, channels // group).copy() @ columns
    return total.reshape(images, len(w), *sides)


def conv_transpose(x, w, kernel_shape, pads, strides):
    sides = x.shape[2:]
    whole = [(n - 1) * s + k for n, s, k in zip(sides, strides, kernel_shape)]
    total = np.zeros((len(x), w.shape[1], *whole), x.dtype)
    for tap, at in _taps(sides, kernel_shape, strides):
        total[..., *at] += np.moveaxis(np.tensordot(x, w[..., *tap], (1, 0)), -1, 1)
    kept = [slice(low, n - high) for n, low, high in zip(whole, pads, pads[len(sides) :])]
    need(all(part.start < part.stop for part in kept))
    return total[..., *kept]


def _max_pool(x, **window):
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return functools.reduce(np.maximum, (pixels for _, pixels in windows(x, lowest, **window)))


def _reduction(ufunc, term=lambda x: x):
    return lambda x, axes, keepdims: ufunc.reduce(term(x), tuple(axes), x.dtype, None, keepdims > 0)


def _best_index(find):
    def best(x, axis, keepdims, select_last_index):
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=keepdims > 0)
        return find(x, axis, keepdims=keepdims > 0)

    return best


def _cum_sum(x, axis, reverse):
    flipped = (int(axis),) * reverse
    return np.flip(np.flip(x, flipped).cumsum(int(axis), x.dtype), flipped)


def _divide(a, b):
    """Integers round toward zero, where numpy rounds down."""
    need(b.all())
    return (a - np.fmod(a, b)) // b


def _mod(a, b, fmod=0):
    need(b.all())
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _shift(x, bits, direction):
    return x << bits if direction == b"LEFT" else x >> bits


def _along(x, parameter, axis):
    """A scale or a zero point, one for the tensor or for each slice, ready to broadcast."""
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis)) if parameter.ndim else parameter


def _centred(x, zero, axis):
    """In float64, which holds any sum of products of bytes exactly."""
    return x.astype(np.float64) - (0 if zero is None else _along(x, zero, axis))


def _quantize(x, scale, zero, axis=1):
    level = np.rint(x.astype(np.float64) / _along(x, scale, axis)) + _along(x, zero, axis)
    return level.clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max).astype(zero.dtype)


def _dequantize(x, scale, zero=None, axis=1):
    return (_centred(x, zero, axis) * _along(x, scale, axis)).astype(scale.dtype)


def _dynamic_quantize(x):
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255))
    zero = np.asarray(np.rint(-low / scale), np.uint8)
    return [_quantize(x, scale, zero), scale, zero]


def _matmul_integer(a, b, a_zero=None, b_zero=None):
    return (_centred(a, a_zero, a.ndim - 2) @ _centred(b, b_zero, b.ndim - 1)).astype(np.int32)


def _conv_integer(x, w, x_zero=None, w_zero=None, **window):
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **window).astype(np.int32)


def _requantize(total, scale, y_scale, y_zero, axis):
    real = total * _along(total, np.asarray(scale, np.float64), axis)
    # What float32 would round could land on either side of a tie.
    need((real.astype(np.float32) == real).all())
    return _quantize(real, y_scale, y_zero)


def _qlinear_matmul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    total = np.asarray(_matmul_integer(a, b, a_zero, b_zero))
    return _requantize(total, a_scale * b_scale, y_scale, y_zero, total.ndim - 1)


def _qlinear_conv(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias=None, **window):
    total = _conv_integer(x, w, x_zero, w_zero, **window)
    total = total if bias is None else total + _along(total, bias, 1)
    return _requantize(total, x_scale * w_scale, y_scale, y_zero, 1)


OPS = MOVES | {
    "ScatterND": lambda x, rows, *rest, reduction: _scatter_rows(x, rows[:, 0], *rest, reduction),
    "ScatterElements": _scatter_elements,
    "Range": lambda start, limit, delta: np.array(range(start, limit, delta), start.dtype),
    "Cast": lambda x, to: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": _mod,
    "Min": np.minimum,
    "Max": np.maximum,
    "BitwiseNot": np.invert,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitShift": _shift,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "ReduceSum": _reduction(np.add),
    "ReduceL1": _reduction(np.add, np.abs),
    "ReduceSumSquare": _reduction(np.add, np.square),
    "ReduceProd": _reduction(np.multiply),
    "ReduceMax": _reduction(np.maximum),
    "ReduceMin": _reduction(np.minimum),
    "ArgMax": _best_index(np.argmax),
    "ArgMin": _best_index(np.argmin),
    "CumSum": _cum_sum,
    "MatMul": np.matmul,
    "MaxPool": _max_pool,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "ConvInteger": _conv_integer,
    "QLinearMatMul": _qlinear_matmul,
    "QLinearConv": _qlinear_conv,
}
