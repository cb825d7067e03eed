"""Runs one step of a model again and again, for the tools that time it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from pliant.vm.machine import VirtualMachine
from pliant.vm.program.program import Port, Program, StateGroup, TensorInfo
from pliant.vm.state.state import State

if TYPE_CHECKING:
    from pliant.vm.debug.profile import Profile

_T = TypeVar("_T")


def feed_ports(program: Program) -> tuple[Port, ...]:
    """The model's inputs, and those that became its state."""
    held = (Port(name, (held_tensor(g),)) for g in program.states for name in g.inputs)
    return (*program.inputs, *held)


def held_tensor(group: StateGroup) -> TensorInfo:
    """With a name only for the dims that the inputs leave open."""
    dims = zip(group.tensor.shape, group.first)
    return TensorInfo(group.tensor.dtype, tuple(first or declared for declared, first in dims))


class Replay:
    """A VM whose feeds may also hold its state's tensors. Each run starts from those."""

    def __init__(self, vm: VirtualMachine) -> None:
        self.vm, self.threads, self.inputs = vm, vm.threads, feed_ports(vm._program)
        self._last: tuple[Mapping[str, Any], dict[str, Any], State, int] | None = None

    def run(self, feed: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        if not self.vm._program.states:
            return self.vm.run(feed, **options)
        return self._step(feed, lambda inputs, state: self.vm.run(inputs, state=state, **options))

    def profile(self, feed: Mapping[str, Any]) -> Profile:
        if not self.vm._program.states:
            return self.vm.profile(feed)
        return self._step(feed, lambda inputs, state: self.vm.profile(inputs, state=state))

    def _step(self, feed: Mapping[str, Any], run: Callable[[dict[str, Any], State], _T]) -> _T:
        if self._last is None or self._last[0] is not feed:
            inputs, state = dict(feed), self.vm.new_state()
            for name in inputs.keys() & set(state):
                state[name] = inputs.pop(name)
            self._last = feed, inputs, state, state.length
        _, inputs, state, length = self._last
        before = state._contents
        result = run(inputs, state)
        # A cache that is cut back keeps its room, as it would between the steps of a real text.
        is_even = len(state._lengths()) <= 1
        if is_even and all(group.is_history for group in self.vm._program.states):
            state.truncate(min(length, state.length))
        else:
            state._contents = before
        return result
