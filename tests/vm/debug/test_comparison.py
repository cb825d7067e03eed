"""The count, index and size of a difference."""

import math

import numpy as np
import pytest

from pliant.vm.debug.comparison import difference


def test_only_elements_beyond_the_tolerance_are_counted():
    found = difference(np.float32([[3, 0.25], [1, 4]]), np.float32([[3, 0], [0, 4]]), 0.1)
    assert (found.count, found.total, found.index) == (1, 4, (1, 0))
    assert (found.got, found.want, found.size, found.share) == (1, 0, 1, 0.25)
    assert found.rms == pytest.approx(math.hypot(1, 0.25) / 5)


def test_nans_and_infinities_must_be_in_the_same_places():
    want = np.float32([np.nan, np.inf, 1])
    assert difference(want.copy(), want).count == 0
    found = difference(np.float32([np.nan, np.inf, np.nan]), want)
    assert (found.count, found.index, found.size) == (1, (2,), math.inf)


def test_large_integers_are_told_apart():
    assert difference(np.int64([0, 2**60 + 1]), np.int64([0, 2**60])).index == (1,)


def test_other_shapes_have_no_index():
    found = difference(np.zeros((2, 3)), np.zeros((3, 2)))
    assert (found.index, found.share) == (None, math.inf)


def test_a_sequence_shows_its_worst_item():
    found = difference([np.float32([1.5]), np.float32([1, 3])], [np.ones(1), np.ones(2)])
    assert (found.index, found.size) == ((1, 1), 2)
