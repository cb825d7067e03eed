"""How a GEMM is cut into register tiles, and into blocks for the caches."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.sizes import Size

MAX_TILE_ROWS = 8  # Each row needs a pointer in a register of its own.
MAX_BLOCK_PANELS = 64  # In a chain of stages, this stands for all of them.
_BLOCK_COLUMNS = 64
_CHAIN_ROWS = 24  # A multiple of every usual tile height, whose scores still fit in the cache.
# For CPUs with 32 and 16 registers: the relative cost of a column, by the tile's width in vectors.
_COSTS = {32: {4: 1.0, 3: 1.02, 2: 1.05, 1: 1.15}, 16: {2: 1.0, 3: 1.05, 1: 1.3}}


@dataclass(frozen=True)
class TileSizes:
    """A tile of `rows` by `vectors` registers, which sums at most `depth` terms at a time.

    A panel is a strip of the right operand, as wide as one tile. One task of a parallel loop covers
    at most `block_rows` rows and `block_panels` panels.
    """

    rows: int
    vectors: int
    depth: int
    block_rows: int
    block_panels: int


def default_tile_sizes(columns: Size, cpu: Cpu) -> TileSizes:
    costs = _COSTS[cpu.registers]

    def cost(vectors: int) -> float:
        width = vectors * cpu.lanes
        return -(-estimate(columns) // width) * width * costs[vectors]

    vectors = min(costs, key=cost)
    rows = min(MAX_TILE_ROWS if vectors < 4 else 6, (cpu.registers - 1 - vectors) // vectors)
    panels = max(1, _BLOCK_COLUMNS // (vectors * cpu.lanes)) if vectors > 1 else 1
    # A block of weights and the next one fit in the second-level cache, beside this many rows.
    depth, block_rows = (512, 192) if cpu.lanes == 16 else (1024, 96)
    return TileSizes(rows, vectors, depth, block_rows, panels)


def default_chain_sizes(columns: Size, cpu: Cpu) -> TileSizes:
    """For a contraction in a chain of stages, such as attention, which takes whole rows."""
    tile = default_tile_sizes(columns, cpu)
    return replace(tile, block_rows=_CHAIN_ROWS, block_panels=MAX_BLOCK_PANELS)
