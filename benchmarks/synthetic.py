"""Made-up models, for what the zoo cannot show."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.zoo.graph import Graph, from_graph, tensor

WIDTH = 32


def one_op(path: Path) -> Path:
    g = Graph("one_op")
    g.op("Relu", "x", out="y")
    from_graph(path, g.finish([tensor("x", "n")], [tensor("y", "n")]))
    return path


def deep(path: Path, nodes: int) -> Path:
    """Residual blocks of ten nodes, with weights of their own and a Shape -> Reshape chain each."""
    rng = np.random.default_rng(0)
    g, x = Graph("deep"), "x"
    blocks = nodes // 10
    for block in range(blocks):
        y = g.op("MatMul", x, g.const(rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH))))
        y = g.op("Add", y, g.const(rng.normal(size=WIDTH)))
        y = g.op("Mul", y, g.op(str(rng.choice(["Sigmoid", "Tanh", "Erf"])), y))
        heads = g.op("Softmax", g.op("Reshape", y, g.ints(0, 4, WIDTH // 4)))
        y = g.op("Add", x, g.op("Reshape", heads, g.op("Shape", x)))
        scale = g.const(rng.uniform(0.5, 1.5, WIDTH))
        x = g.op("LayerNormalization", y, scale, out="y" if block == blocks - 1 else "")
    from_graph(path, g.finish([tensor("x", "batch", WIDTH)], [tensor("y", "batch", WIDTH)]))
    return path


def concatenated_heads(path: Path, axis: int) -> Path:
    """Five MatMul -> Relu -> Reshape heads that meet in one Concat."""
    rng = np.random.default_rng(0)
    g = Graph("heads")
    heads = []
    for _ in range(5):
        y = g.op("Relu", g.op("MatMul", "x", g.const(rng.normal(size=(WIDTH, WIDTH)))))
        heads.append(g.op("Reshape", y, g.ints(0, 4, WIDTH // 4)))
    g.op("Concat", *heads, axis=axis, out="y")
    from_graph(path, g.finish([tensor("x", "batch", WIDTH)], [tensor("y", "a", "b", WIDTH // 4)]))
    return path
