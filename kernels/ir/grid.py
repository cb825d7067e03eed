"""Loop functions for a device, and the signature that the runtime calls them by.

    __kernel void f(T *buffer, long offset, ..., long size, ..., long *status, long row)

Offsets count bytes, and the scratch argument is the last buffer. `status` and `row` are only there
if the kernel can fail. The first failure writes its number, as an int, to the first word of
`status`, then `row`, then its details. Work-groups and work-items each have one dimension.
"""

from __future__ import annotations

from dataclasses import dataclass

from pliant.kernels.base.process import cached_property
from pliant.kernels.ir.kernel import Kernel, Procedure, buffers_in
from pliant.kernels.ir.loops import Buffer, For, statements, terms_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size
from pliant.kernels.ir.terms import walk


@dataclass(frozen=True)
class DeviceKernel(Kernel):
    """`constants` are the inputs that lie in the device's constant memory."""

    constants: tuple[Buffer, ...] = ()


@dataclass(frozen=True, eq=False)
class GridProcedure(Procedure):
    """If it `shares_scratch`, each work-group has one share of it. Otherwise each work-item has."""

    constants: tuple[Buffer, ...] = ()
    shares_scratch: bool = False

    def _bound(self, kind: str) -> For | None:
        loops = (s for s in statements(self.body) if isinstance(s, For) and s.kind == kind)
        return next(loops, None)

    @property
    def groups(self) -> Size:
        return loop.stop if (loop := self._bound("group")) else 1

    @property
    def group_size(self) -> int:
        width = loop.width if (loop := self._bound("item")) else 1
        assert isinstance(width, int)
        return width

    @property
    def local_bytes(self) -> int:
        return sum(map(bytes_of, buffers_in(self.body, "local")))

    @property
    def scratch_bytes(self) -> Size:
        shares = self.groups * (1 if self.shares_scratch else self.group_size)
        return self.scratch_per_thread * shares

    @cached_property
    def can_fail(self) -> bool:
        return any(term.op is Op.FAIL for term in walk(terms_of(self.body)))


def bytes_of(array: Buffer) -> int:
    """The size of a fixed array, with the padding that keeps the next one aligned."""
    assert isinstance(array.size, int)
    return -(-max(array.size, 1) * array.dtype.itemsize // 64) * 64


def count_parameters(procedure: Procedure) -> int:
    """The length of its final signature, on the host or on a device."""
    buffers = len(procedure.buffers) + bool(procedure.scratch)
    if isinstance(procedure, GridProcedure):
        return 2 * buffers + len(procedure.sizes) + 2 * procedure.can_fail
    return buffers + len(procedure.sizes)
