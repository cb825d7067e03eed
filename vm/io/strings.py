"""Strings cross into native code as indices into a table, where equal text has one index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count, filterfalse

import numpy as np

from pliant.vm.program.dtypes import I64, STRING, Array


class StringTable:
    """Serves one run. It goes on from `base`, which has the program's strings and is not copied."""

    def __init__(self, texts: Sequence[str] = (), base: StringTable | None = None) -> None:
        self._fixed: Sequence[str] = base._texts if base else ()
        self._known: Mapping[str, int] = base._indices if base else {}
        self._texts: list[str] = list(texts)
        self._indices: dict[str, int] = {t: i for i, t in enumerate(texts, len(self._fixed))}

    def encode(self, texts: Array) -> Array:
        """Raises TypeError, with the name of its type, at an element that is no str or bytes."""
        # No step calls Python for each element, which would take several times as long.
        given, indices = texts.ravel().tolist(), self._indices
        if set(map(type, given)) != {str}:
            given = list(map(_as_text, given))
        unseen = list(filterfalse(indices.__contains__, dict.fromkeys(given)))
        if known := list(filter(self._known.__contains__, unseen)):
            indices.update(zip(known, map(self._known.__getitem__, known)))
            unseen = list(filterfalse(self._known.__contains__, unseen))
        indices.update(zip(unseen, count(len(self._fixed) + len(self._texts))))
        self._texts += unseen
        return np.fromiter(map(indices.__getitem__, given), I64, len(given)).reshape(texts.shape)

    def decode(self, indices: Array) -> Array:
        return np.fromiter(self.texts(indices.ravel()), STRING, indices.size).reshape(indices.shape)

    def texts(self, vector: Array) -> list[str]:
        fixed, own, first = self._fixed, self._texts, len(self._fixed)
        return [fixed[i] if i < first else own[i - first] for i in vector.tolist()]


def _as_text(text: object) -> str:
    if isinstance(text, bytes):
        return text.decode(errors="surrogateescape")
    if not isinstance(text, str):
        raise TypeError(type(text).__name__)
    return str(text)
