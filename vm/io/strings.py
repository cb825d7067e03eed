"""Strings cross into native code as indices into a table, where equal text has one index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import numpy as np

from pliant.vm.program.dtypes import I64, STRING, Array

_NO_TEXTS: Array = np.empty(0, STRING)


class StringTable:
    """Serves one run. It goes on from `base`, which has the program's strings.

    No step calls Python for each element, which would take several times as long.
    """

    def __init__(self, texts: Sequence[str] = (), base: StringTable | None = None) -> None:
        self._fixed = base._texts if base else _NO_TEXTS
        self._known: Mapping[str, int] = base._indices if base else {}
        self._texts: Array = np.fromiter(texts, STRING, len(texts)) if texts else _NO_TEXTS
        self._used = len(texts)
        self._indices: dict[str, int] = dict(zip(texts, count(len(self._fixed))))

    def encode(self, texts: Array) -> Array:
        """Raises TypeError, with the name of its type, at an element that is no str or bytes."""
        given = texts.ravel().tolist()
        if set(map(type, given)) != {str}:
            given = list(map(_as_text, given))
        if len(self._known) <= len(given):  # Then copying is quicker than looking twice.
            self._indices.update(self._known)
            self._known = {}
        # Each text is offered an index, so that it takes one lookup. A repeat leaves a gap.
        offers: Iterator[int] = count(first := len(self._fixed) + self._used)
        if self._known:
            offers = map(self._known.get, given, offers)
        indices = np.fromiter(map(self._indices.setdefault, given, offers), I64, len(given))
        if (added := int(indices.max(initial=0)) + 1 - first) > 0 and given:
            self._append(np.fromiter(given, STRING, added))
        return indices.reshape(texts.shape)

    def decode(self, indices: Array) -> Array:
        """Any number will do, since a hook may be shown a buffer that is only partly filled."""
        flat = indices.ravel()
        if not self._used:
            return self._fixed.take(flat, mode="clip").reshape(indices.shape)
        texts = self._texts.take(flat - len(self._fixed), mode="clip")
        is_fixed = (flat >= 0) & (flat < len(self._fixed))
        texts[is_fixed] = self._fixed[flat[is_fixed]]
        return texts.reshape(indices.shape)

    def _append(self, texts: Array) -> None:
        start, self._used = self._used, self._used + len(texts)
        if not start:
            self._texts = texts
            return
        if self._used > len(self._texts):
            self._texts = np.concatenate([self._texts[:start], np.empty(self._used, STRING)])
        self._texts[start : self._used] = texts


def _as_text(text: object) -> str:
    if isinstance(text, bytes):
        return text.decode(errors="surrogateescape")
    if not isinstance(text, str):
        raise TypeError(type(text).__name__)
    return str(text)
