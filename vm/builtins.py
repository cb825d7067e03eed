"""External functions that the runtime supplies itself.

A row whose symbol is "pliant.NAME" calls `BUILTINS["pliant.NAME"]` as a Python external, with the
VM's `Services` before its tensors. In "pliant.NAME:JSON", the JSON object gives keyword arguments.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np

from pliant.kernels.base.errors import RunError
from pliant.vm.program.dtypes import BOOL, Array, dtype_name, is_float

PREFIX = "pliant."


@dataclass(frozen=True)
class Services:
    """What a VM offers to its built-ins."""

    random: Random
    streams: dict[str, Iterator[int]] = field(default_factory=dict)


def _seed(services: Services, seed: Array) -> None:
    seed[...] = services.random.getrandbits(63)


def _advance(services: Services, position: Array, *, stream: str) -> None:
    """How often the stream has been drawn from. No two threads get the same answer."""
    position[...] = next(services.streams.setdefault(stream, itertools.count()))


def _to_string(_: Services, numbers: Array, texts: Array) -> None:
    spell = _spell_float if is_float(numbers.dtype) else lambda number: str(int(number))
    texts.flat[:] = [spell(number) for number in numbers.flat]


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


def _full_match(_: Services, texts: Array, matches: Array, *, pattern: str) -> None:
    matches.flat[:] = [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts.flat]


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
}
