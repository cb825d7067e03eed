"""First-fit allocation with coalescing, over chunks of memory that the host supplies.

Every block begins with a header of `BLOCK_HEADER` bytes. Free blocks are linked in address order.
"""

from pliant.kernels.base.abi import ALIGNMENT
from pliant.kernels.base.llvm_builder import I64, PTR, VOID, FunctionBuilder, Module
from pliant.vm.native.layout import (
    BLOCK_HEADER,
    BLOCK_NEXT,
    BLOCK_REQUESTED,
    BLOCK_SIZE,
    FREE,
    LIMIT,
    LIVE,
    PEAK,
)
from pliant.vm.native.words import Words, word


def define(module: Module) -> None:
    with module.function("pliant_donate", VOID, [PTR, I64, I64]) as f:
        _donate(f)
    with module.function("allocate", I64, [PTR, I64], "internal") as f:
        _allocate(f)
    with module.function("release", VOID, [PTR, I64], "internal") as f:
        _release(f)


def _allocate(f: FunctionBuilder) -> None:
    """allocate(state, bytes): an address, or 0 if it is over the limit or fits nowhere."""
    state, requested = Words(f.params[0]), f.params[1]
    with f.when((requested < 0) | (requested > state[LIMIT] - state[LIVE])):
        f.ret(0)
    size = (requested + (BLOCK_HEADER + ALIGNMENT - 1)) & -ALIGNMENT
    link = f.variable(state.after(FREE).pointer)
    with f.forever():
        before = Words(link.get())
        address = before[BLOCK_NEXT]
        with f.when(address.eq(0)):
            f.ret(0)
        block = Words(address)
        with f.when(block[BLOCK_SIZE] >= size):
            before[BLOCK_NEXT] = block[BLOCK_NEXT]
            with f.when(block[BLOCK_SIZE] > size):
                rest = Words(address + size)
                rest[BLOCK_NEXT], rest[BLOCK_SIZE] = block[BLOCK_NEXT], block[BLOCK_SIZE] - size
                before[BLOCK_NEXT] = rest.pointer
            block[BLOCK_SIZE], block[BLOCK_REQUESTED] = size, requested
            state[LIVE] += requested
            state[PEAK] = state[PEAK].max(state[LIVE])
            f.ret(address + BLOCK_HEADER)
        link.set(block.pointer)


def _release(f: FunctionBuilder) -> None:
    """release(state, storage). As with C's `free`, address 0 is ignored."""
    state, storage = Words(f.params[0]), f.params[1]
    with f.when(storage.ne(0)):
        address = storage - BLOCK_HEADER
        block = Words(address)
        state[LIVE] -= block[BLOCK_REQUESTED]
        f.call(VOID, "pliant_donate", state.pointer, address, block[BLOCK_SIZE])


def _donate(f: FunctionBuilder) -> None:
    """pliant_donate(state, address, bytes): free a block, and join it to its neighbours."""
    state, address, size = Words(f.params[0]), f.params[1], f.params[2]
    head = word(f, state.after(FREE).pointer)
    link = f.variable(head)
    with f.forever() as search:
        following = Words(link.get())[BLOCK_NEXT]
        search.leave_if(following.eq(0) | (following > address))
        link.set(following)
    before, block = Words(link.get()), Words(address)
    block[BLOCK_NEXT], block[BLOCK_SIZE] = following, size
    before[BLOCK_NEXT] = address
    with f.when((address + size).eq(following)):
        _join(block, Words(following))
    with f.when(link.get().ne(head) & (link.get() + before[BLOCK_SIZE]).eq(address)):
        _join(before, block)


def _join(first: Words, second: Words) -> None:
    first[BLOCK_NEXT] = second[BLOCK_NEXT]
    first[BLOCK_SIZE] += second[BLOCK_SIZE]
