"""Models from scikit-learn, LightGBM and XGBoost must agree with ONNX Runtime."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.svm import SVC, SVR, LinearSVC
from xgboost import XGBClassifier

from tests import oracle

_RNG = np.random.default_rng(0)
X = _RNG.standard_normal((120, 5), np.float32)
VALUES = X @ [1, 2, 0, -1, 0.5] + _RNG.standard_normal(len(X))
CLASSES = np.digitize(VALUES, [-1, 1])
NAMES = np.array(["low", "high"])[(VALUES > 0).astype(int)]
GAPPY = np.where(_RNG.random(X.shape) < 0.1, np.nan, X)
TYPES = [("X", FloatTensorType([None, X.shape[1]]))]
TRAINED = 80  # The rows after these are new to the models.


def agree(model, feed, sizes=(None, 1, 0), **tolerances):
    """Compare an ONNX model with ONNX Runtime on the first rows of `feed`, for each batch size."""
    batches = ({name: rows[:size] for name, rows in feed.items()} for size in sizes)
    oracle.check(model, *batches, **tolerances)


def exported(estimator, x, y):
    """Train on the first rows. A data frame becomes an input for each column, and an array "X"."""
    estimator.fit(x[:TRAINED], y[:TRAINED])
    options = {"zipmap": False} if hasattr(estimator, "predict_proba") else None
    return to_onnx(estimator, x[:1], options=options)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (make_pipeline(StandardScaler(), PCA(3), LogisticRegression()), CLASSES),
        (make_pipeline(Normalizer(), Ridge()), VALUES),
        (LinearSVC(), NAMES),
        (SVR(kernel="poly"), VALUES),
        (ExtraTreesRegressor(9, random_state=0), np.stack([VALUES, -VALUES], 1)),
        (GradientBoostingClassifier(n_estimators=9), CLASSES),
    ],
    ids=["logistic", "ridge", "linear_svc", "svr", "extra_trees", "boosting"],
)
def test_numbers(estimator, y):
    agree(exported(estimator, X, y), {"X": X[TRAINED:]})


@pytest.mark.filterwarnings("ignore:Attribute `prob._` was deprecated")  # skl2onnx reads them.
def test_svc():
    estimator = SVC(C=100).fit(X[:TRAINED], CLASSES[:TRAINED])
    agree(to_onnx(estimator, X[:1], options={"zipmap": False}), {"X": X[TRAINED:]})


@pytest.mark.parametrize("y", [CLASSES, NAMES], ids=["three", "two"])
def test_forest_with_its_default_zip_map(y):
    forest = RandomForestClassifier(9, random_state=0).fit(GAPPY[:TRAINED], y[:TRAINED])
    agree(to_onnx(forest, X[:1]), {"X": GAPPY[TRAINED:]})


@pytest.mark.parametrize(
    ("kind", "y"), [(LGBMClassifier, CLASSES), (LGBMClassifier, NAMES), (LGBMRegressor, VALUES)]
)
def test_lightgbm_with_categories_and_gaps(kind, y):
    x = GAPPY.copy()
    x[:, 2] = np.digitize(VALUES, np.linspace(-3, 3, 7)) * 5 % 8
    small = {"min_child_samples": 2, "min_data_per_group": 2, "cat_smooth": 1}
    estimator = kind(n_estimators=9, n_jobs=1, verbose=-1, **small)
    estimator.fit(x[:TRAINED], y[:TRAINED], categorical_feature=[2])
    model = convert_lightgbm(estimator, initial_types=TYPES)
    assert b"BRANCH_EQ" in model.SerializeToString()
    agree(model, {"X": x[TRAINED:]}, sizes=(None, 1))


@pytest.mark.parametrize("y", [CLASSES, CLASSES > 0], ids=["three", "two"])
def test_xgboost(y):
    estimator = XGBClassifier(n_estimators=9, n_jobs=1).fit(GAPPY[:TRAINED], y[:TRAINED])
    agree(convert_xgboost(estimator, initial_types=TYPES), {"X": GAPPY[TRAINED:]})


def test_neighbours():
    model = exported(KNeighborsClassifier(weights="distance"), X, NAMES)
    agree(model, {"X": X[TRAINED:]}, sizes=(None, 1))  # ONNX Runtime takes no empty batch here.


def test_columns_of_strings_and_numbers():
    frame = pd.DataFrame(
        {
            "age": np.where(X[:, 0] > 1, np.nan, X[:, 1]),
            "town": np.array(["Oslo", "Łódź", "Rome"], object)[CLASSES],
            "size": np.array(["S", "M", "L"], object)[np.arange(len(X)) % 3],
            "floor": np.arange(len(X)) // 30,
        }
    )
    columns = ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
            ("town", OneHotEncoder(handle_unknown="ignore"), ["town"]),
            ("size", OrdinalEncoder(), ["size"]),
            ("floor", OneHotEncoder(handle_unknown="ignore"), ["floor"]),
        ]
    )
    model = exported(make_pipeline(columns, LogisticRegression()), frame, NAMES)
    frame.loc[TRAINED + 1, "town"] = "Bern"
    agree(model, {name: frame[[name]].to_numpy()[TRAINED:] for name in frame}, sizes=(None, 1))


def test_tf_idf():
    words = ["The", "cat", "dog's", "sat", "on", "a", "mat,", "42", "naïve", "ran!"]
    rng = np.random.default_rng(0)
    documents = np.array([" ".join(rng.choice(words, rng.integers(1, 12))) for _ in X], object)
    documents[-2:] = "", "unheard of"
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    estimator = make_pipeline(vectorizer, MultinomialNB()).fit(documents[:TRAINED], NAMES[:TRAINED])
    options = {MultinomialNB: {"zipmap": False}, TfidfVectorizer: {"locale": "C.UTF-8"}}
    agree(to_onnx(estimator, documents[:1], options=options), {"X": documents[TRAINED:]}, (None, 1))
