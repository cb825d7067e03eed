"""ONNX Runtime's mixture of experts, and the routing and activations that QMoE shares."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import activations, experts
from pliant.compiler.library.checks import check_rank, check_shape
from pliant.compiler.library.experts import Projection
from pliant.compiler.library.reductions import reduce_over
from pliant.compiler.library.softmax import softmax
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, maximum, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

_POINTWISE: dict[str, Callable[[Expr], Expr]] = {
    "relu": activations.relu,
    "gelu": activations.tanh_gelu,
    "silu": activations.swish,
    "identity": lambda x: x,
}
_LEAST_SHARE = 1e-8


class Activation(NamedTuple):
    """SwiGLU takes two neighbouring columns, a gate and a linear term, and gives one."""

    kind: str
    alpha: float
    beta: float
    limit: float

    @property
    def operands(self) -> int:
        return 2 if self.kind == "swiglu" else 1

    def check(self, g: Graph, fusion: int, limit_after_activation: int) -> None:
        if self.kind in ("relu2", "geglu"):
            raise g.unsupported(f"activation_type {self.kind!r} is not supported")
        one_of(g, "activation_type", self.kind, *_POINTWISE, "swiglu")
        if limit_after_activation:
            raise g.unsupported("swiglu_limit_after_activation is not supported")
        if self.kind == "swiglu" and fusion != 1:
            raise g.unsupported(f"swiglu_fusion is {fusion}, and only 1 is supported")
        if self.kind == "swiglu" and not self.limit >= 0:
            raise g.error(f"swiglu_limit is {self.limit}, but must not be negative")

    def apply(self, g: Graph, x: Value) -> Value:
        if self.kind != "swiglu":
            return elementwise(g, _POINTWISE[self.kind], x)

        def element(r: Size, n: Size) -> Expr:
            gate = minimum(x[r, 2 * n], self.limit)
            linear = maximum(minimum(x[r, 2 * n + 1], self.limit), -self.limit)
            return activations.swish(gate, self.alpha) * (linear + self.beta)

        return g.compute((x.shape[0], x.shape[1] // 2), element)


class Routing(NamedTuple):
    """How tokens choose `k` experts, and the share that each choice gets.

    ONNX Runtime has two implementations for a CPU. The one that `is_cuda_like` serves the formats
    that it has in common with CUDA. It breaks ties the other way and takes given weights as they
    are, while the other drops a share that is tiny, negative or NaN.
    """

    k: int
    normalizes: bool
    is_cuda_like: bool = False

    def route(self, g: Graph, logits: Value, weights: Value | None) -> tuple[Value, Value]:
        """The chosen experts and their shares. Without `weights`, those come from a softmax."""
        k, count = self.k, logits.shape[1]
        g.require(k >= 1, "k must be at least 1, but is {0}", k)
        g.require(sizes.non_negative(count - k), "k is {0}, but there are {1} experts", k, count)
        chosen = experts.choose(g, logits, k, later_wins_ties=not self.is_cuda_like)

        def of_chosen(table: Value) -> Value:
            return g.compute(chosen.shape, lambda t, i: table[t, chosen[t, i].as_index()])

        if weights is not None:
            weights = check_shape(g, "router_weights", weights, logits.shape)
            shares = of_chosen(tensors.widen(g, weights))
            if self.normalizes and not self.is_cuda_like:
                totals = reduce_over(g, Op.ADD, shares, [1])
                shares = elementwise(g, lambda a, b: select(b.eq(0), 0, a / b), shares, totals)
        elif self.normalizes:
            shares = softmax(g, of_chosen(logits), [1])
        else:
            shares = of_chosen(softmax(g, logits, [1]))
        if not self.is_cuda_like:
            shares = elementwise(g, lambda share: select(share > _LEAST_SHARE, share, 0), shares)
        return chosen, shares


def refuse_inputs(g: Graph, **inputs: Value | None) -> None:
    for name, given in inputs.items():
        if given is not None:
            raise g.unsupported(f"the input {name} is not supported")


def checked_bias(g: Graph, layer: str, bias: Value | None, shape: Shape) -> Value | None:
    if bias is None:
        return None
    return tensors.widen(g, check_shape(g, f"{layer}_experts_bias", bias, shape[:2]))


def run_experts(
    g: Graph,
    x: Value,
    logits: Value,
    weights: Value | None,
    count: Size,
    routing: Routing,
    layers: tuple[Projection, Activation, Projection],
) -> Value:
    """The result has the shape of `x`, and its widened type."""
    up, activation, down = layers
    *outer, _ = check_rank(g, "input", x, 2, 3)
    tokens, width = sizes.product(outer), down.columns
    x = check_shape(g, "input", x, (*outer, width))
    rows = tensors.widen(g, tensors.reshape(g, x, (tokens, width)))
    logits = tensors.widen(g, check_shape(g, "router_probs", logits, (tokens, count)))
    chosen, shares = routing.route(g, logits, weights)
    shares = tensors.cast(g, shares, rows.dtype)

    def network(part: Value, expert: Size) -> Value:
        return down.apply(g, activation.apply(g, up.apply(g, part, expert)), expert)

    return tensors.reshape(g, experts.mix(g, rows, chosen, shares, count, network), x.shape)


def _float_layer(g: Graph, layer: str, weights: Value, bias: Value | None, to: Shape) -> Projection:
    """Older files swap the last two dims of the weights, but order their elements the same."""
    name, (count, columns, depth) = f"{layer}_experts_weights", to
    is_swapped = check_rank(g, name, weights, 3) == (count, depth, columns)
    fitted = tensors.reshape(g, weights, to) if is_swapped else check_shape(g, name, weights, to)
    wide = tensors.widen(g, fitted)
    return Projection(lambda *i: wide[i], columns, checked_bias(g, layer, bias, to))


@microsoft_op("MoE")
def mixture_of_experts(
    g: Graph,
    x: Value,
    logits: Value,
    fc1_weights: Value,
    fc1_bias: Value | None,
    fc2_weights: Value,
    fc2_bias: Value | None = None,
    fc3_weights: Value | None = None,
    fc3_bias: Value | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Value:
    """ONNX Runtime ignores `use_sparse_mixer` on a CPU."""
    refuse_inputs(g, fc3_experts_weights=fc3_weights, fc3_experts_bias=fc3_bias)
    one_of(g, "use_sparse_mixer", use_sparse_mixer, 0, 1)
    normalizes = bool(one_of(g, "normalize_routing_weights", normalize_routing_weights, 0, 1))
    activation = Activation(activation_type, activation_alpha, activation_beta, swiglu_limit)
    activation.check(g, swiglu_fusion, swiglu_limit_after_activation)
    count, width, inner = check_rank(g, "fc2_experts_weights", fc2_weights, 3)
    if check_rank(g, "input", x, 2, 3)[-1] == inner:
        width, inner = inner, width
    up = _float_layer(g, "fc1", fc1_weights, fc1_bias, (count, activation.operands * inner, width))
    down = _float_layer(g, "fc2", fc2_weights, fc2_bias, (count, width, inner))
    y = run_experts(g, x, logits, None, count, Routing(k, normalizes), (up, activation, down))
    return tensors.cast(g, y, x.dtype)
