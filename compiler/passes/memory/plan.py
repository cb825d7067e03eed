"""Memory planning: lets results overwrite their operands, and packs the rest into shared blocks.

What lives and dies within one region shares a block on each device, at offsets that the region's
shape function computes for the shapes at hand.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pliant.compiler.ir.allocations import (
    AllocStorage,
    AllocTensor,
    CopyTensor,
    InvokeOp,
    Suballocate,
)
from pliant.compiler.ir.graph import Block, Layout, Module, Node, Value
from pliant.compiler.ir.liveness import is_control, live_ranges, storage_roots
from pliant.compiler.options import Options
from pliant.compiler.passes.memory.bookkeeping import (
    regions_of,
    with_bookkeeping,
    without_bookkeeping,
)
from pliant.compiler.passes.memory.packing import Interval, pack
from pliant.kernels.base.dtypes import U8
from pliant.kernels.ir.estimates import estimate


def plan_memory(module: Module, options: Options) -> Module:
    bare = without_bookkeeping(module)
    roots, whole = storage_roots(bare), _whole_tensors(bare)
    return with_bookkeeping(bare.transformed(lambda b: _Planner(b, roots, whole).run(options)))


def _whole_tensors(module: Module) -> set[Value]:
    """Those that fill their storage."""
    whole: set[Value] = set()
    for node in module.all_nodes():
        if isinstance(node, AllocStorage):
            whole.add(node.output)
        elif isinstance(node, AllocTensor) and node.base in whole and node.offset == 0:
            if node.output.bytes_spanned == node.base.bytes_spanned:
                whole.add(node.output)
    return whole


class _Planner:
    """Plans one block. `planned` has the nodes that take the place of an `AllocStorage`."""

    def __init__(self, block: Block, roots: Mapping[Value, Value], whole: set[Value]) -> None:
        self.block, self.roots, self.whole = block, roots, whole
        self.ranges = live_ranges(block, roots, owns_params=False)
        self.allocations = {n.output: n for n in block.nodes if isinstance(n, AllocStorage)}
        self.scratch = {node.scratch for node in block.nodes if isinstance(node, InvokeOp)}
        self.planned: dict[Node, list[Node]] = {}
        self.merged: dict[Value, Value] = {}  # Storage that has moved into that of an operand.

    def run(self, options: Options) -> Block:
        nodes = self.block.nodes
        for region in regions_of(nodes, self.roots):
            local = self.local_storage(region)
            for position in region if "in_place" not in options.disable else ():
                if isinstance(node := nodes[position], InvokeOp):
                    self.overwrite_operands(node, position, local)
            for device in (
                {s.device for s in local} if "share_storage" not in options.disable else ()
            ):
                self.share_a_block(storage for storage in local if storage.device == device)
        planned = (new for node in nodes for new in self.planned.get(node, [node]))
        return replace(self.block, nodes=tuple(planned))

    def local_storage(self, region: range) -> dict[Value, None]:
        """What lives and dies in the region, and so is free to move.

        Copies to and from a device stay out: there may be hundreds, each of a size of its own.
        """
        nodes = self.block.nodes[region.start : region.stop]
        copies = {self.roots[node.destination] for node in nodes if isinstance(node, CopyTensor)}
        return {
            node.output: None
            for node in nodes
            if isinstance(node, AllocStorage) and node.output not in copies
            if (last := self.ranges[node.output].last) < region.stop
            if not is_control(self.block.nodes[last])
        }

    def storage_of(self, tensor: Value) -> Value:
        root = self.roots.get(tensor, tensor)
        return self.merged.get(root, root)

    def overwrite_operands(self, node: InvokeOp, position: int, local: dict[Value, None]) -> None:
        """Let results take the storage of the operands that die in making them."""
        callee = node.callee
        tensors = dict(zip((*callee.inputs, *callee.outputs), (*node.arguments, *node.results)))
        for result, operand in (map(tensors.__getitem__, pair) for pair in callee.overwrites):
            # A result that has moved already is no longer local, so it takes no second operand.
            new, old = self.roots.get(result, result), self.storage_of(operand)
            if new is old or new not in local or old not in local or old.device != new.device:
                continue
            is_only_view = sum(self.storage_of(value) is old for value in node.arguments) == 1
            if is_only_view and {result, operand} <= self.whole:
                if self.ranges[old].last == position < self.ranges[new].last:
                    self.ranges[old].last, self.merged[new] = self.ranges[new].last, old
                    del local[new]
                    allocation = self.allocations[new]
                    self.planned[allocation] = [
                        Suballocate(allocation.note, old, 0, outputs=(new,))
                    ]

    def share_a_block(self, storages: Iterable[Value]) -> None:
        intervals = {
            Interval(s.size, self.ranges[s].first, self.ranges[s].last, s in self.scratch): s
            for s in storages
        }
        offsets, total = pack(list(intervals))
        largest = intervals[max(offsets, key=lambda interval: estimate(interval.size))]
        first = next(iter(intervals.values()))
        shared = Value(f"{first.name}.block", U8, (total,), layout=Layout(device=first.device))
        for interval, storage in intervals.items():
            old = self.allocations[storage]
            self.planned[old] = [
                Suballocate(old.note, shared, offsets[interval], outputs=(storage,))
            ]
        note = f"{self.allocations[largest].note} and those near it"
        block = AllocStorage(note, is_shared=True, outputs=(shared,))
        self.planned[self.allocations[first]].insert(0, block)
