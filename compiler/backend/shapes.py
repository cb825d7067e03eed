"""Generates the shape function of a region: its checks, and every size that its code asks for."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pliant.compiler.backend.table import Table
from pliant.compiler.ir.graph import ReadSizes, Require
from pliant.kernels.ir import sizes
from pliant.kernels.ir.kernel import Check, ShapeFunction
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import T, rewrite, walk

_MAX_BYTES = 1 << 48  # No address space is larger, and sums of such sizes cannot overflow.
_DEEPEST_RECOMPUTED = 12
_WIDE_SUM = 32
_SUMS_REMEMBERED = 6


@dataclass
class ShapeRequest:
    reads: Sequence[ReadSizes] = ()
    requirements: list[Require] = field(default_factory=list)
    limits: dict[Size, str] = field(default_factory=dict)
    results: list[Sym] = field(default_factory=list)
    sized: list[int] = field(default_factory=list)

    def limit(self, size: Size, note: str) -> None:
        if not isinstance(size, int) or size > _MAX_BYTES:
            self.limits.setdefault(size, note.replace("{", "{{").replace("}", "}}"))

    def build(self, table: Table, at_hand: Container[Size]) -> tuple[int, ShapeFunction] | None:
        """Its row in the table, unless there is nothing to compute. `at_hand` are the sizes that
        have registers, its own results among them.
        """
        required = [node for node in self.requirements if node.condition != 1]
        if not (required or self.limits or self.results):
            return None
        checks = [Check(node.condition, node.details) for node in required]
        messages = [node.message for node in required]
        for size, note in self.limits.items():
            checks.append(
                Check(
                    Sym.make(Op.GE, _MAX_BYTES - size) if isinstance(size, Sym) else 0,
                    is_limit=True,
                )
            )
            messages.append(f"{note}: at these input sizes its result is too large for any memory")
        checks.append(Check(1, is_limit=True))
        messages.append("a size that follows from the inputs does not fit in 64 bits")
        buffers = [
            Buffer(f"in{i}", r.source.dtype, (len(r.symbols),)) for i, r in enumerate(self.reads)
        ]
        reads = [(s, b[i]) for r, b in zip(self.reads, buffers) for i, s in enumerate(r.symbols)]
        own = {sizes.THREADS, *self.results}
        params = _parameters(
            (*self.results, *((check.condition, check.details) for check in checks)),
            lambda size: size not in own and size in at_hand,
        )
        results, conditions = _with_shared_sums(
            (tuple(self.results), tuple(check.condition for check in checks)), params
        )
        checks = [replace(check, condition=new) for check, new in zip(checks, conditions)]
        function = ShapeFunction(
            tuple(buffers), tuple(params), tuple(reads), tuple(checks), results
        )
        origins = dict.fromkeys(
            o for node in (*self.reads, *self.requirements) for o in node.origins
        )
        sources = [read.source for read in self.reads]
        return table.add_shape_function(
            function, sources, messages, list(origins), self.sized
        ), function


def _parameters(root: Any, is_known: Callable[[Sym], bool]) -> list[Sym]:
    """The symbols in `root`. A deep size that an earlier function gave is passed in too, or each
    function would work through the whole model's sizes again.
    """
    found: dict[Sym, None] = {}

    def enter(size: Any) -> bool:
        if (size.op is Op.VAR or size.depth > _DEEPEST_RECOMPUTED) and is_known(size):
            found[size] = None
        return size not in found

    list(walk(root, enter))
    return sorted(found, key=lambda size: size.name if size.op is Op.VAR else "")


def _with_shared_sums(root: T, params: Sequence[Sym]) -> T:
    """The offsets into a wide Concat are long sums that differ by a few terms. Computing each from
    an earlier one keeps the code linear in the number of operands.
    """
    earlier: list[tuple[sizes.Terms, Size]] = []

    def shared(term: Sym) -> Size:
        if term.op is not Op.SUM or len(term.args) <= _WIDE_SUM:
            return term
        best = terms = sizes.terms_of(term)
        for known, atom in earlier[-_SUMS_REMEMBERED:]:
            times = next((terms[m] // known[m] for m in known if m and m in terms), 0)
            rest = {m: terms.get(m, 0) - times * known.get(m, 0) for m in (*terms, *known)}
            rest = {monomial: factor for monomial, factor in rest.items() if factor}
            if len(rest) + 1 < len(best):
                best = sizes.terms_of(sizes.from_terms(rest) + times * atom)
        short = sizes.from_terms(best)
        earlier.append((terms, sizes.opaque(short)))
        return earlier[-1][1]

    return rewrite(root, shared, replacements=dict(zip(params, params)))
