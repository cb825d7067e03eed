"""Walks an automaton along a text, and notes each longest match.

int64 pliant_scan(int64 *cursor, const int32 *moves, const int32 *letters, int64 *spans)

It returns 1 at a move that the table lacks, and otherwise 0, which may be before the text's end.
`vm.patterns` describes the table.
"""

from pliant.kernels.base.llvm_builder import I32, I64, PTR, Module
from pliant.vm.native import layout as at
from pliant.vm.native.words import Words, word

_MOST_STEPS = 1 << 24  # A search can take quadratic time, and Ctrl-C has to wait for a return.


def define(module: Module) -> None:
    with module.function("pliant_scan", I64, [PTR] * 4) as f:
        cursor, moves, letters, spans = Words(f.params[0]), *f.params[1:3], Words(f.params[3])
        places = at.SCAN_START, at.SCAN_NEXT, at.SCAN_STATE, at.SCAN_END, at.SCAN_FOUND
        start, position, state, end, found = kept = [f.variable(cursor[i]) for i in places]
        stop, least = cursor[at.SCAN_STOP], cursor[at.SCAN_LEAST]
        move, steps = f.variable(word(f, 1)), f.variable(word(f, 0))
        with f.forever() as walk:
            walk.leave_if((start.get() >= stop) | (steps.get() >= _MOST_STEPS))
            letter = f.load(I32, letters, position.get()).convert("zext", I64)
            move.set(f.load(I32, moves, state.get() + letter).convert("zext", I64))
            walk.leave_if(move.get().eq(0))
            end.set((move.get() & 2).ne(0).select(position.get(), end.get()))
            state.set(move.get() >> 2)
            position.set(position.get() + 1)
            steps.set(steps.get() + 1)
            with f.when(state.get().eq(0)):
                is_match = end.get() - start.get() >= least
                spans[found.get() * 2], spans[found.get() * 2 + 1] = start.get(), end.get()
                found.set(found.get() + is_match.convert("zext", I64))
                start.set(is_match.select(end.get(), 0).max(start.get() + 1))
                position.set(start.get() - 1)
                end.set(0)
        for place, variable in zip(places, kept):
            cursor[place] = variable.get()
        f.ret(move.get().eq(0).convert("zext", I64))
