"""An LSTM, spelled two ways."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from onnx import TensorProto

from benchmarks.engines import Array, Feed
from benchmarks.zoo.graph import Graph, from_graph, tensor
from benchmarks.zoo.sources import Built


def lstm(path: Path, *, loop: bool) -> Built:
    """A 300 -> 512 LSTM, as a Loop or as the LSTM operator; both compute the same function."""
    features, hidden = 300, 512
    rng = np.random.default_rng(0)
    w, r, b = (  # The gates are in ONNX's order: input, output, forget, cell.
        rng.uniform(-1, 1, (4 * hidden, *shape)) / np.sqrt(hidden)
        for shape in ([features], [hidden], [])
    )
    g = Graph("lstm")
    if loop:
        body = Graph("step")
        x_t = body.op("Gather", "x", "t", axis=0)
        from_x = body.op("Gemm", x_t, g.const(w), g.const(b), transB=1)
        gates = body.op("Add", from_x, body.op("Gemm", "h_in", g.const(r), transB=1))
        body.multi("Split", [gates], ["i", "o", "f", "g"], axis=1)
        kept = body.op("Mul", body.op("Sigmoid", "f"), "c_in")
        added = body.op("Mul", body.op("Sigmoid", "i"), body.op("Tanh", "g"))
        body.op("Add", kept, added, out="c_out")
        body.op("Mul", body.op("Sigmoid", "o"), body.op("Tanh", "c_out"), out="h_out")
        body.op("Identity", "h_out", out="y_t")
        body.op("Identity", "go_in", out="go_out")
        step = body.finish(
            [tensor("t", dtype=TensorProto.INT64), tensor("go_in", dtype=TensorProto.BOOL)]
            + [tensor(name, 1, hidden) for name in ("h_in", "c_in")],
            [tensor("go_out", dtype=TensorProto.BOOL)]
            + [tensor(name, 1, hidden) for name in ("h_out", "c_out", "y_t")],
        )
        steps = g.op("Gather", g.op("Shape", "x"), g.const(0, np.int64))
        zeros = g.const(np.zeros((1, hidden)))
        g.multi("Loop", [steps, g.const(True, np.bool_), zeros, zeros], ["h", "c", "y"], body=step)
    else:
        weights = [g.const(v[None]) for v in (w, r, np.concatenate([b, np.zeros_like(b)]))]
        g.multi("LSTM", ["x", *weights], ["y_dir", "h_dir", "c_dir"], hidden_size=hidden)
        for name, direction_axis in ("y", 1), ("h", 0), ("c", 0):
            g.op("Squeeze", f"{name}_dir", g.ints(direction_axis), out=name)
    outputs = [tensor("y", "seq", 1, hidden), tensor("h", 1, hidden), tensor("c", 1, hidden)]
    from_graph(path, g.finish([tensor("x", "seq", 1, features)], outputs))

    def reference(feed: Feed) -> list[Array]:
        h = c = np.zeros((1, hidden))
        ys = []
        for x in feed["x"]:
            z = x @ w.T + h @ r.T + b
            i, o, f = np.split(1 / (1 + np.exp(-z[:, : 3 * hidden])), 3, axis=1)
            c = f * c + i * np.tanh(z[:, 3 * hidden :])
            h = o * np.tanh(c)
            ys.append(h)
        return [np.stack(ys), h, c]

    cases = {
        f"seq{n}": {"x": rng.standard_normal((n, 1, features), np.float32)}
        for n in (1, 16, 53, 256)
    }
    return Built(cases, reference)
