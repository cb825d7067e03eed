"""Chat with SmolLM2. The VM keeps the KV cache, and appends to it in place.

python -m benchmarks.zoo smollm
python examples/generate_text.py "Why is the sky blue?"
"""

import argparse
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import pliant

MODEL = Path("~/.cache/onnx-zoo/smollm/model.onnx").expanduser()


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with SmolLM2.")
    parser.add_argument("question", nargs="?", default="What is a compiler?")
    parser.add_argument("--model", type=Path, default=MODEL, help="an .onnx file")
    parser.add_argument("--tokens", type=int, default=80, help="the most to generate")
    args = parser.parse_args()
    if not args.model.exists():
        parser.error(f"there is no {args.model}; python -m benchmarks.zoo smollm exports it")

    exe = pliant.compile(args.model, quantize="int8", state="auto", last=["logits"])
    tokenizer = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    chat = f"<|im_start|>user\n{args.question}<|im_end|>\n<|im_start|>assistant\n"
    prompt, end = tokenizer.encode(chat).ids, tokenizer.token_to_id("<|im_end|>")

    print(f"> {args.question}")
    stream = DecodeStream(skip_special_tokens=True)
    for token in pliant.generate(pliant.VirtualMachine(exe), prompt, args.tokens, stop=end):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
