"""A disk cache of built code and models. When it is damaged or cannot be written, it costs time."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_128_digest

from pliant.kernels.base.errors import Error
from pliant.kernels.base.files import replacing
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system import host

_DEFAULT_BYTES = 10**10
_MOST_ENTRIES = 10_000  # So that listing them stays quick.
_DIGEST_BYTES = 16
_ABANDONED_SECONDS = 3600
_LONGEST_WAIT_SECONDS = 600  # Whoever holds a lock may have been stopped.
# The folder may hold files that are not ours, and those are never touched.
_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{32}")
_LEFTOVER = re.compile(rf"\.{_ENTRY.pattern}\.(lock|\w+\.tmp)")

# For each folder, its bytes and entries when it was last listed, with what has been added since.
_usage: dict[Path, tuple[int, int]] = {}


class Entry(NamedTuple):
    used: float
    size: int
    path: Path

    @property
    def kind(self) -> str:
        return self.path.name.partition("-")[0]


def name_of(kind: str, key: bytes) -> str:
    """`key` must hold everything that the entry depends on."""
    return f"{kind}-{xxh3_128_digest(key).hex()}"


def cached(kind: str, key: bytes, build: Callable[[], bytes]) -> bytes:
    name = name_of(kind, key)
    if (data := read(name)) is None:
        write(name, data := build())
    return data


def read(name: str, is_use: bool = True) -> bytes | None:
    with contextlib.suppress(OSError), opened(name, is_use) as file:
        digest, data = file.read(_DIGEST_BYTES), file.read()
        if digest == xxh3_128_digest(name.encode() + data):
            return data
    return None


def write(name: str, data: bytes) -> None:
    with contextlib.suppress(OSError), created(name, len(data)) as file:
        file.write(xxh3_128_digest(name.encode() + data) + data)


@contextlib.contextmanager
def opened(name: str, is_use: bool = True) -> Iterator[BinaryIO]:
    """Raises OSError unless the entry is there and can be trusted."""
    if not most_bytes():
        raise FileNotFoundError(name)
    with open(path := folder() / name, "rb") as file:
        if not host.is_private(path, os.fstat(file.fileno())):
            raise PermissionError(name)
        with contextlib.suppress(OSError):
            if is_use:
                os.utime(path)
        yield file


@contextlib.contextmanager
def created(name: str, size: int) -> Iterator[BinaryIO]:
    """Raises OSError if an entry of about `size` bytes cannot be kept."""
    if size >= most_bytes():
        raise OSError(f"{name} is too large")
    path = _made_folder() / name
    path.unlink(missing_ok=True)  # It would pass on its permissions.
    with replacing(path, is_durable=False) as file:
        host.set_mode(file, os.fstat(file.fileno()).st_mode & 0o755)
        yield file
        size = file.tell()
    total, count = _usage.get(path.parent, (0, _MOST_ENTRIES))
    _usage[path.parent] = total + size, count + 1
    # Other processes add entries too, so the folder is listed again after each that is large.
    if total + size > most_bytes() or count >= _MOST_ENTRIES or size > most_bytes() // 10_000:
        _usage[path.parent] = shrink(most_bytes())


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Lets one process at a time build an entry, where that can be arranged."""
    with NO_FORK:
        import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path = _made_folder() / f".{name}.lock"
            stack.enter_context(filelock.FileLock(path, _LONGEST_WAIT_SECONDS))
        yield


def entries() -> list[Entry]:
    """The most recently used first."""
    return sorted(_files(_ENTRY), reverse=True)


def shrink(room: int) -> tuple[int, int]:
    """Drops what was used longest ago. Gives the bytes and the number of entries that are left."""
    abandoned = time.time() - _ABANDONED_SECONDS * bool(room)
    kept, dropped = entries(), [file for file in _files(_LEFTOVER) if file.used < abandoned]
    total = sum(entry.size for entry in kept)
    while kept and (total > room or not room or len(kept) > _MOST_ENTRIES * 9 // 10):
        dropped.append(kept.pop())
        total -= dropped[-1].size
    for entry in dropped:
        with contextlib.suppress(OSError):
            entry.path.unlink()
    return total, len(kept)


def most_bytes() -> int:
    given = os.environ.get("PLIANT_CACHE_BYTES", "").strip()
    if given and not given.isdecimal():
        raise Error(f"PLIANT_CACHE_BYTES is {given!r}", "give a whole number, or 0 for no cache")
    return int(given or _DEFAULT_BYTES)


def folder() -> Path:
    """Within a folder that others may write to, each user has one of their own."""
    if not (chosen := os.environ.get("PLIANT_CACHE_DIR")):
        with NO_FORK:
            import platformdirs

        chosen = platformdirs.user_cache_dir("pliant", appauthor=False)
    path = Path(chosen)
    with contextlib.suppress(OSError):
        if not host.is_private(path, path.stat()):
            return path / f"user-{host.user()}"
    return path


def _made_folder() -> Path:
    (path := folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    if not host.is_private(path, path.stat()):
        raise PermissionError(path)
    return path


def _files(pattern: re.Pattern[str]) -> Iterator[Entry]:
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for file in listing:
            with contextlib.suppress(OSError):  # Another process may have dropped it.
                if pattern.fullmatch(file.name):
                    status = file.stat()
                    yield Entry(status.st_mtime, status.st_size, Path(file.path))
