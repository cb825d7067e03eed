from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import refused, side_by_side
from tests.compiler.helpers import normal

MS = "com.microsoft"


def test_gates():
    model = side_by_side(
        "float[2, n, 6] x, float[2, n, 6] z, float[2, n, 1] gate",
        f"{MS}.GatedAdd(x, z, gate)",
        f"{MS}.GatedRMSNorm<epsilon=0.1>(x, scale, z)",
        f'{MS}.GatedRMSNorm<activation="sigmoid">(x, a, z)',
        f"decay, beta = {MS}.LinearAttentionGate(x, a, b, z)",
        scale=normal(3),
        a=normal(6),
        b=normal(6, seed=1),
    )
    feeds = (
        {"x": normal(2, n, 6), "z": normal(2, n, 6, seed=1), "gate": normal(2, n, 1)}
        for n in (1, 5)
    )
    oracle.check(model, *feeds)


def test_causal_convolution_in_both_layouts():
    conv = f"{MS}.CausalConvWithState"
    model = side_by_side(
        "float[2, 6, n] x, float[2, n, 3, 2] last, float[2, 4, 3, 2] past",
        f'y, state = {conv}<activation="silu", ndim=1, state_window=0>(x, w, b)',
        f"z, present = {conv}<channels_last=1, dilation=2>(last, w, b, past)",
        w=normal(6, 1, 3),
        b=normal(6),
    )
    past = normal(2, 4, 3, 2, seed=1)
    feeds = ({"x": normal(2, 6, n), "last": normal(2, n, 3, 2), "past": past} for n in (1, 5))
    oracle.check(model, *feeds)


def test_bad_nodes():
    messages = {
        f"{MS}.GatedAdd(x, x, x)": "gate has 4 on axis 2",
        f"{MS}.GatedRMSNorm(x, v, x)": "4 channels cannot be divided among 3",
        f"y, state = {MS}.CausalConvWithState<state_window=2>(x, x)": "'state_window'",
    }
    refused("float[1, 1, 4] x, float[3] v", messages)
