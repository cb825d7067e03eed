import numpy as np

from tests import oracle

RANDOM = np.random.default_rng(0)
TARGET = "cpu:x86-64-v2"


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def network(width=48, x="x"):
    """Two kernels: matmul_relu and abs."""
    text = f"""g (float[n, 32] {x}, float[n, 10] z) => (float[n, {width}] y, float[n, 10] p) {{
        {x}_product = MatMul({x}, w)
        y = Relu({x}_product)
        p = Abs(z)
    }}"""
    return oracle.parse(text, w=normal(32, width))


def feed(rows):
    return {"x": normal(rows, 32), "z": normal(rows, 10)}


def kernels(exe):
    return {f.name: f for f in exe.packed_functions if f.kind == "kernel"}


def origins(exe):
    return {name: f.schedule.partition(":")[0] for name, f in kernels(exe).items()}
