import numpy as np
import pytest
from onnx.numpy_helper import from_array

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.several import agree, ml, refuses, side_by_side, texts
from tests.compiler.frontends.onnx.ops.single import I64_MAX, I64_MIN

NAN = np.nan
FEED = {
    "s": texts(["a", "b"], ["", "new"], ["_Unused", "é"]),
    "i": np.array([0, 1, 2, 3, -1, 1000, I64_MIN, I64_MAX]),
    "f": np.float32([NAN, -NAN, 0, -0.0, 1, 1.7, -0.5, -2, np.inf, 1e30]),
}
EMPTY = {name: x[:0] for name, x in FEED.items()}


def test_the_last_of_equal_categories_counts():
    words = ["a", "b", "a", "", "é"]
    pairs = {"cats_strings": words, "cats_int64s": [1, 1, 3, I64_MIN, I64_MAX]}
    nodes = [
        *(ml("CategoryMapper", x, **pairs, default_int64=7) for x in "si"),
        *(ml("LabelEncoder", x, classes_strings=words, default_string="?") for x in "si"),
        *(ml("OneHotEncoder", x, cats_strings=words) for x in "si"),
        *(ml("OneHotEncoder", x, cats_int64s=[1, 0, -2, 1]) for x in "sif"),
    ]
    agree(nodes, FEED, EMPTY, ml_opset=1)


@pytest.mark.parametrize("opset", [2, 4])
def test_label_encoder(opset):
    """The first of equal keys counts, and NaN is a key from opset 4."""
    numbers = [1, 2, 3, 4, 5]
    nodes = [
        ml("LabelEncoder", "f", keys_floats=[NAN, 0.0, -2.0, -2.0, NAN], values_int64s=numbers),
        ml("LabelEncoder", "f", keys_floats=[-0.0], values_strings=["zero"]),
        ml("LabelEncoder", "s", keys_strings=["b", "b", ""], values_floats=[1.0, 2.0, 3.0]),
        ml("LabelEncoder", "s", keys_strings=["a"], values_strings=["b"], default_string="c"),
        ml("LabelEncoder", "i", keys_int64s=[I64_MAX], values_int64s=[2], default_int64=9),
    ]
    agree(nodes, FEED, EMPTY, ml_opset=opset)


def test_label_encoder_with_tensors():
    keys, values = from_array(np.array([NAN, 0.1])), from_array(np.array([1e300, 2]))
    nothing, short = from_array(np.array([], np.int64)), from_array(np.int16([7]))
    nodes = [
        ml("LabelEncoder", "d", keys_tensor=keys, values_tensor=values, default_float=3.0),
        ml("LabelEncoder", "i", keys_tensor=nothing, values_tensor=nothing),
        ml("LabelEncoder", "s", keys_strings=["a"], values_tensor=short),
        ml("LabelEncoder", "s", keys_strings=["z"], values_tensor=short, default_tensor=short),
    ]
    agree(nodes, FEED | {"d": np.array([0.1, np.float32(0.1), NAN])})


def test_large_vocabularies():
    rng = np.random.default_rng(0)
    sparse = rng.integers(I64_MIN, I64_MAX, 3001)
    words = [f"w{k}" for k in rng.permutation(len(sparse))]
    pairs = {"cats_strings": words, "cats_int64s": sparse.tolist()}
    feed = {"i": np.append(sparse, sparse - 1), "s": texts(*words, "w", "w99999")}
    agree([ml("CategoryMapper", x, **pairs) for x in "is"], feed)


def test_an_unknown_category_fails_the_run_without_zeros():
    node = ml("OneHotEncoder", "x", cats_int64s=[4], zeros=0)
    vm = oracle.machine(side_by_side([node], {"x": np.int32([4])}))
    oracle.assert_same(vm.run({"x": np.int32([4])})[node.output[0]], np.float32([[1]]))
    with pytest.raises(pliant.Error, match="in no category"):
        vm.run({"x": np.int32([4, 5])})


def test_bad_attributes():
    x, pair = FEED["i"], {"keys_int64s": [1], "values_int64s": [1]}
    refuses(ml("CategoryMapper", "x", cats_int64s=[1]), "0 strings for 1 integers", x=x)
    refuses(ml("OneHotEncoder", "x"), "exactly one of", x=x)
    refuses(ml("LabelEncoder", "x", keys_int64s=[1]), "must list its values, but 0 do", x=x)
    refuses(ml("LabelEncoder", "x", **pair), "keys are int64, but its input", x=FEED["f"])
    refuses(ml("LabelEncoder", "x", **pair, default_tensor=from_array(x)), "hold one int64", x=x)
