"""Integers of every width. They wrap, and nothing here is left undefined by ONNX."""

import contextlib

import numpy as np

from tests.property.exact_graphs import BYTES, INTEGERS
from tests.property.graphs import Rejected, fixed, need
from tests.property.recipes import floats
from tests.property.recipes.common import (
    Recipes,
    broadcastable,
    first_input,
    image,
    is_never_empty,
    ranked,
    window_over,
)

COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "ReduceSum ReduceSum ReduceL1 ReduceSumSquare ReduceProd ReduceMax ReduceMin"
DEPTHS = (4, 8, 16, 16, 32, 32, 64, 64, 128)
recipe = Recipes({floats.elementwise: 12, floats.residual: 1})


def start(g):
    with g.of_type(g.one_of(*BYTES, *INTEGERS)):
        return first_input(g)


def _beside(g, x):
    return g.operand(broadcastable(g, g.shape(x)))


def _wide(g, x):
    """ONNX sums and multiplies no integers under 32 bits."""
    is_wide = g.dtype_of(x).itemsize >= 4
    return x if is_wide else g.cast(x, g.one_of(np.int32, np.int32, np.uint32, np.int64))


def short_rows(g):
    """A tensor whose last axis fills a few vectors exactly, as LLVM's byte instructions need."""
    if g.chance(0.5):
        with contextlib.suppress(Rejected):
            return g.draw(lambda shape: shape and shape[-1] in map(fixed, DEPTHS))
    leading = g.one_of((), (g.batch,), (g.batch,), (g.batch, g.length))
    return g.input((*leading, fixed(g.one_of(*DEPTHS))))


@recipe(6)
def cast(g):
    x = g.draw()
    if g.chance(0.15):
        return g.cast(g.cast(x, bool), g.one_of(*INTEGERS))
    if g.chance(0.15):  # Only floats that fit an integer have a defined cast.
        return g.cast(g.cast(x, np.float32), np.int64 if g.dtype.itemsize < 8 else bool)
    return g.cast(x, g.one_of(*INTEGERS))


@recipe(5)
def divide(g):
    x = g.draw()
    if g.chance(0.5):
        divisors = np.array([1, 2, 3, 7, 8, 10, 64, 127, -1, -2, -7, -128]).astype(g.dtype)
        divisor = g.constant(g.random.choice(divisors))
    else:
        divisor = _beside(g, x)
        divisor = g.op("Where", g.op("Equal", divisor, g.scalar(0)), g.scalar(3), divisor)
    return (
        g.op("Div", x, divisor) if g.chance(0.5) else g.op("Mod", x, divisor, fmod=g.one_of(0, 1))
    )


@recipe(3)
def shift(g):
    x, width = g.draw(), 8 * g.dtype.itemsize
    if g.chance(0.5):
        bits = g.scalar(g.random.randrange(width))
    else:
        bits = g.op("BitwiseAnd", _beside(g, x), g.scalar(width - 1))
    return g.op("BitShift", x, bits, direction=g.one_of("LEFT", "RIGHT"))


@recipe(3)
def compare(g):
    x = g.draw()
    mask = g.op(g.one_of(*COMPARISONS.split()), x, _beside(g, x))
    if g.chance(0.5):
        return g.op("Where", mask, x, _beside(g, x))
    need(g.rank(mask))
    return g.op("ReduceSum", g.cast(mask, np.int32), g.integers(-1), keepdims=1)


@recipe(3)
def saturate(g):
    """Widen, compute, clip and narrow, for which CPUs have instructions of their own."""
    x, limits = g.draw(), np.iinfo(g.dtype)
    need(limits.bits <= 16)
    a, b = g.cast(x, np.int32), g.cast(_beside(g, x), np.int32)
    with g.of_type(np.int32):
        y = g.op(g.one_of("Add", "Add", "Sub", "Mul"), a, b)
        if g.chance(0.4):
            y = g.op("Div", g.op("Add", y, g.scalar(1)), g.scalar(g.one_of(2, 2, 256, 65536)))
        y = g.op("Clip", y, g.scalar(limits.min), g.scalar(limits.max))
    return g.cast(y, g.dtype)


@recipe(7)
def reduction(g):
    x, op_type = g.draw(), g.one_of(*REDUCTIONS.split())
    is_extreme = op_type in ("ReduceMax", "ReduceMin")
    x = x if is_extreme and g.dtype.itemsize == 1 else _wide(g, x)
    axes = {g.axis(x, is_never_empty if is_extreme else bool) for _ in range(g.one_of(1, 1, 2))}
    return g.op(op_type, x, g.integers(*sorted(axes)), keepdims=g.one_of(0, 1, 1))


def _sum_of_pairs(g, types, wide, combine, op_type):
    with g.of_type(types[0]):
        a = short_rows(g)
    with g.of_type(types[1]):
        b = g.operand(g.shape(a)[g.one_of(0, -1) :])
    terms = g.op(combine, g.cast(a, wide), g.cast(b, wide))
    if op_type == "ReduceL1" and g.chance(0.3):
        terms, op_type = g.op("Abs", terms), "ReduceSum"
    return g.op(op_type, terms, g.integers(-1), keepdims=g.one_of(0, 1))


@recipe(6)
def l1_distance(g):
    """x86 has an instruction for this, and others for the dot products."""
    types = [g.one_of(np.uint8, np.uint8, *BYTES)] * 2
    return _sum_of_pairs(g, types, g.one_of(np.int32, np.int32, np.int64), "Sub", "ReduceL1")


@recipe(4)
def dot_product(g):
    types = g.one_of(BYTES, BYTES, BYTES[::-1], [g.one_of(*BYTES, np.int16)] * 2)
    return _sum_of_pairs(g, types, np.int32, "Mul", "ReduceSum")


@recipe(4)
def other_distance(g):
    types = [g.one_of(*BYTES, np.uint16, np.int16) for _ in range(2)]
    combine = g.one_of("Sub", "Sub", "Mul", "Min", "BitwiseXor")
    return _sum_of_pairs(g, types, g.one_of(*INTEGERS[4:]), combine, g.one_of(*REDUCTIONS.split()))


@recipe(4)
def matmul(g):
    x = short_rows(g) if g.chance(0.5) else ranked(g, 1)
    right = g.operand((g.shape(x)[-1], fixed(g.one_of(1, 2, g.one_of(*g.widths)))))
    x = _wide(g, x)
    return g.op("MatMul", x, g.cast(right, g.dtype_of(x)))


@recipe(4)
def best_index(g):
    x = ranked(g, 1)
    return g.op(
        g.one_of("ArgMax", "ArgMin"),
        x,
        axis=g.axis(x, is_never_empty),
        keepdims=g.one_of(0, 1, 1),
        select_last_index=g.one_of(0, 1),
    )


@recipe(2)
def max_pool(g):
    x = image(g)
    return g.op("MaxPool", x, **window_over(g, x))
