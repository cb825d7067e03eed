"""The virtual machine, as users see it."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping
from random import Random, SystemRandom
from typing import TYPE_CHECKING, Any

from pliant.kernels.base.errors import Error, InputError
from pliant.kernels.base.limits import rare_collections
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system.resources import usable_cores
from pliant.vm.builtins import Services
from pliant.vm.levels import VerifiedProgram
from pliant.vm.memory.output_pool import OutputPool
from pliant.vm.native.layout import MAX_THREADS
from pliant.vm.program.dtypes import Array
from pliant.vm.program.program import Program
from pliant.vm.state.state import State

if TYPE_CHECKING:
    from pliant.vm.debug.profile import Profile
    from pliant.vm.io.arguments import HookCall
    from pliant.vm.runner import Poll, Runner

_NO_STATE = "the model keeps no state", "compile it with `state=`"
_FOREVER = 1e18  # Seconds. A larger int need not fit a float.


class VirtualMachine:
    """Runs an executable at any input shape. It may be called from several threads at once.

    `threads` is how many a run may use: by default, every core that the process is allowed.
    `externals` gives a Python callable or a cffi function pointer for each external function.
    `memory_limit` caps the bytes of one run's intermediate tensors, outputs and state.
    `seed` makes the model's random ops repeatable.
    `flush_denormals` makes CPU kernels take denormals to be 0, which is faster where they occur.
    """

    @rare_collections()
    def __init__(
        self,
        exe: VerifiedProgram,
        threads: int | None = None,
        *,
        externals: Mapping[str, Any] | None = None,
        memory_limit: int | None = None,
        seed: int | None = None,
        flush_denormals: bool = False,
        _checked: bool = False,
    ) -> None:
        # These bring in LLVM, which loading and inspecting a file do without.
        with NO_FORK:
            from pliant.vm.linker import LinkedProgram
            from pliant.vm.runner import Runner

        if not isinstance(getattr(exe, "_program", None), Program):
            raise Error(
                f"a VirtualMachine takes an Executable, not {type(exe).__name__}",
                "get one from pliant.compile or pliant.load",
            )
        if not isinstance(externals, Mapping | None):
            raise Error("`externals` must be a dict from names to functions")
        if not isinstance(flush_denormals, bool):
            raise Error(f"`flush_denormals` must be True or False, not {flush_denormals!r}")
        count = _integer("threads", threads, 1, MAX_THREADS) or min(usable_cores(), MAX_THREADS)
        limit = _integer("memory_limit", memory_limit, 0, 2**63 - 1)
        seed = _integer("seed", seed, 0, 2**64 - 1)
        # Without a seed, forked children must not all draw the same numbers.
        services = Services(SystemRandom() if seed is None else Random(seed))
        linked = LinkedProgram(exe, externals or {}, services, count, _checked)
        self._program, self._new_buffer = exe._program, linked.new_buffer
        self._threads = count
        self._outputs = pool = OutputPool()
        self._new_runner: Callable[[], Runner] = lambda: Runner(
            linked, count, limit, flush_denormals, pool
        )
        self._idle = [self._new_runner()]
        self._remake = functools.partial(
            VirtualMachine,
            exe,
            threads,
            externals=externals,
            memory_limit=limit,
            seed=seed,
            flush_denormals=flush_denormals,
        )

    @property
    def threads(self) -> int:
        return self._threads

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        state: State | None = None,
        out: Mapping[str, Array] | None = None,
        timeout: float | None = None,
        hook: Callable[[HookCall], object] | None = None,
        _poll: Poll | None = None,
    ) -> dict[str, Any]:
        """The outputs by name, in the model's order. They belong to the caller.

        A model with state takes one from `new_state`, and moves it on if the run succeeds.
        `out` gives arrays to write some or all of the outputs into. `timeout` is in seconds, and
        like Ctrl-C takes effect between kernels. `hook` is called around each packed call.
        """
        if timeout is not None:
            if not (isinstance(timeout, numbers.Real) and timeout > 0):
                raise Error(f"`timeout` must be a number of seconds above 0, not {timeout!r}")
            timeout = float(min(timeout, _FOREVER))
        if hook is not None and not callable(hook):
            raise Error(f"`hook` must be a function, not {hook!r}")
        if state is not None or self._program.states:
            self._check_state(state)
        runner = self._take_runner()
        try:
            if state is None:
                results = runner.run(inputs, out, timeout, hook, _poll)
            else:
                run = functools.partial(runner.run, inputs, out, timeout, hook, _poll)
                results = runner.with_state(state, inputs, run)
        except BaseException:
            runner.close()
            raise
        self._idle.append(runner)
        return results

    def profile(self, inputs: Mapping[str, Any], *, state: State | None = None) -> Profile:
        """Run once, timing every packed call."""
        return self._profiled(inputs, state)[0]

    def _profiled(
        self,
        inputs: Mapping[str, Any],
        state: State | None = None,
        out: Mapping[str, Array] | None = None,
        poll: Poll | None = None,
    ) -> tuple[Profile, dict[str, Any]]:
        self._check_state(state)
        runner = self._take_runner()
        try:
            profiled = runner.profile(inputs, state, out, poll)
        except BaseException:
            runner.close()
            raise
        self._idle.append(runner)
        return profiled

    def new_state(self) -> State:
        """It is empty where an axis grows, and otherwise zeros. Its first run sets its batch."""
        if not self._program.states:
            raise Error(*_NO_STATE)
        return State(self._program, self._new_buffer)

    def _check_state(self, state: object) -> None:
        if not self._program.states:
            if state is not None:
                raise InputError(*_NO_STATE)
        elif not isinstance(state, State):
            given = "none was given" if state is None else f"`state` is a {type(state).__name__}"
            raise InputError(f"the model keeps state, but {given}", "pass one from vm.new_state()")
        elif state._program is not self._program:
            raise InputError("the state belongs to another model", "pass one from vm.new_state()")

    def release_memory(self) -> None:
        """Hand back to the system the memory that is kept for later runs."""
        self._idle.clear()
        self._outputs.release()

    def _take_runner(self) -> Runner:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return self._new_runner()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is made afresh, since addresses mean nothing in another process."""
        return self._remake, ()


def _integer(name: str, value: Any, low: int, high: int) -> int | None:
    if value is None:
        return None
    is_number = issubclass(type(value), numbers.Real)
    if not (is_number and low <= value <= high and value % 1 == 0):
        raise Error(f"`{name}` must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)
