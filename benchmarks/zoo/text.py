"""Text encoders and decoders."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Array, Feed
from benchmarks.zoo.prose import load_tokenizer, tokens
from benchmarks.zoo.sources import Built, Cases, Exporter, from_hub, from_torch, pretrained

BATCH_SEQ = {0: "batch", 1: "seq"}
SMOLLM_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def encoder_cases(repo: str, *, pad_id: int = 0, token_types: bool = True) -> Cases:
    """The cases shared by the text encoders."""
    tokenizer = load_tokenizer(repo)
    lengths = {"1x16": [16], "1x128": [128], "4x77-padded": [77, 52, 31, 9], "1x384": [384]}
    cases = {name: tokens(tokenizer, rows, pad_id) for name, rows in lengths.items()}
    if token_types:
        for feed in cases.values():
            feed["token_type_ids"] = np.zeros_like(feed["input_ids"])
    return cases


def minilm(path: Path, filename: str) -> Built:
    """The MiniLM-L6 sentence encoder, as published."""
    repo = "Xenova/all-MiniLM-L6-v2"
    from_hub(path, repo, filename)
    return Built(encoder_cases(repo))


def bert(path: Path) -> Built:
    """BERT-base."""
    repo = "google-bert/bert-base-uncased"
    cases = encoder_cases(repo)
    example = {name: value[:3, :40] for name, value in cases["4x77-padded"].items()}
    reference = from_torch(
        path,
        pretrained("AutoModel", repo),
        exporter="dynamo",
        example=example,
        axes=dict.fromkeys(example, BATCH_SEQ),
        outputs=["last_hidden_state", "pooler_output"],
    )
    return Built(cases, reference)


def t5_encoder(path: Path) -> Built:
    """The encoder of T5-small, whose attention has a position bias."""
    repo = "google-t5/t5-small"
    cases = encoder_cases(repo, token_types=False)
    example = {name: value[:3, :40] for name, value in cases["4x77-padded"].items()}
    reference = from_torch(
        path,
        pretrained("T5EncoderModel", repo),
        exporter="dynamo",
        example=example,
        axes=dict.fromkeys(example, BATCH_SEQ),
        outputs=["last_hidden_state"],
    )
    return Built(cases, reference)


def causal_lm(path: Path, repo: str, exporter: Exporter) -> Built:
    """A decoder that takes and returns its key/value cache; one graph for prefill and decode."""
    import torch
    from transformers import DynamicCache

    model = pretrained("AutoModelForCausalLM", repo)
    tokenizer = load_tokenizer(repo)
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    head_size = config.hidden_size // config.num_attention_heads
    slots = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    pasts = [f"past_key_values.{slot}" for slot in slots]
    presents = [f"present.{slot}" for slot in slots]

    def forward(inputs: dict[str, Any]) -> list[Any]:
        cache: Any = DynamicCache(config=config)
        for layer, key, value in zip(cache.layers, pasts[::2], pasts[1::2], strict=True):
            layer.lazy_initialization(inputs[key], inputs[value])
            layer.keys, layer.values = inputs[key], inputs[value]
        plain = {name: value for name, value in inputs.items() if name not in pasts}
        logits = model(**plain, past_key_values=cache, use_cache=True).logits
        return [logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))]

    def step(lengths: Sequence[int], past: int) -> Feed:
        """Rows padded on the left, with the first `past` positions already in the cache."""
        padded = tokens(tokenizer, lengths, config.eos_token_id)
        ids, mask = (
            np.stack([np.roll(row, -n) for row, n in zip(padded[name], lengths, strict=True)])
            for name in ("input_ids", "attention_mask")
        )
        positions = np.maximum(mask.cumsum(axis=1) - 1, 0)

        def window(start: int, stop: int | None, cache: Sequence[Array]) -> Feed:
            return {
                "input_ids": ids[:, start:stop],
                "attention_mask": mask[:, :stop],
                "position_ids": positions[:, start:stop],
                **dict(zip(pasts, cache, strict=True)),
            }

        cache = [np.zeros((len(lengths), heads, 0, head_size), np.float32)] * len(pasts)
        if past:
            with torch.no_grad():
                prompt = {name: torch.tensor(v) for name, v in window(0, past, cache).items()}
                cache = [t.numpy() for t in forward(prompt)[1:]]
        return window(past, None, cache)

    axes = {
        **dict.fromkeys(["input_ids", "position_ids", "logits"], BATCH_SEQ),
        "attention_mask": {0: "batch", 1: "total"},
        **{name: {0: "batch", 2: "past"} for name in pasts},
        **{name: {0: "batch", 2: "total"} for name in presents},
    }
    reference = from_torch(
        path,
        model,
        exporter=exporter,
        example=step([12, 10], past=7),
        axes=axes,
        outputs=["logits", *presents],
        forward=forward,
    )
    cases = {
        "prefill-1x61": step([61], past=0),
        "decode-past16": step([17], past=16),
        "decode-past256": step([257], past=256),
        "decode-3xpast37-padded": step([38, 25, 11], past=37),
    }
    return Built(cases, reference)
