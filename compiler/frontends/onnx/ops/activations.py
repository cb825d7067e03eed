"""Activation functions."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import look_up
from pliant.compiler.frontends.onnx.ops.pointwise import pointwise
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import activations

pointwise("Relu", activations.relu)
pointwise("PRelu", activations.leaky_relu)
pointwise("Sigmoid", activations.sigmoid)
pointwise("Softplus", activations.softplus)
pointwise("Softsign", activations.softsign)
pointwise("Mish", activations.mish)
pointwise("HardSwish", activations.hard_swish)


@op("Gelu")
def gelu(g: Graph, x: Value, *, approximate: str = "none") -> Value:
    forms = {"none": activations.exact_gelu, "tanh": activations.tanh_gelu}
    return elementwise(g, look_up(g, "approximate", approximate, forms), x)


@op("Swish")
def swish(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: activations.swish(a, alpha), x)


@op("HardSigmoid")
def hard_sigmoid(g: Graph, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return elementwise(g, lambda a: activations.hard_sigmoid(a, alpha, beta), x)


@op("LeakyRelu")
def leaky_relu(g: Graph, x: Value, *, alpha: float = 0.01) -> Value:
    return elementwise(g, lambda a: activations.leaky_relu(a, alpha), x)


@op("ThresholdedRelu")
def thresholded_relu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: activations.thresholded_relu(a, alpha), x)


@op("Elu")
def elu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: activations.elu(a, alpha), x)


@op("Celu")
def celu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return elementwise(g, lambda a: activations.celu(a, alpha), x)


@op("Selu")
def selu(
    g: Graph, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return elementwise(g, lambda a: activations.selu(a, alpha, gamma), x)


@op("Shrink")
def shrink(g: Graph, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return elementwise(g, lambda a: activations.shrink(a, lambd, bias), x)
