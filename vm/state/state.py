"""A model's state, as users see it."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pliant.kernels.base.errors import Error, InputError
from pliant.vm.io.casting import to_array
from pliant.vm.io.strings import StringTable
from pliant.vm.program.dtypes import Array
from pliant.vm.program.program import Program, StateGroup, shape_text
from pliant.vm.state.buffers import Buffer, Held

NewBuffer: TypeAlias = Callable[[StateGroup, Sequence[int]], Buffer]


class Saved(NamedTuple):
    """What `buffer` held from `start` on along `axis`, before a run wrote there."""

    buffer: Buffer
    copy: Buffer
    dims: tuple[int, ...]
    axis: int
    start: int


@dataclass(frozen=True)
class Contents:
    """Every change swaps these whole, so that an interrupt finds either the old or the new.

    A group is None until its shape is known, or while the user is setting its arrays, which wait
    in `given`. `undo` is what a run has overwritten, and is put back unless the run succeeds.
    """

    groups: tuple[Held | None, ...]
    given: Mapping[str, Array] = field(default_factory=dict)
    undo: list[Saved] = field(default_factory=list)


class State:
    """The tensors that a model keeps from one run to the next. `vm.new_state()` makes one.

    `state[name]` reads a copy of one, by the name that it had as an input, or sets it.
    """

    def __init__(self, program: Program, new_buffer: NewBuffer) -> None:
        self._program, self._new_buffer = program, new_buffer
        self._contents = Contents((None,) * len(program.states))
        self._lock = threading.Lock()

    def keys(self) -> list[str]:
        return [name for group in self._program.states for name in group.inputs]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __getitem__(self, name: str) -> Array:
        number, group = self._group_of(name)
        with self._in_use() as contents:
            if name in contents.given:
                return contents.given[name].copy()
            if (held := contents.groups[number]) is None:
                shape = [size if isinstance(size, int) else 1 for size in group.first]
                return np.zeros(shape, group.tensor.dtype)
            dims = (1, *held.dims[1:])
            one = held.buffer.like((1, *held.buffer.shape[1:]))
            one.copy_from(held.buffer, dims, 0, 0, group.inputs.index(name))
            return one.read(dims).reshape(dims[1:])

    def __setitem__(self, name: str, value: Any) -> None:
        number, group = self._group_of(name)
        array = np.array(to_array(f"state {name!r}", value, group.tensor.dtype, StringTable()))
        fixed = zip(array.shape, group.tensor.shape)
        if array.ndim != len(group.first) or any(isinstance(n, int) and m != n for m, n in fixed):
            wanted = shape_text(group.tensor.shape)
            raise InputError(f"state {name!r} must have shape {wanted}, not {list(array.shape)}")
        with self._in_use() as contents:
            groups, given = list(contents.groups), dict(contents.given)
            if (held := groups[number]) is not None:
                given.update(zip(group.inputs, held.buffer.read(held.dims)))
            groups[number] = None
            self._contents = Contents(tuple(groups), given | {name: array})

    @property
    def length(self) -> int:
        """How many positions its cache holds. It is 0 if nothing in it grows."""
        return max(self._lengths(), default=0)

    def _lengths(self) -> set[int]:
        with self._in_use():
            pairs = zip(self._program.states, self._packed().groups)
            return {held.dims[1 + g.axis] for g, held in pairs if held and g.axis is not None}

    @property
    def nbytes(self) -> int:
        """Its size, with the room that it has to grow."""
        contents = self._contents
        held = sum(held.buffer.nbytes for held in contents.groups if held)
        return held + sum(array.nbytes for array in contents.given.values())

    def copy(self) -> State:
        def copied(_: StateGroup, held: Held) -> Held:
            buffer = held.buffer.like(held.buffer.shape)
            buffer.copy_from(held.buffer, held.dims, 0, 0, 0)
            return Held(buffer, held.dims)

        other = State(self._program, self._new_buffer)
        with self._in_use() as contents:
            other._contents = self._changed(contents, copied)
        return other

    def reset(self) -> None:
        """Makes it as it was when new."""
        with self._in_use():
            self._contents = Contents((None,) * len(self._program.states))

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` positions."""

        def cut(group: StateGroup, held: Held) -> Held:
            dims = list(held.dims)
            if group.axis is not None:
                dims[1 + group.axis] = int(length)
            return held._replace(dims=tuple(dims))

        for group in self._program.states:
            if not group.is_history:
                raise Error(
                    f"state {group.inputs[0]!r} is rewritten, so it cannot be cut back",
                    "keep a copy of the state instead",
                )
        if len(lengths := self._lengths()) > 1:
            raise Error(f"the state's caches have lengths {sorted(lengths)}, so no one cut fits")
        if not (isinstance(length, numbers.Integral) and 0 <= length <= self.length):
            raise Error(f"the state cannot be cut to {length!r}, since it holds {self.length}")
        with self._in_use():
            self._contents = self._changed(self._packed(), cut)

    def select(self, rows: Sequence[int]) -> None:
        """Keeps these rows of the batch, in this order. A row may be named several times."""
        chosen = np.asarray(to_array("`rows`", rows, np.dtype(np.int64), StringTable()))
        if chosen.ndim != 1 or np.asarray(rows).dtype == bool:
            raise InputError(f"`rows` must be a list of integers, not {rows!r}")

        def taken(group: StateGroup, held: Held) -> Held:
            if group.batch_axis is None:
                raise Error(f"state {group.inputs[0]!r} has no axis that follows an input's batch")
            axis = 1 + group.batch_axis
            count, shape, dims = held.dims[axis], list(held.buffer.shape), list(held.dims)
            if chosen.size and not 0 <= chosen.min() <= chosen.max() < count:
                raise InputError(f"`rows` is {chosen.tolist()}, but the state has {count} rows")
            shape[axis], dims[axis] = len(chosen), 1
            buffer = held.buffer.like(shape)
            for to, row in enumerate(chosen.tolist()):
                buffer.copy_from(held.buffer, dims, axis, to, row)
            dims[axis] = len(chosen)
            return Held(buffer, tuple(dims))

        with self._in_use():
            self._contents = self._changed(self._packed(), taken)

    def __copy__(self) -> State:
        return self.copy()

    def __deepcopy__(self, memo: object) -> State:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        raise Error("a state cannot be pickled", "save dict(state), and set each array again")

    def __repr__(self) -> str:
        return f"<pliant.State of {len(self.keys())} tensors in {self.nbytes:,} bytes>"

    def _group_of(self, name: str) -> tuple[int, StateGroup]:
        for number, group in enumerate(self._program.states):
            if name in group.inputs:
                return number, group
        raise InputError(f"there is no state {name!r}", f"the first is {self.keys()[0]!r}")

    def _changed(self, contents: Contents, change: Callable[[StateGroup, Held], Held]) -> Contents:
        pairs = zip(self._program.states, contents.groups)
        return Contents(
            tuple(held and change(group, held) for group, held in pairs), contents.given
        )

    @contextmanager
    def _in_use(self) -> Iterator[Contents]:
        self._acquire()
        try:
            yield self._restored()
        finally:
            self._lock.release()

    def _acquire(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise Error("the state is in use by another run", "give each its own, or a copy")

    def _restored(self) -> Contents:
        """Undoes a run that failed. That is safe to repeat, if this is interrupted in turn."""
        undo = self._contents.undo
        while undo:
            buffer, copy, dims, axis, start = undo[-1]
            buffer.copy_from(copy, dims, axis, start, 0)
            undo.pop()
        return self._contents

    def _packed(self) -> Contents:
        """With the arrays that the user has set in their buffers."""
        contents = self._contents
        if not contents.given:
            return contents
        pairs = zip(self._program.states, contents.groups)
        groups = tuple(held or self._of_arrays(group, contents.given) for group, held in pairs)
        self._contents = replace(contents, groups=groups, given={})
        return self._contents

    def _of_arrays(self, group: StateGroup, given: Mapping[str, Array]) -> Held | None:
        first = next((name for name in group.inputs if name in given), None)
        if first is None:
            return None
        shape = given[first].shape
        unset = tuple(0 if axis == group.axis else size for axis, size in enumerate(shape))
        arrays = [given.get(name, np.zeros(unset, group.tensor.dtype)) for name in group.inputs]
        for name, array in zip(group.inputs, arrays):
            if array.shape != shape:
                raise InputError(
                    f"state {name!r} is {list(array.shape)}, but {first!r} is {list(shape)}",
                    "set them alike",
                )
        return self._holding(group, np.stack(arrays))

    def _holding(self, group: StateGroup, tensors: Array) -> Held:
        buffer = self._new_buffer(group, tensors.shape)
        buffer.write(tensors)
        return Held(buffer, tensors.shape)
