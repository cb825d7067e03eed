"""Counting n-grams in rows of tokens. The work depends on the rows, and hardly on the n-grams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.lookups import positions, search
from pliant.kernels.base.dtypes import F32, I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import scalar, select


class Gram(NamedTuple):
    """Each occurrence of `tokens` adds `weight` to a column of the result."""

    tokens: tuple[Any, ...]
    column: int
    weight: float


def weighted_counts(
    g: Graph, tokens: Value, grams: Sequence[Gram], width: int, skips: int, once: bool
) -> Value:
    """Find distinct `grams` along the last axis, with 0 to `skips` tokens between each two.

    With `once`, an occurrence sets its column instead of adding to it.
    """
    *batch, length = tokens.shape
    if not grams:
        return tensors.full(g, (*batch, width), 0, F32)
    vocabulary = list(dict.fromkeys(token for gram in grams for token in gram.tokens))
    words = positions(g, tokens, np.array(vocabulary, tokens.dtype))
    starts, edges, targets, columns, weights = _trie(g, grams, vocabulary)
    longest = max(len(gram.tokens) for gram in grams)
    with g.routine([(F32, (*batch, width))], batch) as code:
        (counts,), row = code.outputs, code.indices
        with code.loop(width) as column:
            code.set(counts[*row, column], 0)
        with code.loop(sizes.minimum(length, min(skips + 1, 1 << 62))) as skip:
            with code.loop(length) as start:
                node, at = code.variable(0), code.variable(start)
                stop = scalar(sizes.minimum(start + longest * (skip + 1), length))
                with code.while_(at < stop):
                    word = words[*row, at.as_index()].cast(I64)
                    with code.when(node.eq(0)):
                        code.set(node, starts[word.as_index()])
                    with code.otherwise():
                        edge, is_found = search(code, edges, node * (len(vocabulary) + 1) + word)
                        code.set(node, select(is_found, targets[edge.as_index()], 0))
                    # A single token is the same at every skip, so only the first counts it.
                    is_new = (at > scalar(start)) | scalar(skip).eq(0)
                    with code.when(is_new & (columns[node.as_index()] >= 0)):
                        count = counts[*row, columns[node.as_index()].as_index()]
                        weight = weights[node.as_index()]
                        code.set(count, weight if once else count + weight)
                    code.set(at, select(node > 0, at + scalar(skip + 1), scalar(length)))
    return counts


def _trie(g: Graph, grams: Sequence[Gram], vocabulary: Sequence[Any]) -> list[Value]:
    """The node that each word leads to from the root, the edges in order and the nodes that they
    lead to, and then each node's column (or -1) and weight.

    An edge is numbered by its node and its word, which may be the unknown one. The root is node 0.
    """
    numbers = {token: number for number, token in enumerate(vocabulary)}
    children: dict[int, int] = {}
    ends = []
    for gram in grams:
        node = 0
        for token in gram.tokens:
            edge = node * (len(vocabulary) + 1) + numbers[token]
            node = children.setdefault(edge, len(children) + 1)
        ends.append(node)
    columns, weights = np.full(len(children) + 1, -1, I64), np.zeros(len(children) + 1, F32)
    columns[ends], weights[ends] = [gram.column for gram in grams], [gram.weight for gram in grams]
    edges = sorted(children)
    starts = [children.get(word, 0) for word in range(len(vocabulary) + 1)]
    targets = [children[edge] for edge in edges]
    return list(map(g.constant, (starts, edges, targets, columns, weights)))
