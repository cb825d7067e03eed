"""The rules that a loop function keeps. Each function gives the faults that it finds, in words."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Set
from typing import Any

from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import loads
from pliant.kernels.ir.kernel import Kernel, Procedure
from pliant.kernels.ir.loops import Body, Buffer, For, Store, own_terms, statements, terms_of
from pliant.kernels.ir.terms import free_variables


def kernel_faults(kernel: Kernel) -> Iterator[str]:
    if kernel.stages and kernel.body:
        yield "its kernel has both stages and a body"
    body = kernel.loops()
    yield from _buffer_faults(body, {*kernel.inputs, *kernel.outputs}, kernel.outputs)
    yield from _variable_faults(body, set(kernel.sizes))


def procedure_faults(procedure: Procedure, outputs: Collection[Buffer]) -> Iterator[str]:
    yield from _buffer_faults(procedure.body, set(procedure.buffers), outputs)
    yield from _variable_faults(procedure.body, {*procedure.sizes, sizes.THREADS})


def _buffer_faults(body: Body, params: Set[Buffer], outputs: Collection[Buffer]) -> Iterator[str]:
    for buffer in dict.fromkeys(element.tensor for element in loads(terms_of(body))):
        if not isinstance(buffer, Buffer) or (buffer.scope == "global" and buffer not in params):
            yield f"its kernel uses {buffer}, which is not among its parameters"
    for store in (statement for statement in statements(body) if isinstance(statement, Store)):
        for target, value in zip(store.targets, store.values, strict=True):
            if target.tensor in params and target.tensor not in outputs:
                yield f"its kernel writes to the input {target.tensor}"
            if target.dtype != value.dtype:
                yield f"its kernel stores {value.dtype} in {target.tensor}, which is {target.dtype}"


def _variable_faults(body: Body, bound: Set[Any]) -> Iterator[str]:
    for statement in body:
        inner = bound | {statement.var} if isinstance(statement, For) else bound
        for variable in free_variables(own_terms(statement)) - inner:
            yield f"its kernel uses {variable} where nothing defines it"
        for name in "body", "otherwise":
            yield from _variable_faults(getattr(statement, name, ()), inner)
