"""Writes the table's device functions as OpenCL C."""

from __future__ import annotations

from collections.abc import Mapping

from pliant.kernels.base.dtypes import F64
from pliant.kernels.base.target import Device
from pliant.kernels.codegen.opencl.expressions import element_types
from pliant.kernels.codegen.opencl.functions import kernel_source
from pliant.kernels.codegen.opencl.scalars import prelude
from pliant.kernels.ir.grid import GridProcedure
from pliant.kernels.ir.kernel import Procedure, ShapeFunction
from pliant.kernels.ir.loops import terms_of
from pliant.vm.program.program import DeviceCode, KernelInfo


def write_device_code(
    code: Mapping[Procedure | ShapeFunction, str], device: Device | None
) -> DeviceCode | None:
    if device is None:
        return None
    kernels = {symbol: f for f, symbol in code.items() if isinstance(f, GridProcedure)}
    float64 = any(F64 in element_types(terms_of(f.body)) for f in kernels.values())
    sources = [kernel_source(symbol, procedure) for symbol, procedure in kernels.items()]
    return DeviceCode(
        choice=device.choice,
        source="\n".join([prelude(float64), *sources]),
        kernels={
            s: KernelInfo(f.group_size, f.local_bytes, f.can_fail) for s, f in kernels.items()
        },
        uses_float64=float64,
    )
