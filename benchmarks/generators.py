"""The engines that generate text, behind one interface. Each imports its library when made."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from benchmarks.engines import Array

CONTEXT = 2048 + 64  # The rivals allocate their caches ahead.


class Generator(Protocol):
    def greedy(self, prompt: Sequence[int]) -> Iterator[int]:
        """Starts a new text, and continues it by the engine's own fastest means."""

    def logits(self, prompt: Sequence[int], rest: Sequence[int]) -> Iterator[Array]:
        """After the prompt, and after each of the `rest`, which it reads one at a time."""


def timed(engine: Generator, prompt: Sequence[int], count: int) -> tuple[float, float]:
    """The seconds until the first token, and the median seconds of the `count` after it."""
    start = time.perf_counter()
    times = [time.perf_counter() for _ in islice(engine.greedy(prompt), count + 1)]
    return times[0] - start, float(np.median(np.diff(times)))


def forced(engine: Generator, prompt: Sequence[int], rest: Sequence[int]) -> Array:
    return np.stack([np.array(row).ravel() for row in engine.logits(prompt, rest)])


class Pliant:
    def __init__(self, path: Path, threads: int) -> None:
        import pliant

        self.executable = pliant.load(path)
        self.vm = pliant.VirtualMachine(self.executable, threads)

    def greedy(self, prompt: Sequence[int]) -> Iterator[int]:
        import pliant

        return pliant.generate(self.vm, prompt, None)

    def logits(self, prompt: Sequence[int], rest: Sequence[int]) -> Iterator[Array]:
        state = self.vm.new_state()
        for new in prompt, *([token] for token in rest):
            yield self.vm.run(self.feed(state.length, new), state=state)["logits"]

    def feed(self, past: int, new: Sequence[int]) -> dict[str, Array]:
        usual = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, past + len(new)), np.int64),
            "position_ids": np.arange(past, past + len(new))[None],
        }
        return {port.name: usual[port.name] for port in self.executable.inputs}

    def share_outside_kernels(self, prompt: Sequence[int]) -> float:
        """Of a step after the prompt. It is the median of several."""
        self.vm.run(self.feed(0, prompt), state=(state := self.vm.new_state()))
        steps = [
            self.vm.profile(self.feed(state.length, prompt[:1]), state=state) for _ in range(15)
        ]
        return float(np.median([1 - sum(c.seconds for c in s.calls) / s.seconds for s in steps]))


class OnnxRuntimeGenAI:
    def __init__(self, folder: Path, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = genai.Model(config)
        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=CONTEXT, min_length=CONTEXT, do_sample=False)
        self.generator = genai.Generator(self.model, parameters)

    def greedy(self, prompt: Sequence[int]) -> Iterator[int]:
        self.generator.rewind_to(0)
        self.generator.append_tokens(list(prompt))
        while True:
            self.generator.generate_next_token()
            yield int(self.generator.get_next_tokens()[0])

    def logits(self, prompt: Sequence[int], rest: Sequence[int]) -> Iterator[Array]:
        self.generator.rewind_to(0)
        for new in prompt, *([token] for token in rest):
            self.generator.append_tokens(list(new))
            yield self.generator.get_logits()


class LlamaCpp:
    def __init__(self, path: Path, threads: int, flash: bool) -> None:
        from llama_cpp import Llama

        both = {"n_threads": threads, "n_threads_batch": threads}
        self.llama = Llama(str(path), n_ctx=CONTEXT, flash_attn=flash, verbose=False, **both)

    def greedy(self, prompt: Sequence[int]) -> Iterator[int]:
        self.llama.reset()
        while True:
            prompt = [int(self._read(prompt).argmax())]
            yield prompt[0]

    def logits(self, prompt: Sequence[int], rest: Sequence[int]) -> Iterator[Array]:
        self.llama.reset()
        return map(self._read, [prompt, *([token] for token in rest)])

    def _read(self, tokens: Sequence[int]) -> Array:
        from llama_cpp import llama_get_logits_ith

        self.llama.eval(tokens)
        last = llama_get_logits_ith(self.llama.ctx, -1)
        return np.ctypeslib.as_array(last, (self.llama.n_vocab(),))
