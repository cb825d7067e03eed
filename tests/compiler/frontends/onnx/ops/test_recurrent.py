import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.nodes import Input, Node, below, weights
from tests.oracle import assert_same

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 5


def layer(op, *more, ways=1, x=("t", "n", 3), **attributes):
    width = GATES[op] * HIDDEN
    operands = weights(ways, width, 3), weights(ways, width, HIDDEN) / 2, weights(ways, 2 * width)
    outputs = attributes.pop("outputs", 2 + (op == "LSTM"))
    return Node(op, Input(*x), *operands, *more, outputs=outputs, hidden_size=HIDDEN, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {"clip": 0.7})],
)
def test_both_directions_over_sequences_of_unequal_length(op, attributes):
    lengths, state = Input("n", dtype=np.int32, fill=below("t + 1")), Input(2, "n", HIDDEN)
    node = layer(op, lengths, state, ways=2, direction="bidirectional", **attributes)
    node.check(t=[1, 6], n=[3, 9])


def test_lstm_with_peepholes_and_coupled_gates():
    state = Input(1, "n", HIDDEN)
    node = layer(
        "LSTM", None, state, state, weights(1, 3 * HIDDEN), input_forget=1, direction="reverse"
    )
    node.check(t=[1, 4], n=[2, 1])


def test_activations_take_their_parameters_in_turn():
    names = ["HardSigmoid", "Tanh", "ScaledTanh"]
    node = layer(
        "LSTM",
        activations=names,
        activation_alpha=[0.3, 1.5],
        activation_beta=[0.4, 0.6],
        outputs=["", "h"],
    )
    node.check(t=[3], n=[2])


def test_no_steps_leave_the_state_as_it_was():
    node = layer("GRU", None, Input("n", 1, HIDDEN), x=("n", "t", 3), layout=1)
    x, state = node.feed(n=2, t=0).values()
    assert_same(node.run(x, state), [np.zeros((2, 0, 1, HIDDEN), np.float32), state])


def test_a_length_past_the_input_is_an_error():
    layer("RNN", Input("n", dtype=np.int32)).refuses(
        "sequence_lens holds 3", weights(2, 1, 3), np.int32([3])
    )
