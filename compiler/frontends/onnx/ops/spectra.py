"""Fourier transforms and the mel filter bank."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import element_type
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import fft, mel
from pliant.compiler.library.axes import checked_axis
from pliant.compiler.library.checks import check_rank, check_shape, only_element
from pliant.kernels.base.dtypes import F32, F64, STRING


@op("DFT")
def dft(
    g: Graph,
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    if x.rank < 2:
        raise g.error(f"the input is {x.type_text}, but needs an axis for the signal and its parts")
    usual = 1 if opset < 20 else -2
    dim = checked_axis(g, usual if axis is None else g.integer(axis), x.rank)
    return fft.dft(g, x, dim, dft_length, bool(inverse), bool(onesided))


@op("STFT")
def stft(
    g: Graph,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if signal.rank == 2:  # As PyTorch writes a real signal.
        signal = tensors.reshape(g, signal, (*signal.shape, 1))
    batch, length, _ = check_rank(g, "signal", signal, 3)
    read, step = fft.complex_reader(g, signal), g.integer(frame_step)
    g.require(step > 0, "frame_step is {0}, but must be positive", step)
    natural = length if window is None else window.size
    n = natural if frame_length is None else g.dim(g.integer(frame_length))
    window = tensors.full(g, [n], 1, signal.dtype) if window is None else window
    window = check_shape(g, "window", window, [n])
    return fft.stft(g, read, batch, length, window, step, bool(onesided), signal.dtype)


@op("MelWeightMatrix")
def mel_weight_matrix(
    g: Graph,
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge: Value,
    upper_edge: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    bands, n = g.dim(g.integer(num_mel_bins)), g.dim(g.integer(dft_length))
    rate = only_element(g, sample_rate, "sample_rate").cast(F64)
    low, high = (
        only_element(g, tensors.widen(g, edge), name).cast(F64)
        for edge, name in ((lower_edge, "lower_edge_hertz"), (upper_edge, "upper_edge_hertz"))
    )

    if (dtype := element_type(g, output_datatype)) == STRING:
        raise g.error("output_datatype must be a type of number, not string")
    weights = mel.filter_bank(g, bands, n, rate, low, high, F32 if dtype == F32 else F64)
    return tensors.cast(g, weights, dtype)
