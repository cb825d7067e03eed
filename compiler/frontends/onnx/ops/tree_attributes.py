"""Reads and checks the parallel lists in which ai.onnx.ml describes trees."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.ir.builder import Graph
from pliant.compiler.library.forests import Forest, Test
from pliant.compiler.library.tree_ensembles import Votes
from pliant.kernels.base.dtypes import FLOATS, I64, INTEGERS, Array, DType

_LEAF = -1
_MODES = {"LEAF": _LEAF} | {
    f"BRANCH_{test.name}": test.value for test in Test if test < Test.MEMBER
}
_MOST_TARGETS = 1 << 24
_MOST_FEATURES = 1 << 31


class TreeAttributes:
    """`dtype` is that of the thresholds and weights."""

    def __init__(self, g: Graph, attributes: Mapping[str, Any], dtype: DType) -> None:
        self._g, self._given, self._dtype = g, attributes, dtype

    def numbered(self, targets: int) -> tuple[Forest, Votes]:
        """As in TreeEnsemble, where splits and leaves each have a list, and go by their places."""
        tests = self._integers("nodes_modes", below=len(Test))
        count, weights = len(tests), self.numbers("leaf_weights")

        def children(side: str) -> Array:
            is_leaf = self._integers(f"nodes_{side}leafs", count) != 0
            limits = np.where(is_leaf, len(weights), count)
            places = self._integers(f"nodes_{side}nodeids", count, below=limits)
            return np.where(is_leaf, ~places, places)

        values = self.numbers("membership_values")
        sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
        sets = sets if len(sets[-1]) else sets[:-1]
        testers = np.flatnonzero(tests == Test.MEMBER).tolist()
        if len(sets) != len(testers):
            raise self._g.error(f"membership_values has {len(sets)} sets for {len(testers)} nodes")
        forest = Forest(
            self._integers("tree_roots", below=count),
            self._integers("nodes_featureids", count, below=_MOST_FEATURES),
            tests,
            self.numbers("nodes_splits", count),
            self._missing_is_true(count),
            children("true"),
            children("false"),
            dict(zip(testers, sets)),
        )
        voted = self._integers("leaf_targetids", len(weights), below=targets)
        return self._checked(forest, Votes(np.arange(len(weights)), voted, weights), targets)

    def labelled(self, prefix: str, targets: int) -> tuple[Forest, Votes]:
        """As in the older ops, where a node goes by its tree's id and its own."""
        modes = self._given.get("nodes_modes", ())
        codes = {mode: _MODES[one_of(self._g, "a mode", mode, *_MODES)] for mode in set(modes)}
        tests = np.array([codes[mode] for mode in modes], I64)
        count, is_split = len(tests), tests != _LEAF
        trees, ids = (self._integers(f"nodes_{name}", count) for name in ("treeids", "nodeids"))
        nodes = _Nodes(self._g, trees, ids)
        numbers = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))

        def children(side: str) -> Array:
            named = self._integers(f"nodes_{side}nodeids", count)
            found: Array = numbers[nodes.find(trees[is_split], named[is_split])]
            return found

        features = self._integers("nodes_featureids", count)[is_split]
        forest = Forest(
            numbers[np.sort(np.unique(trees, return_index=True)[1])],  # Each tree's first node.
            self._within("nodes_featureids", features, _MOST_FEATURES),
            tests[is_split],
            self.numbers("nodes_values", count)[is_split],
            self._missing_is_true(count)[is_split],
            children("true"),
            children("false"),
            {},
        )
        voted = self._integers(f"{prefix}_ids", below=targets)
        voters = (self._integers(f"{prefix}_{name}", len(voted)) for name in ("treeids", "nodeids"))
        leaves, weights = (
            ~numbers[nodes.find(*voters)],
            self.numbers(f"{prefix}_weights", len(voted)),
        )
        kept = leaves >= 0  # Some converters let splits vote too, which counts for nothing.
        if targets == 1:  # ONNX Runtime reads one vote a leaf, and skl2onnx relies on that.
            kept &= np.isin(np.arange(len(leaves)), np.unique(leaves, return_index=True)[1])
        owners = np.unique(trees[~is_split], return_inverse=True)[1]
        votes = Votes(leaves[kept], voted[kept], weights[kept], owners)
        return self._checked(forest, votes, targets)

    def base_values(self, targets: int) -> Array:
        """One for each target. Two classes may have one alone, which is the first's."""
        values = self.numbers("base_values")
        if len(values) not in (0, targets) and (len(values), targets) != (1, 2):
            raise self._g.error(f"base_values has {len(values)} entries, not {targets}")
        return np.pad(values, (0, targets - len(values)))

    def numbers(self, name: str, count: int | None = None) -> Array:
        values = np.ravel(self._given.get(f"{name}_as_tensor", self._given.get(name, ())))
        if values.dtype not in FLOATS:
            raise self._g.error(f"{name} must hold floats")
        with np.errstate(over="ignore"):
            return self._counted(name, values.astype(self._dtype), count)

    def _integers(self, name: str, count: int | None = None, below: Any = None) -> Array:
        given = self._given.get(name, ())
        if isinstance(given, np.ndarray) and given.dtype not in INTEGERS:
            raise self._g.error(f"{name} must hold integers")
        values = self._counted(name, np.ravel(np.asarray(given, I64)), count)
        return values if below is None else self._within(name, values, below)

    def _missing_is_true(self, count: int) -> Array:
        flags = self._integers("nodes_missing_value_tracks_true")[:count]
        is_set: Array = np.pad(flags, (0, count - len(flags))) != 0
        return is_set

    def _counted(self, name: str, values: Array, count: int | None) -> Array:
        if count is not None and len(values) != count:
            raise self._g.error(f"{name} has {len(values)} entries, not {count}")
        return values

    def _within(self, name: str, values: Array, limit: Any) -> Array:
        for value in values[(values < 0) | (values >= limit)][:1]:
            raise self._g.error(f"{name} holds {value}, which is out of range")
        return values

    def _checked(self, forest: Forest, votes: Votes, targets: int) -> tuple[Forest, Votes]:
        if not len(forest.roots):
            raise self._g.error("it has no trees")
        if not 0 < targets <= _MOST_TARGETS:
            raise self._g.error(f"it has {targets} targets, and may have 1 to {_MOST_TARGETS:,}")
        return forest, votes


class _Nodes:
    """Finds nodes by the two ids that they have."""

    def __init__(self, g: Graph, trees: Array, ids: Array) -> None:
        self._g, self._trees, self._ids = g, trees, ids
        self._distinct = np.unique(trees), np.unique(ids)
        self._keys, self._places = np.unique(self._key(trees, ids), return_index=True)
        if not len(trees):
            raise g.error("it has no trees")
        if len(self._keys) < len(trees):
            raise g.error("two nodes of one tree have the same id")

    def _key(self, trees: Array, ids: Array) -> Array:
        first, second = map(np.searchsorted, self._distinct, (trees, ids))
        return np.asarray(first * len(self._distinct[1]) + second)

    def find(self, trees: Array, ids: Array) -> Array:
        found = self._places.take(np.searchsorted(self._keys, self._key(trees, ids)), mode="clip")
        for at in np.flatnonzero((self._trees[found] != trees) | (self._ids[found] != ids))[:1]:
            raise self._g.error(f"tree {trees[at]} has no node {ids[at]}")
        return found
