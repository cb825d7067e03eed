"""What is done to weights once, so that no run has to."""

import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import weights

TINY = np.float32(1e-40)


def kernels(exe):
    return [row.name for row in exe.packed_functions if row.kind == "kernel"]


def test_a_lora_is_merged_into_its_weights():
    text = "g (float[n, 400] x) => (y) { d = MatMul(b, a)  m = Add(w, d)  y = MatMul(x, m) }"
    model = oracle.parse(text, w=weights(400, 400), b=weights(400, 2), a=weights(2, 400))
    assert kernels(oracle.check(model, {"x": weights(3, 400)}, atol=1e-3)) == ["matmul"]


def test_ops_that_are_loops_fold_too():
    text = """g (float[n, 9] x) => (y) {
        sums = CumSum(w, one)  best, at = TopK(sums, nine)  y = MatMul(x, best)
    }"""
    model = oracle.parse(text, w=weights(9, 30), one=1, nine=[9])
    assert kernels(oracle.check(model, {"x": weights(3, 9)})) == ["matmul"]


def test_one_that_fails_is_left_to_the_run():
    text = "g (float[4] x) => (y) { [put] z = ScatterElements(w, at, w)  y = Add(x, z) }"
    vm = oracle.machine(oracle.parse(text, w=weights(4), at=[0, 1, 2, 9]))
    with pytest.raises(pliant.RunError, match="'put': index 9 is out of range"):
        vm.run({"x": weights(4)})


@pytest.mark.parametrize(("disable", "kept"), [((), 0), (["flush_weights"], 1)])
def test_denormal_weights_count_as_zero_in_products_alone(disable, kept):
    text = "g (float[1, 2] x) => (y, z) { p = MatMul(x, w)  y = Add(p, b)  z = Mul(x, w) }"
    w = np.float32([[TINY, 2e-38], [0, 0]])
    vm = oracle.machine(oracle.parse(text, w=w, b=np.float32([TINY, 0])), disable=disable)
    y, z = vm.run({"x": np.ones((1, 2), np.float32)}).values()
    assert y.tolist() == [[2 * TINY * kept, w[0, 1]]] and (z == w).all()


def test_winograd_grows_the_weights_only_for_images_that_repay_it():
    text = "g (float[n, 96, h, w] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, f) }"
    model = oracle.parse(text, f=weights(96, 96, 3, 3))

    def copies(**options):
        constants = pliant.compile(model, **options)._program.constants
        return round(sum(constant.data.size for constant in constants) / 96**2)

    assert copies(shapes={"h": 10, "w": 10}) == 9
    assert copies(typical={"h": 20, "w": 20}) == 9 + 16
    assert copies(typical={"n": 2, "h": 20, "w": 20}) == 9 + 36
