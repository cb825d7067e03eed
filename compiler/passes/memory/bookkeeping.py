"""The nodes that follow from the others in destination-passing form: kills and shape calls.

A pass that moves or removes allocations takes them out first, and has them worked out again after.
A *region* is a run of nodes whose sizes are all known at its start, where one call computes them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pliant.compiler.ir.allocations import (
    Allocation,
    CopyTensor,
    Kill,
    Limit,
    ShapeCall,
    size_operands,
)
from pliant.compiler.ir.graph import Block, Module, Node, ReadSizes, Require, Value
from pliant.compiler.ir.liveness import is_control, live_ranges, storage_roots
from pliant.kernels.ir import sizes
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import walk

_DEEPEST_RECOMPUTED = 12  # Two rounds of Slice and Concat. Real models' sizes are shallower.


def without_bookkeeping(module: Module) -> Module:
    def expanded(node: Node) -> Sequence[Node]:
        if isinstance(node, ShapeCall):
            return (*node.reads, *node.checks)
        return () if isinstance(node, Kill) else (node,)

    return module.rewritten(expanded)


def with_bookkeeping(module: Module) -> Module:
    keeper = _Bookkeeper(module)
    functions = {
        name: keeper.block(block, set(), owns_params=False)
        for name, block in module.functions.items()
    }
    return replace(module, functions=functions)


def regions_of(nodes: Sequence[Node], roots: Mapping[Value, Value]) -> Iterator[range]:
    """Control flow ends a region. So does reading a size from a tensor that the region makes."""
    start, made = 0, set[Value]()
    for position, node in enumerate(nodes):
        if isinstance(node, ReadSizes) and {node.source, roots.get(node.source)} & made:
            yield range(start, position)
            start, made = position, set()
        made.update(node.outputs, (roots.get(value, value) for value in node.destinations()))
        if is_control(node):
            yield range(start, position + 1)
            start, made = position + 1, set()
    yield range(start, len(nodes))


class _Bookkeeper:
    def __init__(self, module: Module) -> None:
        self.roots = storage_roots(module)

    def block(self, block: Block, outer: set[Size], owns_params: bool) -> Block:
        """`outer` are the sizes that the enclosing blocks have at hand."""
        known, nodes = {*outer, *block.symbols}, list[Node]()
        unkept = self.with_kills(block, owns_params)
        regions = list(regions_of(unkept, self.roots))
        for region in regions:
            members = unkept[region.start : region.stop]
            wanted = [size for node in members for size in size_operands(node)]
            wanted += block.result_sizes if region is regions[-1] else ()
            if call := self.shape_call(members, wanted, known):
                nodes.append(call)
                known.update(call.results)
            for node in members:
                if not isinstance(node, ReadSizes | Require):
                    nodes.append(
                        node.with_blocks([self.block(b, known, True) for b in node.blocks])
                    )
                    known.update(node.symbols)
        return replace(block, nodes=tuple(nodes))

    def with_kills(self, block: Block, owns_params: bool) -> list[Node]:
        # A branch's params are tensors of the outer block, and stand for their storage.
        owners = {self.roots.get(param, param): param for param in block.params}
        ending = defaultdict(list)
        for root, live in live_ranges(block, self.roots, owns_params).items():
            if not live.handed_on:
                ending[live.last].append(Kill(owners.get(root, root)))
        after = ((node, *ending[position]) for position, node in enumerate(block.nodes))
        return [*ending[-1], *(node for group in after for node in group)]

    def shape_call(
        self, members: Sequence[Node], wanted: Sequence[Size], known: set[Size]
    ) -> ShapeCall | None:
        reads = tuple(node for node in members if isinstance(node, ReadSizes))
        checks = tuple(node for node in members if isinstance(node, Require))
        symbols = tuple(symbol for read in reads for symbol in read.symbols)
        unknown = (size for size in (*symbols, *wanted) if size not in known)
        results = tuple(dict.fromkeys(size for size in unknown if isinstance(size, Sym)))
        limits = self.limits(members)
        if not (results or limits or any(check.condition != 1 for check in checks)):
            return None
        used = (results, tuple(check.terms() for check in checks), tuple(x.size for x in limits))
        origins = tuple(dict.fromkeys(o for node in (*reads, *checks) for o in node.origins))
        arguments = _arguments(used, known)
        return ShapeCall(
            reads, checks, limits, arguments, results, symbols=symbols, origins=origins
        )

    def limits(self, members: Sequence[Node]) -> tuple[Limit, ...]:
        """A copy needs none, since its source fits. Nor does a block, which sums checked sizes."""
        copies = (node.destination for node in members if isinstance(node, CopyTensor))
        exempt = {self.roots[value] for value in copies}
        notes: dict[Size, str] = {}
        for node in members:
            if isinstance(node, Allocation) and node.output not in exempt and not node.is_shared:
                size = node.output.size
                if isinstance(size, Sym) or size > Limit.MOST_BYTES:
                    notes.setdefault(size, node.note)
        return tuple(Limit(size, note) for size, note in notes.items())


def _arguments(used: Any, known: set[Size]) -> tuple[Sym, ...]:
    """The symbols in `used`. A deep size that an earlier call gave is passed in too, or each
    function would work through the whole model's sizes again.
    """
    found: dict[Sym, None] = {}

    def enter(size: Any) -> bool:
        if size in known and size is not sizes.THREADS:
            if size.op is Op.VAR or size.depth > _DEEPEST_RECOMPUTED:
                found[size] = None
        return size not in found

    list(walk(used, enter))
    return tuple(sorted(found, key=lambda size: size.name if size.op is Op.VAR else ""))
