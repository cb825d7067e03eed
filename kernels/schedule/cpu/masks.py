"""Finds the keys that a mask hides from a softmax, so that attention can skip blocks of them.

A hidden key's weight is exactly 0 as long as its row sees some other key. A row that sees none
is computed in full, as the model spells it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce as fold

from pliant.kernels.base.dtypes import F32, I32
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, guard, loads, reduction
from pliant.kernels.ir.kernel import Stage, reductions
from pliant.kernels.ir.loops import BodyBuilder
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import is_zero
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import Term, rewrite, substitute, walk
from pliant.kernels.schedule.cpu.operands import Span
from pliant.kernels.schedule.form import Index

_HIDING = -1e30  # A score at or under this is hidden. Models use the lowest float32, or -inf.


@dataclass(frozen=True)
class Masking:
    """`hidden` says whether `key` is. `by_key` are the buffers that have an element for each key,
    with the dim that counts them.
    """

    hidden: Expr
    key: Sym
    by_key: dict[Tensor, int]

    @staticmethod
    def of(stages: Sequence[Stage]) -> Masking | None:
        """If the first stage gives masked scores, and no result depends on the hidden ones."""
        first = stages[0]
        if first.product is None or first.product.dtype != F32 or len(first.store.targets) > 1:
            return None
        (target,), (value,), key = first.store.targets, first.store.values, first.axes[-1]
        tests = _hiding_tests(value, first.product, key)
        if not tests or not _is_row_of_keys(target, key):
            return None
        follower = _Follower(target, key)
        if not all(map(follower.follows, stages[1:])):
            return None
        return Masking(fold(Expr.__or__, tests), key, follower.dims)

    def seen(self, code: BodyBuilder, rows: Iterable[Index], block: int) -> Span:
        """The whole blocks of keys from the first to the last that any of `rows` sees."""
        keys = self.key.extent
        blocks = sizes.ceildiv(keys, block)
        low, high = code.variable(blocks), code.variable(0)

        def is_hidden(index: Index, number: Expr) -> Expr:
            start = number.as_index() * block
            k = sizes.axis("within", sizes.maximum(sizes.minimum(block, keys - start), 0))
            hidden = substitute(self.hidden, {**index, self.key: start + k})
            return reduction(Op.MIN, (k,), hidden.cast(I32)) > 0

        for index in rows:
            start, stop = code.variable(0), code.variable(blocks)
            with code.while_(guard(stop > 0, is_hidden(index, stop - 1), False)):
                code.set(stop, stop - 1)
            with code.while_(guard(start < stop, is_hidden(index, start), False)):
                code.set(start, start + 1)
            with code.when(stop.eq(0)):
                code.set(stop, blocks)
            code.set(low, low.apply(Op.MIN, start))
            code.set(high, high.apply(Op.MAX, stop))
        first = sizes.maximum(low.as_index(), 0) * block
        return Span(first, sizes.maximum(sizes.minimum(high.as_index() * block, keys) - first, 0))

    def keys_of(self, terms: object) -> set[Size]:
        return {e.indices[self.by_key[e.tensor]] for e in loads(terms) if e.tensor in self.by_key}

    def within(self, stage: Stage, span: Span) -> Stage:
        """The same stage, over those keys alone."""
        keys = self.keys_of(stage.terms())

        def narrowed(axis: Sym) -> tuple[Sym, dict[Sym, Size]]:
            new = sizes.axis(f"{axis.name}.seen", span.count)
            return new, {axis: span.first + new}

        def rule(term: Term) -> Term:
            if not isinstance(term, Expr) or term.op is not Op.REDUCE or term.axes[0] not in keys:
                return term
            axis, index = narrowed(term.axes[0])
            return reduction(term.kind, (axis,), substitute(term.element, index))

        axes, (targets, values) = list(stage.axes), rewrite(stage.store.terms(), rule)
        for place in (place for place, axis in enumerate(axes) if axis in keys):
            axes[place], index = narrowed(axes[place])
            targets, values = substitute((targets, values), index)
        return Stage.of((tuple(axes), targets, values))


def _hiding_tests(score: Expr, product: Expr, key: Sym) -> list[Expr] | None:
    """Conditions under any of which `score` is hidden. None if it may hide keys in other ways."""
    if score.op is Op.SELECT and product not in walk(score.condition):
        sides = (
            (score.then, score.otherwise, ~score.condition),
            (score.otherwise, score.then, score.condition),
        )
        for kept, fill, test in sides:
            if fill.op is Op.CONST and fill.value <= _HIDING:
                inner = _hiding_tests(kept, product, key)
                return None if inner is None else [*inner, test]
    if score.op is Op.MAX and score.right.op is Op.CONST and score.right.value <= _HIDING:
        return _hiding_tests(score.left, product, key)
    if score.op is Op.ADD:
        for kept, bias in score.operands, score.operands[::-1]:
            if product not in walk(bias):
                inner = _hiding_tests(kept, product, key)
                return None if inner is None else [*inner, bias <= _HIDING]
    rest = rewrite(score, replacements={product: product.like(0)})
    return None if key in rest.variables else []


def _is_row_of_keys(target: Expr, key: Size) -> bool:
    return target.tensor.scope != "global" and key in target.indices


class _Hidden(Enum):
    """What a tensor holds at the hidden keys."""

    SCORE = auto()
    FAR_BELOW_PEAK = auto()
    ZERO = auto()


class _Follower:
    """Follows the hidden keys through the stages of a softmax and of what is summed by it."""

    def __init__(self, scores: Expr, key: Sym) -> None:
        self.extent = key.extent
        self.dims = {scores.tensor: scores.indices.index(key)}
        self.kinds = {scores.tensor: _Hidden.SCORE}
        self.peaks: set[Tensor] = set()

    def follows(self, stage: Stage) -> bool:
        read = [e for e in loads(stage.store.values) if e.tensor in self.dims]
        keys = {e.indices[self.dims[e.tensor]] for e in read}
        if stage.when is not None or not all(map(self.is_key, keys)):
            return False
        sums = [r for r in reductions(stage.store.values) if not keys.isdisjoint(r.axes)]
        if not all(len(r.axes) == 1 and self.ignores_hidden(r) for r in sums):
            return False
        own = [axis for axis in stage.axes if axis in keys]
        if stage.product is not None and (own or sums not in ([], [stage.product])):
            return False
        if keys != {*own, *(r.axes[0] for r in sums)} or len(own) > 1:
            return False
        for target, value in zip(stage.store.targets, stage.store.values):
            if own:
                kind = self.kind(value)
                if kind is None or not _is_row_of_keys(target, own[0]):
                    return False
                self.kinds[target.tensor] = kind
                self.dims[target.tensor] = target.indices.index(own[0])
            elif self.is_peak(value):
                self.peaks.add(target.tensor)
        return True

    def is_key(self, index: Size) -> bool:
        return isinstance(index, Sym) and index.is_axis and index.extent == self.extent

    def ignores_hidden(self, term: Expr) -> bool:
        neutral = {Op.MAX: _Hidden.SCORE, Op.ADD: _Hidden.ZERO}.get(term.kind)
        return neutral is not None and self.kind(term.element) is neutral

    def is_peak(self, value: Expr) -> bool:
        """Whether it is at least the row's largest score."""
        if value.op is Op.MAX:
            return any(map(self.is_peak, value.operands))
        if value.op is Op.REDUCE:
            return value.kind is Op.MAX and self.ignores_hidden(value)
        return value.op is Op.LOAD and value.tensor in self.peaks

    def kind(self, value: Expr) -> _Hidden | None:
        if value.op is Op.LOAD:
            return self.kinds.get(value.tensor)
        if value.op is Op.SUB and self.kind(value.left) is _Hidden.SCORE:
            return _Hidden.FAR_BELOW_PEAK if self.is_peak(value.right) else None
        if value.op in (Op.EXP, Op.EXP_FLUSH):
            return _Hidden.ZERO if self.kind(value.operand) is _Hidden.FAR_BELOW_PEAK else None
        if value.op is Op.MUL:
            vanishes = any(map(self.is_nothing, value.operands))
        elif value.op is Op.SELECT:
            vanishes = self.is_nothing(value.then) and self.is_nothing(value.otherwise)
        else:
            vanishes = value.op in (Op.DIV, Op.CAST) and self.is_nothing(value.operands[0])
        return _Hidden.ZERO if vanishes else None

    def is_nothing(self, value: Expr) -> bool:
        return is_zero(value) or self.kind(value) is _Hidden.ZERO
