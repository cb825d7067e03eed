"""Strings cross into native code as indices into a table, where equal text has one index."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pliant.vm.program.dtypes import I64, STRING, Array


class StringTable:
    """Serves one run. It begins with the program's own strings."""

    def __init__(self, preloaded: Sequence[str]) -> None:
        self._texts = list(preloaded)
        self._indices = {text: index for index, text in enumerate(preloaded)}

    def encode(self, texts: Array) -> Array:
        """Raises TypeError, with the name of its type, at an element that is no str or bytes."""
        return np.array([self._intern(text) for text in texts.flat], I64).reshape(texts.shape)

    def decode(self, indices: Array) -> Array:
        texts = [self._texts[index] for index in indices.ravel().tolist()]
        return np.array(texts, STRING).reshape(indices.shape)

    def _intern(self, text: object) -> int:
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
        if not isinstance(text, str):
            raise TypeError(type(text).__name__)
        index = self._indices.setdefault(text, len(self._texts))
        if index == len(self._texts):
            self._texts.append(str(text))
        return index
