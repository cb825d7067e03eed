"""A disk cache of built code. When it is damaged or cannot be written, it only costs time."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from xxhash import xxh3_128_digest

from pliant.kernels.base.files import replacing

_DIGEST_BYTES = 16


def cached(kind: str, key: bytes, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `key` must hold everything that the result depends on."""
    name = f"{kind}-{xxh3_128_digest(key).hex()}"
    path = _folder() / name
    with contextlib.suppress(OSError):
        if path.stat().st_uid in (0, os.geteuid()):  # Never run code that another user left.
            stored = path.read_bytes()
            digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == xxh3_128_digest(name.encode() + data):
                return data
    data = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(xxh3_128_digest(name.encode() + data) + data)
    return data


def _folder() -> Path:
    if chosen := os.environ.get("PLIANT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pliant")
