"""The tables, means and targets that `benchmarks.speed` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from benchmarks import harness, targets, zoo
from benchmarks.harness import console, megabytes, shown
from benchmarks.race import FLAGGED_DISTANCE, Result
from benchmarks.targets import Check, at_least, at_most

SHORT_NAMES = {"pliant": "Pliant", "onnxruntime": "ORT", "openvino": "OV", "fixed": "fixed"}


def report(results: Sequence[Result], group: str, threads: int) -> dict[str, object]:
    """Print the results of one group on one thread count, and return their summary."""
    harness.show_times(threads, [_cells(result) for result in results])
    if group == "quantized":
        _show_distances(results)
        _show_sizes(results)
    failures = {(r.model, engine, why) for r in results for engine, why in r.failures.items()}
    for model, engine, why in sorted(failures):
        console.print(f"{engine} is left out on {model}: {why}")
    ratios = _ratios(results)
    if not ratios:
        return {}
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    summary: dict[str, object] = {"geometric_mean": mean, "worst": [worst, ratios[worst]]}
    text = f"Geometric mean {mean:.2f}x over {len(ratios)} of {len(results)} {group} cases"
    if group == "quantized":
        files = _by_file(results)
        summary["mean_over_files"] = geometric_mean(files)
        text += f", and {geometric_mean(files):.2f}x over {len(files)} files"
    console.print(f"{text}. Worst: {worst}, {ratios[worst]:.2f}x.\n")
    return summary


def check_targets(results: Sequence[Result]) -> Iterator[Check]:
    """A share of over 100% would show that the limit is no bound on this machine."""
    if shares := {result.label: result.share for result in results if result.share}:
        nearest = max(shares, key=shares.__getitem__)
        yield at_most(f"largest share of the limit ({nearest})", shares[nearest], 1)
    if ratios := _ratios([result for result in results if result.model in zoo.FLOAT]):
        worst = min(ratios, key=ratios.__getitem__)
        yield at_least(f"worst float32 ratio ({worst})", ratios[worst], targets.FLOAT_WORST_RATIO)
    if own := [result for result in results if result.model in zoo.QUANTIZED]:
        yield from _check_quantized(own)


def _check_quantized(own: Sequence[Result]) -> Iterator[Check]:
    """The means have a target only when every file was timed."""
    yield at_most("failed quantised cases", sum("pliant" in result.failures for result in own), 0)
    if ratios := _ratios(own):
        if len(files := _by_file(own)) == len(zoo.QUANTIZED):
            target = targets.FILES_MEAN_RATIO
            yield at_least("geometric mean over cases", geometric_mean(ratios.values()), target)
            yield at_least("geometric mean over files", geometric_mean(files), target)
        worst = min(ratios, key=ratios.__getitem__)
        yield at_least(f"worst ratio ({worst})", ratios[worst], targets.FILES_WORST_RATIO)
    if sizes := {result.model: result.size_ratio for result in own if result.size_ratio}:
        largest = max(sizes, key=sizes.__getitem__)
        yield at_most(f"largest size ({largest})", sizes[largest], targets.FILES_SIZE_RATIO)


def _ratios(results: Sequence[Result]) -> dict[str, float]:
    return {result.label: result.ratio for result in results if result.ratio}


def _by_file(results: Sequence[Result]) -> list[float]:
    """Each file's geometric mean, so that one with more cases does not weigh more."""
    ratios: dict[str, list[float]] = {}
    for result in results:
        if result.ratio:
            ratios.setdefault(result.model, []).append(result.ratio)
    return [geometric_mean(own) for own in ratios.values()]


def _cells(result: Result) -> dict[str, str]:
    row = {"case": result.label}
    for engine, name in SHORT_NAMES.items():
        row[name] = harness.milliseconds(result.seconds.get(engine)) + _flag(result, engine)
    if "pliant" in result.failures:
        row["Pliant"] = "failed"
    return row | {
        "ratio": shown(result.ratio, ".2f"),
        "limit": shown(result.share, ".0%"),
        "calls": shown(result.work.launches if result.work else None, "d"),
        "new/known": shown(result.first_sight.get("pliant"), ".2f"),
        "error": shown(None if result.distances else result.errors.get("pliant"), ".1g"),
    }


def _show_distances(results: Sequence[Result]) -> None:
    engines = [name for name in SHORT_NAMES if any(name in result.distances for result in results)]
    rows = [
        [r.label, *(shown(r.distances.get(name), "#.3g") + _flag(r, name) for name in engines)]
        for r in results
    ]
    harness.show(
        "Relative RMS distance from float32", ["case", *map(SHORT_NAMES.__getitem__, engines)], rows
    )
    if any(result.far_off for result in results):
        console.print(f"! is over {FLAGGED_DISTANCE} times as far from float32 as ONNX Runtime.")


def _show_sizes(results: Sequence[Result]) -> None:
    rows = {
        r.model: [
            r.model,
            megabytes(r.file_bytes),
            megabytes(r.source_bytes),
            f"{r.size_ratio:.2f}",
        ]
        for r in results
        if r.file_bytes and r.source_bytes
    }
    if rows:
        harness.show("Megabytes", ["file", ".plx", "source", "ratio"], list(rows.values()))


def _flag(result: Result, engine: str) -> str:
    return "!" * (engine in result.far_off)
