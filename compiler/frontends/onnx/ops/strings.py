"""Ops on text. Kernels see only a string's number, so built-in externals read its letters."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import ngrams
from pliant.compiler.library.checks import check_rank
from pliant.compiler.library.patterns import automaton
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import BOOL, I64, STRING, U32, DType
from pliant.kernels.base.errors import UnsupportedError
from pliant.kernels.ir import sizes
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
    table = [(STRING, (*x.shape, _largest(g, counts)))]
    return [*_builtin(g, "split", [x], table, **options), counts]


def _largest(g: Graph, counts: Value) -> Size:
    return sizes.maximum(g.integer(reduce_over(g, Op.MAX, counts, range(counts.rank), False)), 0)


@op("RegexFullMatch")
def regex_full_match(g: Graph, x: Value, *, pattern: str) -> tuple[Value, ...]:
    """A pattern that is not RE2's, such as one that looks ahead, is read as Python's."""
    try:
        compiled = g.constant(automaton(g, pattern, for_search=False), STRING)
    except UnsupportedError:
        if not _is_pythons(pattern):
            raise
        return _builtin(g, "full_match", [x], [(BOOL, x.shape)], pattern=pattern)
    return _builtin(g, "matches", [x, compiled], [(BOOL, x.shape)])


def _is_pythons(pattern: str) -> bool:
    try:
        re.compile(pattern, re.ASCII)
    except (re.error, OverflowError, RecursionError, ValueError):
        return False
    return not re.search(r"\[:\^?[a-z]+:\]", pattern)  # Python misreads RE2's [[:alpha:]].


@op("Tokenizer", domain="com.microsoft")
def tokenizer(
    g: Graph,
    x: Value,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Value:
    check_rank(g, "the input", x, 1, 2)
    if not separators and not tokenexp:
        raise g.error("it needs separators or tokenexp")
    by_character = list(separators) == [""] if separators else tokenexp == "."
    if mincharnum < 1 or (by_character and mincharnum > 1):
        raise g.error(f"mincharnum cannot be {mincharnum}{' for characters' * by_character}")
    patterns = [] if by_character else separators or [tokenexp]
    compiled = g.constant([automaton(g, text, for_search=True) for text in patterns], STRING)
    options = {"are_separators": bool(separators), "least": mincharnum}
    most = _largest(g, _builtin(g, "count_tokens", [x, compiled], [(I64, x.shape)], **options)[0])
    width = most + 2 * sizes.minimum(most, 1) if mark else most  # No tokens at all get no marks.
    table = [(STRING, (*x.shape, width))]
    return _builtin(
        g, "tokens", [x, compiled], table, marks=bool(mark), padding=pad_value, **options
    )[0]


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
    if not ngram_indexes or min(ngram_indexes) < 0 or max(ngram_indexes) >= _MAX_FEATURES:
        raise g.error("ngram_indexes is empty or out of range")
    listed = _pooled(g, pool_strings if x.dtype == STRING else pool_int64s, ngram_counts)
    count = len(ngram_indexes)
    g.require(len(listed) <= count, "the pool has {0} n-grams for {1} indexes", len(listed), count)
    factors = weights if weights and mode != "TF" else [1.0] * count
    g.same(len(factors), count, "there are {0} weights for {1} n-grams")
    every = map(ngrams.Gram, listed, ngram_indexes, factors)
    grams = [gram for gram in every if min_gram_length <= len(gram.tokens) <= max_gram_length]
    if len({gram.tokens for gram in grams}) < len(grams):
        raise g.error("the pool lists an n-gram twice")
    tokens = x if x.dtype == STRING else tensors.cast(g, x, I64)
    width = max(ngram_indexes) + 1
    return ngrams.weighted_counts(g, tokens, grams, width, max_skip_count, once=mode == "IDF")


def _pooled(g: Graph, pool: Sequence[object], starts: Sequence[int]) -> list[tuple[object, ...]]:
    """The pool's n-grams. `starts` says where those of each length begin."""
    grams: list[tuple[object, ...]] = []
    for length, (start, stop) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % length:
            raise g.error(f"ngram_counts leaves {stop - start} items for n-grams of {length} each")
        grams += (tuple(pool[at : at + length]) for at in range(start, stop, length))
    return grams


def hashed(g: Graph, x: Value, seed: int) -> Value:
    """The 32-bit MurmurHash3 of each string's UTF-8."""
    return _builtin(g, "murmur3", [x], [(U32, x.shape)], seed=seed)[0]


def _builtin(
    g: Graph,
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[tuple[DType, Sequence[Size]]],
    **options: object,
) -> tuple[Value, ...]:
    return g.external(PREFIX + name + f":{json.dumps(options)}" * bool(options), inputs, outputs)
