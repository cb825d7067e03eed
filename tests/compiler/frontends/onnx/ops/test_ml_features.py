import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.several import (
    agree,
    ml,
    refuses,
    results,
    side_by_side,
    texts,
)
from tests.compiler.frontends.onnx.ops.single import noise, ramp

NAN, INF = np.nan, np.inf


def test_picking_features():
    nodes = [
        *(ml("ArrayFeatureExtractor", x, i) for x, i in ("mi", "vi", "ck", "sk", "mk")),
        ml("FeatureVectorizer", "m", "c", "m", inputdimensions=[2, 9, 0]),
        ml("FeatureVectorizer", "i", inputdimensions=[3]),
        ml("FeatureVectorizer", "v", "v", inputdimensions=[5, 1]),
        ml("Binarizer", "c", threshold=2.0),
    ]
    rest = {"v": ramp(3), "s": texts(*"abc"), "i": np.array([[2, 0], [1, 2]]), "k": np.array(1)}
    agree(nodes, *({"m": noise(n, 3), "c": ramp(n, 2, 3), **rest} for n in (5, 1)))
    # ONNX Runtime aborts on an empty batch here.
    found = results(nodes[4:6], m=noise(0, 3), c=ramp(0, 2, 3), k=rest["k"])
    assert [y.shape for y in found] == [(0, 1), (0, 11)]


def test_imputer_and_scaler_at_each_rank():
    each, scaling = [7.0, 8.0, 9.0], {"offset": [1.0, 2.0, -3.0], "scale": [0.5, 1e10, 2.0]}
    nodes = [
        *(ml("Imputer", x, imputed_value_floats=each, replaced_value_float=NAN) for x in "mvcw"),
        ml("Imputer", "m", imputed_value_floats=[5.0]),
        ml("Imputer", "i", imputed_value_int64s=[1, 2, 2**40 + 1], replaced_value_int64=4),
        *(ml("Scaler", x, **scaling) for x in "mvcid"),
        ml("Scaler", "w", offset=[1.0], scale=[3.0]),
    ]
    m = np.float32([[NAN, 0, 1], [-0.0, NAN, NAN]])
    feed = {"m": m, "v": m[1], "c": np.stack([m.T, m.T]), "w": m[:, :2].copy()}
    feed |= {"i": np.array([[4, 0, 4]]), "d": np.array([[0, 2 + 1e-10, 1]])}
    agree(nodes, feed, {name: x if name == "v" else x[:0] for name, x in feed.items()})


def test_normalizer():
    nodes = [ml("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2") for x in "mv"]
    rows = [[1, -3, 2], [0, 0, 0], [-1, -2, -4], [-1, 0, -2], [1, NAN, 2], [INF, 1, -1]]
    rows += [[1e-30, -1e-30, 0], [1e30, 1, -1]]
    feeds = np.float32(rows), noise(3, 37), noise(0, 2), noise(2, 0)
    agree(nodes, *({"m": m, "v": np.array([1, -2])} for m in feeds))


def test_types_that_onnx_runtime_lacks():
    nodes = [
        ml("Binarizer", "i", threshold=-0.5),
        ml("Imputer", "i", imputed_value_int64s=[5], replaced_value_int64=2**32),
        ml("Imputer", "d", imputed_value_floats=[5.0], replaced_value_float=NAN),
    ]
    found = results(nodes, i=np.int32([-1, 0]), d=np.array([NAN, 1e300]))
    oracle.assert_same(found, [np.int32([0, 1]), np.int32([-1, 0]), np.array([5, 1e300])])


def test_bad_data_fails_the_run():
    feed = {"x": ramp(2, 3), "i": np.array([0])}
    nodes = [
        ml("ArrayFeatureExtractor", "x", "i"),
        ml("Binarizer", "x"),
        ml("Scaler", "x", offset=[0.0] * 3, scale=[1.0] * 3),
    ]
    vm = oracle.machine(side_by_side(nodes, feed))
    for change, message in (
        ({"i": np.array([-1])}, "holds -1, but must lie between 0 and 2"),
        ({"i": np.array([3])}, "holds 3"),
        ({"x": ramp(2, 3) * NAN}, "holds a NaN"),
        ({"x": ramp(2, 2)}, "2 features, but there are 3 scales"),
    ):
        with pytest.raises(pliant.Error, match=message):
            vm.run(feed | change)


def test_bad_attributes():
    x = ramp(2, 3)
    refuses(ml("Scaler", "x", scale=[1.0]), "0 offsets and 1 scales", x=x)
    refuses(ml("Imputer", "x", imputed_value_int64s=[1]), "needs imputed_value_floats", x=x)
    refuses(ml("Normalizer", "x", norm="L3"), "norm is 'L3'", x=x)
    refuses(ml("FeatureVectorizer", "x", inputdimensions=[-1]), "must not be negative", x=x)
    refuses(ml("FeatureVectorizer", "x", inputdimensions=[1]), "not be a scalar", x=ramp())
