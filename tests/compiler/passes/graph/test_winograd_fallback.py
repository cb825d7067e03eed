"""Every result of a 3x3 convolution is accurate beside the terms of its own window."""

import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import constant_bytes, normal


def convolution(weights):
    text = (
        f"g (float[1, {weights.shape[1]}, h, w] x) => (y) {{ y = Conv<pads=[1, 1, 1, 1]>(x, k) }}"
    )
    return pliant.compile(oracle.parse(text, k=weights))


def exact(x, weights):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,mcij->nmhw", windows, weights.astype(float), optimize=True)


def assert_accurate(exe, x, weights):
    y, expected = pliant.VirtualMachine(exe, _checked=True).run({"x": x})["y"], exact(x, weights)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    assert (abs(y[finite] - expected[finite]) <= 4e-5 * exact(abs(x), abs(weights))[finite]).all()


# One kernel with tiles of 4, three kernels, and tiles of 2.
@pytest.mark.parametrize("channels", [32, 128, 272])
def test_no_pixel_spoils_a_window_that_misses_it(channels):
    weights = normal(channels, channels, 3, 3)
    exe = convolution(weights)
    assert constant_bytes(exe) > 2.5 * weights.nbytes, "it does not take Winograd's way"
    for spike in 30, 300, 3000, -1e9, 1e36, np.inf, np.nan:
        x = normal(1, channels, 14, 13)
        x[0, 3, 1::7, 2::7] = spike
        assert_accurate(exe, x, weights)
    for factor in 0, 1e-6, 1e4:
        x = normal(1, channels, 14, 13)
        x[:, :, 3:8, 5:9] *= factor
        assert_accurate(exe, x, weights)


@pytest.mark.parametrize("form", ["shift", "diagonal", "one ignored channel", "scaled channels"])
def test_uneven_filters_are_accurate_too(form):
    weights, x = normal(32, 32, 3, 3), normal(1, 32, 14, 13)
    if form == "shift":
        weights[5, :, 1:], x[:, :, 5] = 0, 0
    elif form == "diagonal":
        weights, x[:, 5, 3:8, 5:9] = weights * np.eye(32, dtype=np.float32)[..., None, None], 0
    elif form == "one ignored channel":
        weights[5, 0], x[:, 1:, 3:8, 5:9] = 0, 0
    else:
        weights[:, 0], x[:, 0], x[:, 1, 6, 6] = weights[:, 0] * 1e-6, x[:, 0] * 1e6, 1e5
    assert_accurate(convolution(weights), x, weights)
