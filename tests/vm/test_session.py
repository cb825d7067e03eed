"""Code written for ONNX Runtime."""

import numpy as np
import pytest

import pliant as ort
from pliant.kernels.base.dtypes import BOOL, F64, I64
from pliant.vm.program.program import Port, TensorInfo
from tests.vm.assembler import identity, port

INPUTS = {"a": np.ones((1, 2), np.float32), "b": np.array([7])}


@pytest.fixture
def path(tmp_path):
    exe = identity(port("a", "n", 2), port("b", "n", dtype=I64), metadata={"names": "cat"})
    exe.save(tmp_path / "model.plx")
    return tmp_path / "model.plx"


def test_ordinary_code_runs(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(str(path), options, providers=ort.get_available_providers())
    assert session._vm.threads == 3
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [
        ("a", "tensor(float)", ["n", 2]),
        ("b", "tensor(int64)", ["n"]),
    ]
    assert [y.tolist() for y in session.run(None, INPUTS)] == [[[1, 1]], [7]]
    assert session.run([session.get_outputs()[1].name], INPUTS, ort.RunOptions()) == [7]
    assert session.get_modelmeta().custom_metadata_map == {"names": "cat"}


def test_a_compiled_file_is_known_by_its_content(path):
    for model in (path.read_bytes(), path.rename(path.with_suffix(".bin"))):
        assert ort.InferenceSession(model).run(["b"], INPUTS) == [7]


def test_an_unknown_provider_warns_and_an_unknown_output_is_refused(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(path, providers=[("CUDAExecutionProvider", {})])
    with pytest.raises(ort.InputError, match="unknown output 'c'; the model gives 'a', 'b'"):
        session.run(["c"], INPUTS)


def test_types_are_spelled_as_in_onnx(tmp_path):
    tensors = TensorInfo(BOOL, ()), TensorInfo(F64, ("e",)), TensorInfo(I64, ("i", 2))
    identity(Port("x", tensors, "sequence", optional=True)).save(tmp_path / "m.plx")
    (x,) = ort.InferenceSession(tmp_path / "m.plx").get_inputs()
    assert (x.type, x.shape) == ("optional(seq(tensor(double)))", [])
