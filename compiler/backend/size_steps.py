"""Writes a shape function as the steps that `vm.size_steps` evaluates."""

from __future__ import annotations

from pliant.kernels.ir import sizes
from pliant.kernels.ir.kernel import ShapeFunction
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import walk
from pliant.vm.program.size_steps import SizeOpcode


def size_steps(function: ShapeFunction) -> tuple[int, ...]:
    words: list[int] = []
    numbers: dict[tuple[int, ...], int] = {}
    known: dict[Sym, int] = {}
    positions = {symbol: at for at, symbol in enumerate(function.sizes, len(function.buffers))}

    def step(kind: SizeOpcode, *operands: int) -> int:
        encoded = (int(kind), len(operands), *operands)
        if encoded not in numbers:
            numbers[encoded] = len(numbers)
            words.extend(encoded)
        return numbers[encoded]

    def number(size: Size) -> int:
        if isinstance(size, Sym):
            return known[size]
        return step(SizeOpcode.CONSTANT, max(-(1 << 63), min(int(size), (1 << 63) - 1)))

    def define(size: Sym) -> int:
        if size.op in (Op.VAR, Op.DATA):
            return step(SizeOpcode.THREADS if size is sizes.THREADS else SizeOpcode.DATA)
        if size.op is Op.SUM:
            terms = [
                step(SizeOpcode.PRODUCT, *map(number, (by, *atoms))) for atoms, by in size.args
            ]
            return step(SizeOpcode.SUM, *terms)
        return step(SizeOpcode[size.op.upper()], *map(number, size.args))

    uses = [(SizeOpcode.CHECK, (check.condition, *check.details)) for check in function.checks]
    uses += [(SizeOpcode.RESULT, (result,)) for result in function.results]
    known.update({size: step(SizeOpcode.ARGUMENT, at) for size, at in positions.items()})
    for size in walk(tuple(used for _, used in uses), lambda term: term not in known):
        known[size] = define(size)
    # These come last and are never shared, since their order says which check or result they are.
    last = [(int(kind), len(used), *map(number, used)) for kind, used in uses]
    return (*words, *(word for encoded in last for word in encoded))
