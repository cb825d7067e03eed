"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pliant.compiler.frontends.onnx.ops.attributes import Floats, look_up, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import recurrent
from pliant.compiler.library.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    scaled_tanh,
    sigmoid,
    softplus,
    softsign,
    thresholded_relu,
)
from pliant.compiler.library.checks import check_indices, check_rank, check_shape
from pliant.compiler.library.linalg import matmul, swap_last_axes
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# Multiplies by one direction's weights. It is given "W" or "R", the direction, and both operands.
Product: TypeAlias = Callable[[Graph, str, int, Value, Value], Value]

# Each activation, and the parameters that it takes from the node's lists, with their defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "Relu": (relu, {}),
    "Tanh": (lambda x: x.apply(Op.TANH), {}),
    "Sigmoid": (sigmoid, {}),
    "Softsign": (softsign, {}),
    "Softplus": (softplus, {}),
    "Elu": (elu, {"alpha": 1.0}),
    "LeakyRelu": (leaky_relu, {"alpha": 0.01}),
    "ThresholdedRelu": (thresholded_relu, {"alpha": 1.0}),
    "HardSigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": (scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
}


def _activations(
    g: Graph, names: Sequence[str], alphas: Floats, betas: Floats
) -> list[recurrent.Activation]:
    supply = {"alpha": iter(alphas), "beta": iter(betas)}
    spellings = {name.lower(): name for name in _ACTIVATIONS}
    functions: list[recurrent.Activation] = []
    for given in names:
        name = spellings.get(given.lower(), given)
        function, defaults = look_up(g, "an activation", name, _ACTIVATIONS)
        parameters = {key: next(supply[key], default) for key, default in defaults.items()}
        functions.append(functools.partial(function, **parameters))
    return functions


def _float_product(g: Graph, name: str, direction: int, x: Value, weights: Value) -> Value:
    return matmul(g, x, weights)


def _recurrent(
    kind: recurrent.CellKind,
    default_activations: Sequence[str],
    multiply: Product,
    g: Graph,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    one_of(g, "direction", direction, "forward", "reverse", "bidirectional")
    one_of(g, "layout", layout, 0, 1)
    directions, per_direction = 1 + (direction == "bidirectional"), len(default_activations)
    needed = directions * per_direction
    if activations and len(activations) not in (needed, 2 * per_direction):
        raise g.error(f"there are {len(activations)} activations, where {needed} are needed")
    names = activations or [*default_activations] * directions
    functions = _activations(g, names, activation_alpha, activation_beta)

    def time_major(value: Value) -> Value:
        return tensors.transpose(g, value, (1, 0, 2)) if layout else value

    def operand(name: str, value: Value | None, *shape: Size) -> Value:
        given = tensors.full(g, shape, 0, x.dtype) if value is None else value
        return tensors.widen(g, check_shape(g, name, given, shape))

    check_rank(g, "X", x, 3)
    inputs = tensors.widen(g, time_major(x))
    steps, batch, features = inputs.shape
    hidden = check_rank(g, "R", r, 3)[2] if hidden_size is None else hidden_size
    width = kind.gates * hidden
    w = swap_last_axes(g, operand("W", w, directions, width, check_rank(g, "W", w, 3)[2]))
    g.same(features, w.shape[1], "X has {0} features, but W takes {1}")
    r = swap_last_axes(g, operand("R", r, directions, width, hidden))
    bias = operand("B", bias, directions, 2 * width)
    state_shape = (batch, directions, hidden) if layout else (directions, batch, hidden)
    initial = [("initial_h", initial_h), ("initial_c", initial_c)][: kind.states]
    states = [time_major(operand(name, value, *state_shape)) for name, value in initial]
    if peepholes is not None:
        peepholes = operand("P", peepholes, directions, 3 * hidden)
    if lengths is not None:
        lengths = check_indices(
            g, "sequence_lens", check_shape(g, "sequence_lens", lengths, [batch]), steps + 1
        )

    results = []
    for index in range(directions):
        own_w, own_r, own_bias, *own_states = (
            tensors.pick(g, v, 0, index) for v in (w, r, bias, *states)
        )
        input_bias, recurrent_bias = (
            tensors.narrow(g, own_bias, 0, start, width) for start in (0, width)
        )
        if not linear_before_reset:
            input_bias = elementwise(g, operator.add, input_bias, recurrent_bias)
        projected = elementwise(g, operator.add, multiply(g, "W", index, inputs, own_w), input_bias)
        cell = recurrent.Cell(
            g,
            hidden,
            own_r,
            functools.partial(multiply, g, "R", index),
            late_bias=recurrent_bias if linear_before_reset else None,
            peepholes=None if peepholes is None else tensors.pick(g, peepholes, 0, index),
            activations=functions[index * per_direction :],
            clip=clip,
            couples_gates=bool(input_forget),
        )
        backward = direction == "reverse" or index == 1
        results.append(
            recurrent.run_direction(cell, kind, projected, own_states, lengths, backward)
        )

    def joined(parts: Sequence[Value], axis: int) -> Value:
        rows = [tensors.reshape(g, p, (*p.shape[:axis], 1, *p.shape[axis:])) for p in parts]
        return tensors.cast(g, g.concat(rows, axis), x.dtype)

    ys, *finals = zip(*results)
    y = tensors.transpose(g, joined(ys, 1), (2, 0, 1, 3)) if layout else joined(ys, 1)
    return [y, *(joined(parts, layout) for parts in finals)]


lstm = functools.partial(_recurrent, recurrent.LSTM, ["Sigmoid", "Tanh", "Tanh"])

op("RNN")(functools.partial(_recurrent, recurrent.RNN, ["Tanh"], _float_product))
op("GRU")(functools.partial(_recurrent, recurrent.GRU, ["Sigmoid", "Tanh"], _float_product))
op("LSTM")(functools.partial(lstm, _float_product))
