"""External functions that the runtime supplies itself.

A row whose symbol is "pliant.NAME" calls `BUILTINS["pliant.NAME"]` as a Python external, with the
VM's `Services` before its tensors. In "pliant.NAME:JSON", the JSON object gives keyword arguments.
"""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from random import Random

import numpy as np

from pliant.kernels.base.errors import RunError
from pliant.kernels.base.record import Record
from pliant.vm.patterns import between_matches, described, long_matches
from pliant.vm.program.dtypes import BOOL, Array, dtype_name, is_float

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


def _to_string(_: Services, numbers: Array, texts: Array) -> None:
    if is_float(numbers.dtype):
        texts.flat[:] = list(map(_spell_float, numbers.astype(float).ravel().tolist()))
    else:
        texts.flat[:] = list(map(str, map(int, numbers.ravel().tolist())))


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
    counts.flat[:] = [len(_pieces(text, delimiter, limit)) for text in texts.flat]


def _split(_: Services, texts: Array, table: Array, *, delimiter: str, limit: int) -> None:
    for index, text in np.ndenumerate(texts):
        pieces = _pieces(text, delimiter, limit)
        table[index][: len(pieces)] = pieces


def _pieces(text: str, delimiter: str, limit: int) -> list[str]:
    if not delimiter:
        return text.strip().split(None, limit)
    return text.split(delimiter, limit) if text else []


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
    key: Callable[[str], str] = str if is_exact else str.lower
    change: Callable[[str], str] = {"LOWER": str.lower, "UPPER": str.upper}.get(case, str)
    stopped = set(map(key, stopwords))
    kept = [change(text) for text in texts.flat if key(text) not in stopped]
    words[: len(kept)] = kept
    count[...] = len(kept)


def _rank(_: Services, texts: Array, ranks: Array) -> None:
    """Numbers that sort as the strings do."""
    places = {text: place for place, text in enumerate(sorted(set(texts.flat)))}
    ranks.flat[:] = [places[text] for text in texts.flat]


def _hash(_: Services, texts: Array, hashes: Array, *, seed: int) -> None:
    hashes.flat[:] = [_murmur3(text.encode(errors="surrogateescape"), seed) for text in texts.flat]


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
    matches.flat[:] = [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts.flat]


def _matches(_: Services, texts: Array, pattern: Array, matches: Array) -> None:
    automaton = described(pattern.item())
    matches.flat[:] = [automaton.longest(text, 0) == len(text) for text in texts.flat]


def _tokenize(
    _: Services,
    texts: Array,
    patterns: Array,
    lists: Array,
    most: Array,
    *,
    are_separators: bool,
    least: int,
) -> None:
    """Each text's tokens as a list in JSON, and the length of the longest list.

    Each pattern cuts up what the last one left. Without any, the tokens are the characters.
    """
    cut = between_matches if are_separators else long_matches
    rows = [[text] if patterns.size else list(text) for text in texts.flat]
    for automaton in map(described, patterns):
        rows = [[token for text in row for token in cut(automaton, text, least)] for row in rows]
    lists.flat[:] = [json.dumps(row) for row in rows]
    most[...] = max(map(len, rows), default=0)


def _tabulate(_: Services, lists: Array, table: Array, *, marks: bool, padding: str) -> None:
    """Lay out what `_tokenize` gives, perhaps between the characters STX and ETX."""
    if width := table.shape[-1]:
        for index, text in np.ndenumerate(lists):
            row = ["\x02", *json.loads(text), "\x03"] if marks else json.loads(text)
            table[index] = row + [padding] * (width - len(row))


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
    "pliant.tokenize": _tokenize,
    "pliant.tabulate": _tabulate,
}
