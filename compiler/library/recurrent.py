"""RNN, GRU and LSTM layers: one product over all the inputs, and then a loop over the steps.

Gates lie side by side along the last axis of the weights. A GRU's order is update, reset,
candidate. An LSTM's is input, output, forget, candidate.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.shapes import flip
from pliant.kernels.ir.expr import Expr, maximum, minimum, scalar, select
from pliant.kernels.ir.sizes import Size

Activation: TypeAlias = Callable[[Expr], Expr]


@dataclass(frozen=True)
class Cell:
    """The recurrent half of one direction of a layer. Each gate is `hidden` wide."""

    g: Graph
    hidden: Size
    weights: Value  # [hidden, gates * hidden]
    multiply: Callable[[Value, Value], Value]  # The product of a state and columns of `weights`.
    late_bias: Value | None  # A GRU's recurrent bias, if the reset gate scales it too.
    peepholes: Value | None
    activations: Sequence[Activation]  # Of the gates, the candidate, and an LSTM's cell state.
    clip: float | None  # A bound on what goes into the activation of a gate or of the candidate.
    couples_gates: bool  # Whether an LSTM's forget gate is 1 minus its input gate.

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        """The part of `x` for `count` gates, from gate `first` on."""
        return tensors.narrow(self.g, x, x.rank - 1, first * self.hidden, count * self.hidden)

    def recur(self, h: Value, first: int, count: int) -> Value:
        """The hidden state times the recurrent weights of those gates."""
        return self.multiply(h, self.gates(self.weights, first, count))

    def activate(self, which: int, *terms: Value) -> Value:
        """Apply activation number `which` to the clipped sum of the terms."""

        def total(*elements: Expr) -> Expr:
            x = functools.reduce(operator.add, elements)
            return x if self.clip is None else minimum(maximum(x, -self.clip), self.clip)

        return elementwise(self.g, self.activations[which], elementwise(self.g, total, *terms))


def _rnn_step(cell: Cell, projected: Value, h: Value) -> list[Value]:
    return [cell.activate(0, cell.recur(h, 0, 1), projected)]


def _gru_step(cell: Cell, projected: Value, h: Value) -> list[Value]:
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
        reset_term = cell.recur(elementwise(g, operator.mul, reset, h), 2, 1)
    else:
        reset_term = elementwise(g, operator.mul, reset, cell.gates(recurrent, 2))
    candidate = cell.activate(1, reset_term, cell.gates(projected, 2))
    return [elementwise(g, lambda z, new, old: (1 - z) * new + z * old, update, candidate, h)]


def _lstm_step(cell: Cell, projected: Value, h: Value, c: Value) -> list[Value]:
    g = cell.g
    totals = elementwise(g, operator.add, cell.recur(h, 0, 4), projected)

    def gate(index: int, state: Value) -> Value:
        terms = [cell.gates(totals, index)]
        if cell.peepholes is not None:
            terms.append(elementwise(g, operator.mul, cell.gates(cell.peepholes, index), state))
        return cell.activate(0, *terms)

    input_gate = gate(0, c)
    forget_gate = elementwise(g, lambda i: 1 - i, input_gate) if cell.couples_gates else gate(2, c)
    candidate = cell.activate(1, cell.gates(totals, 3))
    c = elementwise(
        g, lambda f, old, i, new: f * old + i * new, forget_gate, c, input_gate, candidate
    )
    return [elementwise(g, operator.mul, gate(1, c), elementwise(g, cell.activations[2], c)), c]


@dataclass(frozen=True)
class CellKind:
    """`step(cell, projected input, *states)` gives the next states. The first is the output."""

    gates: int
    states: int
    step: Callable[..., list[Value]]


RNN = CellKind(1, 1, _rnn_step)
GRU = CellKind(3, 1, _gru_step)
LSTM = CellKind(4, 2, _lstm_step)


def run_direction(
    cell: Cell,
    kind: CellKind,
    projected: Value,
    initial: Sequence[Value],
    lengths: Value | None,
    backward: bool,
) -> list[Value]:
    """Run one direction. Returns the outputs of all steps, and then the final states.

    `projected` is [step, batch, gates * hidden]: the inputs times their weights, plus the bias.
    `lengths` has the number of steps for each row of the batch, after which its outputs are 0.
    """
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
        return control.Iteration(carried, [if_running(t, new[0])])

    final, (y,) = control.loop(g, steps, initial, body)
    if backward:
        y = flip(g, y, 0)
    return [y, *(if_running(0, state) for state in final)]
