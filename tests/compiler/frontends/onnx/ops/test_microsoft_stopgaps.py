import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import refused, side_by_side
from tests.compiler.helpers import ints, levels, normal

MS = "com.microsoft"


def test_inverse():
    model = side_by_side("float[b, n, n] x", f"y = {MS}.Inverse(x)")
    needs_pivots = np.float32([[[0, 2, 1], [1e-9, 0, 3], [4, 1, 0]]])
    matrices = needs_pivots, normal(3, 1, 1), normal(2, 9, 9), normal(0, 2, 2)
    matrices += ((normal(2, 37, 37) + 20 * np.eye(37, dtype=np.float32))[:, ::-1].copy(),)
    vm = pliant.VirtualMachine(oracle.check(model, *({"x": x} for x in matrices)), _checked=True)
    assert vm.run({"x": normal(2, 0, 0)})["y"].shape == (2, 0, 0)
    singular, regular = vm.run({"x": np.float32([[[1, 2], [2, 4]], [[0, 2], [4, 0]]])})["y"]
    assert not np.isfinite(singular).any() and regular.tolist() == [[0, 0.25], [0.5, 0]]


def test_those_that_onnx_has_since_adopted():
    model = side_by_side(
        "float[n, m] x, int32 k, float[1, 2, m, n] image",
        f"{MS}.Trilu<upper=0>(x, one)",
        f"{MS}.Range(k, nine)",
        f"{MS}.Range(low, high, step)",
        f"{MS}.Pad(x, pads, step)",
        f"{MS}.GatherND(x, places)",
        f"{MS}.ExpandDims(x, k)",
        f"{MS}.UnfoldTensor<dim=0, size=2, step=2>(x)",
        f'{MS}.GridSample<padding_mode="border">(image, grid)',
        f"u, i, c = {MS}.Unique(repeats)",
        one=np.int64(1),
        nine=np.int32(9),
        low=np.float32(1),
        high=np.float32(3),
        step=np.float32([0.75]),
        pads=ints([1, 0, 0, 2]),
        places=np.int32([[1, 0], [0, -1]]),
        grid=normal(1, 2, 3, 2),
        repeats=np.float32([3, 1, 3, 2]),
    )
    feeds = (
        {"x": normal(n, m), "k": np.array(k, np.int32), "image": normal(1, 2, m, n)}
        for n, m, k in [(5, 3, 1), (2, 1, -1)]
    )
    oracle.check(model, *feeds)


def test_products_and_distances():
    model = side_by_side(
        "float[n, k] a, float[m, k] b, int16[n, 3] i, float[1, 1, m] x, int64[2] pads",
        f"{MS}.CDist(a, b)",
        f'{MS}.CDist<metric="euclidean">(a, b)',
        f"{MS}.TransposeMatMul<transB=1, alpha=0.5>(a, b)",
        f"{MS}.MatMulInteger16(i, j)",
        f"{MS}.ConvTransposeWithDynamicPads(x, w, pads)",
        j=np.int16([[32767, 1], [-32768, 2], [999, -3]]),
        w=normal(1, 2, 3),
    )
    feeds = (
        {
            "a": normal(n, k),
            "b": normal(m, k, seed=1),
            "i": levels(np.int16, n, 3),
            "x": normal(1, 1, m),
            "pads": ints(n - 1, 1),
        }
        for n, m, k in [(3, 5, 19), (1, 1, 1), (9, 37, 70)]
    )
    oracle.check(model, *feeds)


def test_crop_and_resize():
    model = side_by_side(
        "float[2, 3, h, w] x, float[n, 4] boxes, int32[n] images, int32[2] size",
        f"{MS}.CropAndResize<extrapolation_value=7.0>(x, boxes, images, size)",
        f'{MS}.CropAndResize<mode="nearest">(x, boxes, images, size)',
    )
    boxes = np.float32([[0, 0, 1, 1], [0.1, 0.3, 1, 1], [0.9, -0.2, 0.2, 0.6], [0.5, 0.5, 2, 0.5]])
    feeds = [
        {
            "x": normal(2, 3, h, w),
            "boxes": boxes[:n],
            "images": np.int32([1, 0, 1, 0][:n]),
            "size": np.int32(size),
        }
        for n, h, w, size in [(4, 6, 8, (3, 7)), (4, 1, 4, (2, 1)), (0, 2, 2, (2, 2))]
    ]
    vm = pliant.VirtualMachine(oracle.check(model, *feeds), _checked=True)
    assert (vm.run(feeds[0] | {"boxes": boxes * np.nan})["y0"] == 7).all()
    with pytest.raises(pliant.Error, match="batch_indices holds 2"):
        vm.run(feeds[0] | {"images": np.int32([0, 0, 2, 0])})


def test_hashes():
    model = side_by_side(
        "int32[n] i, double[n] d, string[n] s",
        f"{MS}.MurmurHash3<seed=7>(s)",
        f"{MS}.MurmurHash3<seed=-5, positive=0>(i)",
        f"{MS}.MurmurHash3(d)",
        f"{MS}.MurmurHash3<seed=42>(folded)",
        folded=ints(0, -1, 2**40),
    )
    numbers = {"i": np.int32([0, -1, 7]), "d": np.float64([0, -0.0, 1e300])}
    oracle.check(model, numbers | {"s": np.array(["", "four", "naïve words"], object)})


def test_bad_nodes():
    messages = {
        f"{MS}.Inverse(x)": "must be square",
        f'{MS}.CDist<metric="cosine">(x, x)': "metric is 'cosine'",
        f"{MS}.UnfoldTensor<size=4>(x)": "too few for a window of 4",
        f"{MS}.UnfoldTensor<size=1, step=0>(x)": "must be positive",
    }
    refused("float[2, 3] x", messages)
