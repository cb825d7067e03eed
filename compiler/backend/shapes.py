"""Writes out the shape function that a `ShapeCall` calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.compiler.ir.allocations import Limit, ShapeCall
from pliant.kernels.base.errors import escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.kernel import Check, ShapeFunction
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import T, rewrite

_WIDE_SUM = 8
_SUMS_REMEMBERED = 6


def shape_function(call: ShapeCall) -> tuple[ShapeFunction, list[str]]:
    """Also gives the message of each of its checks."""
    required = [node for node in call.checks if node.condition != 1]
    checks = [Check(node.condition, node.details) for node in required]
    messages = [node.message for node in required]
    for limit in call.limits:
        room = Limit.MOST_BYTES - limit.size
        checks.append(Check(Sym.make(Op.GE, room) if isinstance(room, Sym) else 0, is_limit=True))
        note = escaped(limit.note)
        messages.append(f"{note}: at these input sizes its result is too large for any memory")
    checks.append(Check(1, is_limit=True))
    messages.append("a size that follows from the inputs does not fit in 64 bits")
    buffers = tuple(
        Buffer(f"in{i}", read.source.dtype, (len(read.symbols),))
        for i, read in enumerate(call.reads)
    )
    reads = tuple((s, b[i]) for r, b in zip(call.reads, buffers) for i, s in enumerate(r.symbols))
    results, conditions = _with_shared_sums(
        (call.results, tuple(check.condition for check in checks)), call.arguments
    )
    checks = [replace(check, condition=new) for check, new in zip(checks, conditions)]
    return ShapeFunction(buffers, call.arguments, reads, tuple(checks), results), messages


def _with_shared_sums(root: T, params: Sequence[Sym]) -> T:
    """The offsets into a wide Concat are long sums that differ by a few terms. Computing each from
    an earlier one keeps the code linear in the number of operands.
    """
    earlier: list[tuple[sizes.Monomials, Size]] = []

    def shared(term: Sym) -> Size:
        if term.op is not Op.SUM or len(term.args) <= _WIDE_SUM:
            return term
        best = terms = sizes.monomials_of(term)
        for known, atom in earlier[-_SUMS_REMEMBERED:]:
            times = next((terms[m] // known[m] for m in known if m and m in terms), 0)
            rest = {m: terms.get(m, 0) - times * known.get(m, 0) for m in (*terms, *known)}
            rest = {monomial: factor for monomial, factor in rest.items() if factor}
            if len(rest) + 1 < len(best):
                best = sizes.monomials_of(sizes.from_monomials(rest) + times * atom)
        short = sizes.from_monomials(best)
        earlier.append((terms, sizes.opaque(short)))
        return earlier[-1][1]

    return rewrite(root, shared, replacements=dict(zip(params, params)))
