"""Words for the compiler's own symbols, in the texts that users see."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from pliant.compiler.ir.graph import Node, Origin
from pliant.kernels.ir.sizes import THREADS, Shape, Sym
from pliant.kernels.ir.terms import free_variables

_SYMBOL = re.compile(r"max\(0, (%\w+)\)|(%\w+)")


class SymbolNames:
    """Calls each symbol after the node that decides its value."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._deciders: dict[str, str] = {}
        self._words = {THREADS.name: "threads"}
        self._counts: Counter[str] = Counter()
        for node in nodes:
            inner = (symbol for block in node.blocks for symbol in block.symbols)
            for symbol in (*node.symbols, *inner) if node.origins else ():
                self.add(symbol, node.origins[0])

    def add(self, symbol: Sym, origin: Origin) -> None:
        self._deciders[symbol.name] = origin.name

    def pass_on(self, symbol: Sym, sources: Shape) -> None:
        """A branch only hands on a size that a node in one of its arms has decided."""
        for name in sorted(variable.name for variable in free_variables(sources)):
            self._deciders[symbol.name] = self._deciders.get(name, self._deciders[symbol.name])

    def spelled(self, text: str, quote: Callable[[str], str] = str) -> str:
        return _SYMBOL.sub(lambda at: quote(self._word(at[1] or at[2]) or at[0]), text)

    def _word(self, name: str) -> str | None:
        """A node's sizes are numbered as they are first shown."""
        if name in self._deciders and name not in self._words:
            node = self._deciders[name]
            self._counts[node] += 1
            count = self._counts[node]
            self._words[name] = f"<size{f' {count}' * (count > 1)} from {node}>"
        return self._words.get(name)
