import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.levels import (
    column_grids,
    each_pairing,
    either_sign,
    grid,
    levels,
    microsoft,
)
from tests.compiler.frontends.onnx.ops.nodes import Input, weights

by_tensor_or_column = pytest.mark.parametrize("scales", [(), (19,)])
A, B = Input(2, 4, dtype=np.uint8), levels(4, 3, dtype=np.uint8)
SCALE, ZERO = USUAL = grid(0.5, 0, np.uint8)


@each_pairing
@by_tensor_or_column
def test_matmul_integer_to_float(scales, dtype, weight_type):
    a_scale, a_zero = grid(0.05, 3, dtype)
    b_scale, b_zero = column_grids(*scales, dtype=weight_type)
    a, b = Input("b", "t", 37, dtype=dtype), levels(37, 19, dtype=weight_type)
    node = microsoft("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, weights(19))
    node.check(b=[1, 2, 3], t=[1, 0, 7])


@pytest.mark.parametrize(
    ("a", "b", "a_scales", "b_scales"),
    [
        ((5,), (5, 3), (), (3,)),
        ((4, 5), (5,), (), ()),
        ((4, 5), (5, 3), (4, 1), (3,)),
        ((2, 4, 5), (2, 5, 3), (), (2, 1, 3)),
        ((5,), (2, 5, 3), (), (2, 1, 3)),
    ],
)
def test_scales_of_vectors_rows_and_batches(a, b, a_scales, b_scales):
    operands = Input(*a, dtype=np.uint8), Input(*b, dtype=np.uint8)
    microsoft("MatMulIntegerToFloat", *operands, Input(*a_scales), Input(*b_scales)).check()


@either_sign
@by_tensor_or_column
def test_dynamic_quantize_matmul(scales, dtype):
    b = levels(37, 19, dtype=dtype), *column_grids(*scales, dtype=dtype)
    node = microsoft("DynamicQuantizeMatMul", Input("b", "t", 37), *b, weights(19))
    node.check(b=[1, 2, 3], t=[1, 0, 7])


@pytest.mark.parametrize("value", [0, 3, -3])
def test_dynamic_quantisation_of_an_input_without_a_range(value):
    a = Input(2, 4, fill=lambda rng, shape: value)
    microsoft("DynamicQuantizeMatMul", a, levels(4, 3, dtype=np.int8), SCALE).check()


@each_pairing
@by_tensor_or_column
@pytest.mark.parametrize("quantizes", [False, True])
def test_qgemm(quantizes, scales, dtype, weight_type):
    a = Input("n", 37, dtype=dtype), *grid(0.05, 3, dtype)
    b = levels(19, 37, dtype=weight_type), *column_grids(*scales, dtype=weight_type)
    c = np.arange(-9, 10, dtype=np.int32) * 700
    y = grid(0.173, -4, dtype) if quantizes else ()
    microsoft("QGemm", *a, *b, c, *y, transB=1, alpha=0.7).check(n=[0, 1, 13])


@pytest.mark.parametrize("c", [None, Input("n", 1, dtype=np.int32), Input("n", 3, dtype=np.int32)])
def test_qgemm_of_a_transposed_input(c):
    microsoft("QGemm", Input(4, "n", dtype=np.uint8), *USUAL, B, *USUAL, c, transA=1).check(
        n=[1, 5]
    )


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("QGemm", (Input(4, dtype=np.uint8), *USUAL, B, *USUAL), "A is .* must have rank 2"),
        ("QGemm", (A, *USUAL, B.T, *USUAL), "4.*3"),
        ("QGemm", (A, *USUAL, B, *USUAL, np.int32([1, 2])), "C has 2 on axis 0"),
        ("QGemm", (A, *USUAL, B, *USUAL, None, SCALE), "must be given together"),
        ("QGemm", (A, weights(2), ZERO, B, *USUAL), "a_scale must have one element"),
        ("MatMulIntegerToFloat", (A, B, SCALE, weights(2)), "b_scale has 2 on axis 0"),
        ("MatMulIntegerToFloat", (A, B, SCALE, SCALE, None, None, weights(2)), "bias has 2"),
        ("DynamicQuantizeMatMul", (Input(2, 4), B, SCALE, B[:2, 0]), "b_zero_point has 2"),
        ("DynamicQuantizeMatMul", (Input(2, 4), ZERO, SCALE, B[0]), "neither may be a scalar"),
        ("MatMulIntegerToFloat", (A, ZERO, SCALE, SCALE, ZERO, B[0]), "neither may be a scalar"),
        ("DynamicQuantizeMatMul", (Input(2, 4), weights(4, 3), SCALE), "'B'.*float32"),
    ],
)
def test_bad_nodes(op, operands, message):
    microsoft(op, *operands).refuses(message)
