"""Decision trees as arrays, and the table that a kernel walks them by.

Every comparison becomes `column > cut`, on unsigned integers that sort as the features do. A column
is a feature with NaN made its lowest or its highest value, so missing values need no test. A
feature that is tested for membership has a column of category numbers, and a set is a row of bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pliant.kernels.base.dtypes import BOOL, I64, U8, Array, bits_type

# Siblings' fields are interleaved, so that a node's place is its sibling's plus 0 or 1.
CUT, COLUMN, CHILDREN = 0, 2, 4
_PAIR = 6


class Test(IntEnum):
    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Forest:
    """The arrays have an entry for each split. A root or a child is a split's number, or ~leaf."""

    roots: Array
    features: Array
    tests: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: dict[int, Array]  # By split, for Test.MEMBER.


@dataclass(frozen=True)
class Table:
    """A leaf is its own child. Its column is 0, which holds 0, and its cut is its number.

    After that column come those of `ordered`, and then those of `categorical`. A split on one of
    the last has its set's place in `bits` as its cut.
    """

    nodes: Array
    roots: Array
    ordered: Array  # Features, each with `nan_is_high`.
    nan_is_high: Array
    categorical: Array
    categories: Array
    bits: Array


def top_down(forest: Forest) -> Array:
    """The splits, each before its children. Those in a cycle or below one are left out."""
    children = np.stack([forest.if_true, forest.if_false], 1)
    waiting = np.bincount(children[children >= 0], minlength=len(children))
    levels = [np.flatnonzero(waiting == 0)]
    while len(levels[-1]):
        below = children[levels[-1]]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        waiting[below] -= counts
        levels.append(below[waiting[below] == 0])
    return np.concatenate(levels)


def tabulated(forest: Forest, order: Array) -> Table:
    """`order` is `top_down`, and has every split."""
    tests, is_set = forest.tests, forest.tests >= Test.EQ
    true_is_high = (tests > Test.LT) & (tests != Test.NEQ)
    high = np.where(true_is_high, forest.if_true, forest.if_false)
    low = np.where(true_is_high, forest.if_false, forest.if_true)
    cuts, columns = _cuts(forest), np.zeros(len(tests), I64)

    keys = 2 * forest.features + (forest.missing_is_true == true_is_high)
    ordered, places = np.unique(keys[~is_set], return_inverse=True)
    columns[~is_set] = 1 + places
    categorical, places = np.unique(forest.features[is_set], return_inverse=True)
    columns[is_set] = 1 + len(ordered) + places

    sets = _merged_sets(forest, order[is_set[order]], low, high)
    categories = np.unique(np.concatenate([forest.thresholds[:0], *sets.values()]))
    rows: dict[bytes, int] = {}
    row_bits = 8 * (len(categories) // 8 + 1)  # With room for a value that is in no set.
    for split, members in sets.items():
        row = np.zeros(row_bits, BOOL)
        row[np.searchsorted(categories, members)] = True
        packed = np.packbits(row, bitorder="little").tobytes()
        cuts[split] = row_bits * rows.setdefault(packed, len(rows))

    # The children of split n are pair n. The roots follow, as many pairs as they fill.
    slots = np.concatenate([np.stack([low, high], 1).ravel(), forest.roots])
    places = np.arange(len(slots)) // 2 * _PAIR + np.arange(len(slots)) % 2
    nodes = np.zeros(-(-len(slots) // 2) * _PAIR, cuts.dtype)
    splits, leaves = slots >= 0, slots < 0
    nodes[places[splits] + CUT] = cuts[slots[splits]]
    nodes[places[splits] + COLUMN] = columns[slots[splits]]
    nodes[places[splits] + CHILDREN] = _PAIR * slots[splits]
    nodes[places[leaves] + CUT] = ~slots[leaves]
    nodes[places[leaves] + CHILDREN] = places[leaves]
    roots, bits = places[2 * len(tests) :], np.frombuffer(b"".join(rows), U8)
    return Table(nodes, roots, ordered // 2, ordered % 2 == 1, categorical, categories, bits)


def _cuts(forest: Forest) -> Array:
    """The highest key that takes the low side."""
    tests, unsigned = forest.tests, bits_type(forest.thresholds.dtype)
    is_nan = np.isnan(forest.thresholds)  # No number passes such a test.
    infinite = np.where(tests <= Test.LT, -np.inf, np.inf)
    thresholds = np.where(is_nan, infinite, forest.thresholds).astype(forest.thresholds.dtype)
    middle = unsigned.type(1 << 8 * unsigned.itemsize - 1)
    magnitudes = abs(thresholds).view(unsigned)
    keys = np.where(thresholds < 0, middle - magnitudes, middle + magnitudes)
    is_open = np.where(is_nan, tests <= Test.LT, (tests == Test.LT) | (tests == Test.GTE))
    cuts: Array = keys - is_open
    return cuts


def _merged_sets(forest: Forest, splits: Array, low: Array, high: Array) -> dict[int, Array]:
    """For each of `splits` that is needed, the values that take the high side.

    Converters spell a set as a chain of equalities. Its first split takes over the rest, so `low`
    is changed.
    """
    children = np.concatenate([low, high, forest.roots])
    parents = np.bincount(children[children >= 0], minlength=len(low))
    pending = dict.fromkeys(splits.tolist())
    sets = {}
    for first in list(pending):
        chain = [first] if first in pending else []
        while chain and (link := int(low[first])) in pending and parents[link] == 1:
            if (forest.features[link], high[link]) != (forest.features[first], high[first]):
                break
            chain.append(link)
            low[first] = low[link]
            del pending[link]
        if chain:
            sets[first] = np.concatenate([_members(forest, split) for split in chain])
    return sets


def _members(forest: Forest, split: int) -> Array:
    values = forest.members.get(split, forest.thresholds[split : split + 1])
    has_nan = forest.missing_is_true[split] and forest.tests[split] != Test.NEQ
    return np.append(values[~np.isnan(values)], np.full(int(has_nan), np.nan, values.dtype))
