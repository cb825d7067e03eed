"""Ops of classical machine learning, other than those on trees and maps."""

_X = "float[n, 2] x"
_FOUR = "[1.0, -2.0, 0.5, 3.0]"
_PAIR = "[0.5, 2.0]"
_TOKENIZER = 'y = com.microsoft.Tokenizer<mark=1, mincharnum=1, pad_value="#", {}>(s)'
_CATEGORIES = 'cats_strings=["a", "b"]'
_LINEAR = "y, z = ai.onnx.ml.LinearClassifier<{}>(x)"
_SVC = (
    'y, z = ai.onnx.ml.SVMClassifier<kernel_type="{}", kernel_params=[0.5, 1.0, 3.0], rho=[0.5], '
    f"support_vectors={_FOUR}, vectors_per_class=[1, 1], coefficients={_PAIR}, "
    "classlabels_ints=[0, 1], {}>(x)"
)

SEEDS = [
    ("string[n] s", _TOKENIZER.format('tokenexp="[a-z]+"')),
    ("string[2, 3] s", _TOKENIZER.format('separators=[" ", ";+"]')),
    ("string[n] s", f"y = ai.onnx.ml.CategoryMapper<{_CATEGORIES}, cats_int64s=[1, 2]>(s)"),
    ("string[2, 3] s", f"y = ai.onnx.ml.OneHotEncoder<{_CATEGORIES}, zeros=0>(s)"),
    ("float[2, 3] x", "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[1, 2]>(x)"),
    (f"{_X}, float[n, 3] w", "y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[3, 2]>(x, w)"),
    (_X, f"y = ai.onnx.ml.Imputer<imputed_value_floats={_PAIR}>(x)"),
    ("int64[3, 2] x", "y = ai.onnx.ml.Imputer<imputed_value_int64s=[1]>(x)"),
    (_X, 'y = ai.onnx.ml.Normalizer<norm="L2">(x)'),
    ("float[3, 2] x", f"y = ai.onnx.ml.Scaler<offset={_PAIR}, scale={_PAIR}>(x)"),
    (_X, f"y = ai.onnx.ml.LinearRegressor<coefficients={_FOUR}, intercepts={_PAIR}, targets=2>(x)"),
    (_X, _LINEAR.format(f"coefficients={_PAIR}, intercepts=[1.0], classlabels_ints=[0, 1]")),
    (
        "float[3, 2] x",
        _LINEAR.format(
            f'coefficients={_FOUR}, intercepts={_PAIR}, classlabels_strings=["a", "b"], '
            'post_transform="SOFTMAX_ZERO"'
        ),
    ),
    (_X, _SVC.format("RBF", "prob_a=[-1.0], prob_b=[0.5]")),
    ("float[3, 2] x", _SVC.format("POLY", 'post_transform="PROBIT"')),
    (
        _X,
        'y = ai.onnx.ml.SVMRegressor<kernel_type="SIGMOID", kernel_params=[0.5, 1.0, 3.0], '
        f"n_supports=2, support_vectors={_FOUR}, coefficients={_PAIR}, rho=[0.5]>(x)",
    ),
]
