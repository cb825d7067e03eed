"""Ops of classical machine learning, and ops on strings."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.ops.case import WORDS, Sketch, add

_TREES, _BRANCHES = 100, 31  # Each is a full binary tree.


def _floats(g: Sketch, count: int) -> list[float]:
    return list(map(float, g.rng.normal(0, 0.2, count)))


def _rows(g: Sketch) -> str:
    return g.x("n", 40)


def _old_trees(g: Sketch, prefix: str) -> dict[str, Any]:
    nodes = [(tree, node) for tree in range(_TREES) for node in range(2 * _BRANCHES + 1)]
    leaves = [(tree, node) for tree, node in nodes if node >= _BRANCHES]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_featureids": g.rng.integers(40, size=len(nodes)).tolist(),
        "nodes_modes": ["BRANCH_LEQ" if node < _BRANCHES else "LEAF" for _, node in nodes],
        "nodes_values": _floats(g, len(nodes)),
        "nodes_truenodeids": [(2 * node + 1) * (node < _BRANCHES) for _, node in nodes],
        "nodes_falsenodeids": [(2 * node + 2) * (node < _BRANCHES) for _, node in nodes],
        f"{prefix}_treeids": [tree for tree, _ in leaves],
        f"{prefix}_nodeids": [node for _, node in leaves],
        f"{prefix}_ids": [tree % 3 for tree, _ in leaves],
        f"{prefix}_weights": _floats(g, len(leaves)),
    }


def _trees(g: Sketch) -> dict[str, Any]:
    tree, node = np.divmod(np.arange(_TREES * _BRANCHES), _BRANCHES)
    sides: dict[str, Any] = {}
    for side, child in ("true", 2 * node + 1), ("false", 2 * node + 2):
        is_leaf = child >= _BRANCHES
        number = np.where(is_leaf, tree * (_BRANCHES + 1) - _BRANCHES, tree * _BRANCHES) + child
        sides |= {
            f"nodes_{side}nodeids": number.tolist(),
            f"nodes_{side}leafs": (1 * is_leaf).tolist(),
        }
    return sides | {
        "nodes_featureids": g.rng.integers(40, size=len(node)).tolist(),
        "nodes_modes": numpy_helper.from_array(np.zeros(len(node), np.uint8)),
        "nodes_splits": numpy_helper.from_array(g.w(len(node))),
        "tree_roots": list(range(0, len(node), _BRANCHES)),
        "leaf_targetids": [0] * (len(node) + _TREES),
        "leaf_weights": numpy_helper.from_array(g.w(len(node) + _TREES)),
    }


def _support(g: Sketch) -> dict[str, Any]:
    vectors = {"support_vectors": _floats(g, 200 * 40), "coefficients": _floats(g, 200)}
    return {"kernel_type": "RBF", "kernel_params": [0.01, 0.0, 3.0], "rho": [0.1], **vectors}


def _map(g: Sketch, keys: list[Any], key_type: int) -> str:
    """An input with values for n of `keys`."""
    name = g.fed([], object, lambda rng, dims, n: np.array(dict.fromkeys(keys[:n], 1.5)))
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    g.inputs[-1].type.CopyFrom(helper.make_map_type_proto(key_type, values))
    shape, draw = g.draws[name]
    g.draws[name] = shape, lambda rng, dims, n: draw(rng, dims, n).item()
    return name


def _old(name: str, size: int, build: Any) -> None:
    add(name, size, build, opset=17)


_NUMBERS = list(range(len(WORDS)))
_old(
    "ml_ArrayFeatureExtractor", 1000, lambda g: g.ml_ArrayFeatureExtractor(_rows(g), [1, 5, 6, 30])
)
_old("ml_Binarizer", 1000, lambda g: g.ml_Binarizer(_rows(g)))
_old(
    "ml_Imputer",
    1000,
    lambda g: g.ml_Imputer(
        _rows(g), imputed_value_floats=_floats(g, 40), replaced_value_float=np.nan
    ),
)
_old("ml_Normalizer", 1000, lambda g: g.ml_Normalizer(_rows(g), norm="L2"))
_old(
    "ml_Scaler", 1000, lambda g: g.ml_Scaler(_rows(g), offset=_floats(g, 40), scale=_floats(g, 40))
)
_old(
    "ml_FeatureVectorizer",
    1000,
    lambda g: g.ml_FeatureVectorizer(_rows(g), _rows(g), inputdimensions=[40, 40]),
)
_old(
    "ml_OneHotEncoder",
    1000,
    lambda g: g.ml_OneHotEncoder(g.indices(100, "n"), cats_int64s=_NUMBERS[:100]),
)
_old(
    "ml_CategoryMapper",
    1000,
    lambda g: g.ml_CategoryMapper(g.texts("n"), cats_strings=WORDS, cats_int64s=_NUMBERS),
)
_old(
    "ml_LabelEncoder",
    1000,
    lambda g: g.ml_LabelEncoder(
        g.indices(1000, "n"), keys_int64s=_NUMBERS, values_floats=_floats(g, 1000)
    ),
)
_old(
    "ml_LinearRegressor",
    1000,
    lambda g: g.ml_LinearRegressor(_rows(g), coefficients=_floats(g, 40), intercepts=[1.0]),
)
_old(
    "ml_LinearClassifier",
    1000,
    lambda g: g.ml_LinearClassifier(
        _rows(g),
        coefficients=_floats(g, 400),
        intercepts=_floats(g, 10),
        classlabels_ints=_NUMBERS[:10],
        post_transform="SOFTMAX",
        outputs=2,
    ),
)
_old("ml_SVMRegressor", 100, lambda g: g.ml_SVMRegressor(_rows(g), n_supports=200, **_support(g)))
_old(
    "ml_SVMClassifier",
    100,
    lambda g: g.ml_SVMClassifier(
        _rows(g), vectors_per_class=[100, 100], classlabels_ints=[0, 1], outputs=2, **_support(g)
    ),
)
_old(
    "ml_TreeEnsembleRegressor",
    100,
    lambda g: g.ml_TreeEnsembleRegressor(_rows(g), n_targets=3, **_old_trees(g, "target")),
)
_old(
    "ml_TreeEnsembleClassifier",
    100,
    lambda g: g.ml_TreeEnsembleClassifier(
        _rows(g), classlabels_int64s=[0, 1, 2], outputs=2, **_old_trees(g, "class")
    ),
)
add("ml_TreeEnsemble", 100, lambda g: g.ml_TreeEnsemble(_rows(g), n_targets=1, **_trees(g)))
_old("ml_ZipMap", 100, lambda g: g.ml_ZipMap(g.x("n", 10), classlabels_int64s=_NUMBERS[:10]))
_old(
    "ml_DictVectorizer",
    100,
    lambda g: g.ml_DictVectorizer(_map(g, WORDS, TensorProto.STRING), string_vocabulary=WORDS),
)
_old(
    "ml_CastMap",
    100,
    lambda g: g.ml_CastMap(_map(g, _NUMBERS, TensorProto.INT64), map_form="SPARSE", max_map=1000),
)

add("StringConcat", 1000, lambda g: g.StringConcat(g.texts("n"), g.texts("n")))
add("StringSplit", 100, lambda g: g.StringSplit(g.texts("n", words=10), outputs=2))
add(
    "StringNormalizer",
    1000,
    lambda g: g.StringNormalizer(
        g.texts("n"), case_change_action="UPPER", stopwords=WORDS[:50], locale="C"
    ),
)
add("RegexFullMatch", 1000, lambda g: g.RegexFullMatch(g.texts("n"), pattern="[a-m]+ord[0-9]*"))
add(
    "ms_Tokenizer",
    100,
    lambda g: g.ms_Tokenizer(
        g.texts("n", words=10), mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z0-9]+"
    ),
)
add("ms_MurmurHash3", 10000, lambda g: g.ms_MurmurHash3(g.indices(10**6, "n", dtype=np.int32)))
add(
    "TfIdfVectorizer",
    10,
    lambda g: g.TfIdfVectorizer(
        g.indices(1000, "n", "t200"),
        **{"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0},
        **{"ngram_counts": [0], "ngram_indexes": _NUMBERS, "pool_int64s": _NUMBERS},
    ),
)
