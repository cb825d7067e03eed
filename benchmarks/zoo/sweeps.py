"""Inputs of many different shapes, cut out of a model's largest case."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.engines import Feed


@dataclass(frozen=True)
class Sweep:
    """`cut(feed, size)` makes valid inputs from `case` for each of `sizes`."""

    case: str
    cut: Callable[[Feed, int], Feed]
    sizes: range

    def feed(self, whole: Feed, size: int) -> Feed:
        return {name: np.array(value, order="C") for name, value in self.cut(whole, size).items()}


def _tokens(feed: Feed, size: int) -> Feed:
    return {name: value[:, :size] for name, value in feed.items()}


def _past(feed: Feed, size: int) -> Feed:
    cache = {name: value[:, :, :size] for name, value in feed.items() if value.ndim == 4}
    mask, positions = feed["attention_mask"][:, : size + 1], np.array([[size]], np.int64)
    return {**feed, **cache, "attention_mask": mask, "position_ids": positions}


def _picture(feed: Feed, size: int) -> Feed:
    return {name: value[:, :, :size, : size * 4 // 3] for name, value in feed.items()}


def _steps(feed: Feed, size: int) -> Feed:
    return {name: value[:size] for name, value in feed.items()}


def _phonemes(feed: Feed, size: int) -> Feed:
    return {**feed, "input": feed["input"][:1, :size], "input_lengths": np.array([size], np.int64)}


def _streams(feed: Feed, size: int) -> Feed:
    return {**feed, "input": feed["input"][:size], "state": feed["state"][:, :size]}


# The other models have too few shapes for that: only a small batch size varies, or nothing.
SWEEPS = {
    **dict.fromkeys(
        ["minilm", "minilm-int8", "bert", "t5-encoder"], Sweep("1x384", _tokens, range(4, 129))
    ),
    **dict.fromkeys(["gpt2", "smollm"], Sweep("decode-past256", _past, range(1, 257))),
    **dict.fromkeys(["lstm-loop", "lstm-op"], Sweep("seq256", _steps, range(1, 129))),
    **dict.fromkeys(["resnet50", "mobilenet"], Sweep("1x480x640", _picture, range(64, 225))),
    "piper": Sweep("2x99-padded", _phonemes, range(5, 32)),
    "silero-vad": Sweep("16k-32x576", _streams, range(1, 33)),
}
