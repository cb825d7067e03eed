"""A bar for each case, growing from 1x on a logarithmic axis, and a panel for each thread count."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.race import Result

FASTER, SLOWER = "#2a78b5", "#d9622b"


def plot(results: Sequence[Result], title: str, path: Path) -> None:
    labels = list(dict.fromkeys(result.label for result in results))
    counts = sorted({result.threads for result in results})
    every = [1, *(result.ratio for result in results if result.ratio)]
    low, high = min(every) / 1.3, max(every) * 1.3
    ticks = [t for t in (0.01, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20) if low <= t <= high]

    figure = Figure((2.5 + 4 * len(counts), 1.6 + 0.2 * len(labels)), dpi=110, layout="constrained")
    figure.suptitle(title, fontsize=11)
    for axes, threads in zip(
        figure.subplots(1, len(counts), sharey=True, squeeze=False)[0], counts
    ):
        ratios = {r.label: r.ratio for r in results if r.threads == threads and r.ratio}
        for row, label in enumerate(labels):
            ratio = ratios.get(label, 1)
            bars = axes.barh(row, ratio - 1, left=1, color=FASTER if ratio >= 1 else SLOWER)
            text = f"{ratio:.2f}" if label in ratios else "failed"
            axes.bar_label(bars, [text], padding=2, fontsize=8)
        mean = (
            f": geometric mean {statistics.geometric_mean(ratios.values()):.2f}x" if ratios else ""
        )
        axes.set_title(f"{threads} thread{'s' * (threads > 1)}{mean}", fontsize=10)
        axes.set(xscale="log", xlim=(low, high), ylim=(len(labels) - 0.4, -0.6))
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks], fontsize=8)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="x", alpha=0.3)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
