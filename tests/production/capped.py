"""Small models that ask for a great deal. Prints what becomes of each, under a memory cap."""

import json
import resource
from pathlib import Path

import numpy as np

import pliant
from tests.oracle import parse

ROOM_BYTES = 1 << 30
CPU_SECONDS = 60
X = {"x": np.ones(1, np.float32)}


def nested_functions(depth):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = [f"local.F{level + 1}(x)" for level in range(depth)] + ["Neg(x)"]
    return parse(
        '<ir_version: 10, opset_import: ["": 21, "local": 1]> g (float[1] x) => (y) '
        "{ y = local.F0(x) }"
        + "".join(f"{header} F{at} (x) => (y) {{ y = {body} }}" for at, body in enumerate(bodies))
    )


def doubling(times):
    steps = " ".join(f"c{at + 1} = Concat<axis=0>(c{at}, c{at})" for at in range(times))
    return parse(f"g (float[1] x) => (y) {{ {steps} y = Add(c{times}, x) }}", c0=np.float32([1, 2]))


def endless_recursion():
    builder = pliant.ir.Builder()

    @builder.function([(np.float32, [1])], [(np.float32, [1])])
    def deeper(x):
        return builder.op("Neg", deeper(x))

    builder.output("y", deeper(builder.input("x", np.float32, [1])))
    return builder


def adding(body, **constants):
    return parse(f"g (float[1] x) => (y) {{ {body}  [last] y = Add(big, x) }}", **constants)


MODELS = {
    "nesting": lambda: nested_functions(200),
    "nesting within the limit": lambda: nested_functions(40),
    "rank": lambda: adding("big = ConstantOfShape(dims)", dims=[1] * 1000),
    "call depth": endless_recursion,
    "fill": lambda: adding("big = ConstantOfShape(dims)", dims=[10**6, 10**6]),
    "fill beyond the cap": lambda: adding("big = ConstantOfShape(dims)", dims=[5 * 10**8]),
    "tile": lambda: adding("big = Tile(t, times)", t=np.float32([1, 2]), times=[10**12]),
    "range": lambda: adding("big = Range(a, b, a)", a=np.float32(1), b=np.float32(1e12)),
    "weights": lambda: parse(
        "g (float[1] x) => (y) { w = Expand(one, dims)  [last] y = MatMul(x, w) }",
        one=np.float32([1]),
        dims=[1, 10**12],
    ),
    "doubling": lambda: doubling(40),
}


def outcome(model):
    try:
        return f"gives {pliant.VirtualMachine(pliant.compile(model), threads=1).run(X)['y']}"
    except pliant.Error as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    import pliant.ir

    outcome(nested_functions(0))  # Maps the libraries, which the cap is not about.
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + ROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for name, make in MODELS.items():
        print(json.dumps([name, outcome(make())]), flush=True)
