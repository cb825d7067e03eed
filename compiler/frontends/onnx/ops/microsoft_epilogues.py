"""Conv and Gemm, with the nodes after them that ONNX Runtime's optimiser has folded in."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeAlias

from pliant.compiler.frontends.onnx.ops.attributes import Floats, Ints, look_up
from pliant.compiler.frontends.onnx.ops.convolution import conv
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.frontends.onnx.ops.products import gemm
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import activations
from pliant.compiler.library.checks import check_shape
from pliant.kernels.ir.expr import Expr, maximum, minimum
from pliant.kernels.ir.operators import Op

# Each activation, and the names of its parameters.
_Activations: TypeAlias = dict[str, tuple[Callable[..., Expr], tuple[str, ...]]]

_AFTER_BOTH: _Activations = {
    "": (lambda x: x, ()),
    "Relu": (activations.relu, ()),
    "Tanh": (lambda x: x.apply(Op.TANH), ()),
    "Sigmoid": (activations.sigmoid, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
}
_AFTER_CONV: _Activations = {
    **_AFTER_BOTH,
    "Clip": (lambda x, low, high: minimum(maximum(x, low), high), ("min", "max")),
}
_AFTER_GEMM: _Activations = {
    **_AFTER_BOTH,
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Elu": (activations.elu, ("alpha",)),
    "Celu": (activations.celu, ("alpha",)),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "ScaledTanh": (activations.scaled_tanh, ("alpha", "beta")),
    "ParametricSoftplus": (activations.scaled_softplus, ("alpha", "beta")),
}


@microsoft_op("FusedConv")
def fused_conv(
    g: Graph,
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    function, names = look_up(g, "activation", activation, _AFTER_CONV)
    parameters = activation_params if names else ()
    if len(parameters) != len(names):
        wanted = " and ".join(names)
        raise g.error(f"activation_params is {list(parameters)}, but {activation} takes {wanted}")
    y = conv(
        g,
        tensors.widen(g, x),
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if addend is not None:
        y = elementwise(g, operator.add, y, tensors.widen(g, check_shape(g, "Z", addend, y.shape)))
    return tensors.cast(g, elementwise(g, lambda v: function(v, *parameters), y), x.dtype)


@microsoft_op("FusedGemm")
def fused_gemm(
    g: Graph,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    opset: int,
) -> Value:
    function, names = look_up(g, "activation", activation, _AFTER_GEMM)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    for name in names:
        if given[name] is None:
            raise g.error(f"{activation} needs the attribute 'activation_{name}'")
    wide = tensors.widen(g, a)
    y = gemm(g, wide, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, opset=opset)
    y = elementwise(g, lambda v: function(v, *(given[name] for name in names)), y)
    return tensors.cast(g, y, a.dtype)
