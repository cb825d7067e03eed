import itertools
import random

import pytest

from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import axis, ravel, symbol, unravel
from pliant.kernels.ir.terms import substitute

BATCH, SEQ, PAST = symbol("batch"), symbol("seq"), symbol("past")


def test_equal_polynomials_are_one_object():
    assert (BATCH + 1) * (SEQ + PAST) is PAST + SEQ * BATCH + BATCH * PAST + SEQ
    assert SEQ + PAST - SEQ is PAST
    assert SEQ - SEQ == 0


def test_an_index_survives_a_reshape_and_back():
    index = axis("i", BATCH), axis("j", SEQ + PAST), axis("k", 384)
    heads = unravel(ravel(index, (BATCH, SEQ + PAST, 384)), (BATCH, SEQ + PAST, 12, 32))
    assert heads == (index[0], index[1], index[2] // 32, index[2] % 32)
    assert ravel(heads[2:], (12, 32)) is index[2]


def test_strided_sizes_stay_flat():
    assert str((((SEQ + 1) // 2 + 1) // 2 + 1) // 2) == "(seq + 7) // 8"


def test_a_symbolic_size_has_no_truth_value():
    with pytest.raises(TypeError, match="only known when the model runs"):
        bool(SEQ > 3)


OPERATORS = [
    (lambda a, b: a + b, lambda a, b: a + b),
    (lambda a, b: a - b, lambda a, b: a - b),
    (lambda a, b: a * b, lambda a, b: a * b),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (lambda a, b: a // 4, lambda a, b: a // 4),
    (lambda a, b: a % 6, lambda a, b: a % 6),
    (lambda a, b: a // sizes.maximum(b, 1), lambda a, b: a // max(b, 1)),
    (lambda a, b: sizes.non_negative(a - b), lambda a, b: int(a >= b)),
    (sizes.equal, lambda a, b: int(a == b)),
    (lambda a, b: sizes.choose(sizes.is_zero(a), b, a), lambda a, b: a or b),
]


@pytest.mark.parametrize("seed", range(40))
def test_simplification_keeps_the_value(seed):
    rng = random.Random(seed)
    n, signed = symbol("n"), symbol("signed", signed=True)
    i, j = axis("i", n), axis("j", 4)
    points = [
        {n: a, signed: b, i: c, j: d}
        for a, b, d in itertools.product((1, 2, 7), (-5, 0, 3), (0, 3))
        for c in {0, a - 1}
    ]
    pool = [(var, [point[var] for point in points]) for var in (n, signed, i, j)]
    pool += [(number, [number] * len(points)) for number in (-3, 1, 2, 4, 12)]
    for _ in range(25):
        (a, a_values), (b, b_values) = rng.choices(pool, k=2)
        symbolic, concrete = rng.choice(OPERATORS)
        size, expected = symbolic(a, b), list(map(concrete, a_values, b_values))
        assert [substitute(size, point) for point in points] == expected, (a, b, size)
        pool.append((size, expected))
