import itertools

import numpy as np
import pytest
from onnx import helper, numpy_helper

import pliant
from tests.oracle import assert_same, build, check, machine

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
EDGES = [-np.inf, -2, -1e-45, -0.0, 0, 1e-45, 0.1, 1, 2, 3, np.inf, np.nan]
FEATURES = 4


def rows(dtype=np.float32, count=150):
    numbers = range(-2, 4) if np.dtype(dtype).kind == "i" else EDGES
    return np.random.default_rng(1).choice(numbers, (count, FEATURES)).astype(dtype)


def grown(rng, trees, prefix, targets, voters, modes=MODES):
    """Attributes for random trees. `voters(tree)` gives a leaf's targets."""
    nodes, votes = [], []
    for tree in range(trees):
        ids = itertools.count()

        def grow(depth, tree=tree, ids=ids):
            node = [3 * tree, next(ids), int(rng.integers(FEATURES)), "LEAF", 0.0, 0, 0, 0]
            nodes.append(node)
            if depth and rng.random() < 0.8:
                test = f"BRANCH_{rng.choice(modes)}", rng.choice(EDGES[:-1]), int(rng.integers(2))
                node[3:] = *test, grow(depth - 1), grow(depth - 1)
            else:
                votes.extend((*node[:2], t, rng.standard_normal()) for t in voters(tree))
            return node[1]

        grow(5)
    names = "treeids nodeids featureids modes values missing_value_tracks_true truenodeids"
    attributes = dict(zip([f"nodes_{n}" for n in [*names.split(), "falsenodeids"]], zip(*nodes)))
    names = [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return attributes | dict(zip(names, zip(*votes))) | targets


def model_of(op_type, dtype=np.float32, version=3, shape=("n", "m"), **attributes):
    outputs = ["label", "y"] if op_type.endswith("Classifier") else ["y"]
    node = helper.make_node(op_type, ["x"], outputs, "trees", domain="ai.onnx.ml", **attributes)
    model = build([node], {"x": (dtype, shape)}, outputs, opset=21)
    next(entry for entry in model.opset_import if entry.domain).version = version
    return model


@pytest.mark.parametrize(
    ("dtype", "aggregate", "transform"),
    [
        (np.float32, "SUM", "NONE"),
        (np.float64, "MIN", "LOGISTIC"),
        (np.float32, "AVERAGE", "SOFTMAX"),
    ],
)
def test_every_test_at_every_edge(dtype, aggregate, transform):
    rng = np.random.default_rng(len(aggregate))
    trees = grown(
        rng, 11, "target", {"n_targets": 5}, lambda t: [t if t < 5 else int(rng.integers(5))]
    )
    options = {"aggregate_function": aggregate, "post_transform": transform}
    model = model_of("TreeEnsembleRegressor", dtype, base_values=[0.5] * 5, **trees, **options)
    check(model, {"x": rows(dtype)}, {"x": rows(dtype, 1)})


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_many_rows_and_none(target):
    rng = np.random.default_rng(0)
    trees = grown(rng, 3, "target", {"n_targets": 1}, lambda _: [0], MODES[:4])
    feeds = ({"x": rows(count=count)} for count in (17, 20_001))
    exe = check(model_of("TreeEnsembleRegressor", **trees), *feeds, target=target)
    assert pliant.VirtualMachine(exe).run({"x": rows(count=0)})["y"].shape == (0, 1)
    with pytest.raises(pliant.RunError, match="read 4 features, but the input has 3"):
        pliant.VirtualMachine(exe).run({"x": rows()[:, :3]})


@pytest.mark.parametrize(
    ("labels", "voters", "options"),
    [
        ([7, 3], lambda rng: [0], {"post_transform": "LOGISTIC", "base_values": [0.3]}),
        ([7, 3], lambda rng: [1], {}),
        (["a", "b", "c"], lambda rng: [0, 1, 2], {"post_transform": "SOFTMAX_ZERO"}),
        ([*range(9)], lambda rng: rng.integers(9, size=1).tolist(), {}),
    ],
    ids=["margin", "second class", "dense", "classes without votes"],
)
def test_classifiers(labels, voters, options):
    rng = np.random.default_rng(0)
    listed = {f"classlabels_{'strings' if 'a' in labels else 'int64s'}": labels}
    trees = grown(rng, 3, "class", listed, lambda _: voters(rng))
    check(model_of("TreeEnsembleClassifier", np.int64, **trees, **options), {"x": rows(np.int64)})


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "class_treeids": [0, 0, 0, 0],
    "class_nodeids": [1, 1, 2, 2],
    "class_ids": [0, 1, 0, 1],
    "class_weights": [0.75, 0.25, 0.25, 0.75],
    "classlabels_int64s": [10, 20],
}


def test_two_classes_that_both_have_scores_go_by_the_larger():
    """ONNX Runtime answers 1 here, which is no label."""
    vm = machine(model_of("TreeEnsembleClassifier", base_values=[0.25, 0.5], **STUMP))
    label, y = vm.run({"x": [[-1.0], [1.0]]}).values()
    assert label.tolist() == [10, 20] and y.tolist() == [[1, 0.75], [0.5, 1.25]]


def test_a_single_target_counts_one_vote_from_a_leaf():
    """skl2onnx repeats it for each class, when it is asked for a tree's leaves."""
    stump = {name.replace("class_", "target_"): entries for name, entries in STUMP.items()}
    del stump["classlabels_int64s"]
    model = model_of("TreeEnsembleRegressor", n_targets=1, **stump | {"target_ids": [0] * 4})
    check(model, {"x": np.float32([[-1], [1]])})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "tree 0 has no node 5"),
        ({"nodes_nodeids": [0, 1, 1]}, "the same id"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids holds -1"),
        ({"class_ids": [0, 2, 0, 1]}, "class_ids holds 2"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 entries, not 3"),
        ({"nodes_modes": ["LEAF", "LEAF", "TWIG"]}, "TWIG"),
        ({"base_values": [0.0] * 3}, "base_values has 3 entries"),
    ],
)
def test_broken_trees_are_refused(change, message):
    with pytest.raises(pliant.ModelError, match=f"node 'trees'.*{message}"):
        pliant.compile(model_of("TreeEnsembleClassifier", **STUMP | change))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_sets_and_chains_of_equalities(dtype):
    """Split 0 tests a set. Then 1 and 2 are a chain to one leaf, and 3 is reached from two."""
    splits = [
        (6, 0, 0, 1, 3),
        (4, 1, 1, ~0, 2),
        (4, 1, 3, ~0, 3),
        (4, 1, 2, ~0, 4),
        (1, 2, 0, ~1, ~2),
    ]
    modes, features, thresholds, trues, falses = map(np.array, zip(*splits))
    children = {}
    for side, named in ("true", trues), ("false", falses):
        children[f"nodes_{side}leafs"] = (named < 0).astype(int).tolist()
        children[f"nodes_{side}nodeids"] = np.where(named < 0, ~named, named).tolist()
    model = model_of(
        "TreeEnsemble",
        dtype,
        5,
        n_targets=1,
        tree_roots=[0],
        nodes_modes=numpy_helper.from_array(modes.astype(np.uint8)),
        nodes_featureids=features.tolist(),
        nodes_splits=numpy_helper.from_array(thresholds.astype(dtype)),
        nodes_missing_value_tracks_true=[0, 0, 1, 0, 1],
        membership_values=numpy_helper.from_array(np.array([0, 2, np.inf, -2, np.nan], dtype)),
        leaf_targetids=[0, 0, 0],
        leaf_weights=numpy_helper.from_array(np.array([1, 2, 3], dtype)),
        **children,
    )
    x = rows(dtype, 500)
    a, b, c, _ = x.T
    first = (np.isin(a, [0, 2, np.inf, -2]) & ((b == 1) | (b == 3) | np.isnan(b))) | (b == 2)
    expected = np.select([first, ~(c >= 0)], [1, 2], 3).astype(dtype)
    assert_same(machine(model).run({"x": x})["y"], expected[:, None], 0, 0)
