"""Digests of all that a compiled model depends on. They need neither onnx nor the compiler."""

from __future__ import annotations

import functools
import importlib.util
import json
import mmap
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from pliant.kernels.base.system.host import changed_ns
from pliant.vm import cache

_SMALLEST_REMEMBERED = 1 << 22
_SETTLED_NS = 2 * 10**9  # A file's times are coarse, so a change soon after another may not show.
_PACKAGES = ("llvmlite", "ml_dtypes", "numpy", "onnx")
_LINKED = ("compiler", "kernels", "serialization", "vm")
# In protobuf, the key of the entry that names a tensor's data file. Its value and length follow.
_LOCATION = re.compile(rb"\x0a\x08location(?:\x12([\0-\x7f]|[\x80-\xff][\0-\x7f]))?")


class Content(NamedTuple):
    digest: str
    locations: list[str]  # The data files that it names, if it is a model.


def of_model(model: str | bytes) -> list[str]:
    """For a path, with its data files. Raises OSError or ValueError if they cannot all be read."""
    if isinstance(model, bytes):
        return [xxh3_128_hexdigest(model)]
    own = _of_file(model, is_model=True)
    paths = (os.path.join(os.path.dirname(model), name) for name in own.locations)
    return [own.digest, *(_of_file(p).digest if os.path.isfile(p) else "" for p in paths)]


@functools.cache
def of_compiler() -> str:
    """Any change to Pliant's files counts, so a checkout needs no new version number."""
    specs = map(importlib.util.find_spec, _PACKAGES)
    others = [spec.origin for spec in specs if spec and spec.origin]
    statuses = map(os.stat, [*sorted(_sources(os.path.dirname(__file__))), *others])
    facts = [sys.version, *((status.st_size, status.st_mtime_ns) for status in statuses)]
    return xxh3_128_hexdigest(repr(facts).encode())


def _sources(folder: str) -> Iterator[str]:
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.endswith((".py", ".pyc")):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)
            elif entry.name in _LINKED:  # A checkout that has no symbolic links.
                yield from _sources(os.path.join(folder, os.pardir, entry.name))


def _of_file(path: str, is_model: bool = False) -> Content:
    """A large file is read again only once it has changed."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(path)
    where = os.path.realpath(path), status.st_dev, status.st_ino, is_model
    name = cache.name_of("digest", repr([where, status.st_size, changed_ns(status)]).encode())
    is_large = status.st_size >= _SMALLEST_REMEMBERED
    if is_large and (known := cache.read(name)):
        return Content(*json.loads(known))
    is_settled = time.time_ns() - changed_ns(status) > _SETTLED_NS
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
    content = Content(xxh3_128_hexdigest(data), sorted({*_locations(data)}) if is_model else [])
    if is_large and is_settled:
        cache.write(name, json.dumps(content).encode())
    return content


def _locations(model: bytes | mmap.mmap) -> Iterator[str]:
    """Finds them without parsing the model. A false find only names a file that is not there."""
    at = -1
    while (at := model.find(b"\x0a\x08location", at + 1)) >= 0:
        found = _LOCATION.match(model, at)
        if not (found and found[1]):
            raise ValueError("a value comes before its key")
        length = sum((byte & 127) << 7 * place for place, byte in enumerate(found[1]))
        yield os.fsdecode(model[found.end() : found.end() + length])
