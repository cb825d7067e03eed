import numpy as np
import onnx

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import refused, side_by_side
from tests.compiler.helpers import kernels, normal

CONV, GEMM = "com.microsoft.FusedConv", "com.microsoft.FusedGemm"


def test_each_activation_of_a_convolution():
    model = side_by_side(
        "float[n, 2, m] x, float[n, 3, m] z",
        *(f'{CONV}<activation="{name}">(x, w)' for name in ("Tanh", "Sigmoid", "HardSwish")),
        f'{CONV}<activation="LeakyRelu", activation_params=[0.3]>(x, w, b)',
        f'{CONV}<activation="HardSigmoid", activation_params=[0.4, 0.1]>(x, w, b, z)',
        f'{CONV}<activation="Clip", activation_params=[-0.5, 1.0]>(x, w, "", z)',
        w=normal(3, 2, 1),
        b=normal(3),
    )
    oracle.check(
        model, *({"x": normal(n, 2, m), "z": normal(n, 3, m)} for n, m in [(2, 9), (1, 1)])
    )


def test_each_activation_of_a_product():
    given = "activation_alpha=0.5, activation_beta=0.25, activation_gamma=2.0, transB=1, beta=2.0"
    names = "Softplus Softsign Elu Celu ThresholdedRelu Selu ScaledTanh ParametricSoftplus"
    nodes = (f'{GEMM}<activation="{name}", {given}>(x, w, c)' for name in names.split())
    model = side_by_side("float[2, 3] x", *nodes, w=normal(4, 3), c=normal(4))
    oracle.check(model, {"x": normal(2, 3)})


def test_what_the_optimiser_saves_gives_the_kernels_of_the_original(tmp_path):
    import onnxruntime as ort

    original = oracle.parse(
        """g (float[n, 4, 6, 6] x) => (float[n, 5] y) {
            c = Conv<pads=[1, 1, 1, 1], group=2>(x, w, b)  r = Relu(c)
            p = GlobalMaxPool(r)  f = Flatten(p)
            d = Gemm(f, v)  y = LeakyRelu<alpha=0.2>(d)
        }""",
        w=normal(4, 2, 3, 3),
        b=normal(4),
        v=normal(4, 5),
    )
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    ort.InferenceSession(original.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in saved.graph.node}
    exe = oracle.check(saved, *({"x": normal(n, 4, 6, 6)} for n in (1, 3)))
    workloads = [[row.workload for row in kernels(e)] for e in (exe, pliant.compile(original))]
    assert workloads[0] == workloads[1]


def test_bad_nodes():
    refused(
        "float[1, 2, 4] x, float[2, 2] a",
        {
            f'{CONV}<activation="Gelu">(x, w)': "activation is 'Gelu'",
            f'{CONV}<activation="Clip", activation_params=[0.0]>(x, w)': "Clip takes min and max",
            f'{CONV}(x, w, "", x)': "Z has 2 on axis 1",
            f'{GEMM}<activation="Elu">(a, a)': "needs the attribute 'activation_alpha'",
        },
        w=np.ones((3, 2, 1), np.float32),
    )
