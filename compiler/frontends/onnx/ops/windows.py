"""Reads the attributes that describe the sliding window of a convolution or a pool."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Ints, int_list, one_of
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_rank, check_shape
from pliant.compiler.library.windows import SamePadding, Window, sliding_window, spatial_shape
from pliant.kernels.ir.sizes import Shape, Size

_SAME_PADDINGS = {"SAME_UPPER": SamePadding.EXTRA_AFTER, "SAME_LOWER": SamePadding.EXTRA_BEFORE}
_EXPLICIT = ("", "NOTSET")


def same_padding(g: Graph, auto_pad: str) -> SamePadding | None:
    """None for the values of `auto_pad` that leave the padding to `pads`."""
    one_of(g, "auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", *_SAME_PADDINGS)
    return _SAME_PADDINGS.get(auto_pad)


def pad_pairs(g: Graph, pads: Ints, rank: int) -> list[tuple[int, int]]:
    """The padding before and after each axis. ONNX lists all the former, then all the latter."""
    amounts = int_list(g, "pads", pads, 2 * rank, 0)
    return list(zip(amounts[:rank], amounts[rank:]))


def check_one_padding(g: Graph, pads: Ints, auto_pad: str) -> None:
    """For convolutions. ONNX Runtime refuses one that has both, so nothing says which is meant."""
    if auto_pad not in _EXPLICIT and pads and any(pads):
        raise g.error(f"pads is {list(pads)}, but auto_pad is {auto_pad}: give only one of them")


def kernel_of(g: Graph, x: Value, w: Value, kernel_shape: Ints) -> Shape:
    """The spatial shape of the weights, which must agree with `kernel_shape` if that is given."""
    check_rank(g, "W", w, len(spatial_shape(g, x)) + 2)
    if kernel_shape:
        return check_shape(g, "W", w, (*w.shape[:2], *kernel_shape)).shape[2:]
    return w.shape[2:]


def window_over(
    g: Graph,
    lengths: Sequence[Size],
    kernel: Sequence[Size],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """As in ONNX Runtime's pools, `auto_pad` overrides `pads`."""
    rank = len(lengths)
    if len(kernel) != rank:
        raise g.error(f"the kernel has {len(kernel)} spatial axes, but the input has {rank}")
    same = same_padding(g, auto_pad)
    strides = int_list(g, "strides", strides, rank, 1)
    dilations = int_list(g, "dilations", dilations, rank, 1)
    pairs = pad_pairs(g, pads if auto_pad in _EXPLICIT else None, rank)
    return sliding_window(g, lengths, kernel, strides, dilations, same or pairs, bool(ceil_mode))
