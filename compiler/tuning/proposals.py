"""Makes a new candidate by changing one thing about a good one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from random import Random

from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.base.target import Cpu
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.nest import Loop, LoopNest
from pliant.kernels.schedule.trace import FORM_STEPS, TraceStep

DEFAULT: list[TraceStep] = [["default"]]
_TILE_SIZES = {
    "depth": (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096),
    "block_rows": (12, 24, 48, 96, 144, 192, 288, 384, 768),
    "block_panels": (1, 2, 3, 4, 6, 8, 12, 16),
}
_CHUNKS = (2, 4, 16, 256, 1024, 4096, 16384)
_JAMS = (2, 3, 4, 5, 6, 7, 8)


def propose(
    workload: Workload, parent: list[TraceStep], is_brief: bool, random: Random
) -> list[TraceStep]:
    """A trace that may be `parent` again, or illegal. Only a brief kernel tries plain loops."""
    tiled = [step for step in parent if step[0] == "tile"]
    arranged = [step for step in parent if step[0] not in FORM_STEPS]
    nest = workload.schedule(tiled)
    tiles, draw = nest.tiles, random.random()
    if workload.target.device is not None:
        return _for_device(nest, random)
    if tiles and is_brief and draw < 0.05:
        return [["algorithm", "loops"], *DEFAULT]
    if tiles and draw < 0.8:
        for _ in range(random.choice((1, 1, 2, 3))):
            _change_tile(random.choice(tiles), workload.target.cpu, random)
    elif random.random() < 0.25:
        arranged = DEFAULT
    else:
        _arrange(nest, workload.target.cpu, random)
        arranged = nest.loop_steps
    # Every size is spelled out, so that a record does not change when a default does.
    return [*(["tile", number, sizes] for number, sizes in enumerate(tiles)), *arranged]


def _for_device(nest: LoopNest, random: Random) -> list[TraceStep]:
    if nest.tiles:
        (tile,) = nest.tiles
        for name in random.sample(list(tile), 2):
            tile[name] = max(1, int(tile[name] * random.choice((0.5, 1, 2))))
        return [["tile", 0, tile], *DEFAULT]
    loops = [loop for loop in nest.loops() if loop.kind == "serial"]
    groups, items = nest.split(nest.fuse(*loops), random.choice((16, 32, 64, 128, 256)))
    return [*nest.trace, ["bind", groups.name, "group"], ["bind", items.name, "item"]]


def _change_tile(tile: dict[str, int], cpu: Cpu, random: Random) -> None:
    name = random.choice(list(tile))
    if name in ("rows", "vectors"):
        # The sums, one row of the right operand and one broadcast value must all fit in registers.
        tile["vectors"] = vectors = random.randint(1, cpu.registers // 5)
        tile["rows"] = max(1, min(8, (cpu.registers - 1) // vectors - 1) - random.choice((0, 0, 1)))
    else:
        choices = _TILE_SIZES.get(name, (max(1, tile[name] // 2), tile[name] * 2))
        nearest = sorted(choices, key=lambda size: max(size / tile[name], tile[name] / size))
        tile[name] = random.choice(nearest[:3] if random.random() < 0.4 else nearest)


def _arrange(nest: LoopNest, cpu: Cpu, random: Random) -> None:
    def serial() -> list[Loop]:
        return [loop for loop in nest.loops() if loop.kind == "serial"]

    def maybe(probability: float, step: Callable[[list[Loop]], object]) -> None:
        if serial() and random.random() < probability:
            with contextlib.suppress(ScheduleError):
                step(serial())

    def vectorize(loops: list[Loop]) -> None:
        nest.vectorize(loops[-1], min(64, cpu.lanes * random.choice((1, 2, 4))))
        if random.random() < 0.4:
            nest.split(loops[-1], random.choice(_CHUNKS[3:]))

    def interleave(loops: list[Loop]) -> None:
        """Blocks of the outer loop then share what the inner one reads."""
        if len(loops) > 1:
            _, block = nest.split(loops[-2], random.choice(_CHUNKS[:3]))
            nest.reorder(loops[-1], block)

    def jam(loops: list[Loop]) -> None:
        """An unrolled loop just outside the vectors shares its loads, or transposes them."""
        blocks, block = nest.split(loop := random.choice(loops), random.choice(_JAMS))
        nest.reorder(*(other for other in loops if other is not loop), blocks, block)
        nest.unroll(block)

    maybe(0.4, lambda loops: nest.reorder(*random.sample(loops, len(loops))))
    maybe(0.2, lambda loops: nest.fuse(*loops[-2:]))
    maybe(0.9, vectorize)
    maybe(0.2, interleave)
    maybe(0.6, jam)
    maybe(0.9, lambda loops: nest.parallel(nest.fuse(*loops[: random.choice((-1, 9, 9))])))
