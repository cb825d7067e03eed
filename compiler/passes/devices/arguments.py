"""Keeps every kernel's final signature within the limit on arguments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pliant.compiler.ir.graph import (
    Block,
    Compute,
    Concat,
    Module,
    Node,
    Value,
    axes_of,
    concat_element,
)
from pliant.compiler.ir.lowered import Launch, ScheduledKernel
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.pending import count_arguments
from pliant.kernels.base.errors import UnsupportedError
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, loads
from pliant.kernels.ir.grid import count_parameters
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.ir.loops import Buffer, map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import rewrite, walk

_MOST_SEPARATE_COPIES = 4
_MOST_PARTS_AT_ONCE = 32  # Each element tests its way through them.


def tighter_budget(module: Module, options: Options) -> int | None:
    """For a scheduled module: None if every kernel fits, or else the budget to fuse again with."""
    limit, budget = options.argument_limit, options.fusion_budget
    counts = {
        node: count_parameters(node.callee.procedure)
        for node in module.all_nodes()
        if isinstance(node, Launch) and isinstance(node.callee, ScheduledKernel)
    }
    widest = max(counts, key=counts.__getitem__, default=None)
    if limit is None or widest is None or counts[widest] <= limit:
        return None
    if budget > 1:
        return min(budget * limit // counts[widest], budget * 7 // 8)
    what = widest.origins[-1] if widest.origins else "a copy"
    device = options.target.device
    raise UnsupportedError(
        f"{what} needs a kernel with {counts[widest]} arguments, but the limit is {limit}",
        "pin the node to the CPU"
        if device and device.arguments < counts[widest]
        else f"raise max_function_args to {counts[widest]} or more",
    )


_MANY_SIZES = 12


def merge_copies(module: Module, options: Options) -> Module:
    """A Concat copies each operand that no kernel computes. Let one kernel copy a run of those."""

    def merged(block: Block) -> Block:
        computed: set[Value] = set()
        nodes: list[Node] = []
        for node in block.nodes:
            is_view = isinstance(node, Compute) and node.body.op is Op.LOAD
            if isinstance(node, Concat) and len(set(node.parts) - computed) > _MOST_SEPARATE_COPIES:
                parts = []
                for run in _runs(node, computed, options.fusion_budget):
                    nodes += [_joined(node, run)] if len(run) > 1 else []
                    parts.append(nodes[-1].output if len(run) > 1 else run[0])
                node = replace(node, parts=tuple(parts))
            only_views = is_view and computed.isdisjoint(node.inputs)
            if isinstance(node, Compute | Concat) and not only_views:
                computed.add(node.output)
            nodes.append(node)
        return replace(block, nodes=tuple(nodes))

    return module.transformed(merged)


def _runs(node: Concat, computed: set[Value], budget: int) -> Iterator[list[Value]]:
    run: list[Value] = []
    for part in node.parts:
        full = len(run) == _MOST_PARTS_AT_ONCE or count_arguments([*run, part]) >= budget
        if run and (full or part in computed or run[-1] in computed):
            yield run
            run = []
        run.append(part)
    yield run


def _joined(node: Concat, run: list[Value]) -> Compute:
    shape = list(node.output.shape)
    shape[node.axis] = sizes.total(part.shape[node.axis] for part in run)
    value, axes = Value(f"{run[0].name}.run", node.output.dtype, shape), axes_of(shape)
    body = concat_element(Concat(tuple(run), node.axis, outputs=(value,)), axes)
    return Compute(axes, body, outputs=(value,), origins=node.origins)


def merge_sizes(module: Module, options: Options) -> Module:
    """Sizes that a kernel only ever adds up, as after a wide Concat, become one argument.

    Without a limit on arguments that only serves to make many kernels equal.
    """
    fewest = 0 if options.argument_limit else _MANY_SIZES

    def merged(node: Node) -> list[Node]:
        if isinstance(node, Launch) and len(node.argument_sizes) >= fewest:
            return [_with_merged_sizes(node)]
        return [node]

    return module.rewritten(merged)


def _with_merged_sizes(launch: Launch) -> Launch:
    kernel = launch.kernel
    buffers = dict.fromkeys(
        (*kernel.inputs, *kernel.outputs, *(element.tensor for element in loads(kernel.terms())))
    )
    uses = _uses(
        (kernel.terms(), kernel.reverse_panel_order, tuple((b.shape, b.strides) for b in buffers))
    )
    alike: dict[Any, list[Sym]] = {}
    for symbol in kernel.sizes:
        alike.setdefault(frozenset(uses.get(symbol, ())), []).append(symbol)
    if len(alike) == len(kernel.sizes):
        return launch
    given = dict(zip(kernel.sizes, launch.argument_sizes))
    renamed: dict[Sym, Size] = dict.fromkeys(kernel.sizes, 0)
    merged: dict[Sym, Size] = {}
    for first, *others in alike.values():
        signed = any(symbol.low < 0 for symbol in (first, *others))
        new = renamed[first] = sizes.symbol(first.name, signed) if others else first
        merged[new] = sizes.total(given[symbol] for symbol in (first, *others))
    new_buffers = {
        b: Buffer(
            b.name, b.dtype, *rewrite((b.shape, b.strides), None, replacements=renamed), b.scope
        )
        for b in buffers
    }

    def changed(terms: Any) -> Any:
        def rule(term: Any) -> Any:
            is_load = isinstance(term, Expr) and term.op is Op.LOAD
            return new_buffers[term.tensor][term.indices] if is_load else term

        return rewrite(terms, rule, replacements=renamed)

    kernel = replace(
        kernel,
        inputs=tuple(new_buffers[buffer] for buffer in kernel.inputs),
        outputs=tuple(new_buffers[buffer] for buffer in kernel.outputs),
        sizes=tuple(merged),
        axes=changed(kernel.axes),
        reverse_panel_order=changed(kernel.reverse_panel_order),
        stages=tuple(Stage.of(changed(stage.terms())) for stage in kernel.stages),
        body=map_terms(kernel.body, changed),
        weights=tuple((new_buffers[buffer], dtype) for buffer, dtype in kernel.weights),
    )
    return replace(launch, callee=kernel, argument_sizes=tuple(merged.values()))


def _uses(root: Any) -> dict[Sym, set[Any]]:
    """For each symbol, the sums that it is in, with its cofactors. Any other use is its own."""
    uses: dict[Sym, set[Any]] = {}
    top = Sym.make(Op.DATA, root)  # Any one term, so that the outermost are children too.
    for term in walk(top):
        if term.op is not Op.SUM:
            for child in term.children:
                uses.setdefault(child, set()).add(child)
            continue
        for monomial, factor in term.args:
            for position, atom in enumerate(monomial):
                others = monomial[:position] + monomial[position + 1 :]
                uses.setdefault(atom, set()).add((term, others, factor))
    return uses
