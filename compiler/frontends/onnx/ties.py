"""Finds which of the input dims that share a name must really be equal.

Exporters use one name for unrelated sizes. So a model is first imported with a symbol for each dim.
Where a check then lets two of one name pass only if they are alike, they are *tied*: from there on
they are one symbol. The real import starts out with those ties, and so proves what it would have
from the names. A tie that is found in a subgraph holds only while that runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Node, Require, Value
from pliant.kernels.base.errors import escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables, substitute, walk

# Sizes to try a check at: one for all the dims, then a smaller, a larger and a multiple for
# some. The first row suits strides of up to 32, and the second short tables of positions.
_TRIALS = ((416, 224, 480, 832), (13, 7, 15, 26))
_MOST_TRIED = 8  # Dims of one name in one check.
_UNKNOWN = sizes.symbol("%unknown")


@dataclass
class Ties:
    """What the first import has found: pairs of symbols, by the subgraph, or None for the model."""

    names: dict[Sym, str] = field(default_factory=dict)  # The file's, in the order of the inputs.
    pairs: dict[Hashable, list[tuple[Sym, Sym]]] = field(default_factory=dict)
    is_learning: bool = False

    def on_every_path(self) -> Path:
        path = Path(self, None, {})
        for a, b in self.pairs.get(None, ()):
            path.join(a, b)
        return path


class Path:
    """The ties that hold in one graph. `leaders` has the symbol that stands for each tied one."""

    def __init__(self, ties: Ties, key: Hashable, leaders: dict[Sym, Sym]) -> None:
        self._ties, self._key, self.leaders = ties, key, leaders
        self._solved: dict[tuple[str | None, Size], Sym] = {}

    def leader(self, symbol: Sym) -> Sym:
        return self.leaders.get(symbol, symbol)

    def join(self, a: Sym, b: Sym) -> None:
        first, second = sorted(map(self.leader, (a, b)), key=list(self._ties.names).index)
        if first is not second:
            self.leaders = {s: first if to is second else to for s, to in self.leaders.items()}
            self.leaders[second] = first

    @property
    def has_learnt_all(self) -> bool:
        names = self._ties.names.values()
        is_main = self._ties.is_learning and self._key is None
        return is_main and len(names) - len(self.leaders) == len(set(names))

    def entered(self, g: Graph, subgraph: Hashable) -> Path:
        """Checks the ties that are the subgraph's own."""
        inner = Path(self._ties, (self._key, subgraph), dict(self.leaders))
        for pair in self._ties.pairs.get(inner._key, ()):
            a, b = map(inner.leader, pair)
            inner.join(a, b)
            if not self._ties.is_learning:
                name = escaped(repr(self._ties.names[a]))
                g.same(a, b, f"its subgraph needs one size for {name}, but gets {{0}} and {{1}}")
        return inner

    def viewed(self, g: Graph, x: Value) -> Value:
        """`x` in terms of the leaders."""
        if not self.leaders or free_variables((x.shape, x.elements)).isdisjoint(self.leaders):
            return x
        if x.elements is None:
            return g.compute(substitute(x.shape, self.leaders), lambda *i: x[i])
        shape = [dim for dim in x.shape if isinstance(dim, int)]
        return g.from_sizes(substitute(x.elements, self.leaders), shape, x.dtype)

    def learn(self, nodes: Iterable[Node]) -> None:
        """From the checks among the nodes that an op has just added."""
        for node in nodes if self._ties.is_learning else ():
            if isinstance(node, Require) and isinstance(node.condition, Sym):
                self._learn_from(substitute(node.condition, self.leaders))

    def _learn_from(self, condition: Size) -> None:
        variables = sorted(free_variables(condition), key=str)
        groups: dict[str | None, list[Sym]] = {}
        for symbol in variables:
            groups.setdefault(self._ties.names.get(symbol), []).append(symbol)
        # A size that the run works out may depend on the dims, so it cannot be tried apart.
        can_try = not any(symbol.name.startswith("%") for symbol in groups.pop(None, ()))
        for name, group in groups.items():
            pairs = _alike(condition, group) if can_try and 1 < len(group) <= _MOST_TRIED else []
            if len(group) == 1 and _solves_for(condition, group[0]):
                # Dims that must equal one thing are equal, as each layer's cache does the mask.
                form = name, substitute(condition, {group[0]: _UNKNOWN})
                pairs = [(self._solved.setdefault(form, group[0]), group[0])]
            for a, b in pairs:
                if self.leader(a) is not self.leader(b):
                    self._ties.pairs.setdefault(self._key, []).append((a, b))
                    self.join(a, b)


def _alike(condition: Size, group: Sequence[Sym]) -> list[tuple[Sym, Sym]]:
    """The pairs that must be alike. The condition holds while all of `group` are equal, but never
    once one of a pair differs, even together with a third.
    """
    variables = free_variables(condition)
    for usual, *unusual in _TRIALS:
        for rest in 1, usual:
            base = dict.fromkeys(variables, rest) | dict.fromkeys(group, usual)
            if substitute(condition, base) == 1:
                allowed = [
                    changed
                    for changed in itertools.combinations_with_replacement(group, 2)
                    for size in unusual
                    if substitute(condition, base | dict.fromkeys(changed, size)) == 1
                ]
                pairs = itertools.combinations(group, 2)
                return [(a, b) for a, b in pairs if all((a in c) == (b in c) for c in allowed)]
    return []


def _solves_for(condition: Size, symbol: Sym) -> bool:
    """Whether it holds an equation for `symbol`, and fails for sizes that are picked at random."""
    sides = (term.tested for term in walk(condition) if term.op is Op.EQ)
    if not any((sizes.split_linear(side, symbol) or (0, 0))[0] in (1, -1) for side in sides):
        return False
    usual, *unusual = _TRIALS[0]
    base = dict.fromkeys(free_variables(condition), usual)
    return all(substitute(condition, base | {symbol: size}) == 0 for size in (*unusual, 1 << 20))
