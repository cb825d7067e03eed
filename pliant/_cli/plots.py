"""Draws what `bench` measured."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pliant._cli import text
from pliant._cli.timing import Measurement
from pliant.kernels.base.errors import Error, FileError

_WIDE_RANGE = 10  # From this ratio of largest to smallest, an axis is logarithmic.
_STYLES = "o-", "s--", "^:"  # One for each engine.


def require_drawable(path: Path) -> None:
    """So that a mistake shows before the timing, and not after it."""
    if not importlib.util.find_spec("matplotlib"):
        raise Error("--plot needs matplotlib", "pip install 'pliant[plot]'")
    from matplotlib.backend_bases import FigureCanvasBase

    if (path.suffix[1:].lower() or "png") not in FigureCanvasBase.get_supported_filetypes():
        raise FileError(f"cannot draw {path}", "end its name with .png, .svg or .pdf")


def plot(measurements: Sequence[Measurement], title: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):  # Names come from users' files.
        figure = Figure((8, 5), dpi=120, layout="constrained")
        axes = figure.subplots()
        axes.set_title(title)
        axes.spines[["top", "right"]].set_visible(False)
        if dim := _swept_dim(measurements):
            _draw_lines(axes, measurements, dim)
        else:
            _draw_bars(axes, measurements)
        columns = len(measurements[0].timings)
        figure.legend(loc="outside lower center", ncols=columns, frameon=False, handlelength=3)
        figure.savefig(path)


def _swept_dim(measurements: Sequence[Measurement]) -> str | None:
    """The one with the most sizes, or the last of those."""
    sizes = {dim: {m.case.dims[dim] for m in measurements} for dim in measurements[0].case.dims}
    swept = [dim for dim, each in sizes.items() if len(each) > 1 and "".join(each).isdecimal()]
    return max(reversed(swept), key=lambda dim: len(sizes[dim]), default=None)


def _draw_lines(axes: Any, measurements: Sequence[Measurement], dim: str) -> None:
    """Time against `dim`. What all cases share goes in the title, and the rest in the legend."""

    def others(measurement: Measurement) -> list[str]:
        case = measurement.case
        return [*case.files, *(f"{name}={n}" for name, n in case.dims.items() if name != dim)]

    shared = [
        word for word in others(measurements[0]) if all(word in others(m) for m in measurements)
    ]
    series: dict[str, list[Measurement]] = {}
    for measurement in sorted(measurements, key=lambda each: int(each.case.dims[dim])):
        label = " ".join(word for word in others(measurement) if word not in shared)
        series.setdefault(label, []).append(measurement)
    engines = list(measurements[0].timings)
    for (place, engine), (row, label) in itertools.product(enumerate(engines), enumerate(series)):
        sizes = [int(measurement.case.dims[dim]) for measurement in series[label]]
        p50, p90 = _milliseconds(series[label], engine)
        colour = f"C{row if len(series) > 1 else place}"
        axes.plot(sizes, p50, _STYLES[place], color=colour, label=f"{engine} {label}".strip())
        axes.fill_between(sizes, p50, p90, color=colour, alpha=0.15, linewidth=0)
    sizes = sorted({int(measurement.case.dims[dim]) for measurement in measurements})
    if sizes[0] and sizes[-1] >= _WIDE_RANGE * sizes[0]:
        axes.set_xscale("log")
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xlabel(dim)
    medians = [timing.p50 for each in measurements for timing in each.timings.values()]
    if max(medians) >= _WIDE_RANGE * min(medians):
        axes.set_yscale("log")
        axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
        axes.yaxis.set_major_formatter("{x:,g}")
    else:
        axes.set_ylim(bottom=0)
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.set_ylabel("median ms per run, shaded to p90")
    axes.set_title(", ".join([axes.get_title(), *shared]), wrap=True)


def _draw_bars(axes: Any, measurements: Sequence[Measurement]) -> None:
    engines, rows = list(measurements[0].timings), np.arange(len(measurements))
    axes.figure.set_figheight(1.4 + len(measurements) * (0.15 + 0.22 * len(engines)))
    thickness = 0.8 / len(engines)
    for place, engine in enumerate(engines):
        p50, p90 = _milliseconds(measurements, engine)
        centres = rows - 0.4 + (place + 0.5) * thickness
        bars = axes.barh(centres, p50, thickness, xerr=[0 * p50, p90 - p50], label=engine)
        axes.bar_label(bars, [text.figure(value) for value in p50], padding=3, fontsize=8)
    axes.set_yticks(rows, [measurement.case.label for measurement in measurements])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("ms per run: the median, with a whisker to the 90th percentile")


def _milliseconds(measurements: Sequence[Measurement], engine: str) -> Any:
    """The medians, and the 90th percentiles."""
    timings = [measurement.timings[engine] for measurement in measurements]
    return 1e3 * np.array([(timing.p50, timing.p90) for timing in timings]).T
