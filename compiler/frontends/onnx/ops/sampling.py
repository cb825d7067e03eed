"""GridSample, and the grids for it."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import look_up, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import sampling
from pliant.compiler.library.checks import check_rank, check_shape
from pliant.compiler.library.windows import spatial_shape
from pliant.kernels.base.dtypes import STRING

_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_PADDING_MODES: tuple[sampling.Outside, ...] = ("zeros", "border", "reflection")


@op("GridSample")
def grid_sample(
    g: Graph,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    radius = look_up(g, "mode", mode, _RADII)
    if x.dtype == STRING and mode != "nearest":
        raise g.error(f"strings cannot be interpolated, so mode must be 'nearest', not {mode!r}")
    outside = one_of(g, "padding_mode", padding_mode, *_PADDING_MODES)
    rank = len(spatial_shape(g, x))
    places = (x.shape[0], *check_rank(g, "grid", grid, x.rank)[1:-1])
    grid = check_shape(g, "grid", grid, (*places, rank))
    return sampling.grid_sample(g, x, grid, radius, outside, bool(align_corners))


@op("AffineGrid")
def affine_grid(g: Graph, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    image = [*map(g.dim, g.integers(size))]
    if len(image) not in (4, 5):
        raise g.error(f"size has {len(image)} elements, but must have 4 or 5")
    lengths, rank = image[2:], len(image) - 2
    batch = g.same(check_rank(g, "theta", theta, 3)[0], image[0], "theta has {0} matrices, not {1}")
    theta = check_shape(g, "theta", theta, (batch, rank, rank + 1))
    return sampling.affine_grid(g, theta, lengths, bool(align_corners))
