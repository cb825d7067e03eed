"""Ways to quantise a model, with the tools that users do it with."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import numpy_helper

from benchmarks.engines import Feed

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime import quantization


class _Calibration:
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def static(
    source: Path,
    path: Path,
    sample: Feed,
    *,
    form: str,
    op_types: Sequence[str] = (),
    activations: str = "QUInt8",
) -> None:
    """8-bit activations calibrated on `sample`, and weights with a scale for each channel."""
    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # Scales for each channel came with that opset.
        model = onnx.version_converter.convert_version(model, 13)
    with tempfile.TemporaryDirectory() as scratch:
        # The tool advises folding batch norms and Constant nodes first.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = str(Path(scratch, "folded.onnx"))
        options.log_severity_level = 3
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        quantization.quantize_static(
            folded,
            path,
            _Calibration(sample),
            quantization.QuantFormat[form],
            list(op_types) or None,
            per_channel=True,
            activation_type=quantization.QuantType[activations],
        )


def dynamic(source: Path, path: Path, sample: Feed) -> None:
    """8-bit weights, and activations whose range is found on every run."""
    model = onnx.load(source)
    # The tool transposes Gemm's weights, and then trips over their old shapes.
    del model.graph.value_info[:]
    quantization.quantize_dynamic(model, path, per_channel=True)


def float16(source: Path, path: Path, sample: Feed) -> None:
    """float16 throughout, between float32 inputs and outputs."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def blocks(source: Path, path: Path, sample: Feed, *, bits: int) -> None:
    """MatMulNBits in symmetric blocks of 32. Accuracy level 4 allows 8-bit activations."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):  # The tool skips a tied head behind a Transpose.
        if node.op_type == "Transpose" and node.input[0] in weights:
            table = numpy_helper.to_array(weights[node.input[0]])
            model.graph.initializer.append(numpy_helper.from_array(table.T.copy(), node.output[0]))
            model.graph.node.remove(node)
    tool = MatMulNBitsQuantizer(
        model, bits=bits, block_size=32, is_symmetric=True, accuracy_level=4
    )
    tool.process()
    onnx.save(tool.model.model, path)


def genai(source: Path, path: Path, sample: Feed, *, repo: str) -> None:
    """onnxruntime-genai's default int4 export, which starts from `repo` and not from `source`."""
    # The scratch folder and -E keep our `kernels` off the path, where transformers would import it.
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-E", "-m", "onnxruntime_genai.models.builder", "-m", repo]
        command += ["-c", scratch, "-o", str(path.parent.resolve()), "-e", "cpu", "-p", "int4"]
        command += ["--extra_options", "hf_token=false"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if "No module named 'onnxruntime_genai'" in done.stderr:
        raise ModuleNotFoundError(name="onnxruntime_genai")
    if done.returncode:
        raise RuntimeError(f"onnxruntime-genai could not export {repo}:\n{done.stderr[-2000:]}")
