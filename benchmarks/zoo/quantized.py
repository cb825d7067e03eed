"""Quantised forms of the zoo's models, with the float32 results that they are judged by."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import onnx

from benchmarks.engines import Feed, OnnxRuntime
from benchmarks.zoo import Model
from benchmarks.zoo.quantizers import blocks, dynamic, float16, genai, static
from benchmarks.zoo.sources import Built
from benchmarks.zoo.text import SMOLLM_REPO

CASES = 3  # The smallest of the float model's.

QUANTIZERS: dict[str, Callable[[Path, Path, Feed], None]] = {
    "resnet50-qdq": partial(static, form="QDQ"),
    "resnet50-qop": partial(static, form="QOperator"),
    "ssd-qdq": partial(static, form="QDQ", op_types=["Conv", "Clip"], activations="QInt8"),
    "minilm-qdq": partial(static, form="QDQ", op_types=["MatMul"]),
    "minilm-fp16": float16,
    "bert-int8": dynamic,
    "smollm-q4": partial(blocks, bits=4),
    "smollm-q8": partial(blocks, bits=8),
    "smollm-genai": partial(genai, repo=SMOLLM_REPO),
}


def quantized(path: Path, name: str, source: Model) -> Built:
    """Write the model called `name`, which is made from the float model `source`."""
    feeds = {case: source.feed(case) for case in source.cases[:CASES]}
    original = _before_choices(source.path, path.with_name("float.onnx"))
    with _quiet():
        QUANTIZERS[name](original, path, max(feeds.values(), key=_coverage))
    inputs = [value.name for value in onnx.load(path, load_external_data=False).graph.input]
    if "position_ids" not in inputs:  # GroupQueryAttention cannot take padding on the left.
        feeds = {case: feed for case, feed in feeds.items() if not _is_padded_on_the_left(feed)}
    exact = OnnxRuntime(original, threads=1)
    return Built(
        {case: {key: feed[key] for key in inputs} for case, feed in feeds.items()},
        float_results={case: exact.run(feed)[0] for case, feed in feeds.items()},
    )


def _coverage(feed: Feed) -> tuple[int, float]:
    """The largest case calibrates, and of equals the strongest, so that the others do not clip."""
    arrays = feed.values()
    return sum(x.size for x in arrays), max(float(abs(x).max(initial=0)) for x in arrays)


def _is_padded_on_the_left(feed: Feed) -> bool:
    return "attention_mask" in feed and not feed["attention_mask"][:, 0].all()


def _before_choices(source: Path, cut: Path) -> Path:
    """A detector is cut at its scores and boxes, since any rounding changes which ones it keeps."""
    graph = onnx.load(source, load_external_data=False).graph
    for node in graph.node:
        if node.op_type == "NonMaxSuppression":
            extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(onnx.load(source)))
            inputs = [value.name for value in graph.input]
            onnx.save(extractor.extract_model(inputs, [node.input[1], node.input[0]]), cut)
            return cut
    return source


@contextmanager
def _quiet() -> Iterator[None]:
    """The tools log a line for each tensor."""
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            with warnings.catch_warnings(action="ignore"):
                yield
    finally:
        logging.disable(logging.NOTSET)
