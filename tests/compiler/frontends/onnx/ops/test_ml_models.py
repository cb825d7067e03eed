"""Linear models and support vector machines."""

import math

import numpy as np

from pliant.compiler.frontends.onnx.ops.ml_scores import POST_TRANSFORMS
from tests import oracle
from tests.compiler.frontends.onnx.ops.several import agree, ml, refuses, side_by_side
from tests.compiler.frontends.onnx.ops.single import noise

FEEDS = [{"x": noise(n, 3)} for n in (19, 1, 0)]
LINEAR = {"kernel_params": [0.0] * 3}


def numbers(count, scale=1.0):
    return (noise(count) * scale).tolist()


def linear_classifier(count, x="x", **attributes):
    weights = {"coefficients": numbers(3 * count, 0.1), "intercepts": [0.3] * count}
    return ml("LinearClassifier", x, outputs=2, **weights | attributes)


def svc(counts, kernel="RBF", params=(0.4, 0.5, 3.0), has_chances=False, **attributes):
    classes, pairs = len(counts), math.comb(len(counts), 2)
    defaults = {
        "classlabels_ints": range(5, 5 + classes),
        "coefficients": numbers(sum(counts) * (classes - 1)),
        "kernel_params": params,
        "kernel_type": kernel,
        "rho": numbers(pairs, 0.1),
        "support_vectors": numbers(3 * sum(counts)),
        "vectors_per_class": counts,
    }
    chances = {"prob_a": numbers(pairs, 3), "prob_b": numbers(pairs)} if has_chances else {}
    return ml("SVMClassifier", "x", outputs=2, **defaults | chances | attributes)


def svr(kernel, params, **attributes):
    vectors = {"n_supports": 5, "support_vectors": numbers(15), "coefficients": numbers(5)}
    options = {"kernel_type": kernel, "kernel_params": params, "rho": [0.1]}
    return ml("SVMRegressor", "x", **vectors | options | attributes)


def test_each_transform_of_several_scores():
    identity = {"coefficients": np.eye(3).ravel().tolist(), "targets": 3}
    nodes = [ml("LinearRegressor", "x", **identity, post_transform=t) for t in POST_TRANSFORMS]
    x = np.float32([[0, 1, 0.5], [0, 0, 0], [-1, 0, -90], [1e-8, 2, 80], [0.1, 0.7, 0.999]])
    agree(nodes, {"x": x})


def test_each_transform_of_one_score():
    nodes = []
    for transform in POST_TRANSFORMS:
        option = {"post_transform": transform}
        nodes += [
            ml("LinearRegressor", "x", coefficients=[0.1, 0.0, 0.0], intercepts=[0.2], **option),
            svr("LINEAR", [0.0] * 3, **option),
        ]
        if transform != "PROBIT":
            nodes.append(linear_classifier(1, classlabels_strings=["no", "yes"], **option))
            nodes.append(svc([2, 1], **option))
    agree(nodes, *FEEDS)


def test_linear_models_on_each_kind_of_input():
    nodes = [
        *(linear_classifier(4, x, classlabels_ints=[9, 8, 7, 6]) for x in "xdv"),
        linear_classifier(1),
        ml("LinearRegressor", "x", coefficients=numbers(6), targets=2, intercepts=[1.0]),
    ]
    rest = {"d": noise(4, 3, dtype=np.float64), "v": np.int32([1, -2, 3])}
    agree(nodes, *(feed | rest for feed in FEEDS))


def test_ties_and_nans_choose_as_in_onnx_runtime():
    weights = [0.0, 1.0, 1.0, 0.0, 1.0, 1.0]
    node = linear_classifier(3, coefficients=weights, classlabels_ints=[5, 6, 7])
    agree([node], {"x": np.float32([[0, 0], [1, 0], [np.inf, 0], [0, np.inf], [np.nan, 0]])})


def test_coefficients_left_over_are_ignored():
    model = side_by_side([linear_classifier(2, classlabels_ints=[5, 6])], {"x": noise(1, 2)})
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 2
    oracle.check(model, {"x": noise(5, 2)})


def test_svms_without_vectors():
    def classifier(weights, **attributes):
        labels = list("abc"[: len(weights) // 3])
        options = {"coefficients": weights, "rho": [0.1], "classlabels_strings": labels}
        return ml("SVMClassifier", "x", outputs=2, **options, **LINEAR, **attributes)

    nodes = [
        classifier(numbers(9), post_transform="SOFTMAX"),
        classifier(numbers(6)),
        classifier(numbers(6), prob_a=[1.0], prob_b=[1.0]),
        classifier([abs(weight) for weight in numbers(6)]),
        ml("SVMRegressor", "x", coefficients=numbers(3), rho=[1.0], **LINEAR, kernel_type="RBF"),
    ]
    agree(nodes, *FEEDS)


def test_each_kernel():
    kernels = [("POLY", [0.5, 1.0, degree]) for degree in (2.0, 5.0, 1.5)]
    kernels += [("SIGMOID", [0.5, -0.3, 0.0]), ("RBF", [0.3, 0.0, 0.0])]
    nodes = [*(svr(*kernel) for kernel in kernels), svr("RBF", [1.0, 0.0, 0.0], one_class=1)]
    agree(nodes, *FEEDS)


def test_the_radial_kernel_does_not_cancel():
    """Vectors may be far from the origin, or from each other."""
    near, apart = noise(5, 3) + 1000, noise(5, 3) * 1000
    nodes = [svr("RBF", [0.5, 0.0, 0.0], support_vectors=v.ravel().tolist()) for v in (near, apart)]
    x = np.concatenate([near + 0.3, apart + 0.3, np.float32([[np.inf, 0, 0], [np.nan, 0, 0]])])
    agree(nodes, {"x": x})


def test_votes_and_coupled_probabilities():
    nodes = [
        svc([3, 0, 5, 1], post_transform="LOGISTIC"),
        svc([3, 0, 5, 1], has_chances=True),
        svc([4, 2], "POLY", has_chances=True, post_transform="SOFTMAX"),
    ]
    agree(nodes, *FEEDS, {"x": np.float32([[np.nan, 0, 0]])})


def test_bad_attributes():
    x = noise(2, 3)
    binary = linear_classifier(1, classlabels_ints=[0, 1], post_transform="PROBIT")
    refuses(binary, "PROBIT is not defined", x=x)
    refuses(linear_classifier(3, classlabels_ints=[0, 1]), "2 labels for 3 classes", x=x)
    refuses(linear_classifier(1, post_transform="TANH"), "post_transform is 'TANH'", x=x)
    refuses(linear_classifier(1), "must have rank 1 or 2", x=noise(1, 2, 3))
    refuses(svc([1, 1, 1], rho=[0.0]), "rho has 1 numbers, but needs 3", x=x)
    refuses(svc([2, -1]), r"vectors_per_class is \[2, -1\]", x=x)
    refuses(svr("RBF", [1.0]), "kernel_params has 1 numbers", x=x)
