"""What may be passed in, and what comes out."""

import ctypes
import pickle

import ml_dtypes
import numpy as np
import pytest

import pliant
from pliant.kernels.base.dtypes import BOOL, BY_NAME, F32, I64, STRING
from pliant.vm.program.bytecode import Opcode
from pliant.vm.program.program import Constant, Port, TensorInfo
from tests.vm.assembler import Assembler, identity, port, program

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SEQUENCE = (TensorInfo(F32, ("elements",)), TensorInfo(I64, ("items", 3)))
FLAG = TensorInfo(BOOL, ())


def echo(input_port, value):
    vm = pliant.VirtualMachine(identity(input_port), _checked=True)
    return vm.run({input_port.name: value})[input_port.name]


class Foreign:
    """A tensor that speaks only DLPack."""

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)


@pytest.mark.parametrize(
    "value",
    [
        X,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        X.astype(">f4"),
        X.astype(np.float16),
        X.astype(ml_dtypes.bfloat16),
        X.astype(np.int16),
        X.view(np.recarray),
        pickle.loads(pickle.dumps(X)),
        X.tolist(),
        [[0, 1, 2], (3, 4, 5)],
        Foreign(),
    ],
)
def test_any_form_of_an_array_is_accepted(value):
    result = echo(port("x", "n", 3), value)
    np.testing.assert_array_equal(result, X, strict=True)


@pytest.mark.parametrize("name", sorted(set(BY_NAME) - {"string"}))
def test_every_element_type_passes(name):
    x = np.ones((3, 2), BY_NAME[name])
    for value in (x, x.T.copy().T, [[1, 1]] * 3):
        result = echo(port("x", 3, "n", dtype=x.dtype), value)
        assert (result.dtype, result.tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("i8", 7), ("i8", np.int32(7)), ("i8", np.longlong(7)), ("i4", 7.0), ("f4", 0.1), ("?", True)],
)
def test_scalars_are_accepted(dtype, value):
    assert echo(port("x", dtype=dtype), value) == np.dtype(dtype).type(value)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("f4", np.ones(1), r"is float64, but the model takes float32.*astype\(np.float32\)"),
        ("i4", np.ones(1, np.int64), "is int64, but the model takes int32"),
        ("f8", np.ones(1, np.int64), "is int64, but the model takes float64"),
        ("i8", np.ones(1, np.uint64), "is uint64"),
        (ml_dtypes.bfloat16, np.ones(1, np.float16), r"astype\(ml_dtypes.bfloat16\)"),
        ("i4", [2**31], "holds values that int32 cannot represent"),
        ("u8", [-1], "cannot represent"),
        ("i8", [0.5], "cannot represent"),
        ("i8", [float("nan")], "cannot represent"),
        ("f4", [1e300], "cannot represent"),
        ("?", [2], "cannot represent"),
        ("f4", ["1"], "must hold float32"),
        ("f4", np.array(["1"], "T"), "must hold float32"),
        ("f4", np.ones(1, complex), "must hold float32"),
        ("f4", [[1], [1, 2]], "cannot be read as an array"),
        ("f4", None, "is None, but it is not optional"),
        (object, [1], "must hold strings, but holds int values"),
    ],
)
def test_lossy_and_senseless_values_are_refused(dtype, value, message):
    with pytest.raises(pliant.InputError, match=f"input 'x' .*{message}"):
        echo(port("x", "n", dtype=dtype), value)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": X}, r"missing input 'b'; the model takes 'a' \(float32\[n, 3\]\), 'b'"),
        ({"a": X, "b": X, "c": X}, "unknown input 'c'"),
        ({"a": X, "B": X}, "unknown input 'B' and missing input 'b'"),
        ({"a": X[0], "b": X}, r"'a' has shape \[3\], but the model takes \[n, 3\].*rank 2"),
        ({"a": np.ones((2, 4), "f"), "b": X}, "axis 1 must be 3, not 4"),
        ({"a": X, "b": X[:1]}, "'b' has 1 on axis 0, but 'n' is 2 on axis 0 of input 'a'.*shapes="),
        ([X, X], "must be a dict"),
    ],
)
def test_mismatches_are_named(inputs, message):
    vm = pliant.VirtualMachine(identity(port("a", "n", 3), port("b", "n", "m")))
    with pytest.raises(pliant.InputError, match=message):
        vm.run(inputs)
    assert list(vm.run({"b": X, "a": X})) == ["a", "b"]


def test_arrays_that_fit_need_no_conversion(monkeypatch):
    vm = pliant.VirtualMachine(identity(port("a", "n", 3), port("b", "n", dtype=np.int64)))
    monkeypatch.delattr("pliant.vm.io.inputs.Inputs.convert")
    assert vm.run({"a": X, "b": np.arange(2)})["b"].tolist() == [0, 1]


TEXTS = [["é", ""], ["b", "é"]]


@pytest.mark.parametrize(
    "value", [TEXTS, *(np.array(TEXTS, kind) for kind in "UOT"), np.char.encode(TEXTS, "utf-8")]
)
def test_strings_pass(value):
    result = echo(port("x", "n", 2, dtype=STRING), value)
    assert result.dtype == object and result.tolist() == TEXTS


def test_equal_text_shares_its_index_with_the_programs_strings():
    code = Assembler(2)
    code.invoke("copy", 0, code.output(0, 1), code.int(24))
    code.invoke("copy", code.emit(Opcode.LOAD_CONST, results=1), code.output(1), code.int(8))
    code.ret()
    inputs = [port("x", 3, dtype=STRING)]
    outputs = [port("indices", 3, dtype=I64), port("label", dtype=STRING)]
    fields = {"constants": [Constant("c", np.array(1))], "strings": ("cat", "dog")}
    vm = pliant.VirtualMachine(pliant.Executable(program(inputs, outputs, code, **fields)))
    for new in ("eel", "fox"):
        results = vm.run({"x": [new, "dog", new]})
        assert (results["indices"].tolist(), results["label"].item()) == ([2, 1, 2], "dog")


@pytest.mark.parametrize("items", [[], [X], [X.T, X[0], X[0, 0], X[:0]]])
def test_sequences_are_lists(items):
    result = echo(Port("x", SEQUENCE, "sequence"), items)
    assert isinstance(result, list) and len(result) == len(items)
    for found, expected in zip(result, items):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("value", "message"),
    [(X, "is a sequence"), ([X[None]], "rank 3"), ([X, np.ones(1)], "item 1 of input 'x' is")],
)
def test_bad_sequences_are_refused(value, message):
    with pytest.raises(pliant.InputError, match=message):
        echo(Port("x", SEQUENCE, "sequence"), value)


@pytest.mark.parametrize("value", [X, X[0], X[0, 0]])
def test_an_unranked_port_takes_any_rank(value):
    np.testing.assert_array_equal(echo(Port("x", SEQUENCE, "unranked"), value), value, strict=True)


def test_an_absent_optional_is_none_and_binds_no_dim():
    maybe = Port("maybe", (FLAG, TensorInfo(F32, ("n", 3))), optional=True)
    items = Port("items", (FLAG, *SEQUENCE), "sequence", optional=True)
    vm = pliant.VirtualMachine(identity(maybe, items, port("x", "n", 3)))
    for inputs in ({"x": X}, {"x": X, "maybe": None, "items": None}):
        results = vm.run(inputs)
        assert results["maybe"] is None and results["items"] is None
    results = vm.run({"x": X, "maybe": X, "items": []})
    assert (results["maybe"] == X).all() and results["items"] == []
    with pytest.raises(pliant.InputError, match="'n' is 1"):
        vm.run({"x": X, "maybe": X[:1]})


@pytest.mark.parametrize(("name", "code"), [("bfloat16", 4), ("float8_e4m3fn", 10)])
def test_dlpack_carries_types_that_numpy_lacks(name, code):
    values = X.astype(BY_NAME[name]).T
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    class Narrow:
        def __dlpack__(self, **options):
            capsule = values.view(f"u{values.itemsize}").__dlpack__()
            ctypes.c_uint8.from_address(pointer_in(capsule, b"dltensor") + 20).value = code
            return capsule

    for dtype in values.dtype, F32:
        assert echo(port("x", "n", 2, dtype=dtype), Narrow()).tolist() == X.T.tolist()
