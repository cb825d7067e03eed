"""The expansions of functions and casts, evaluated by numpy in the types that a kernel uses."""

import math

import numpy as np
import pytest

from pliant.kernels.base.dtypes import (
    BOOL,
    F32,
    F64,
    I8,
    I32,
    I64,
    NARROW,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    U64,
    bits_type,
    widened,
)
from pliant.kernels.ir import maths, sizes
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import Tensor
from pliant.kernels.ir.operators import TRANSCENDENTALS, Op
from pliant.kernels.ir.terms import rewrite

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1, 1e-45, 3.4e38], F32)
EVERY_SCALE = np.arange(0, 1 << 32, 40009, dtype=np.uint64).astype(np.uint32).view(F32)


def expanded(function, *data, fused=True):
    within = []

    def rule(term):
        if term.op is Op.FMA and not fused:
            a, b, c = term.operands
            return a * b + c
        if term.op not in (Op.CAST, Op.REM, *TRANSCENDENTALS) or term in within:
            return term
        if (simpler := maths.expand(term)) is None:
            return term
        within.append(term)
        result = rewrite(simpler, rule)
        within.pop()
        return result

    axis = sizes.axis("i", data[0].size)
    arrays = {Tensor(f"x{n}", x.dtype, x.shape): x for n, x in enumerate(data)}
    whole = function(*(tensor[axis] for tensor in arrays))
    body = rewrite(whole, rule)
    assert body is not whole
    return evaluate(body, [axis], arrays.__getitem__)


def assert_same_bits(actual, expected):
    """Except for what a NaN carries."""
    assert actual.dtype == expected.dtype
    bits = bits_type(actual.dtype)
    both_nan = np.isnan(actual.astype(F64)) & np.isnan(expected.astype(F64))
    np.testing.assert_array_equal(actual.view(bits)[~both_nan], expected.view(bits)[~both_nan])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("name", "reach", "bound"),
    [
        ("exp", 110, 3),
        ("expm1", 3, 5),
        ("log", 3, 2),
        ("log1p", 2, 2),
        ("sin", 1000, 3),
        ("cos", 1000, 3),
        ("erf", 5, 4),
        ("tanh", 11, 6),
        ("atan", 4, 3),
        ("asin", 1, 3),
        ("acos", 1, 3),
        ("tan", 1000, 1),
        ("sinh", 91, 1),
        ("cosh", 91, 1),
        ("asinh", 5, 1),
        ("acosh", 5, 1),
        ("atanh", 1, 1),
    ],
)
def test_functions_stay_within_their_ulp_bounds(name, reach, bound, fused):
    x = np.concatenate([SPECIAL, EVERY_SCALE, np.linspace(-reach, reach, 200_001, dtype=F32)])
    exact = (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(x.astype(F64))
    actual = expanded(lambda a: a.apply(Op(name)), x, fused=fused)
    assert_within(bound, actual, exact, np.isfinite(x))


def assert_within(ulp, actual, exact, is_ordinary=True):
    nearest = exact.astype(actual.dtype)
    ordinary = np.isfinite(nearest) & is_ordinary & (exact != 0)
    assert_same_bits(actual[~ordinary], nearest[~ordinary])
    spacing = np.spacing(np.minimum(np.abs(nearest), np.finfo(actual.dtype).max * 0.9))
    assert (np.abs(actual - exact) / spacing)[ordinary].max() <= ulp


@pytest.mark.parametrize(
    ("name", "reach"),
    [("exp", 750), ("expm1", 3), ("log", 3), ("log1p", 2), ("sin", 1e6), ("cos", 9), ("tanh", 21)],
)
def test_float64_functions_stay_within_3_ulp(name, reach):
    scales = np.arange(0, 1 << 64, (1 << 48) + 12345678901, dtype=U64).view(F64)
    zeros = np.arange(1, 500_000, 7) * (np.pi / 2)
    x = np.concatenate(
        [SPECIAL, scales, zeros, np.linspace(-reach, reach, 50_001), [709.78, 5e-324]]
    )
    actual = expanded(lambda a: a.apply(Op(name)), x)
    assert_within(3, actual, getattr(np, name)(x.astype(np.longdouble)), np.isfinite(x))


@pytest.mark.parametrize(("op", "ulp"), [(Op.POW, 1), (Op.REM, 0)])
def test_powers_and_remainders_follow_c(op, ulp):
    some = np.concatenate([SPECIAL, EVERY_SCALE[::500], np.arange(-9, 9, 0.25, dtype=F32)])
    x, y = (grid.ravel() for grid in np.meshgrid(some, some))
    exact = (np.pow if op is Op.POW else np.fmod)(x.astype(F64), y.astype(F64))
    assert_within(ulp, expanded(lambda a, b: a.apply(op, b), x, y), exact)


def test_exp_flush_is_exp_without_the_denormals():
    x = np.linspace(-87, 0, 100_001, dtype=F32)
    assert_same_bits(expanded(maths.exp_flush, x), expanded(lambda a: a.apply(Op.EXP), x))
    far = np.array([-88, -100, -1e30, -np.inf, np.nan], F32)
    assert_same_bits(expanded(maths.exp_flush, far), np.array([0, 0, 0, 0, np.nan], F32))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", ["erf", "tanh"])
def test_saturating_functions_reach_one_and_never_pass_it(name, fused):
    x = np.linspace(3, 12, 100_001, dtype=F32)
    y = expanded(lambda a: a.apply(Op(name)), x, fused=fused)
    assert y.max() == 1
    assert (y[x >= 10] == 1).all()


@pytest.mark.parametrize("fused", [True, False])
def test_the_tail_of_erf_is_good_enough_to_subtract_from_one(fused):
    x = np.linspace(2, 4.5, 100_001, dtype=F32)
    errors = expanded(lambda a: a.apply(Op.ERF), x, fused=fused) - np.vectorize(math.erf)(
        x.astype(F64)
    )
    assert np.abs(errors).max() <= 2.0**-24


def every_value(dtype):
    patterns = np.arange(1 << (8 * dtype.itemsize)).astype(bits_type(dtype))
    values = patterns.view(dtype)
    canonical = values.astype(widened(dtype)).astype(dtype).view(patterns.dtype) == patterns
    return values[canonical | np.isnan(values.astype(F32))]


def near_every_tie(dtype, source):
    values = np.unique(every_value(dtype).astype(F64))
    values = values[np.isfinite(values)]
    values = np.r_[2 * values[0] - values[1], values, 2 * values[-1] - values[-2]]
    ties = ((values[1:] + values[:-1]) / 2).astype(source)
    beside = [np.nextafter(ties, source.type(end)) for end in (-np.inf, np.inf)]
    return np.concatenate(
        [ties, *beside, *(x.astype(source) for x in (values, SPECIAL, EVERY_SCALE))]
    )


@pytest.mark.parametrize("dtype", sorted(NARROW, key=str), ids=str)
@pytest.mark.parametrize("target", [F32, F64, BOOL], ids=str)
def test_every_narrow_value_widens_exactly(dtype, target):
    x = every_value(dtype)
    assert_same_bits(expanded(lambda a: a.cast(target), x), x.astype(F64).astype(target))


@pytest.mark.parametrize("dtype", sorted(NARROW_FLOATS, key=str), ids=str)
@pytest.mark.parametrize("source", [F32, F64], ids=str)
def test_floats_round_once_to_nearest_even(dtype, source):
    x = near_every_tie(dtype, source)
    assert_same_bits(expanded(lambda a: a.cast(dtype), x), x.astype(dtype))


@pytest.mark.parametrize("dtype", sorted(NARROW, key=str), ids=str)
@pytest.mark.parametrize("source", [I8, I32, I64, U64], ids=str)
def test_integers_round_once_or_wrap(dtype, source):
    ties = [(257 << shift) + nudge for shift in range(54) for nudge in (-1, 0, 1)]
    x = np.array([*range(-300, 300), *ties, *(-n for n in ties)]).astype(source)
    assert_same_bits(expanded(lambda a: a.cast(dtype), x), x.astype(dtype))


@pytest.mark.parametrize("dtype", sorted(NARROW_INTEGERS, key=str), ids=str)
def test_floats_truncate_and_wrap_into_narrow_integers(dtype):
    x = np.arange(-20, 20, 0.25, dtype=F32)
    assert_same_bits(expanded(lambda a: a.cast(dtype), x), x.astype(I32).astype(dtype))
