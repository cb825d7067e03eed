"""Generates text with a decoder that keeps its cache as state."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pliant.kernels.base.errors import Error, InputError, RunError
from pliant.vm.io.casting import to_array
from pliant.vm.io.strings import StringTable
from pliant.vm.machine import VirtualMachine
from pliant.vm.program.dtypes import I64, Array
from pliant.vm.program.program import Port
from pliant.vm.state.state import State

_TOKENS = ("input_ids", "decoder_input_ids", "tokens")
# The inputs of the usual exports, from the new tokens' positions and the count of all the keys.
_USUAL: dict[str, Callable[[Array, int], Any]] = {
    "attention_mask": lambda _, keys: np.ones((1, keys), I64),
    "decoder_attention_mask": lambda _, keys: np.ones((1, keys), I64),
    "position_ids": lambda new, _: new[None],
    "cache_position": lambda new, _: new,
    "use_cache_branch": lambda new, _: [new[0] > 0],
}


def generate(
    vm: VirtualMachine,
    prompt_ids: Iterable[int],
    max_tokens: int | None = 64,
    temperature: float = 0.0,
    *,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
    stop: Iterable[int] | int | None = None,
    state: State | None = None,
    inputs: Mapping[str, Any] | None = None,
    chunk: int = 256,
) -> Iterator[int]:
    """Yields the tokens that follow a prompt, up to but without one that is in `stop`.

    A `temperature` of 0 takes the likeliest. Otherwise it draws from the `top_k` likeliest, and
    from the fewest of those that make up `top_p`. `inputs` are passed unchanged in every run.
    A `state` goes on from where it is. It reads each token when the next is asked for.
    The prompt is read `chunk` tokens at a time.
    """
    if not isinstance(vm, VirtualMachine):
        raise Error(f"`generate` takes a VirtualMachine, not {type(vm).__name__}")
    prompt, ends = (
        _tokens("the prompt", prompt_ids),
        set(_tokens("`stop`", () if stop is None else stop)),
    )
    if not prompt:
        raise InputError("the prompt has no tokens", "start it with the model's first token")
    for name, count, least in ("max_tokens", max_tokens, 0), ("top_k", top_k, 1), ("seed", seed, 0):
        _check_count(name, least if count is None else count, least)
    _check_count("chunk", chunk, 1)
    if not (isinstance(temperature, numbers.Real) and 0 <= float(temperature) < np.inf):
        raise Error(f"`temperature` must be a number from 0 up, not {temperature!r}")
    if not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
        raise Error(f"`top_p` must be above 0 and at most 1, not {top_p!r}")
    decoder = _Decoder(vm, vm.new_state() if state is None else state, inputs or {}, chunk)
    rng = np.random.default_rng(seed)

    def tokens(new: list[int]) -> Iterator[int]:
        while (token := _drawn(decoder.read(new), temperature, top_k, top_p, rng)) not in ends:
            yield token
            new = [token]

    return itertools.islice(tokens(prompt), max_tokens)


class _Decoder:
    def __init__(
        self, vm: VirtualMachine, state: State, given: Mapping[str, Any], chunk: int
    ) -> None:
        if not (isinstance(state, State) and isinstance(given, Mapping)):
            raise Error("`state` must come from vm.new_state(), and `inputs` must be a dict")
        program = vm._program
        self.vm, self.state, self.given, self.chunk = vm, state, given, chunk
        ports = {port.name: port for port in program.inputs if port.name not in given}
        self.tokens = next((ports.pop(name) for name in _TOKENS if name in ports), None)
        lacking = [
            repr(name) for name, port in ports.items() if not (name in _USUAL or port.optional)
        ]
        if self.tokens is None or lacking:
            what = f"what to pass as {', '.join(lacking)}" if self.tokens else "where tokens go"
            hint = f"give other inputs in `inputs=`; tokens go to {' or '.join(_TOKENS)}"
            raise InputError(f"`generate` does not know {what}", hint)
        self.usual = [port for name, port in ports.items() if name in _USUAL]
        self.position = state.length
        growing = [group for group in program.states if group.axis is not None]
        self.is_history = all(group.is_history for group in growing)
        if self.usual and (not growing or (self.position and not self.is_history)):
            raise InputError(
                f"`generate` cannot tell what {self.usual[0].name!r} is from the state's length",
                "call vm.run with the state in a loop of your own",
            )
        names = [port.name for port in program.outputs]
        if "logits" not in names and len(names) != 1:
            raise InputError(f"none of the model's outputs is called 'logits': it gives {names}")
        self.logits = "logits" if "logits" in names else names[0]
        self.is_merged = "use_cache_branch" in ports

    def read(self, tokens: list[int]) -> Array:
        """Gives the logits that follow the last of `tokens`."""
        assert self.tokens is not None
        past, length = self.position, (self.tokens.shape or [None])[-1]
        # A merged decoder's branch with a cache may have been exported for one token only.
        chunk = 1 if length == 1 or (self.is_merged and past) else self.chunk
        chunk = len(tokens) if self.is_merged and not past else chunk
        for start in range(0, len(tokens), chunk):
            new = tokens[start : start + chunk]
            held = self.position if self.is_history else self.state.length
            sizes = np.arange(len(new)) + self.position, held + len(new)
            feed = {port.name: _as(port, _USUAL[port.name](*sizes)) for port in self.usual}
            feed[self.tokens.name] = _as(self.tokens, [new])
            logits: Array = self.vm.run({**feed, **self.given}, state=self.state)[self.logits]
            self.position += len(new)
        return logits.reshape(-1)[-logits.shape[-1] :]


def _as(port: Port, value: Any) -> Array:
    array = np.asarray(value).astype(port.dtype, copy=False)
    return array[0] if array.ndim == len(port.shape or ()) + 1 else array


def _drawn(
    logits: Array, temperature: float, top_k: int | None, top_p: float, rng: np.random.Generator
) -> int:
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise RunError(f"the model's largest logit is {logits[best]}, so no token can be chosen")
    if temperature == 0:
        return best
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype(np.float64) - float(logits[best])) / temperature)
    kept: Array = np.arange(len(weights))
    if top_k is not None and top_k < len(kept):
        kept = np.argpartition(weights, -top_k)[-top_k:]
    if top_p < 1:
        total = weights[kept].sum()
        # Tokens under this make up less than what `top_p` leaves out, so they need no sorting.
        kept = kept[weights[kept] >= min((1 - top_p) * total / len(kept), 1)]
        kept = kept[np.argsort(-weights[kept], kind="stable")]
        kept = kept[: np.searchsorted(weights[kept].cumsum(), top_p * total) + 1]
    return int(rng.choice(kept, p=weights[kept] / weights[kept].sum()))


def _tokens(what: str, given: Any) -> list[int]:
    if isinstance(given, Iterable) and not isinstance(given, str | np.ndarray):
        given = list(given)
    array = to_array(what, given, I64, StringTable())
    if array.size != (array.shape[-1] if array.ndim else 1):
        raise InputError(f"{what} must be one list of tokens, but has shape {list(array.shape)}")
    tokens: list[int] = array.ravel().tolist()
    return tokens


def _check_count(name: str, count: object, least: int) -> None:
    if not (isinstance(count, numbers.Integral) and least <= int(count) < 2**63):
        raise Error(f"`{name}` must be a whole number from {least} up, not {count!r}")
