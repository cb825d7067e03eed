"""Words for the compiler's own symbols, in the texts that users see."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from pliant.compiler.ir.graph import Node, Origin
from pliant.kernels.ir.sizes import THREADS, Sym

_SYMBOL = re.compile(r"max\(0, (%\w+)\)|(%\w+)")


class SymbolNames:
    """Calls each symbol after the node that decides its value."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._names = {THREADS.name: "threads"}
        self._counts: Counter[str] = Counter()
        for node in nodes:
            inner = (symbol for block in node.blocks for symbol in block.symbols)
            for symbol in (*node.symbols, *inner) if node.origins else ():
                self.add(symbol, node.origins[0])

    def add(self, symbol: Sym, origin: Origin) -> None:
        self._counts[origin.name] += 1
        count = self._counts[origin.name]
        self._names[symbol.name] = f"<size{f' {count}' * (count > 1)} from {origin.name}>"

    def spelled(self, text: str, quote: Callable[[str], str] = str) -> str:
        return _SYMBOL.sub(lambda at: quote(self._names.get(at[1] or at[2], at[0])), text)
