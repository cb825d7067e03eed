"""Names a kernel after what it does."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pliant.compiler.ir.graph import Origin

_ONLY_MOVES = re.compile(
    "reshape|transpose|(un)?squeeze|flatten|identity|slice|split|expand|concat"
)
# How exporters spell functions that ONNX once had no op for.
_IDIOMS = {
    "attention": r"(mul_)*matmul_(\w+_)?softmax_(isnan_where_)?matmul",
    "layer_norm": r"reducemean_sub_(pow|mul)_reducemean_add_sqrt_div(_mul_add)?|layernormalization",
    "rms_norm": r"pow_reducemean_add_sqrt_(reciprocal_mul|div)(_mul)?|rmsnormalization",
    "gelu": r"div_erf_add_mul_mul|mul_pow_mul_add_mul_tanh_add_mul",
    "silu": r"sigmoid_mul$",
}
_MAX_WORDS = 6


def kernel_name(origins: Sequence[Origin]) -> str:
    words = [re.sub("[^a-z0-9]", "", origin.op_type.lower()) or "op" for origin in origins]
    name = "_".join(
        [word for word in words if not _ONLY_MOVES.fullmatch(word)] or dict.fromkeys(words)
    )
    for idiom, pattern in _IDIOMS.items():
        name = re.sub(f"(?<![a-z])(?:{pattern})(?![a-z])", idiom, name)
    words = name.split("_")
    if len(words) > _MAX_WORDS:
        words = list(dict.fromkeys(words))[:_MAX_WORDS]
    return "_".join(words) or "copy"
