"""Makes allocations manifest: each result gets storage first, and is passed to what fills it.

Every tensor still has storage to itself here. Sharing is up to `plan_memory`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pliant.compiler.ir.allocations import (
    AllocOutput,
    AllocState,
    AllocStorage,
    AllocTensor,
    CopyTensor,
    InvokeExternal,
    InvokeOp,
)
from pliant.compiler.ir.graph import Block, External, Layout, Level, Loop, Module, Node, Value
from pliant.compiler.ir.lowered import Alias, DeviceCopy, Launch, PlacedConcat, ScheduledKernel
from pliant.compiler.ir.state import CloseState, OpenState
from pliant.compiler.ir.substitution import replace_values
from pliant.compiler.options import Options
from pliant.compiler.passes.memory.bookkeeping import with_bookkeeping
from pliant.kernels.base.dtypes import U8
from pliant.kernels.ir import sizes
from pliant.kernels.ir.grid import GridProcedure
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import substitute


def manifest_alloc(module: Module, options: Options) -> Module:
    allocator = _Allocator(module)
    manifest = module.rewritten(allocator.nodes_for)
    # From here on it is `alloc_tensor` that says where a view lies.
    views = {v: v.with_layout(replace(v.layout, root=None, offset=0)) for v in allocator.views}
    return with_bookkeeping(
        replace(replace_values(manifest, views), level=Level.DESTINATION_PASSING)
    )


class _Allocator:
    def __init__(self, module: Module) -> None:
        self.views: list[Value] = []
        self.allocated: set[Value] = set()
        # An update writes into the storage of its operand, so that is what has to be the output.
        launches = (node for node in module.all_nodes() if isinstance(node, Launch))
        updated = {node.outputs[0]: node.updates for node in launches if node.updates}
        self.outputs: dict[Value, tuple[int, Value]] = {}
        for number, result in enumerate(module.functions["main"].results):
            first = result
            while first in updated:
                first = updated[first]
            self.outputs[first] = number, result

    def nodes_for(self, node: Node) -> Iterator[Node]:
        match node:
            case Launch():
                yield from self.launch(node)
            case External(name, arguments, pure):
                yield from self.tensors(node, node.outputs)
                yield InvokeExternal(name, arguments, node.outputs, pure, origins=node.origins)
            case DeviceCopy(source):
                yield from self.tensors(node, node.outputs)
                yield CopyTensor(source, node.output)
            case Alias():
                yield self.view(node.output)
            case PlacedConcat():
                if node.output.root is not node.output:
                    yield self.view(node.output)
            case OpenState():
                yield from _opened(node)
            case CloseState():
                pass
            case Loop():
                yield _with_carried_condition(node)
            case _:
                yield node

    def tensors(self, node: Node, values: tuple[Value, ...]) -> Iterator[Node]:
        """A Concat's result is allocated for the first of its parts to be written."""
        note = str(node.origins[-1]) if node.origins else "a result"
        for value in values:
            if (root := value.root) not in self.allocated:
                self.allocated.add(root)
                storage = _storage(root.name, root.bytes_spanned, root.device, root.labels[:1])
                if root in self.outputs:
                    number, result = self.outputs[root]
                    yield AllocOutput(note, number, result.shape, outputs=(storage,))
                else:
                    yield AllocStorage(note, outputs=(storage,))
                yield AllocTensor(storage, outputs=(root,))
            if root is not value:
                yield self.view(value)

    def view(self, value: Value) -> Node:
        self.views.append(value)
        return AllocTensor(value.root, value.layout.offset * value.dtype.itemsize, outputs=(value,))

    def launch(self, node: Launch) -> Iterator[Node]:
        callee, results = node.callee, node.outputs
        assert isinstance(callee, ScheduledKernel)
        if node.updates is not None:
            yield AllocTensor(node.updates, outputs=results[:1])
        yield from self.tensors(node, results[1:] if node.updates else results)
        if callee.is_empty or all(value.size == 0 for value in results):
            return
        procedure, given = callee.procedure, dict(zip(callee.sizes, node.argument_sizes))
        scratch = groups = None
        if procedure.scratch:
            size = substitute(procedure.scratch_bytes, given)
            scratch = _storage(f"{results[0].name}.scratch", size, node.device)
            note = str(node.origins[-1]) if node.origins else node.info.name
            yield AllocStorage(note, outputs=(scratch,))
        if isinstance(procedure, GridProcedure):
            groups = substitute(procedure.groups, given)
        yield InvokeOp(
            callee,
            node.arguments,
            results,
            node.argument_sizes,
            node.info,
            scratch,
            groups,
            updates=node.updates is not None,
            origins=node.origins,
        )


def _opened(node: OpenState) -> Iterator[Node]:
    first = node.outputs[0]
    storage = _storage(first.name, len(node.outputs) * first.bytes_spanned, first.device)
    sizes_ = first.shape, node.dims, node.start, node.stop
    yield AllocState("the state", node.number, *sizes_, node.keeps, outputs=(storage,))
    for position, slot in enumerate(node.outputs):
        yield AllocTensor(storage, position * first.bytes_spanned, outputs=(slot,))


def _storage(name: str, size: Size, device: int, labels: tuple[str, ...] = ()) -> Value:
    return Value(f"{name}.storage", U8, (size,), layout=Layout(device=device), labels=labels)


def _with_carried_condition(loop: Loop) -> Loop:
    """The shape function that ends a trip also decides on the next, so the test needs no other."""
    body = loop.body
    if not isinstance(loop.condition, Sym) or loop.condition.op is Op.VAR:
        return replace(loop, trips=None)
    going, gone = (sizes.symbol(f"{body.symbols[0].name}.{name}") for name in ("going", "gone"))
    first, following = (
        substitute(loop.condition, dict(zip(body.symbols, values)))
        for values in (loop.initial_sizes, body.result_sizes)
    )
    carrying = Block(
        body.params,
        (*body.symbols, going),
        body.nodes,
        body.results,
        (*body.result_sizes, following),
    )
    return replace(
        loop,
        initial_sizes=(*loop.initial_sizes, first),
        condition=going,
        body=carrying,
        trips=None,
        symbols=(*loop.symbols, gone),
    )
