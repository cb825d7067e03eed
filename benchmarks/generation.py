"""Generate text beside onnxruntime-genai and llama.cpp, each in its own process."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import generators, harness, jobs, targets, zoo
from benchmarks.engines import Array, OnnxRuntime
from benchmarks.harness import console, megabytes
from benchmarks.onnx_files import file_bytes
from benchmarks.quantize import kl_divergence
from benchmarks.worker import Worker
from benchmarks.zoo import prose
from benchmarks.zoo.llama_cpp import write_q4_0
from benchmarks.zoo.text import SMOLLM_REPO

PASTS = 16, 1024, 2048
PROMPT = 1024
GENAI = "onnxruntime-genai, int4"
_STEPS = 32
_JUDGED = 128  # Tokens. Half are a prompt, and the logits after each of the rest are compared.


@dataclass
class Row:
    """Speeds are tokens a second, in the best round."""

    engine: str
    file_bytes: int
    prompt: float = 0.0
    decode: dict[int, float] = field(default_factory=lambda: dict.fromkeys(PASTS, 0.0))
    divergence: float = 0.0
    process_bytes: int = 0
    outside_kernels: float | None = None


def compile_decoder(source: Path, output: Path, quantize: str | None) -> None:
    import pliant

    pliant.compile(source, state="auto", last=["logits"], quantize=quantize).save(output)


def exact_logits(model: Path, text: Sequence[int]) -> Array:
    engine = OnnxRuntime(model, 1)
    feed = {
        "input_ids": np.array([text]),
        "attention_mask": np.ones((1, len(text)), np.int64),
        "position_ids": np.arange(len(text))[None],
    }
    for port in engine.session.get_inputs()[len(feed) :]:
        feed[port.name] = np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
    logits: Array = engine.run(feed)[0][0]
    return logits


def engines(args: argparse.Namespace) -> dict[str, tuple[Callable[[int], object], int]]:
    """How to make each with so many threads, and the size of its file."""
    plain, exported = (zoo.get(name, args.zoo).path for name in ("smollm", "smollm-genai"))
    found: dict[str, tuple[Callable[[int], object], int]] = {}
    ours = {"smollm-genai": (exported, None), "smollm as int4": (plain, "int4")}
    gguf = plain.with_name("q4_0.gguf")
    with Worker() as worker:
        for name, (source, quantize) in ours.items():
            path = args.out / f"{source.parent.name}.state.plx"
            if not (args.reuse and path.exists()):
                worker.run(compile_decoder, source, path, quantize)
            found[f"pliant, {name}"] = partial(generators.Pliant, path), path.stat().st_size
        if not gguf.exists():
            worker.run(write_q4_0, SMOLLM_REPO, gguf)
    found[GENAI] = partial(generators.OnnxRuntimeGenAI, exported.parent), file_bytes(exported)
    for name, flash in ("llama.cpp, Q4_0", False), ("llama.cpp, flash", True):
        found[name] = partial(generators.LlamaCpp, gguf, flash=flash), gguf.stat().st_size
    return found


def measure(
    makers: dict[str, tuple[Callable[[int], object], int]],
    threads: int,
    rounds: int,
    text: Sequence[int],
    exact: Array,
) -> list[Row]:
    rows = [Row(name, size) for name, (_, size) in makers.items()]
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in rows]
        for (make, _), worker in zip(makers.values(), workers):
            worker.hold(make, threads)
        for past in PASTS:
            # A short run is the noisiest, and costs the least to repeat.
            for _ in range(rounds * (4 if past < PROMPT else 1)):
                for row, worker in zip(rows, workers):
                    first, step = worker.call(generators.timed, text[:past], _STEPS)
                    row.decode[past] = max(row.decode[past], 1 / step)
                    row.prompt = max(row.prompt, past / first if past == PROMPT else 0)
        half = _JUDGED // 2
        for row, worker in zip(rows, workers):
            row.process_bytes = worker.run(jobs.peak_memory)
            logits = worker.call(generators.forced, text[:half], text[half:_JUDGED])
            row.divergence = float(kl_divergence(exact[half - 1 :], logits).mean())
            if row.engine.startswith("pliant"):
                job = generators.Pliant.share_outside_kernels
                row.outside_kernels = max(worker.call(job, text[:past]) for past in PASTS[:2])
    return rows


def show(rows: Sequence[Row], threads: int) -> None:
    headers = ["engine", "prompt", *(f"past {past}" for past in PASTS), "KL", "file", "process"]
    cells = [
        [
            row.engine,
            *(f"{speed:.0f}" for speed in (row.prompt, *row.decode.values())),
            f"{row.divergence:.3f}",
            *map(megabytes, (row.file_bytes, row.process_bytes)),
        ]
        for row in rows
    ]
    harness.show(
        f"Tokens a second on {threads} thread{'s' * (threads > 1)}, and MB", headers, cells
    )


def checks(rows: Sequence[Row]) -> list[targets.Check]:
    rivals, found = [row for row in rows if row.outside_kernels is None], []
    genai = next(row for row in rows if row.engine == GENAI)
    for row in rows:
        if row.outside_kernels is None:
            continue
        ratio = row.prompt / max(rival.prompt for rival in rivals)
        found.append(targets.at_least(f"{row.engine}, prompt", ratio, targets.PROMPT_RATIO))
        for past, speed in row.decode.items():
            ratio = speed / max(rival.decode[past] for rival in rivals)
            found.append(
                targets.at_least(f"{row.engine}, past {past}", ratio, targets.DECODE_RATIO)
            )
        size = row.process_bytes / genai.process_bytes
        found.append(targets.at_most(f"{row.engine}, process over onnxruntime-genai's", size, 1))
        what = f"{row.engine}, share outside kernels"
        found.append(targets.at_most(what, row.outside_kernels, targets.OUTSIDE_KERNELS))
    return found


def main() -> int:
    parser = harness.parser(__doc__, default=())
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    args = parser.parse_args()
    makers = engines(args)
    words = prose.load_tokenizer(SMOLLM_REPO).encode(prose.text(0)).ids
    text = np.resize(words, max(PASTS)).tolist()
    with Worker() as worker:
        exact = worker.run(exact_logits, zoo.get("smollm", args.zoo).path, text[:_JUDGED])
    rows = measure(makers, args.threads, args.rounds, text, exact)
    show(rows, args.threads)
    verdicts = checks(rows)
    console.print()
    results = {"targets": list(map(asdict, verdicts)), "engines": list(map(asdict, rows))}
    harness.save(args, "generation", {"threads": args.threads, **results})
    return not all(verdict.met for verdict in verdicts)


if __name__ == "__main__":
    from benchmarks import generation  # Workers find jobs by their module's name.

    sys.exit(generation.main())
