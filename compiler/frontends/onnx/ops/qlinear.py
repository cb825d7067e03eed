"""ONNX Runtime's QLinear ops. Each dequantises, works in float32, and quantises."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.logic import where
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.frontends.onnx.ops.normalization import softmax_
from pliant.compiler.frontends.onnx.ops.slicing import concat
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import activations, quantization, reductions
from pliant.compiler.library.checks import only_element
from pliant.kernels.base.dtypes import F32, I32, U8, DType
from pliant.kernels.ir.expr import Expr


def single(g: Graph, name: str, parameter: Value) -> Value:
    """A scale or a zero point that must serve a whole tensor, as a scalar."""
    only_element(g, parameter, name)
    return tensors.reshape(g, parameter, ())


def _parameters(
    g: Graph, name: str, scale: Value, zero: Value | None
) -> tuple[Value, Value | None]:
    return (
        single(g, f"the scale of {name}", scale),
        None if zero is None else single(g, f"the zero point of {name}", zero),
    )


def as_floats(g: Graph, name: str, x: Value, scale: Value, zero: Value | None) -> Value:
    """Dequantise a tensor that has one scale. `name` is the tensor's, for errors."""
    return quantization.dequantize(g, x, *_parameters(g, name, scale, zero), F32, 0, 0)


def as_levels(g: Graph, y: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    """Quantise a result that has one scale."""
    return quantization.quantize(g, y, *_parameters(g, "the result", scale, zero), dtype)


def _binary(name: str, function: Callable[[Expr, Expr], Expr]) -> None:
    @microsoft_op(name)
    def define(
        g: Graph,
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        c_scale: Value,
        c_zero: Value | None = None,
    ) -> Value:
        operands = as_floats(g, "A", a, a_scale, a_zero), as_floats(g, "B", b, b_scale, b_zero)
        return as_levels(g, elementwise(g, function, *operands), c_scale, c_zero, a.dtype)


_binary("QLinearAdd", operator.add)
_binary("QLinearMul", operator.mul)


@microsoft_op("QLinearSigmoid")
def qlinear_sigmoid(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    """A table holds the result for each byte."""
    every = g.constant(np.arange(256, dtype=U8).view(x.dtype))
    y = elementwise(g, activations.sigmoid, as_floats(g, "X", every, x_scale, x_zero))
    table = tensors.cast(g, as_levels(g, y, y_scale, y_zero, x.dtype), I32)
    return g.compute(x.shape, lambda *i: table[x[i].bitcast(U8).as_index()].cast(x.dtype))


@microsoft_op("QLinearLeakyRelu")
def qlinear_leaky_relu(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    numbers = as_floats(g, "X", x, x_scale, x_zero)
    y = elementwise(g, lambda v: activations.leaky_relu(v, alpha), numbers)
    return as_levels(g, y, y_scale, y_zero, x.dtype)


@microsoft_op("QLinearSoftmax")
def qlinear_softmax(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    axis: int = -1,
    opset: int,
) -> Value:
    """`opset` is an attribute here: that of the Softmax which this node replaced."""
    y = softmax_(g, as_floats(g, "X", x, x_scale, x_zero), axis=axis, opset=opset)
    return as_levels(g, y, y_scale, y_zero, x.dtype)


@microsoft_op("QLinearReduceMean")
def qlinear_reduce_mean(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
) -> Value:
    reduced = reductions.reduced_axes(g, axes or range(x.rank), x.rank, bool(keepdims))
    y = reductions.mean(g, reduced, as_floats(g, "X", x, x_scale, x_zero))
    return as_levels(g, y, y_scale, y_zero, x.dtype)


@microsoft_op("QLinearWhere")
def qlinear_where(
    g: Graph,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    z_scale: Value,
    z_zero: Value,
) -> Value:
    choices = as_floats(g, "X", x, x_scale, x_zero), as_floats(g, "Y", y, y_scale, y_zero)
    return as_levels(g, where(g, condition, *choices), z_scale, z_zero, x.dtype)


@microsoft_op("QLinearConcat")
def qlinear_concat(g: Graph, y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    if len(inputs) % 3:
        raise g.error(
            f"it has {len(inputs)} inputs after Y_zero_point, "
            "but each part needs three: a tensor, a scale and a zero point"
        )
    parts = []
    for number in range(len(inputs) // 3):
        x, scale, zero = inputs[3 * number : 3 * number + 3]
        if (x.dtype, scale.dtype, zero.dtype) != (y_zero.dtype, F32, y_zero.dtype):
            raise g.error(
                f"part {number}, its scale and its zero point are {x.dtype}, {scale.dtype} and "
                f"{zero.dtype}, but must be {y_zero.dtype}, float32 and {y_zero.dtype}"
            )
        # Quantising before joining moves bytes, and lets each part fuse with what makes it.
        numbers = as_floats(g, f"part {number}", x, scale, zero)
        parts.append(as_levels(g, numbers, y_scale, y_zero, x.dtype))
    return concat(g, *parts, axis=axis)
