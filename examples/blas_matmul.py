"""Hand every MatMul to a BLAS: the one behind numpy. The other ops stay compiled.

python examples/blas_matmul.py
"""

import itertools

import numpy as np

import pliant
from pliant import ir

rng = np.random.default_rng(0)


def perceptron(*widths: int) -> ir.Builder:
    b = ir.Builder()
    x = b.input("x", "float32", ["batch", widths[0]])
    for shape in itertools.pairwise(widths):
        weights = rng.normal(scale=shape[0] ** -0.5, size=shape).astype(np.float32)
        x = b.op("Relu", b.op("MatMul", x, weights))
    b.output("y", x)
    return b


def main() -> None:
    model = perceptron(256, 1024, 10)
    # A standard op needs no shape rule.
    exe = pliant.compile(model, externals=[pliant.External("blas", op_type="MatMul", pure=True)])
    for row in exe.packed_functions:
        print(row.index, row.kind, row.name, *row.nodes)

    # It is called as blas(a, b, out), which is np.matmul's own signature.
    with_blas = pliant.VirtualMachine(exe, externals={"blas": np.matmul})
    compiled = pliant.VirtualMachine(pliant.compile(model))
    for batch in 1, 50:
        feed = {"x": rng.normal(size=(batch, 256)).astype(np.float32)}
        error = np.abs(with_blas.run(feed)["y"] - compiled.run(feed)["y"]).max()
        print(f"batch {batch:2}: differs from Pliant's own kernels by {error:.1e}")
        assert error < 1e-4


if __name__ == "__main__":
    main()
