"""Raw arrays, laid out to be mapped: the end of a .plx file, or an exported model's weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from xxhash import xxh64

from pliant.kernels.base.abi import ALIGNMENT
from pliant.vm.memory.raw import HUGE_PAGE, address_of, as_bytes
from pliant.vm.program.dtypes import U8, Array

MAGIC = b"\x89PLW\r\n\x1a\n"
HEADER_BYTES = ALIGNMENT
_PAGE = 4096
_PAGE_ALIGNED_FROM = 64 << 10
_SMALLEST_TABLE, _TABLE_BLOCK = 8 * HUGE_PAGE, 64 << 10


class Placement:
    """Arrays and the gaps between them. They are not copied, and levels share theirs."""

    def __init__(self, start: int = 0) -> None:
        self.pieces: list[Array] = []
        self.size = start
        self._offsets: dict[tuple[int, int], int] = {}

    def offset_of(self, array: Array) -> int:
        key = address_of(array), array.nbytes
        if key not in self._offsets or not array.flags.c_contiguous:
            gap = -self.size % alignment_for(array.nbytes)
            self.pieces += np.zeros(gap, U8), array
            self._offsets[key] = self.size + gap
            self.size += gap + array.nbytes
        return self._offsets[key]


class WeightsFile(Placement):
    """Its header is the magic, and then the XXH64 of all that follows the header.

    Unlike a .plx file's XXH3, that takes only a few lines of C.
    """

    def __init__(self, arrays: Iterable[Array]) -> None:
        super().__init__(HEADER_BYTES)
        placed = {self.offset_of(array): array for array in arrays}
        self.tables = [(at, array.nbytes) for at, array in placed.items() if is_table(array)]
        self.pieces.append(np.zeros(-self.size % ALIGNMENT + ALIGNMENT, U8))
        self.size += self.pieces[-1].nbytes
        total = xxh64()
        for piece in self.pieces:
            total.update(as_bytes(piece).data)
        self.checksum = total.intdigest()

    def write(self, file: BinaryIO) -> None:
        header = (MAGIC + self.checksum.to_bytes(8, "little")).ljust(HEADER_BYTES, b"\0")
        write_in_blocks([np.frombuffer(header, U8), *self.pieces], file)


def alignment_for(size: int) -> int:
    return _PAGE if size >= _PAGE_ALIGNED_FROM else ALIGNMENT


def is_table(array: Array) -> bool:
    """Whether it looks like an embedding table. A GEMM's packed weights have more than 2 dims."""
    return array.ndim == 2 and array.nbytes >= _SMALLEST_TABLE


def write_in_blocks(pieces: Iterable[Array], file: BinaryIO) -> None:
    for block in _in_blocks(pieces):
        file.write(block)


def _in_blocks(pieces: Iterable[Array]) -> Iterator[bytearray | memoryview]:
    """The same bytes, cut at huge pages except in tables.

    The page cache keeps the shape of the writes, and a read maps the whole block that it falls in.
    """
    pending, position = bytearray(), 0
    for array in pieces:
        piece, block = as_bytes(array).data, _TABLE_BLOCK if is_table(array) else HUGE_PAGE
        while len(piece) >= (cut := block - position % block):
            yield pending + piece[:cut] if pending else piece[:cut]
            pending, piece, position = bytearray(), piece[cut:], position + cut
        position += len(piece)
        pending += piece
    yield pending
