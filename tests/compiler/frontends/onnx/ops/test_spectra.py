import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights

LENGTHS = [1, 2, 7, 12, 64, 90, 400]


@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(2, 0, 0), (2, 1, 0), (1, 0, 1)])
def test_dft_of_any_length(parts, inverse, onesided):
    node = Node("DFT", Input(2, "n", 3, parts), inverse=inverse, onesided=onesided, opset=17)
    node.check(n=LENGTHS, against="reference")


@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_pads_or_cuts_the_signal(inverse):
    length = Input(dtype=np.int64, fill=lambda *_, n: n)
    node = Node("DFT", Input(2, 6, 1 + inverse), length, inverse=inverse, onesided=1)
    node.check(n=[1, 4, 9, 10, 21], against="reference")


def test_stft():
    node = Node("STFT", Input(2, "n", 1), np.int64(5), weights(12))
    node.check(n=[12, 16, 41], against="reference")
    node.refuses("too few for a frame of 12", n=11)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("length", ["n", 2 * 37])
def test_dft_with_a_large_prime_factor(length, inverse):
    node = Node("DFT", Input(2, length, 3, 2), inverse=inverse, opset=17)
    for n in (37, 31 * 4, 3 * 41, 16001) if length == "n" else [length]:
        (x,) = node.feed(n=n).values()
        exact = (np.fft.ifft if inverse else np.fft.fft)(x.astype(float) @ [1, 1j], axis=1)
        np.testing.assert_allclose(node.run(x)[0] @ [1, 1j], exact, rtol=1e-6)


def test_mel_filters_that_are_narrower_than_a_bin_or_many_bins_wide():
    bands, length = (Input(dtype=np.int64, fill=lambda *_, k=k, **dims: dims[k]) for k in "bn")
    node = Node("MelWeightMatrix", bands, length, np.int64(16000), *np.float32([20, 7600]))
    node.check(b=[1, 40, 80, 5], n=[16, 32, 400, 1024], against="reference")
