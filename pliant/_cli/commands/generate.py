"""continue a text with a language model, and show how fast that went"""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
from pathlib import Path
from typing import Any

import pliant
from pliant._cli import models, options
from pliant._cli.text import console, counted, figure
from pliant.kernels.base.errors import Error, FileError

_END_TOKENS = (
    "<|endoftext|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "</s>",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tokenizer", required=True, metavar="NAME_OR_FILE", help="tokenizer.json, or its hub name"
    )
    add("--prompt", required=True, metavar="TEXT")
    add("--max-tokens", type=options.positive, default=64, metavar="N", help="default: 64")
    add("--temperature", type=float, default=0.0, metavar="T", help="default: 0, the likeliest")
    add("--top-k", type=options.positive, metavar="N", help="draw from the N likeliest tokens")
    add("--top-p", type=float, default=1.0, metavar="P", help="and from those that make up P")
    add("--seed", type=int, metavar="N", help="make the draws repeatable")
    add("--stop", action="append", metavar="TOKEN", help="default: the usual end-of-text tokens")
    options.add_threads(parser)
    models.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    tokenizer = _tokenizer(args.tokenizer)
    from tokenizers.decoders import DecodeStream

    special = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    stop = {text: tokenizer.token_to_id(text) for text in args.stop or special & {*_END_TOKENS}}
    for text in (text for text, token in stop.items() if token is None):
        raise Error(f"--stop {text!r} is not one token of this tokenizer")
    if models.is_onnx(args.model):
        args.state, args.last = args.state or ["auto"], args.last or ["logits"]
    vm = pliant.VirtualMachine(models.executable(args), args.threads)
    prompt = tokenizer.encode(args.prompt).ids
    choice = {"top_k": args.top_k, "top_p": args.top_p, "seed": args.seed}
    tokens = pliant.generate(
        vm, prompt, args.max_tokens, args.temperature, stop=stop.values(), **choice
    )
    # Given the prompt, the stream knows whether the first token starts with a space.
    stream, times = DecodeStream(prompt, skip_special_tokens=True), [time.perf_counter()]
    for token in tokens:
        times.append(time.perf_counter())
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    made = len(times) - 1
    if made < args.max_tokens:
        times.append(time.perf_counter())  # The step that gave the stop token.
    print()
    sys.stdout.flush()
    speeds = f"Read {counted(len(prompt), 'token')} at {_rate(len(prompt), times[:2])}"
    speeds += f", and wrote {made}" + (
        f" at {_rate(len(times) - 2, times[1:])}" if made > 1 else ""
    )
    console(stderr=True).print(f"{speeds}.")
    return 0


def _rate(tokens: int, times: list[float]) -> str:
    return f"{figure(tokens / (times[-1] - times[0]))} tokens/s"


def _tokenizer(name: str) -> Any:
    if not importlib.util.find_spec("tokenizers"):
        raise Error(
            "generating text needs the tokenizers library", "pip install 'pliant[generate]'"
        )
    from tokenizers import Tokenizer

    path = Path(name) / "tokenizer.json" if Path(name).is_dir() else Path(name)
    try:
        if path.exists() or path.suffix == ".json":
            return Tokenizer.from_file(str(path))
        return Tokenizer.from_pretrained(name)
    except Exception as error:  # The library raises nothing more particular.
        raise FileError(f"cannot read the tokenizer {name!r}: {error}") from None
