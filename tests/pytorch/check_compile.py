"""`pliant.compile` on PyTorch's models. `make test-torch` runs this, and `make test` does not."""

import copy
import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import pliant
from pliant.tuning import JSONDatabase, tune


class Function(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Pair(nn.Module):
    def forward(self, X, mask=None, scale=1.0):
        return {"sum": X * scale + mask, "X": X, "none": None, "both": [X - mask, X - mask]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def shapes(exe):
    return {port.name: tuple(port.shape) for port in exe.inputs}


def run(exe, *tensors):
    return pliant.VirtualMachine(exe, 1).run({p.name: x for p, x in zip(exe.inputs, tensors)})


def assert_agrees(exe, module, *sizes):
    for size in sizes:
        x = torch.randn(size)
        (got,), want = run(exe, x).values(), module(x).detach().numpy()
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_every_dim_that_may_vary_is_dynamic_and_nothing_is_printed(capfd, recwarn):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    exe = pliant.compile(module, example_inputs=torch.randn(1, 5, 8))
    assert capfd.readouterr() == ("", "") and not recwarn.list
    assert shapes(exe) == {"src": ("src_dim0", "src_dim1", 8)}
    assert [port.name for port in exe.outputs] == ["output"]
    assert_agrees(exe, module, (1, 5, 8), (3, 9, 8), (2, 1, 8), (1, 1, 8))


def test_a_recurrent_layer_takes_any_length():
    module = Function(lambda x, lstm: lstm(x)[0], nn.LSTM(8, 4, batch_first=True))
    exe = pliant.compile(module, example_inputs=torch.randn(1, 5, 8))
    assert_agrees(exe, module, (1, 5, 8), (3, 9, 8), (2, 1, 8))


def test_a_module_in_training_is_compiled_for_inference_and_left_alone():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Upsample(scale_factor=1.5)
    module = nn.Sequential(*layers, nn.MaxPool2d(2))
    module[0].eval()
    before = copy.deepcopy(module)
    exe = pliant.compile(module, example_inputs=(torch.randn(1, 3, 16, 16),))
    assert [m.training for m in module.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    for tensor in module.state_dict().values():
        tensor.zero_()
    assert_agrees(exe, before.eval(), (1, 3, 16, 16), (2, 3, 9, 21))


def test_dropout_that_stays_earns_a_warning():
    program = torch.export.export(nn.Dropout(), (torch.ones(4),))
    with pytest.warns(UserWarning, match="active dropout"):
        pliant.compile(program)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: x * 2 if x.shape[1] > 4 else x + 1, (1, 9), (3, 4)),
        (lambda x: x * 2 if x.shape[1] < 8 else x + 1, (1, 7), (3, 8)),
        (lambda x: x * 2 if x.shape[1] % 2 else x + 1, (2, 7), (3, 6)),
        (lambda x: x * 2 if x.shape[0] == 1 else x + 1, (2, 1), (1, 5)),
        (lambda x: x * 2 if x.shape[0] == 1 and x.shape[1] == 1 else x + 1, (2, 2), (1, 1)),
        (lambda x: x * 2 if x.shape[1] ** 0.5 < 3 else x + 1, (2, 5), (3, 16)),
    ],
)
def test_a_size_that_would_take_another_branch_is_refused(function, good, bad):
    module = Function(function)
    exe = pliant.compile(module, example_inputs=torch.randn(3, 5))
    assert_agrees(exe, module, good)
    with pytest.raises(pliant.Error, match=r"traced the module for sizes where .*x_dim\d is \d"):
        run(exe, torch.randn(bad))


@pytest.mark.parametrize(
    "function", [lambda x: x * 2 if len(x) == 1 else x, lambda x: x.squeeze(0)]
)
def test_a_batch_of_one_stays_fixed_if_the_module_treats_it_apart(function):
    module = Function(function)
    exe = pliant.compile(module, example_inputs=torch.randn(1, 5))
    assert shapes(exe) == {"x": (1, "x_dim1")}
    assert_agrees(exe, module, (1, 7))


def test_a_mask_follows_the_batch_and_a_table_may_be_used_to_its_end():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.randn(1, 16))

        def forward(self, x, mask):
            rows = mask[torch.arange(x.shape[0])] if x.shape[1] < 16 else mask[: x.shape[0]]
            return x * rows + self.table[:, : x.shape[1]]

    module = Masked()
    exe = pliant.compile(module, example_inputs=(torch.randn(1, 7), torch.randn(1, 7)))
    for size in (1, 7), (3, 16), (1, 1):
        x, mask = torch.randn(2, *size)
        np.testing.assert_allclose(run(exe, x, mask)["output"], module(x, mask), atol=1e-6)


def test_ports_are_named_after_parameters_and_keys():
    x = torch.randn(2, 3)
    exe = pliant.compile(Pair(), example_inputs={"scale": 2.0, "mask": x, "X": x})
    assert shapes(exe) == {"X": ("X_dim0", "X_dim1"), "mask": ("X_dim0", "X_dim1")}
    results = run(exe, np.float32([[5]]), np.float32([[1]]))
    values = {name: value.item() for name, value in results.items()}
    assert values == {"sum": 11, "X_out": 5, "both_0": 4, "both_1": 4}


def test_outputs_are_named_after_fields_or_places():
    @dataclasses.dataclass
    class Result:
        relu: torch.Tensor
        total: torch.Tensor

    module = Function(lambda x: Result(x.relu() + 1, x.sum()))
    results = run(pliant.compile(module, example_inputs=torch.ones(2)), np.float32([-1, 3]))
    assert {name: x.tolist() for name, x in results.items()} == {"relu": [1, 4], "total": 2}
    exe = pliant.compile(Function(lambda x: (x + 1, x * 2)), example_inputs=torch.ones(2))
    assert [port.name for port in exe.outputs] == ["output_0", "output_1"]


def test_dynamic_shapes_choose_name_and_bound_the_dims():
    module, x = nn.Linear(4, 2), torch.randn(1, 3, 6, 4)
    dims = {"input": {0: Dim("batch", max=8), 2: "seq"}}
    exe = pliant.compile(module, example_inputs=x, dynamic_shapes=dims)
    assert shapes(exe) == {"input": ("batch", 3, "seq", 4)}
    assert_agrees(exe, module, (1, 3, 1, 4), (8, 3, 2, 4))
    with pytest.raises(pliant.Error, match="batch <= 8, but batch is 9"):
        run(exe, torch.randn(9, 3, 2, 4))
    with pytest.raises(pliant.Error, match="batch <= 8, but batch is 9"):
        pliant.compile(module, example_inputs=x, dynamic_shapes=dims, shapes={"batch": 9})


def test_a_derived_dim_is_checked():
    module = Function(lambda x: x[: x.shape[0] // 2] * 2)
    exe = pliant.compile(module, example_inputs=torch.ones(8), dynamic_shapes=[[2 * Dim("half")]])
    assert_agrees(exe, module, (12,))
    with pytest.raises(pliant.Error, match="but it is 7"):
        run(exe, torch.ones(7))


def test_programs_compile_and_tune(tmp_path):
    module, x = nn.Linear(4, 2).eval(), torch.randn(3, 4)
    dims = ({0: Dim("batch")},)
    exported = torch.export.export(module, (x,), dynamic_shapes=dims)
    converted = torch.onnx.export(module, (x,), dynamic_shapes=dims, verbose=False)
    for program in exported, converted:
        exe = pliant.compile(program)
        assert shapes(exe) == {"input": ("batch", 4)}
        assert_agrees(exe, module, (1, 4), (7, 4))
        database = JSONDatabase(tmp_path / "records.jsonl")
        assert tune(program, {"input": x.numpy()}, database, budget=0.1, threads=1).kernels
    np.testing.assert_allclose(converted(x)[0], module(x).detach(), atol=1e-6)
    torch.export.save(exported, tmp_path / "model.pt2")
    assert_agrees(pliant.compile(torch.export.load(tmp_path / "model.pt2")), module, (7, 4))


def test_a_program_keeps_its_conditions_and_takes_a_size_of_one():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = Function(lambda x, f: f(x) if x.shape[1] % 2 else x, layer).eval()
    program = torch.export.export(module, (torch.randn(2, 5, 8),), dynamic_shapes=[[Dim.AUTO] * 3])
    exe = pliant.compile(program)
    assert_agrees(exe, module, (1, 1, 8), (3, 7, 8))
    with pytest.raises(pliant.Error, match="x_dim1 is 4"):
        run(exe, torch.randn(2, 4, 8))


def test_named_dims_take_a_size_of_one():
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    dims = [{0: Dim("batch"), 1: "seq"}]
    exe = pliant.compile(module, example_inputs=torch.randn(1, 1, 8), dynamic_shapes=dims)
    assert_agrees(exe, module, (1, 1, 8), (3, 7, 8))


def test_weights_over_two_gigabytes():
    module = nn.Embedding.from_pretrained(torch.zeros(530_000, 1024))
    module.weight[-1] = 7
    exe = pliant.compile(module, example_inputs=torch.tensor([0, 1]))
    assert run(exe, np.int64([529_999, 0, 3]))["output"].mean(1).tolist() == [7, 0, 0]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.ReLU(), {}, "needs example inputs"),
        (nn.ReLU(), {"example_inputs": (X, X)}, "do not fit ReLU.forward"),
        (nn.ReLU(), {"example_inputs": X.numpy()}, "of type ndarray"),
        (nn.Linear(3, 2), {"example_inputs": X}, "PyTorch cannot export"),
        (nn.Linear(4, 2), {"example_inputs": X, "dynamic_shapes": [{1: Dim("n")}]}, r"\bn\b"),
        (Function(lambda x: x if x.sum() > 0 else -x), {"example_inputs": X}, "data-dependent"),
        (Counter(), {"example_inputs": X}, "writes to its buffer 'calls'"),
    ],
)
def test_mistakes_are_explained(model, options, message, capfd):
    with pytest.raises(pliant.Error, match=message) as caught:
        pliant.compile(model, **options)
    assert caught.value.hint and model.training
    assert capfd.readouterr() == ("", "")


def test_a_missing_exporter_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(pliant.Error, match=r"pip install 'pliant\[torch\]'"):
        pliant.compile(nn.ReLU(), example_inputs=X)


def test_other_models_do_not_import_torch():
    script = """
import sys, onnx, pliant
text = '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
pliant.compile(onnx.parser.parse_model(text))
assert not {"torch", "onnxscript", "sympy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
