"""The immutable, interned trees that sizes and scalar expressions are made of.

Equal terms are one object, so `==` is identity, and common subexpressions are shared. The
table of terms is only a cache: an entry lasts as long as its term, and any thread may make terms.
"""

from __future__ import annotations

import functools
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from pliant.kernels.base.process import free_in_children
from pliant.kernels.ir.operators import Op

T = TypeVar("T")
_A = TypeVar("_A")
_B = TypeVar("_B")
_INTERNED: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_INSERTING = threading.RLock()  # Held for one insertion. Looking a term up takes no lock.
free_in_children(_INSERTING)
_NO_VARIABLES: frozenset[Any] = frozenset()
_RESULTS_KEPT = 1 << 14
_MEMOS: list[Any] = []


class Term:
    """An operator and its arguments: terms, plain data, or tuples of those.

    Read one argument through a subclass's `Part`. `args` is for code that treats them all alike.
    """

    op: Op
    args: tuple[Any, ...]
    children: tuple[Term, ...]
    variables: frozenset[Any]  # The variables that are free in it.
    reads_memory: bool
    depth: int
    key: int  # The same in every process, so that sorting by it keeps files reproducible.

    __array_ufunc__ = None  # So that numpy leaves `scalar + term` to the term.

    @classmethod
    def make(cls, op: Op, *args: Any) -> Self:
        """The term exactly as given. The functions named after the operators simplify."""
        known: Self | None = _INTERNED.get((cls, op, args))
        if known is not None:
            return known
        term, children = cls(), list[Term]()
        term.key = hash((_stable_hash(op), _hash_of_parts(args, children)))
        term.op, term.args, term.children = op, args, tuple(children)
        variables, reads_memory, depth = _NO_VARIABLES, op is Op.LOAD, 0
        for child in term.children:
            if not child.variables <= variables:
                variables = variables | child.variables
            reads_memory |= child.reads_memory
            if child.depth > depth:
                depth = child.depth
        term.variables, term.reads_memory, term.depth = variables, reads_memory, depth + 1
        term.finish()
        # It is published last, so that neither Ctrl-C nor a fork leaves a half-made term. If
        # another thread has made the same one meanwhile, both go on with that one.
        with _INSERTING:
            published: Self = _INTERNED.setdefault((cls, op, args), term)
        return published

    def finish(self) -> None:
        """Set what a subclass derives from the arguments."""

    def rebuilt(self, args: tuple[Any, ...]) -> Any:
        """This operator on other arguments, simplified."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is only known when the model runs")


class Part(Generic[T]):
    """A named accessor for one of a term's arguments. Only the operators in `ops` have it."""

    def __init__(self, position: int, *ops: Op) -> None:
        self.position, self.ops = position, frozenset(ops)

    def __get__(self, term: Term, owner: object = None) -> T:
        assert term.op in self.ops, f"{term.op} has no such part"
        part: T = term.args[self.position]
        return part


def memoised(function: Callable[[_A, _B], T]) -> Callable[[_A, _B], T]:
    """For a pure function of two terms or numbers. Passes ask for the same ones again and again.

    A term that reads memory is left out, since it would keep its tensor's weights alive.
    """
    remembering: Any = functools.lru_cache(_RESULTS_KEPT, typed=True)(function)
    _MEMOS.append(remembering)

    @functools.wraps(function)
    def call(a: Any, b: Any) -> Any:
        if (type(a) is int or (isinstance(a, Term) and not a.reads_memory)) and (
            type(b) is int or (isinstance(b, Term) and not b.reads_memory)
        ):
            return remembering(a, b)
        return function(a, b)

    return call


def forget_results() -> None:
    for memo in _MEMOS:
        memo.cache_clear()


def walk(root: Any, enter: Callable[[Term], bool] = lambda _: True) -> Iterator[Any]:
    """Each distinct term in `root`, children first, without those that `enter` refuses."""
    seen: set[Term] = set()
    stack = [(term, False) for term in reversed(_terms_in([root]))]
    while stack:
        term, expanded = stack.pop()
        if expanded:
            yield term
        elif term not in seen and enter(term):
            seen.add(term)
            stack.append((term, True))
            stack += [(child, False) for child in reversed(term.children) if child not in seen]


def rewrite(
    root: T,
    rule: Callable[[Any], Any] | None = None,
    enter: Callable[[Term], bool] = lambda _: True,
    replacements: Mapping[Any, Any] | None = None,
    simplifies: bool = True,
) -> T:
    """Rebuild `root` bottom-up, giving each term to `rule`. `replacements` are taken whole."""
    done: dict[Any, Any] = dict(replacements or {})

    def mapped(arg: Any) -> Any:
        if isinstance(arg, Term):
            return done.get(arg, arg)
        return tuple(map(mapped, arg)) if isinstance(arg, tuple) else arg

    for term in walk(root, lambda term: term not in done and enter(term)):
        new = term
        for child in term.children:
            if done.get(child, child) is not child:
                args = mapped(term.args)
                new = term.rebuilt(args) if simplifies else term.make(term.op, *args)
                break
        done[term] = rule(new) if rule and isinstance(new, Term) else new
    result: T = mapped(root)
    return result


def substitute(root: T, values: Mapping[Any, Any]) -> T:
    """Replace variables, all at once."""
    changes = {old: new for old, new in values.items() if old is not new}
    if not changes:
        return root
    return rewrite(root, None, lambda term: not term.variables.isdisjoint(changes), changes)


def free_variables(root: Any) -> frozenset[Any]:
    if isinstance(root, Term):
        return root.variables
    return _NO_VARIABLES.union(*[term.variables for term in _terms_in([root])])


def _terms_in(args: Iterable[Any]) -> list[Term]:
    found = []
    for arg in args:
        if isinstance(arg, Term):
            found.append(arg)
        elif isinstance(arg, tuple):
            found += _terms_in(arg)
    return found


def _hash_of_parts(args: tuple[Any, ...], terms: list[Term]) -> int:
    """Also collects the terms among them, since making terms is much of a compilation."""
    keys = []
    for arg in args:
        if type(arg) is int:
            keys.append(2 * arg + 1)
        elif isinstance(arg, tuple):
            keys.append(_hash_of_parts(arg, terms))
        elif isinstance(arg, Term):
            keys.append(arg.key)
            terms.append(arg)
        else:
            keys.append(_stable_hash(arg))
    return hash(tuple(keys))


def _stable_hash(arg: Any) -> int:
    if isinstance(arg, int):
        return 2 * arg + 1  # hash(-1) is hash(-2).
    if isinstance(arg, str):
        return zlib.crc32(arg.encode(errors="replace"))
    if isinstance(arg, bytes):
        return zlib.crc32(arg)
    return arg.itemsize if isinstance(arg, np.dtype) else int(getattr(arg, "key", 0))
