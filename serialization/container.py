"""The container: a header, the program in msgpack, and the raw weights. See docs/file-format.md."""

from __future__ import annotations

import mmap
import os
import stat
import struct
from pathlib import Path
from typing import BinaryIO

import msgpack
import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from pliant.kernels.base.errors import FileError
from pliant.kernels.base.files import replacing
from pliant.kernels.base.system import host
from pliant.serialization import schema
from pliant.serialization.weights import Placement, alignment_for, is_table, write_in_blocks
from pliant.vm.memory.raw import (
    HUGE_PAGE,
    aligned,
    as_bytes,
    prefer_huge_pages,
    prefer_small_pages,
)
from pliant.vm.program.dtypes import U8, Array
from pliant.vm.program.program import Program

MAGIC = b"\x89PLX\r\n\x1a\n"  # As in PNG, these bytes show up a transfer in text mode.
VERSION = 1

# Magic, version, the msgpack's length, the weights' offset, the file's length, then checksums of
# what lies between the header and the weights, and of the weights. The header's own follows.
_HEADER = struct.Struct("<8s6Q")
_HEADER_BYTES = _HEADER.size + 8
_CHECKED_AT_ONCE = 8 * HUGE_PAGE
_RECOPY = "copy or compile it again"


def save(program: Program, path: str | os.PathLike[str]) -> None:
    try:
        with replacing(Path(path)) as file:
            write(program, file)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot write {os.fspath(path)!r}: {_reason(error)}") from error


def write(program: Program, file: BinaryIO) -> None:
    write_in_blocks(_pieces(program), file)


def to_bytes(program: Program) -> bytes:
    return b"".join(as_bytes(piece).data for piece in _pieces(program))


def load(path: str | os.PathLike[str], verify_weights: bool = True) -> Program:
    name = repr(os.fspath(path))
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a device or a pipe"
            raise FileError(f"{name} is {kind}, not a .plx file")
        with open(path, "rb") as file:
            return read(file, name, verify_weights)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {name}: {_reason(error)}") from error


def read(file: BinaryIO, name: str, verify_weights: bool) -> Program:
    if os.fstat(file.fileno()).st_size == 0:
        raise FileError(f"{name} is empty", _RECOPY)
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    prefer_huge_pages(pages)
    program = _parse(name, np.frombuffer(pages, U8), verify_weights, pages)
    for constant in program.constants:
        if is_table(constant.data):
            prefer_small_pages(pages, constant.data)
    return program


def from_bytes(data: bytes) -> Program:
    return _parse("the data", aligned(np.frombuffer(data, U8)), verify_weights=True)


def _pieces(program: Program) -> list[Array]:
    """The file from start to end. The weights are not copied."""
    placement = Placement()
    plain = schema.encode(program, placement.offset_of)
    packed = msgpack.packb(plain, unicode_errors="surrogatepass")
    weights, size = placement.pieces, placement.size
    gap = -(_HEADER_BYTES + len(packed)) % alignment_for(size)
    body = packed + bytes(gap)
    start = _HEADER_BYTES + len(body)
    weights_sum = xxh3_64()
    for piece in weights:
        weights_sum.update(as_bytes(piece).data)
    sums = xxh3_64_intdigest(body), weights_sum.intdigest()
    header = _HEADER.pack(MAGIC, VERSION, len(packed), start, start + size, *sums)
    return [np.frombuffer(header + _checksum(header) + body, U8), *weights]


def _parse(name: str, data: Array, verify_weights: bool, pages: mmap.mmap | None = None) -> Program:
    head = data[:_HEADER_BYTES].tobytes()
    header, header_sum = head[: _HEADER.size], head[_HEADER.size :]
    if not MAGIC.startswith(head[: len(MAGIC)]):
        if _checksum(MAGIC + header[len(MAGIC) :]) != header_sum:
            raise _wrong_format(name, head)
    elif len(head) < _HEADER_BYTES:
        raise FileError(f"{name} is truncated: it has only {len(head)} bytes", _RECOPY)
    if _checksum(header) != header_sum:
        raise FileError(f"{name} is damaged: its header fails its checksum", _RECOPY)
    _, version, packed_size, start, size, body_sum, weights_sum = _HEADER.unpack(header)
    if version != VERSION:
        raise FileError(
            f"{name} has format version {version}, but this release reads version {VERSION}",
            "upgrade Pliant, or compile the model again",
        )
    if len(data) != size:
        fault = "is truncated" if len(data) < size else "is damaged"
        raise FileError(f"{name} {fault}: it has {len(data):,} bytes, not {size:,}", _RECOPY)
    body, weights = data[_HEADER_BYTES:start], data[start:]
    if xxh3_64_intdigest(body.data) != body_sum:
        raise FileError(f"{name} is damaged: its program fails its checksum", _RECOPY)
    if verify_weights and _sum_from(start, data, pages) != weights_sum:
        raise FileError(f"{name} is damaged: its weights fail their checksum", _RECOPY)
    try:
        packed = body[:packed_size].data
        plain = msgpack.unpackb(packed, use_list=False, unicode_errors="surrogatepass")
        return schema.decode(plain, weights)
    except (ValueError, RecursionError, msgpack.UnpackException) as error:
        raise FileError(f"{name} is not a valid .plx file: {_reason(error)}", _RECOPY) from error


def _sum_from(start: int, data: Array, pages: mmap.mmap | None) -> int:
    """Mapped pages are let go on the way, so that the process holds only those that runs read."""
    total = xxh3_64()
    for offset in range(start - start % _CHECKED_AT_ONCE, len(data), _CHECKED_AT_ONCE):
        total.update(data[max(offset, start) : offset + _CHECKED_AT_ONCE].data)
        if pages is not None:
            host.advise(pages, "DONTNEED", offset, _CHECKED_AT_ONCE)
    return total.intdigest()


def _checksum(header: bytes) -> bytes:
    return xxh3_64_intdigest(header).to_bytes(8, "little")


def _wrong_format(name: str, head: bytes) -> FileError:
    if head.startswith(b"\x08"):  # Protobuf's tag for a model's first field, ir_version.
        return FileError(f"{name} looks like an ONNX model, not a .plx file", "compile it first")
    if head.startswith(b"version https://git-lfs"):
        return FileError(f"{name} is a Git LFS pointer, not a .plx file", "run `git lfs pull`")
    if head.startswith(MAGIC[:4]):
        return FileError(f"{name} is damaged, perhaps by a transfer in text mode", _RECOPY)
    return FileError(f"{name} is not a .plx file", "make one with `pliant compile`")


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
