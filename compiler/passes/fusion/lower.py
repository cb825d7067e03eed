"""Turns fused groups and routines into calls of loop functions, which know nothing of the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pliant.compiler.ir.graph import Loop, Module, Node, Routine, Value
from pliant.compiler.ir.lowered import Fused, Launch, Layouts
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.naming import kernel_name
from pliant.kernels.base.dtypes import BF16, F16, F32, I8, Array, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import Expr, fail, loads
from pliant.kernels.ir.kernel import Kernel, Stage
from pliant.kernels.ir.loops import Buffer, map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import Term, rewrite, walk

_SMALLEST_NARROWED = 1 << 14  # Smaller weights stay in the cache, where widening only costs.


def lower(module: Module, layouts: Layouts, options: Options) -> Module:
    loops = (node for node in module.all_nodes() if isinstance(node, Loop))
    turns = {node: loop.body.symbols[0] % 2 for loop in loops for node in loop.body.nodes}

    def lowered(node: Node) -> Node:
        if not isinstance(node, Fused | Routine):
            return node
        has_product = isinstance(node, Fused) and any(s.product is not None for s in node.stages)
        return _Lowering(node, layouts, options, turns.get(node, 0) if has_product else 0).launch()

    return module.rewritten(lambda node: [lowered(node)])


class _Lowering:
    """Renames buffers, sizes and failures by position, so that equal kernels are compiled once."""

    def __init__(
        self, node: Fused | Routine, layouts: Layouts, options: Options, reverse_panel_order: Size
    ) -> None:
        self.node, self.layouts, self.options, self.reverse_panel_order = (
            node,
            layouts,
            options,
            reverse_panel_order,
        )
        read = (element.tensor for element in loads(node.terms()))
        self.tensors = list(dict.fromkeys([*read, *node.outputs]))
        self.inputs = [t for t in self.tensors if isinstance(t, Value) and t not in node.outputs]
        self.strides = {
            t: layouts.placement(t).strides if isinstance(t, Value) else t.strides
            for t in self.tensors
        }
        self.symbols = _outer_atoms(
            (
                tuple(t.shape for t in self.tensors),
                node.terms(),
                *self.strides.values(),
                reverse_panel_order,
            )
        )
        self.messages: dict[str, int] = {}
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
                number = self.messages.setdefault(term.operands[0], len(self.messages) + 1)
                return fail(term.dtype, number, *term.operands[1])
            return term

        return rewrite(root, rule, replacements=self.symbols)

    def launch(self) -> Launch:
        node = self.node
        fused = node if isinstance(node, Fused) else Fused((), ())
        weights = _weights(fused.stages)
        kernel = Kernel(
            inputs=tuple(self.buffers[value] for value in self.inputs),
            outputs=tuple(self.buffers[value] for value in node.outputs),
            sizes=tuple(self.symbols.values()),
            axes=self.renamed(node.axes),
            stages=tuple(Stage.of(self.renamed(stage.terms())) for stage in fused.stages),
            body=map_terms(node.body, self.renamed) if isinstance(node, Routine) else (),
            weights=tuple((self.buffers[w], narrowest(w, self.options)) for w in weights),
            seven_bit=tuple(self.buffers[w] for w in weights if _has_seven_bits(w)),
            reverse_panel_order=self.renamed(self.reverse_panel_order),
        )
        return Launch(
            kernel,
            tuple(self.inputs),
            tuple(self.symbols),
            kernel_name(node.origins),
            tuple(self.messages),
            node.updates if isinstance(node, Routine) else None,
            self.reusable(fused.stages),
            fused.hidden,
            fused.notes,
            outputs=node.outputs,
            origins=node.origins,
        )

    def reusable(self, stages: Sequence[Stage]) -> tuple[tuple[Value, Value], ...]:
        """An output may overwrite an input that is only ever read at the element being written."""
        if len(stages) != 1:
            return ()
        root, read = self.layouts.root, loads(stages[0].store.values)
        return tuple(
            (target.tensor, element.tensor)
            for target in stages[0].store.targets
            for element in read
            if (element.indices, element.dtype.itemsize) == (target.indices, target.dtype.itemsize)
            if all(root(e.tensor) is e.tensor for e in (element, target))
            if element.tensor.shape == target.tensor.shape
            if self.strides[element.tensor] == self.strides[target.tensor]
            if all(other is element for other in read if root(other.tensor) is element.tensor)
        )


def _weights(stages: Sequence[Stage]) -> list[Value]:
    products = (Contraction.of(stage.product) for stage in stages)
    operands = loads(tuple(product.right for product in products if product))
    return list(dict.fromkeys(e.tensor for e in operands if e.tensor.data is not None))


def _has_seven_bits(value: Value) -> bool:
    assert value.data is not None
    return value.dtype == I8 and bool(np.all((value.data >= -64) & (value.data <= 64)))


def narrowest(value: Value, options: Options) -> DType:
    """The type in which to store a product's weights."""
    assert value.data is not None
    large = value.dtype == F32 and value.data.size >= _SMALLEST_NARROWED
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
