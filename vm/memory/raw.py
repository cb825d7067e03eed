"""Raw memory: getting it from the system, finding its address, and viewing it as arrays."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from ctypes import c_int64
from types import SimpleNamespace

import numpy as np

from pliant.kernels.base.abi import ALIGNMENT
from pliant.kernels.base.system import host
from pliant.vm.native.objects import ARRAY_DATA
from pliant.vm.program.dtypes import U8, Array, DType

HUGE_PAGE = 2 << 20


def address_of(array: Array) -> int:
    """The same as `array.ctypes.data`, but several times faster."""
    return c_int64.from_address(id(array) + ARRAY_DATA).value


def map_pages(size: int) -> mmap.mmap:
    """Zeroed pages, which take up no memory until they are touched."""
    if size >= HUGE_PAGE:  # Linux starts a mapping on a huge page only if it ends on one too.
        size += -size % HUGE_PAGE
    try:
        pages = host.map_zeros(size)
    except (OSError, OverflowError) as error:
        raise MemoryError from error
    prefer_huge_pages(pages)
    return pages


def prefer_huge_pages(pages: mmap.mmap) -> None:
    if len(pages) >= HUGE_PAGE:
        host.advise(pages, "HUGEPAGE")


def prefer_small_pages(pages: mmap.mmap, part: Array) -> None:
    """Turn huge pages off for a `part` of `pages` of which little will be read."""
    start = address_of(part) - address_of(np.frombuffer(pages, U8))
    host.advise(pages, "NOHUGEPAGE", start - start % mmap.PAGESIZE, part.nbytes)


def let_go(array: Array) -> None:
    """If it lies in a mapped file, this process holds its pages no more until it reads them."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        start = address_of(array) - address_of(np.frombuffer(owner, U8))
        # A read maps the whole block that it falls in.
        host.advise(owner.obj, "DONTNEED", start - start % HUGE_PAGE, array.nbytes + 2 * HUGE_PAGE)


def aligned_bytes(size: int) -> Array:
    raw = np.empty(size + ALIGNMENT, U8)
    return raw[-address_of(raw) % ALIGNMENT :][:size]


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(U8)


def aligned(array: Array) -> Array:
    """`array` if kernels can take it as a constant, or else a copy that they can."""
    if array.flags.c_contiguous and address_of(array) % ALIGNMENT == 0:
        return array
    copy = aligned_bytes(array.nbytes)
    copy[:] = as_bytes(array)
    return copy.view(array.dtype).reshape(array.shape)


def view(
    address: int,
    dtype: DType,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    *,
    writable: bool,
    owner: object,
) -> Array:
    """An array over memory that `owner` keeps alive. `strides` count elements."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"u{dtype.itemsize}",
        "shape": tuple(shape),
        "strides": strides and tuple(stride * dtype.itemsize for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
