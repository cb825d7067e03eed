"""The tree ensembles of ai.onnx.ml before its opset 5, and its ops on maps."""

_NODES = (
    "nodes_treeids=[0, 0, 0, 1], nodes_nodeids=[0, 1, 2, 0], nodes_featureids=[1, 0, 0, 0], "
    'nodes_modes=["BRANCH_EQ", "LEAF", "LEAF", "LEAF"], nodes_values=[0.5, 0.0, 0.0, 0.0], '
    "nodes_truenodeids=[1, 0, 0, 0], nodes_falsenodeids=[2, 0, 0, 0]"
)


def _votes(prefix):
    lists = "treeids=[0, 0, 1]", "nodeids=[1, 2, 0]", "ids=[0, 1, 1]", "weights=[1.0, -2.0, 3.0]"
    return ", ".join(f"{prefix}_{entries}" for entries in lists)


SEEDS = [
    (
        "float[n, 2] x",
        f"y = ai.onnx.ml.TreeEnsembleRegressor<{_NODES}, {_votes('target')}, n_targets=2>(x)",
    ),
    (
        "float[n, 2] x",
        f"l, y = ai.onnx.ml.TreeEnsembleClassifier<{_NODES}, {_votes('class')}, "
        "classlabels_int64s=[4, 5]>(x)",
    ),
    ("float[n, 2] x", 'y = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(x)'),
    ("map(string, float) m", 'y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(m)'),
    ("map(int64, float) m", 'y = ai.onnx.ml.CastMap<map_form="SPARSE", max_map=3>(m)'),
]
