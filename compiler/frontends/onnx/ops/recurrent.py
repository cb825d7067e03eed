"""RNN, GRU and LSTM: one product over all the inputs, and then a loop over the steps."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pliant.compiler.frontends.onnx.ops import registry
from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped, within
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.products import swap_last_axes
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.ir.expr import Expr, maximum, minimum, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

Activation: TypeAlias = Callable[[Value], Value]
Floats: TypeAlias = Sequence[float]

# The attributes that each activation takes from the node's lists, with their defaults.
_ACTIVATIONS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "Softplus": {},
    "Elu": {"alpha": 1.0},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
}


def _activate(g: Graph, name: str, attributes: dict[str, float], x: Value) -> Value:
    if name == "Affine":
        return elementwise(g, lambda v: v * attributes["alpha"] + attributes["beta"], x)
    if name == "ScaledTanh":
        return elementwise(
            g, lambda v: (v * attributes["beta"]).apply(Op.TANH) * attributes["alpha"], x
        )
    y: Value = registry.OPERATORS["", name][-1].define(g, x, **attributes)
    return y


def _activations(g: Graph, names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    supply = {"alpha": iter(alphas), "beta": iter(betas)}
    spellings = {name.lower(): name for name in _ACTIVATIONS}
    functions: list[Activation] = []
    for given in names:
        one_of(g, "an activation", name := spellings.get(given.lower(), given), *_ACTIVATIONS)
        attributes = {key: next(supply[key], usual) for key, usual in _ACTIVATIONS[name].items()}
        functions.append(functools.partial(_activate, g, name, attributes))
    return functions


@dataclass(frozen=True)
class _Cell:
    """What one direction computes with. Its gates lie side by side, each `hidden` wide.

    The recurrent bias is added ahead of the loop, unless it is a `late_bias` that a gate scales.
    """

    g: Graph
    hidden: Size
    weights: Value
    late_bias: Value | None
    peepholes: Value | None
    functions: Sequence[Activation]
    clip: float | None
    couples_gates: bool

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        return tensors.narrow(self.g, x, x.rank - 1, first * self.hidden, count * self.hidden)

    def recur(self, h: Value, first: int, count: int) -> Value:
        return tensors.matmul(self.g, h, self.gates(self.weights, first, count))

    def activate(self, which: int, *terms: Value) -> Value:
        def total(*elements: Expr) -> Expr:
            x = functools.reduce(operator.add, elements)
            return x if self.clip is None else minimum(maximum(x, -self.clip), self.clip)

        return self.functions[which](elementwise(self.g, total, *terms))


def _rnn_step(cell: _Cell, projected: Value, h: Value) -> list[Value]:
    return [cell.activate(0, cell.recur(h, 0, 1), projected)]


def _gru_step(cell: _Cell, projected: Value, h: Value) -> list[Value]:
    g = cell.g
    if cell.late_bias is None:
        recurrent = cell.recur(h, 0, 2)
    else:
        recurrent = elementwise(g, operator.add, cell.recur(h, 0, 3), cell.late_bias)
    update, reset = (
        cell.activate(0, cell.gates(recurrent, gate), cell.gates(projected, gate))
        for gate in (0, 1)
    )
    if cell.late_bias is None:
        recalled = cell.recur(elementwise(g, operator.mul, reset, h), 2, 1)
    else:
        recalled = elementwise(g, operator.mul, reset, cell.gates(recurrent, 2))
    candidate = cell.activate(1, recalled, cell.gates(projected, 2))
    return [elementwise(g, lambda z, new, old: (1 - z) * new + z * old, update, candidate, h)]


def _lstm_step(cell: _Cell, projected: Value, h: Value, c: Value) -> list[Value]:
    g = cell.g
    totals = elementwise(g, operator.add, cell.recur(h, 0, 4), projected)

    def gate(index: int, seen: Value) -> Value:
        terms = [cell.gates(totals, index)]
        if cell.peepholes is not None:
            terms.append(elementwise(g, operator.mul, cell.gates(cell.peepholes, index), seen))
        return cell.activate(0, *terms)

    admit = gate(0, c)
    keep = elementwise(g, lambda i: 1 - i, admit) if cell.couples_gates else gate(2, c)
    candidate = cell.activate(1, cell.gates(totals, 3))
    c = elementwise(g, lambda f, old, i, new: f * old + i * new, keep, c, admit, candidate)
    return [elementwise(g, operator.mul, gate(1, c), cell.functions[2](c)), c]


@dataclass(frozen=True)
class _Kind:
    """`step(cell, projected input, *states)` gives the next states. The first is the output."""

    gates: int
    activations: Sequence[str]
    step: Callable[..., list[Value]]
    states: int = 1


def _sweep(
    cell: _Cell,
    kind: _Kind,
    projected: Value,
    initial: Sequence[Value],
    lengths: Value | None,
    backward: bool,
    keeps_steps: bool,
) -> list[Value]:
    """One direction's outputs, which are left empty unless `keeps_steps`, and its final states."""
    g, steps = cell.g, projected.shape[0]

    def if_running(t: Size, then: Value, otherwise: Value | None = None) -> Value:
        if lengths is None:
            return then

        def element(n: Size, j: Size) -> Expr:
            running = scalar(t) < lengths[n]
            return select(running, then[n, j], 0 if otherwise is None else otherwise[n, j])

        return g.compute(then.shape, element)

    def body(count: Size, state: list[Value]) -> control.Iteration:
        t = steps - 1 - count if backward else count
        new = kind.step(cell, tensors.pick(g, projected, 0, t), *state)
        carried = [if_running(t, after, before) for after, before in zip(new, state)]
        return control.Iteration(carried, [if_running(t, new[0])] if keeps_steps else [])

    final, stacks = control.loop(g, steps, initial, body)
    y = stacks[0] if keeps_steps else tensors.full(g, (0, *final[0].shape), 0, projected.dtype)
    if backward:
        y = tensors.narrow(g, y, 0, y.shape[0] - 1, y.shape[0], -1)
    return [y, *(if_running(0, state) for state in final)]


def _recurrent(
    kind: _Kind,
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
    outputs: Sequence[bool],
) -> list[Value]:
    one_of(g, "direction", direction, "forward", "reverse", "bidirectional")
    one_of(g, "layout", layout, 0, 1)
    ways, each = 1 + (direction == "bidirectional"), len(kind.activations)
    if activations and len(activations) not in (ways * each, 2 * each):
        raise g.error(f"there are {len(activations)} activations, where {ways * each} are needed")
    names = activations or [*kind.activations] * ways
    functions = _activations(g, names, activation_alpha, activation_beta)

    def time_major(value: Value) -> Value:
        return tensors.transpose(g, value, (1, 0, 2)) if layout else value

    def operand(name: str, value: Value | None, *shape: Size) -> Value:
        given = tensors.full(g, shape, 0, x.dtype) if value is None else value
        return tensors.widen(g, shaped(g, name, given, shape))

    shape_of(g, "X", x, 3)
    inputs = tensors.widen(g, time_major(x))
    steps, batch, features = inputs.shape
    hidden = shape_of(g, "R", r, 3)[2] if hidden_size is None else hidden_size
    width = kind.gates * hidden
    w = swap_last_axes(g, operand("W", w, ways, width, shape_of(g, "W", w, 3)[2]))
    g.same(features, w.shape[1], "X has {0} features, but W takes {1}")
    r = swap_last_axes(g, operand("R", r, ways, width, hidden))
    bias = operand("B", bias, ways, 2 * width)
    state_shape = (batch, ways, hidden) if layout else (ways, batch, hidden)
    initial = [("initial_h", initial_h), ("initial_c", initial_c)][: kind.states]
    states = [time_major(operand(name, value, *state_shape)) for name, value in initial]
    if peepholes is not None:
        peepholes = operand("P", peepholes, ways, 3 * hidden)
    if lengths is not None:
        lengths = within(
            g, "sequence_lens", shaped(g, "sequence_lens", lengths, [batch]), steps + 1
        )

    sweeps = []
    for way in range(ways):
        own_w, own_r, own_bias, *own_states = (
            tensors.pick(g, v, 0, way) for v in (w, r, bias, *states)
        )
        early, late = (tensors.narrow(g, own_bias, 0, start, width) for start in (0, width))
        if not linear_before_reset:
            early = elementwise(g, operator.add, early, late)
        projected = elementwise(g, operator.add, tensors.matmul(g, inputs, own_w), early)
        cell = _Cell(
            g,
            hidden,
            own_r,
            late_bias=late if linear_before_reset else None,
            peepholes=None if peepholes is None else tensors.pick(g, peepholes, 0, way),
            functions=functions[way * each :],
            clip=clip,
            couples_gates=bool(input_forget),
        )
        backward = direction == "reverse" or way == 1
        sweeps.append(
            _sweep(cell, kind, projected, own_states, lengths, backward, any(outputs[:1]))
        )

    def joined(parts: Sequence[Value], axis: int) -> Value:
        rows = [tensors.reshape(g, p, (*p.shape[:axis], 1, *p.shape[axis:])) for p in parts]
        return tensors.cast(g, g.concat(rows, axis), x.dtype)

    ys, *finals = zip(*sweeps)
    y = tensors.transpose(g, joined(ys, 1), (2, 0, 1, 3)) if layout else joined(ys, 1)
    return [y, *(joined(parts, layout) for parts in finals)]


op("RNN", since=7)(functools.partial(_recurrent, _Kind(1, ["Tanh"], _rnn_step)))
op("GRU", since=7)(functools.partial(_recurrent, _Kind(3, ["Sigmoid", "Tanh"], _gru_step)))
op("LSTM", since=7)(
    functools.partial(_recurrent, _Kind(4, ["Sigmoid", "Tanh", "Tanh"], _lstm_step, states=2))
)
