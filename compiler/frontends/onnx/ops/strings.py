"""Ops on text. Kernels see only a string's number, so built-in externals read its letters."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import ngrams
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import BOOL, F32, I64, STRING, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, minimum
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size
from pliant.vm.builtins import PREFIX

_MAX_FEATURES = 1 << 28


@op("StringConcat")
def string_concat(g: Graph, a: Value, b: Value) -> tuple[Value, ...]:
    return _builtin(g, "concat", [a, b], [(STRING, tensors.broadcast_shape(g, a.shape, b.shape))])


@op("StringSplit")
def string_split(g: Graph, x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[Value]:
    options = {"delimiter": delimiter, "limit": maxsplit}
    (counts,) = _builtin(g, "count_pieces", [x], [(I64, x.shape)], **options)
    most = sizes.maximum(g.integer(reduce_over(g, Op.MAX, counts, range(x.rank), False)), 0)
    return [*_builtin(g, "split", [x], [(STRING, (*x.shape, most))], **options), counts]


@op("RegexFullMatch")
def regex_full_match(g: Graph, x: Value, *, pattern: str) -> tuple[Value, ...]:
    # Python would read RE2's [[:alpha:]] as another pattern, without complaint.
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise g.unsupported(f"the pattern {pattern!r} has a POSIX class", "list its characters")
    try:
        re.compile(pattern, re.ASCII)
    except re.error as error:
        raise g.unsupported(f"the pattern {pattern!r} is not understood: {error}") from None
    return _builtin(g, "full_match", [x], [(BOOL, x.shape)], pattern=pattern)


@op("StringNormalizer")
def string_normalizer(
    g: Graph,
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Value:
    if case_change_action not in ("NONE", "LOWER", "UPPER"):
        raise g.error(f"case_change_action cannot be {case_change_action!r}")
    if re.match(r"(tr|az|lt)(\b|_)", locale):  # All others share Unicode's default case rules.
        raise g.unsupported(f"the case rules of the locale {locale!r} are not supported")
    if x.rank not in (1, 2):
        raise g.error(f"it takes [C] or [1, C], not {x.type_text}")
    if x.rank == 2:
        g.same(x.shape[0], 1, "it takes one row, not {0}")
    words, count = _builtin(
        g,
        "normalize",
        [x],
        [(STRING, [sizes.maximum(x.size, 1)]), (I64, ())],
        case=case_change_action,
        stopwords=list(stopwords),
        is_exact=bool(is_case_sensitive),
    )
    length = sizes.maximum(g.integer(count), 1)  # If no word is left, an empty string stands in.
    return g.compute([*[1] * (x.rank - 1), length], lambda *i: words[i[-1]])


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    g: Graph,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    if mode not in ("TF", "IDF", "TFIDF") or x.rank not in (1, 2) or max_skip_count < 0:
        raise g.error(
            f"cannot count in {x.type_text} with mode {mode!r} and {max_skip_count} skips"
        )
    if len(set(ngram_indexes)) < len(ngram_indexes):
        raise g.unsupported("ngram_indexes names one place twice")
    if not ngram_indexes or min(ngram_indexes) < 0 or max(ngram_indexes) >= _MAX_FEATURES:
        raise g.error("ngram_indexes is empty or out of range")
    tokens = x if x.dtype == STRING else tensors.cast(g, x, I64)
    pool = np.array(pool_strings if x.dtype == STRING else pool_int64s, tokens.dtype)
    parts = []
    for length, section in enumerate(np.split(pool, ngram_counts[1:]), 1):
        if section.size % length:
            raise g.error(f"ngram_counts leaves {section.size} items for n-grams of {length} each")
        grams = g.constant(section.reshape(-1, length))
        skips = 1 if length == 1 else max_skip_count + 1
        is_counted = min_gram_length <= length <= max_gram_length
        parts.append(ngrams.occurrences(g, tokens, grams, skips if is_counted else 0))
    unused = tensors.full(g, (*x.shape[:-1], 1), 0, F32)
    counts = g.concat([*parts, unused], x.rank - 1)
    g.same(counts.shape[-1] - 1, len(ngram_indexes), "the pool has {0} n-grams for {1} indexes")
    sources = np.full(max(ngram_indexes) + 1, len(ngram_indexes), I64)
    sources[list(ngram_indexes)] = range(len(ngram_indexes))
    source = g.constant(sources)
    factors = weights if weights and mode != "TF" else [1.0] * len(ngram_indexes)
    g.same(len(factors), len(ngram_indexes), "there are {0} weights for {1} n-grams")
    scale = g.constant(np.array([*factors, 0])[sources], F32)

    def element(*i: Size) -> Expr:
        count = counts[*i[:-1], source[i[-1]].as_index()]
        return (minimum(count, 1) if mode == "IDF" else count) * scale[i[-1]]

    return g.compute((*x.shape[:-1], source.size), element)


def _builtin(
    g: Graph,
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[tuple[DType, Sequence[Size]]],
    **options: object,
) -> tuple[Value, ...]:
    return g.external(PREFIX + name + f":{json.dumps(options)}" * bool(options), inputs, outputs)
