"""Compile a sentence encoder once, then search with it at whatever length the text has.

python examples/sentence_search.py ["your own question" ...]
"""

import sys
import textwrap
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import pliant

REPO = "Xenova/all-MiniLM-L6-v2"
COMPILED = Path("build/minilm.plx")

DOCUMENTS = [
    "The cat is asleep.",
    "Simmer the lentils for twenty minutes, then add lemon and salt.",
    "A compiler turns source code into instructions that a processor can run.",
    "The night train to Vienna leaves at ten and arrives in time for breakfast, "
    "although in winter snow on the line can hold it up for an hour or more.",
]
QUESTIONS = ["How do I make soup?", "Which program produces machine code?", "a dozing kitten"]


def load_tokenizer(path: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(path)
    tokenizer.enable_padding()  # To the longest text of a batch, and no further.
    tokenizer.enable_truncation(512)
    return tokenizer


def embed(vm: pliant.VirtualMachine, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the mean over its tokens."""
    encodings = tokenizer.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (vm.run(inputs)["last_hidden_state"] * mask[..., None].astype(np.float32)).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    model = hf_hub_download(REPO, "onnx/model.onnx")
    tokenizer = load_tokenizer(hf_hub_download(REPO, "tokenizer.json"))

    print(f"Compiling {REPO} ...")
    start = time.perf_counter()
    COMPILED.parent.mkdir(exist_ok=True)
    pliant.compile(model).save(COMPILED)
    print(f"Wrote {COMPILED} in {time.perf_counter() - start:.1f} s.")

    start = time.perf_counter()
    vm = pliant.VirtualMachine(pliant.load(COMPILED))
    print(f"Loaded it in {(time.perf_counter() - start) * 1e3:.0f} ms.\n")

    def timed(texts: list[str]) -> tuple[np.ndarray, str]:
        start = time.perf_counter()
        vectors = embed(vm, tokenizer, texts)
        elapsed = (time.perf_counter() - start) * 1e3
        tokens = len(tokenizer.encode_batch(texts)[0].ids)
        return vectors, f"{len(texts)} x {tokens} tokens, {elapsed:.1f} ms"

    documents, cost = timed(DOCUMENTS)
    print(f"Embedded the documents ({cost}).")
    for question in sys.argv[1:] or QUESTIONS:
        (vector,), cost = timed([question])
        print(f"\n{question} ({cost})")
        for score, document in sorted(zip(documents @ vector, DOCUMENTS), reverse=True):
            print(f"  {score:5.2f}  {textwrap.shorten(document, 70, placeholder=' ...')}")


if __name__ == "__main__":
    main()
