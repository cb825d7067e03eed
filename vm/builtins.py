"""External functions that the runtime supplies itself.

A row whose symbol is "pliant.NAME" calls `BUILTINS["pliant.NAME"]` as a Python external, with the
VM's `Services` before its tensors. In "pliant.NAME:JSON", the JSON object gives keyword arguments.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from random import Random
from typing import Any

import numpy as np

from pliant.kernels.base.errors import RunError
from pliant.kernels.base.record import Record
from pliant.vm.patterns import Pieces, between_matches, full_matches, long_matches
from pliant.vm.program.dtypes import BOOL, I64, STRING, Array, dtype_name, is_float

PREFIX = "pliant."


class Services(Record):
    """What a VM offers to its built-ins."""

    random: Random
    streams: dict[str, Iterator[int]] = field(default_factory=dict)


def _seed(services: Services, seed: Array) -> None:
    seed[...] = services.random.getrandbits(63)


def _advance(services: Services, position: Array, *, stream: str) -> None:
    """How often the stream has been drawn from. No two threads get the same answer."""
    position[...] = next(services.streams.setdefault(stream, itertools.count()))


def _listed(array: Array) -> list[Any]:
    """Python's own objects, which `map` goes through far faster than through an array."""
    items: list[Any] = array.ravel().tolist()
    return items


def _fill(array: Array, items: Iterable[object]) -> None:
    array[...] = np.fromiter(items, array.dtype, array.size).reshape(array.shape)


def _fill_rows(table: Array, first: int, counts: Array, items: Iterable[str]) -> None:
    """Give each row on the last axis its count of the items, from the column `first` on."""
    part = table[..., first:]
    is_used = np.arange(part.shape[-1]) < counts.reshape(*table.shape[:-1], 1)
    part[is_used] = np.fromiter(items, STRING)


def _to_string(_: Services, numbers: Array, texts: Array) -> None:
    if is_float(numbers.dtype):
        _fill(texts, map(_spell_float, _listed(numbers.astype(float))))
    else:
        integers = numbers if numbers.dtype.kind == "u" else numbers.astype(I64)
        _fill(texts, map(repr, _listed(integers)))


def _spell_float(number: float) -> str:
    """As ONNX Runtime does."""
    text = f"{float(number):.8g}"
    return "NaN" if math.isnan(number) else text.replace("inf", "INF")


def _from_string(_: Services, texts: Array, numbers: Array) -> None:
    is_real = is_float(numbers.dtype) or numbers.dtype == BOOL
    for index, text in np.ndenumerate(texts):
        try:
            # An integer does not go by way of a float, which would round it.
            is_whole = not is_real and re.fullmatch(r"\s*[-+]?\d+\s*", text)
            number = float(text) if is_real else int(text if is_whole else float(text))
            with np.errstate(over="ignore"):
                numbers[index] = np.array(number if is_real else number % 2**64).astype(
                    numbers.dtype
                )
        except (ValueError, OverflowError):
            raise RunError(f"Cast cannot read {text!r} as {dtype_name(numbers.dtype)}") from None


def _concat(_: Services, left: Array, right: Array, joined: Array) -> None:
    np.add(left, right, out=joined)


def _count_pieces(_: Services, texts: Array, counts: Array, *, delimiter: str, limit: int) -> None:
    _fill(counts, map(len, _pieces(texts, delimiter, limit)))


def _split(_: Services, texts: Array, table: Array, *, delimiter: str, limit: int) -> None:
    rows = list(_pieces(texts, delimiter, limit))
    _fill_rows(table, 0, np.fromiter(map(len, rows), I64), itertools.chain.from_iterable(rows))


def _pieces(texts: Array, delimiter: str, limit: int) -> Iterator[list[str]]:
    if not delimiter:
        return (text.strip().split(None, limit) for text in _listed(texts))
    return (text.split(delimiter, limit) if text else [] for text in _listed(texts))


def _normalize(
    _: Services,
    texts: Array,
    words: Array,
    count: Array,
    *,
    case: str,
    stopwords: Sequence[str],
    is_exact: bool,
) -> None:
    kept = _listed(texts)
    if stopped := set(stopwords if is_exact else map(str.lower, stopwords)):
        keys = kept if is_exact else map(str.lower, kept)
        kept = [text for text, key in zip(kept, keys) if key not in stopped]
    change = {"LOWER": str.lower, "UPPER": str.upper}.get(case)
    _fill(words[: len(kept)], map(change, kept) if change else kept)
    count[...] = len(kept)


def _rank(_: Services, texts: Array, ranks: Array) -> None:
    """Numbers that sort as the strings do."""
    places = dict(zip(sorted(set(listed := _listed(texts))), itertools.count()))
    _fill(ranks, map(places.__getitem__, listed))


def _hash(_: Services, texts: Array, hashes: Array, *, seed: int) -> None:
    _fill(hashes, (_murmur3(t.encode(errors="surrogateescape"), seed) for t in _listed(texts)))


def _murmur3(data: bytes, seed: int) -> int:
    """The 32-bit MurmurHash3."""

    def rotated(word: int, left: int) -> int:
        both = (word % 2**32) << left
        return both % 2**32 | both >> 32

    state = seed
    for at in range(0, len(data), 4):
        state ^= rotated(int.from_bytes(data[at : at + 4], "little") * 0xCC9E2D51, 15) * 0x1B873593
        if at + 4 <= len(data):
            state = rotated(state, 13) * 5 + 0xE6546B64
    state = (state ^ len(data)) % 2**32
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        state = (state ^ state >> shift) * factor % 2**32
    return state ^ state >> 16


def _full_match(_: Services, texts: Array, matches: Array, *, pattern: str) -> None:
    _fill(matches, (bool(re.fullmatch(pattern, text, re.ASCII)) for text in _listed(texts)))


def _matches(_: Services, texts: Array, pattern: Array, matches: Array) -> None:
    matches[...] = False
    matches.put(full_matches(pattern.item(), Pieces.of(_listed(texts))), True)


def _count_tokens(
    _: Services, texts: Array, patterns: Array, counts: Array, **options: Any
) -> None:
    owners = _tokens(texts, patterns, **options).owners
    counts[...] = np.bincount(owners, minlength=counts.size).reshape(counts.shape)


def _tokenize(
    _: Services,
    texts: Array,
    patterns: Array,
    table: Array,
    *,
    marks: bool,
    padding: str,
    **options: Any,
) -> None:
    """A row of tokens for each text, perhaps between the characters STX and ETX."""
    if table.size:
        tokens = _tokens(texts, patterns, **options)
        counts = np.bincount(tokens.owners, minlength=texts.size).reshape(*texts.shape, 1)
        table.fill(padding)
        _fill_rows(table, int(marks), counts, tokens.texts())
        if marks:
            table[..., 0] = "\x02"
            np.put_along_axis(table, counts + 1, "\x03", -1)


def _tokens(texts: Array, patterns: Array, *, are_separators: bool, least: int) -> Pieces:
    """Each pattern cuts up what the last one left. Without any, the tokens are the characters."""
    pieces, cut = Pieces.of(_listed(texts)), between_matches if are_separators else long_matches
    if not patterns.size:
        starts = np.delete(np.arange(len(pieces.whole)), [0, *pieces.ends])
        return pieces.part(starts, starts + 1)
    pieces = cut(patterns[0], pieces, least)
    for pattern in patterns[1:]:
        smaller = cut(pattern, Pieces.of(list(pieces.texts())), least)
        pieces = smaller._replace(owners=pieces.owners[smaller.owners])
    return pieces


# Saved files call these by name, so none may go or change.
BUILTINS: dict[str, Callable[..., object]] = {
    "pliant.seed": _seed,
    "pliant.advance": _advance,
    "pliant.to_string": _to_string,
    "pliant.from_string": _from_string,
    "pliant.concat": _concat,
    "pliant.count_pieces": _count_pieces,
    "pliant.split": _split,
    "pliant.full_match": _full_match,
    "pliant.normalize": _normalize,
    "pliant.rank": _rank,
    "pliant.murmur3": _hash,
    "pliant.matches": _matches,
    "pliant.count_tokens": _count_tokens,
    "pliant.tokens": _tokenize,
}
