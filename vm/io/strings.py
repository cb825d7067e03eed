"""Strings cross into native code as indices into a table, where equal text has one index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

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
        return np.array([self._intern(text) for text in texts.flat], I64).reshape(texts.shape)

    def decode(self, indices: Array) -> Array:
        return np.array(self.texts(indices.ravel()), STRING).reshape(indices.shape)

    def texts(self, vector: Array) -> list[str]:
        fixed, own, count = self._fixed, self._texts, len(self._fixed)
        return [fixed[i] if i < count else own[i - count] for i in vector.tolist()]

    def _intern(self, text: object) -> int:
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
        if not isinstance(text, str):
            raise TypeError(type(text).__name__)
        index = self._known.get(text, self._indices.get(text))
        if index is None:
            index = self._indices[text] = len(self._fixed) + len(self._texts)
            self._texts.append(str(text))
        return index
