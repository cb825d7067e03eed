"""Chat with SmolLM2. One executable reads the prompt and then decodes, as its KV cache grows.

python -m benchmarks.zoo smollm
python examples/generate_text.py "Why is the sky blue?"
"""

import argparse
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import pliant

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = Path("~/.cache/onnx-zoo/smollm/model.onnx").expanduser()


def generate(exe: pliant.Executable, prompt: list[int], end: int) -> Iterator[int]:
    """The likeliest next token, again and again."""
    vm = pliant.VirtualMachine(exe)
    cache = {  # [batch, heads, past, head size], with no past yet.
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in exe.inputs
        if port.name.startswith("past_key_values")
    }
    tokens, past = prompt, 0
    while True:
        total = past + len(tokens)
        outputs = vm.run(
            {
                "input_ids": [tokens],
                "attention_mask": np.ones((1, total), np.int64),
                "position_ids": np.arange(past, total)[None],
                **cache,
            }
        )
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        tokens, past = [int(outputs["logits"][0, -1].argmax())], total
        if tokens == [end]:
            return
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with SmolLM2.")
    parser.add_argument("question", nargs="?", default="What is a compiler?")
    parser.add_argument("--model", type=Path, default=MODEL, help="an .onnx or .plx file")
    parser.add_argument("--tokens", type=int, default=80, help="the most to generate")
    args = parser.parse_args()
    if not args.model.exists():
        parser.error(f"there is no {args.model}; python -m benchmarks.zoo smollm exports it")

    exe = pliant.load(args.model) if args.model.suffix == ".plx" else pliant.compile(args.model)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    chat = f"<|im_start|>user\n{args.question}<|im_end|>\n<|im_start|>assistant\n"
    answer = generate(exe, tokenizer.encode(chat).ids, tokenizer.token_to_id("<|im_end|>"))

    print(f"> {args.question}")
    stream, times = DecodeStream(skip_special_tokens=True), []
    for token in islice(answer, args.tokens):
        times.append(time.perf_counter())
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    if len(times) > 1:
        print(f"\n\n{len(times)} tokens, {(len(times) - 1) / (times[-1] - times[0]):.0f} a second")


if __name__ == "__main__":
    main()
