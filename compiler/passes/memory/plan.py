"""Decides which values share storage, how long each storage lives, and where it lies.

A region is a run of nodes whose sizes are all known at its start. What lives and dies within one
shares a single block, at offsets that the region's shape function computes for the shapes at hand.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from pliant.compiler.ir.graph import Block, Branch, Call, Loop, Node, ReadSizes, Value
from pliant.compiler.ir.lowered import DeviceCopy, Launch, Layouts
from pliant.kernels.ir import sizes
from pliant.kernels.ir.kernel import aligned
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym


@dataclass(eq=False)
class Storage:
    """In use from node `first` to node `last` of its block. If it is `handed_on` there, no longer
    ours to free. One that `arrives` is a param, or the result of control flow.
    """

    size: Size
    first: int
    last: int
    note: str
    device: int
    arrives: bool = False
    handed_on: bool = False
    roots: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Region:
    """Nodes [start, stop), with the `reads` that its shape function does first."""

    start: int
    stop: int
    reads: list[ReadSizes] = field(default_factory=list)


def regions_of(block: Block) -> list[Region]:
    """Control flow ends a region. So does reading a size from a tensor that the region computes."""
    regions = [Region(0, 0)]
    computed: set[Value] = set()
    for position, node in enumerate(block.nodes):
        if isinstance(node, ReadSizes):
            if node.source in computed:
                regions.append(Region(position, position))
                computed = set()
            regions[-1].reads.append(node)
        computed.update(node.outputs)
        regions[-1].stop = position + 1
        if is_control(node):
            regions.append(Region(position + 1, position + 1))
            computed = set()
    return regions


def is_control(node: Node) -> bool:
    return isinstance(node, Branch | Loop | Call)


def handed_over(node: Node) -> tuple[Value, ...]:
    return node.operands() if isinstance(node, Branch | Loop) else ()


def storages_of(block: Block, layouts: Layouts, owns_params: bool) -> dict[Value, Storage]:
    """For each root that the block owns."""
    found: dict[Value, Storage] = {}

    def create(root: Value, position: int, node: Node | None) -> Storage:
        note = ", ".join(map(str, node.origins[-1:])) if node else ""
        size = root.size * root.dtype.itemsize
        arrives = node is None or is_control(node)
        return Storage(size, position, position, note or "a result", layouts.device(root), arrives)

    found.update({param: create(param, -1, None) for param in block.params if owns_params})
    for position, node in enumerate(block.nodes):
        if isinstance(node, Launch) and node.updates is not None:
            found[node.outputs[0]] = found[node.updates]
        for root in map(layouts.root, node.outputs):
            if root not in found and not any(value in layouts.aliases for value in node.outputs):
                found[root] = create(root, position, node)
        for root in map(layouts.root, (*node.inputs, *node.outputs)):
            if root in found:
                found[root].last = position
        for value in handed_over(node):
            found[layouts.root(value)].handed_on = True
    for value in block.results:
        storage = found[layouts.root(value)]
        storage.last, storage.handed_on = len(block.nodes), True
    for root, storage in found.items():
        storage.roots.append(root)
    return found


def share_in_place(block: Block, region: Region, storages: dict[Value, Storage]) -> None:
    """Let results overwrite the operands that die in making them."""
    for position in range(region.start, region.stop):
        node = block.nodes[position]
        for output, operand in node.reusable if isinstance(node, Launch) else ():
            new, old = storages[output], storages.get(operand)
            if old and old.last == position == new.first < new.last and old.device == new.device:
                if is_local(old, block, region) and is_local(new, block, region):
                    old.last = new.last
                    old.roots += new.roots
                    storages.update(dict.fromkeys(new.roots, old))


def is_local(storage: Storage, block: Block, region: Region) -> bool:
    """Device copies keep out of the shared block: there may be hundreds, each of its own size."""
    inside = region.start <= storage.first and storage.last < region.stop
    if inside and not storage.arrives and isinstance(block.nodes[storage.first], DeviceCopy):
        return False
    return inside and not storage.arrives and not is_control(block.nodes[storage.last])


def pack(storages: Sequence[Storage]) -> tuple[dict[Storage, Size], Size]:
    """Offsets at which no two storages that are live together overlap, and the size of the whole.

    They are fitted, largest first, at typical sizes. That fixes which lies below which, and then
    each starts where the highest of those below it ends, whatever the sizes turn out to be.
    Scratch is fitted last, since it hardly grows with the shapes that make memory matter.
    """
    interference: dict[Storage, list[Storage]] = {storage: [] for storage in storages}
    live: list[Storage] = []
    for storage in sorted(storages, key=lambda storage: storage.first):
        live = [other for other in live if other.last >= storage.first]
        for other in live:
            interference[storage].append(other)
            interference[other].append(storage)
        live.append(storage)
    typical = {storage: max(sizes.estimate(storage.size), 1) for storage in storages}
    fitted: dict[Storage, int] = {}
    for storage in sorted(storages, key=lambda storage: (not storage.roots, -typical[storage])):
        start = 0
        for low, high in sorted(
            (fitted[r], fitted[r] + typical[r]) for r in interference[storage] if r in fitted
        ):
            if low >= start + typical[storage]:
                break
            start = max(start, high)
        fitted[storage] = start
    offsets: dict[Storage, Size] = {}
    ends: dict[Storage, Size] = {}
    for storage in sorted(storages, key=fitted.__getitem__):
        offsets[storage] = _highest(
            [ends[other] for other in interference[storage] if other in ends]
        )
        ends[storage] = offsets[storage] + _aligned(storage.size)
    return offsets, _highest(list(ends.values()))


@functools.lru_cache(maxsize=1024)
def _aligned(size: Size) -> Size:
    """As an atom that is plainly not negative, so that `_highest` can compare sums of these."""
    rounded = aligned(size)
    terms = sizes.terms_of(rounded).items()
    simple = all(factor > 0 and all(atom.low >= 0 for atom in atoms) for atoms, factor in terms)
    return rounded if simple else Sym.make(Op.MAX, 0, rounded)


def _highest(candidates: list[Size]) -> Size:
    """Cheaper than `sizes.maximum`, which tries hard to prove an order."""
    kept: list[dict[sizes.Monomial, int]] = []
    for terms in sorted(
        map(sizes.terms_of, dict.fromkeys(candidates)), key=lambda t: -sum(t.values())
    ):
        if not any(all(other.get(m, 0) >= f for m, f in terms.items()) for other in kept):
            kept.append(terms)
    tops = [sizes.from_terms(terms) for terms in kept] or [0]
    return functools.reduce(lambda a, b: Sym.make(Op.MAX, a, b), tops)
