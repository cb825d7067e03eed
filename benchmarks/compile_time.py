"""Compile time and the compiler's peak memory, for the zoo and for ever longer graphs.

Each compile is a fresh process, and its time covers importing Pliant and saving the file.
"""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import harness, jobs, onnx_files, synthetic
from benchmarks.harness import megabytes
from benchmarks.worker import Worker


@dataclass(frozen=True)
class Compile:
    model: str
    nodes: int
    kernels: int
    seconds: float
    weight_bytes: int
    peak_bytes: int

    @property
    def allowed_bytes(self) -> int:
        return 3 * self.weight_bytes + 500_000_000


def measure(name: str, source: Path, out: Path) -> Compile:
    with Worker() as worker:
        seconds, kernels = worker.run(jobs.compile_model, source, out / f"{name}.plx")
        peak = worker.run(jobs.peak_memory)
    nodes = sum(len(graph.node) for graph in onnx_files.graphs(source))
    weights = onnx_files.weight_bytes(source)
    return Compile(name, nodes, kernels, seconds, weights, peak)


def main() -> int:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--nodes",
        type=int,
        nargs="*",
        default=[1_000, 10_000, 100_000],
        help="the sizes of the made-up graphs, if any (default: %(default)s)",
    )
    args = parser.parse_args()
    sources = {model.name: model.path for model in harness.models(args)}
    for nodes in args.nodes:
        sources[f"deep-{nodes}"] = synthetic.deep(args.out / f"deep-{nodes}.onnx", nodes)
    attempts = harness.Attempts()
    results = []
    for name, source in sources.items():
        with attempts.at(name):
            results.append(measure(name, source, args.out))
    headers = ["model", "nodes", "kernels", "seconds", "ms/node", "weights", "peak", "allowed"]
    rows = [
        [
            *(r.model, f"{r.nodes:,}", f"{r.kernels:,}"),
            *(f"{r.seconds:.1f}", f"{1e3 * r.seconds / r.nodes:.2f}"),
            *map(megabytes, (r.weight_bytes, r.peak_bytes, r.allowed_bytes)),
        ]
        for r in results
    ]
    harness.show("Compiling, with sizes in MB (allowed: 3 x weights + 500)", headers, rows)
    return attempts.save(args, "compile-time", {"models": [asdict(r) for r in results]})


if __name__ == "__main__":
    sys.exit(main())
