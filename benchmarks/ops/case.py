"""How a case is written: `add("Relu", 100, lambda g: g.Relu(g.x("n", 768)))`."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from benchmarks.engines import Array, Feed
from benchmarks.zoo.graph import Graph, tensor

Dim = int | str
Draw = Callable[[np.random.Generator, tuple[int, ...], int], Array]  # The last is the size n.
_DOMAINS = {"ms": "com.microsoft", "ml": "ai.onnx.ml"}


class Sketch(Graph):
    """Any capitalised attribute is an op, and `ms_` or `ml_` before it names another domain.

    An operand that is not a name becomes a constant. The dim "n" is the size that is swept, and one
    such as "h56" is dynamic too, but always has the size in its name.
    """

    def __init__(self, name: str = "g") -> None:
        super().__init__(name)
        self.inputs: list[onnx.ValueInfoProto] = []
        self.draws: dict[str, tuple[Sequence[Dim], Draw]] = {}
        self.rng = np.random.default_rng(0)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        prefix, _, op_type = name.rpartition("_")
        return partial(self._node, _DOMAINS.get(prefix, ""), op_type)

    def _node(
        self, domain: str, op_type: str, *operands: Any, outputs: int = 1, **more: Any
    ) -> Any:
        given = [
            x or "" if x is None or isinstance(x, str) else self.const(x, _type_of(x))
            for x in operands
        ]
        names = [f"{self.name}_{len(self.nodes)}_{number}" for number in range(outputs)]
        self.multi(op_type, given, names, domain=domain, **more)
        return names[0] if outputs == 1 else names

    def fed(self, shape: Sequence[Dim], dtype: Any, draw: Draw) -> str:
        name = f"{self.name}_x{len(self.inputs)}"
        self.inputs.append(
            tensor(name, *shape, dtype=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        )
        self.draws[name] = shape, lambda rng, dims, n: np.asarray(draw(rng, dims, n)).astype(dtype)
        return name

    def x(self, *shape: Dim, dtype: Any = np.float32, low: float = -3, high: float = 3) -> str:
        """An input of numbers that are spread evenly."""
        return self.fed(shape, dtype, lambda rng, dims, _: rng.uniform(low, high, dims))

    def indices(self, limit: Dim, *shape: Dim, dtype: Any = np.int64) -> str:
        return self.fed(shape, dtype, lambda rng, dims, n: rng.integers(_size(limit, n), size=dims))

    def mask(self, *shape: Dim) -> str:
        return self.indices(2, *shape, dtype=bool)

    def levels(self, *shape: Dim) -> tuple[str, Any, Any]:
        """Quantised activations, with their scale and zero point."""
        return self.indices(256, *shape, dtype=np.uint8), *GRID

    def texts(self, *shape: Dim, words: int = 1) -> str:
        def draw(rng: np.random.Generator, dims: tuple[int, ...], _: int) -> Array:
            rows = rng.choice(WORDS, (*dims, words)).reshape(-1, words)
            return np.array([" ".join(row) for row in rows], object).reshape(dims)

        return self.fed(shape, object, draw)

    def w(self, *shape: int, dtype: Any = np.float32) -> Array:
        """Weights. Integers keep to 7 bits, whose products no engine saturates."""
        if np.dtype(dtype).kind in "iu":
            lowest = 0 if dtype == np.uint8 else -63
            return self.rng.integers(lowest, lowest + 127, shape).astype(dtype)
        return self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(dtype)

    def positive(self, *shape: int) -> Array:
        return self.rng.uniform(0.01, 0.02, shape).astype(np.float32)

    def between_convs(self, op: Callable[[str], str], channels: int = 64, side: int = 56) -> str:
        """`op` on an image in the layout that each engine chooses for its convolutions."""
        x = self.Conv(self.x("n", 16, f"h{side}", f"w{side}"), self.w(channels, 16, 1, 1))
        result: str = self.Conv(op(x), self.w(16, channels, 1, 1))
        return result

    def body(self, *inputs: onnx.ValueInfoProto) -> Sketch:
        inner = Sketch(f"{self.name}_body{len(self.nodes)}_{self.rng.integers(1 << 30)}")
        inner.inputs += inputs
        return inner

    def giving(self, *outputs: str) -> onnx.GraphProto:
        return self.finish(self.inputs, [onnx.ValueInfoProto(name=name) for name in outputs])


GRID = np.float32(0.05), np.uint8(128)
WORDS = [f"{string.ascii_lowercase[number % 26]}word{number}" for number in range(1000)]


def _type_of(operand: Any) -> Any:
    kind = np.asarray(operand).dtype
    return np.float32 if kind == np.float64 and not hasattr(operand, "dtype") else kind


def _size(dim: Dim, n: int) -> int:
    return (
        dim if isinstance(dim, int) else n if dim == "n" else int(dim.lstrip(string.ascii_letters))
    )


@dataclass(frozen=True)
class Case:
    """`tolerance` is for the largest error, relative to the largest result."""

    name: str
    size: int
    build: Callable[[Sketch], Any]
    opset: int = 24
    tolerance: float = 1e-3
    has_rival: bool = True  # Whether ONNX Runtime has the op.

    def made(self) -> tuple[onnx.ModelProto, Callable[[int], Feed]]:
        """The model, and a function that gives its inputs at any size."""
        g = Sketch()
        results = self.build(g)
        graph = g.giving(*([results] if isinstance(results, str) else results))
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 5 if self.opset > 17 else 3}
        used = sorted({"", *(node.domain for node in g.nodes)})
        opsets = [helper.make_opsetid(domain, versions[domain]) for domain in used]

        def feed(n: int) -> Feed:
            return {
                name: draw(g.rng, tuple(_size(dim, n) for dim in shape), n)
                for name, (shape, draw) in g.draws.items()
            }

        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


CASES: dict[str, Case] = {}


def add(name: str, size: int, build: Callable[[Sketch], Any], **options: Any) -> None:
    assert name not in CASES, name
    CASES[name] = Case(name, size, build, **options)


def each(op_types: str, size: int, build: Callable[[Any, Sketch], Any], **options: Any) -> None:
    """A case for each op in a list such as "Add Sub: by a row". `build` takes the op first."""
    names, colon, note = op_types.partition(":")
    for op_type in names.split():

        def built(g: Sketch, op_type: str = op_type) -> Any:
            return build(getattr(g, op_type), g)

        add(f"{op_type}{colon}{note}", size, built, **options)
