"""Turns fused groups and routines into calls of loop functions, which know nothing of the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pliant.compiler.ir.graph import Layout, Level, Loop, Module, Node, Routine, Value, axes_of
from pliant.compiler.ir.lowered import CallInfo, Fused, Launch
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.naming import kernel_name
from pliant.kernels.base.dtypes import BF16, F16, F32, I8, Array, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, fail, load, loads
from pliant.kernels.ir.kernel import Kernel, Stage
from pliant.kernels.ir.loops import Buffer, Store, map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import LEVEL_TYPES
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import Term, rewrite, walk

_SMALLEST_NARROWED = 1 << 14  # Smaller weights stay in the cache, where widening only costs.


def lower(module: Module, options: Options) -> Module:
    loops = (node for node in module.all_nodes() if isinstance(node, Loop))
    odd_trips = {node: loop.body.symbols[0] % 2 for loop in loops for node in loop.body.nodes}

    def lowered(node: Node) -> Node:
        if not isinstance(node, Fused | Routine):
            return node
        has_product = isinstance(node, Fused) and any(s.product is not None for s in node.stages)
        return _Lowering(node, options, odd_trips.get(node, 0) if has_product else 0).launch()

    return replace(module.rewritten(lambda node: [lowered(node)]), level=Level.LOWERED)


def copy_of(
    value: Value, device: int, reason: str, options: Options, reader: Node | None = None
) -> Launch:
    """A kernel that copies `value` into row-major storage of its own."""
    copy = Value(f"{value.name}.copy", value.dtype, value.shape, layout=Layout(device=device))
    axes = axes_of(value.shape)
    store = Store((load(copy, axes),), (value[axes] if value.elements else load(value, axes),))
    stage = Stage(tuple(axis for axis in axes if isinstance(axis, Sym)), store)
    notes, origins = (f"copies, since {reason}",), reader.origins if reader else ()
    fused = Fused((), (stage,), notes=notes, outputs=(copy,), origins=origins)
    return _Lowering(fused, options).launch()


class _Lowering:
    """Renames buffers, sizes and failures by position, so that equal kernels are compiled once."""

    def __init__(self, node: Fused | Routine, options: Options, is_odd_trip: Size = 0) -> None:
        self.node, self.options, self.is_odd_trip = node, options, is_odd_trip
        read = (element.tensor for element in loads(node.terms()))
        self.tensors = list(dict.fromkeys([*read, *node.outputs]))
        self.inputs = [t for t in self.tensors if isinstance(t, Value) and t not in node.outputs]
        self.strides = {tensor: tensor.strides for tensor in self.tensors}
        shapes = tuple(tensor.shape for tensor in self.tensors)
        self.symbols = _outer_atoms((shapes, node.terms(), *self.strides.values(), is_odd_trip))
        self.messages: dict[str | int, int] = {}
        self.buffers = {tensor: self.buffer(tensor) for tensor in self.tensors}

    def buffer(self, tensor: Value | Buffer) -> Buffer:
        shape, strides = rewrite((tensor.shape, self.strides[tensor]), replacements=self.symbols)
        if isinstance(tensor, Buffer):
            return Buffer(tensor.name, tensor.dtype, shape, strides, tensor.scope)
        if tensor in self.node.outputs:
            return Buffer(f"out{self.node.outputs.index(tensor)}", tensor.dtype, shape, strides)
        return Buffer(f"in{self.inputs.index(tensor)}", tensor.dtype, shape, strides)

    def renamed(self, root: Any) -> Any:
        def rule(term: Term) -> Term:
            if isinstance(term, Expr) and term.op is Op.LOAD:
                return self.buffers[term.tensor][term.indices]
            if isinstance(term, Expr) and term.op is Op.FAIL:
                number = self.messages.setdefault(term.message, len(self.messages) + 1)
                return fail(term.dtype, number, *term.details)
            return term

        return rewrite(root, rule, replacements=self.symbols)

    def launch(self) -> Launch:
        node = self.node
        fused = (
            node if isinstance(node, Fused) else Fused((), (), notes=(node.note,) * bool(node.note))
        )
        weights = _weights(fused.stages)
        levels = sum(estimate(w.size) for w in weights if w.dtype in LEVEL_TYPES)
        kernel = Kernel(
            inputs=tuple(self.buffers[value] for value in self.inputs),
            outputs=tuple(self.buffers[value] for value in node.outputs),
            sizes=tuple(self.symbols.values()),
            axes=self.renamed(node.axes),
            stages=tuple(Stage.of(self.renamed(stage.terms())) for stage in fused.stages),
            body=map_terms(node.body, self.renamed) if isinstance(node, Routine) else (),
            weights=tuple((self.buffers[w], narrowest(w, self.options, levels)) for w in weights),
            seven_bit=tuple(self.buffers[w] for w in weights if has_seven_bits(w)),
            typical=tuple(map(estimate, self.symbols)) if self.options.typical else (),
            reverse_panel_order=self.renamed(self.is_odd_trip),
        )
        return Launch(
            kernel,
            tuple(self.inputs),
            tuple(self.symbols),
            CallInfo(
                kernel_name(node.origins), tuple(map(str, self.messages)), fused.hidden, fused.notes
            ),
            node.updates if isinstance(node, Routine) else None,
            outputs=node.outputs,
            origins=node.origins,
        )


def _weights(stages: Sequence[Stage]) -> list[Value]:
    products = (Contraction.of(stage.product) for stage in stages)
    operands = loads(tuple(product.right for product in products if product))
    return list(dict.fromkeys(e.tensor for e in operands if e.tensor.data is not None))


def has_seven_bits(value: Value) -> bool:
    assert value.data is not None
    return value.dtype == I8 and bool(np.all((value.data >= -64) & (value.data <= 64)))


def narrowest(value: Value, options: Options, levels: int = 0) -> DType:
    """The type in which to store a product's weights, or the scales of so many `levels`."""
    assert value.data is not None
    large = value.dtype == F32 and max(value.data.size, levels) >= _SMALLEST_NARROWED
    if large and "narrow_weights" not in options.disable:
        for dtype in (BF16, F16)[: 1 + options.target.cpu.converts_float16]:
            if _fits_exactly(value.data, dtype):
                return dtype
    return value.dtype


def _fits_exactly(data: Array, dtype: DType) -> bool:
    """Checked a piece at a time, since most weights fail on the first."""
    pieces = np.nditer(data, ["external_loop", "buffered"], buffersize=1 << 14)
    with np.errstate(all="ignore"):
        return all(
            (piece.astype(dtype).astype(F32) == piece).all() for piece in map(np.asarray, pieces)
        )


def _outer_atoms(root: Any) -> dict[Sym, Sym]:
    """A parameter for each largest atom that is fixed before the kernel starts."""
    found: dict[Sym, Sym] = {}

    def enter(term: Term) -> bool:
        if not isinstance(term, Sym) or term.op in (Op.SUM, Op.DATA) or term.reads_memory:
            return True
        if any(variable.is_axis for variable in term.variables):
            return True
        if term not in found:
            high = term.high if term.high < 1 << 20 else float("inf")
            found[term] = sizes.symbol(f"s{len(found)}", term.low < 0, high)
        return False

    for _ in walk(root, enter):
        pass
    return found
