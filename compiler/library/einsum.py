"""Einstein summation, as a chain of contractions of two operands each."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, reduce
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# A letter, or the place of an axis under the ellipsis, counted from the right.
Label: TypeAlias = str | int
Term: TypeAlias = tuple[Value, Sequence[Label]]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def einsum(g: Graph, equation: str, operands: Sequence[Value]) -> Value:
    """`equation` is written as for numpy's `einsum`."""
    terms, result = _parse(g, equation, operands)
    extents = _extents(g, terms)

    def at_full_size(x: Value, labels: Sequence[Label]) -> Term:
        shape = [extents[label] for label in labels]
        wide = tensors.widen(g, x)
        return g.compute(shape, lambda *i: tensors.broadcast_element(wide, shape, i)), labels

    def merged(some: Sequence[Term], others: Sequence[Term]) -> Term:
        needed = {*result, *(label for _, labels in others for label in labels)}
        kept = dict.fromkeys(label for _, labels in some for label in labels if label in needed)
        return _contract(g, some, [*kept], extents)

    terms = [at_full_size(*term) for term in terms]
    terms = [merged([term], terms[:i] + terms[i + 1 :]) for i, term in enumerate(terms)]
    while len(terms) > 1:
        terms = [merged(terms[:2], terms[2:]), *terms[2:]]
    return tensors.cast(g, _contract(g, terms, result, extents)[0], operands[0].dtype)


def _labels(g: Graph, text: str, rank: int) -> list[Label]:
    match = _TERM.fullmatch(text)
    if not match:
        raise g.error(f"{text!r} in the equation must be letters, with at most one ellipsis")
    head, ellipsis, tail = match.groups()
    hidden = rank - len(head + tail)
    if hidden < 0 or (hidden and not ellipsis):
        raise g.error(f"{text!r} in the equation does not fit a tensor of rank {rank}")
    return [*head, *range(-hidden, 0), *tail]


def _parse(g: Graph, equation: str, operands: Sequence[Value]) -> tuple[list[Term], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise g.error(f"the equation has {len(texts)} terms, but there are {len(operands)} inputs")
    terms: list[Term] = [(x, _labels(g, text, x.rank)) for x, text in zip(operands, texts)]
    known = {label for _, labels in terms for label in labels}
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    hidden = sum(isinstance(label, int) for label in known) if "..." in right else 0
    result = _labels(g, right, len(right.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not known.issuperset(result):
        raise g.error(f"the output {right!r} repeats a letter, or has one that no input has")
    return terms, result


def _extents(g: Graph, terms: Sequence[Term]) -> dict[Label, Size]:
    """The size that each label stands for. Axes are broadcast between terms, but not within one."""
    extents: dict[Label, Size] = {}
    for x, labels in terms:
        own: dict[Label, Size] = {}
        for label, size in zip(labels, x.shape):
            text = f"{label!r} stands for axes of {{0}} and {{1}}"
            own[label] = g.same(own.get(label, size), size, text)
            other = extents.get(label, 1)
            fits = sizes.equal(other, size) | sizes.equal(other, 1) | sizes.equal(size, 1)
            g.require(fits, text, other, size)
            extents[label] = sizes.broadcast(other, size)
    return extents


def _contract(
    g: Graph, terms: Sequence[Term], kept: Sequence[Label], extents: Mapping[Label, Size]
) -> Term:
    """Multiply the terms, and sum over every label that is not `kept`."""
    summed = [*dict.fromkeys(label for _, labels in terms for label in labels if label not in kept)]

    def element(*outer: Size) -> Expr:
        def product(*inner: Size) -> Expr:
            index = dict(zip((*kept, *summed), (*outer, *inner)))
            factors = (x[[index[label] for label in labels]] for x, labels in terms)
            return functools.reduce(operator.mul, factors)

        return reduce(Op.ADD, [extents[label] for label in summed], product)

    return g.compute([extents[label] for label in kept], element), kept
