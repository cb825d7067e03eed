"""The verifier's rules for destination-passing form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pliant.compiler.ir.allocations import (
    AllocOutput,
    AllocState,
    AllocStorage,
    Kill,
    ShapeCall,
    size_operands,
)
from pliant.compiler.ir.graph import Block, Module, Value
from pliant.compiler.ir.liveness import handed_over, is_control, storage_roots
from pliant.kernels.ir.sizes import Size, Sym


def allocation_faults(module: Module) -> Iterator[str]:
    """Storage is written only by the block that owns it, which kills it or hands it on just once,
    and does not use it after. Every size has been computed before it is needed.
    """
    roots = storage_roots(module)
    for block in module.functions.values():
        yield from _faults(block, roots, set(), owns_params=False)


def _faults(
    block: Block, roots: Mapping[Value, Value], outer: set[Size], owns_params: bool
) -> Iterator[str]:
    owned = {roots.get(param, param) for param in block.params if owns_params}
    gone: set[Value] = set()
    states = {node.output for node in block.nodes if isinstance(node, AllocState)}
    known = {*outer, *block.symbols}

    def given_up(values: tuple[Value, ...]) -> Iterator[str]:
        for value in values:
            if (root := roots.get(value, value)) not in owned:
                yield f"{value} is killed or handed on by a block that does not own it"
            owned.discard(root)
            gone.add(root)

    def unknown(sizes: list[Size]) -> Iterator[str]:
        missing = (size for size in sizes if isinstance(size, Sym) and size not in known)
        return (f"no shape function has computed {size}" for size in missing)

    for node in block.nodes:
        yield from unknown(size_operands(node))
        for value in node.inputs:
            if roots.get(value, value) in gone:
                yield f"{value} is used after its storage is killed or handed on"
        for value in node.destinations():
            if (root := roots.get(value, value)) not in owned and root not in states:
                yield f"{value} is written by a block that does not own it"
        yield from given_up(node.operands() if isinstance(node, Kill) else handed_over(node))
        for inner in node.blocks:
            yield from _faults(inner, roots, known, owns_params=True)
        if isinstance(node, AllocStorage | AllocOutput) or is_control(node):
            owned.update(node.outputs)
        known.update(node.results if isinstance(node, ShapeCall) else node.symbols)
    yield from unknown(list(block.result_sizes))
    yield from given_up(block.results)
    yield from (f"{value} is never killed" for value in owned)
