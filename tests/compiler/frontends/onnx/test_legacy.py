"""A node from before opset 7 gives what ONNX Runtime gives for its later spelling."""

import numpy as np
import onnx
import pytest

from pliant.compiler.frontends.onnx.ops import registry
from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import refused, side_by_side
from tests.compiler.helpers import ints, normal

INPUTS = "float[n, 2, 3, 4] x, float[t, 1, 3] s"
CONSTANTS = {
    "c": normal(2),
    "v": np.float32([0.5, 2]),
    "two": np.float32(2),
    "last": np.int64(3),
    "parts": np.float32([1, 3]),
    "lengths": ints(1, 3),
    "repeats": ints(1, 1, 1, 2),
    "shape": ints(0, -1),
    "column": normal(2).reshape(2, 1, 1),
    **{f"w{gates}": normal(1, 2 * gates, 3) for gates in (1, 3, 4)},
    **{f"r{gates}": normal(1, 2 * gates, 2) for gates in (1, 3, 4)},
}
NORM = "(x, v, c, c, v)"
SPELLINGS = {
    1: {
        'Cast<to="INT32">(x)': "Cast<to=6>(x)",
        "Pad<paddings=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)": (
            "Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)"
        ),
        "Tile(x, two, last)": "Tile(x, repeats)",
        "Reshape<shape=[0, -1], consumed_inputs=[0]>(x)": "Reshape(x, shape)",
        "a, b = Split<axis=3>(x, parts)": "a, b = Split<axis=3, split=[1, 3]>(x)",
        "d, e = Split<axis=3>(x, lengths)": "d, e = Split<axis=3, split=[1, 3]>(x)",
        "Add<axis=1, broadcast=0>(x, x)": "Add(x, x)",
        "Mul<axis=1, broadcast=1>(x, c)": "Mul(x, column)",
        "LpPool<kernel_shape=[2, 2], p=3.0>(x)": "LpPool<kernel_shape=[2, 2], p=3>(x)",
        "f, h = RNN<hidden_size=2, output_sequence=1>(s, w1, r1)": (
            "f, h = RNN<hidden_size=2>(s, w1, r1)"
        ),
    },
    6: {
        "Upsample<height_scale=2.0, width_scale=1.5>(x)": (
            "Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)"
        ),
        'Upsample<height_scale=1.0, width_scale=2.0, mode="bilinear">(x)': (
            'Upsample<scales=[1.0, 1.0, 1.0, 2.0], mode="linear">(x)'
        ),
        "GRU<hidden_size=2, output_sequence=1>(s, w3, r3)": "GRU<hidden_size=2>(s, w3, r3)",
        "LSTM<hidden_size=2, output_sequence=0>(s, w4, r4)": "LSTM<hidden_size=2>(s, w4, r4)",
        "Dropout<is_test=0, ratio=0.9>(x)": "Identity(x)",
        f"BatchNormalization{NORM}": f"BatchNormalization{NORM}",
        f"BatchNormalization<is_test=1, spatial=0>{NORM}": f"BatchNormalization{NORM}",
    },
}


@pytest.mark.parametrize("opset", SPELLINGS)
def test_old_spellings(opset):
    import onnxruntime as ort

    old = side_by_side(INPUTS, *SPELLINGS[opset], opset=opset, **CONSTANTS)
    new = side_by_side(INPUTS, *SPELLINGS[opset].values(), opset=7, **CONSTANTS)
    feed = {"x": 3 * normal(2, 2, 3, 4), "s": normal(4, 1, 3)}
    expected = ort.InferenceSession(new.SerializeToString()).run(None, feed)
    oracle.assert_same(list(oracle.machine(old).run(feed).values()), expected)


def test_batch_normalization_trains_if_it_is_told_to_or_gives_statistics():
    model = side_by_side(
        "float[n, 2] x",
        f"told = BatchNormalization<is_test=0, epsilon=0.0>{NORM}",
        f"y, mean, var, m, s = BatchNormalization<epsilon=0.0, momentum=0.75>{NORM}",
        opset=6,
        **CONSTANTS,
    )
    x, c, v = normal(5, 2), CONSTANTS["c"], CONSTANTS["v"]
    results, y = oracle.machine(model).run({"x": x}), (x - x.mean(0)) / x.std(0) * v + c
    expected = [y, y, 0.75 * c + 0.25 * x.mean(0), 0.75 * v + 0.25 * x.var(0)]
    oracle.assert_same(list(results.values())[:4], expected)


def test_every_old_op_has_a_binding():
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version < 7:
            assert registry.find("", schema.name, schema.since_version), schema.name


def test_bad_nodes():
    statistics = "y, a, b, d, e = BatchNormalization<is_test=1, consumed_inputs=[0]>"
    messages = {
        'Cast<to="REAL">(x)': "to is 'REAL'",
        "Tile(s, two, last)": "axis 3 does not exist",
        "Upsample<height_scale=2.0, width_scale=2.0>(s)": "must have rank 4",
        f"{statistics}{NORM}": "only if is_test is 0",
    }
    refused(INPUTS, messages, opset=1, **CONSTANTS)
