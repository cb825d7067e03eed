import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, ramp
from tests.oracle import assert_same, check, parse


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_indices_wrap_once_and_are_checked(dtype):
    run = compiled(node("Gather", Input(2), Input(2, dtype)))
    for indices in [[0, -5], [4, -1]], np.zeros((0, 3), int):
        assert_same(run(ramp(5, 19), indices), ramp(5, 19)[np.array(indices)])
    for bad in 5, -6, np.iinfo(dtype).max, np.iinfo(dtype).min:
        with pytest.raises(pliant.Error, match=f"subject.*index {bad} is out of range.* 5"):
            run(ramp(5, 19), [[0, bad]])
    with pytest.raises(pliant.Error, match="out of range"):
        run(ramp(0, 19), [[0]])


def test_a_table_of_one_row_is_still_checked():
    with pytest.raises(pliant.Error, match="index 1 is out of range"):
        compiled(node("Gather", ramp(1, 4), Input(1, np.int64)))([1])


@pytest.mark.parametrize(
    "indices", [-3, [2, 1, 0], [-3, -1], [[0, 1], [1, 2]], [2, 0, 1], [2, -1, 0]]
)
def test_constant_indices_into_a_dynamic_dim(indices):
    run = compiled(node("Gather", Input(2), indices, axis=1))
    for n in 3, 8:
        assert_same(run(ramp(2, n)), np.take(ramp(2, n), indices, 1))
    with pytest.raises(pliant.Error, match="out of range"):
        run(ramp(2, 2))


def test_gather_elements_checks_every_axis():
    model = node("GatherElements", Input(2), Input(2, np.int64), axis=1)
    agree(model, (ramp(3, 4), [[-4, 3, 0, 0, 1], [1, 1, 2, -1, 0]]))
    run = compiled(model)
    with pytest.raises(pliant.Error, match="index 4"):
        run(ramp(3, 4), [[4]])
    with pytest.raises(pliant.Error, match="size 2 on axis 0"):
        run(ramp(1, 4), [[0], [0]])


def test_gather_nd_checks_each_component():
    model = node("GatherND", Input(4), Input(["b", "n", 2], np.int64), batch_dims=1)
    agree(model, (ramp(2, 3, 4, 5), [[[2, -1]], [[-3, 0]]]))
    with pytest.raises(pliant.Error, match=r"index 4 .* size 4"):
        compiled(model)(ramp(1, 3, 4, 5), [[[0, 4]]])


def test_a_long_chain_of_lookups_compiles():
    """A binary search, as in skl2onnx's QuantileTransformer, reads each index twice."""
    steps = " ".join(f"g{n} = Gather(t, i{n}) i{n + 1} = Max(g{n}, i{n})" for n in range(14))
    text = f"g (int64[n] i0) => (i14) {{ {steps} }}"
    check(parse(text, t=np.arange(1, 21) % 20), {"i0": np.int64([0, 9, 19])})
