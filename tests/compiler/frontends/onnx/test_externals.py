"""Handing nodes to the user's code."""

import cffi
import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.test_control_flow import ramp
from tests.oracle import assert_same, parse


def machine(text, external, function):
    exe = pliant.compile(parse(text), externals=[external])
    return pliant.VirtualMachine(exe, externals={external.name: function}, _checked=True)


REPEAT = "g (float[n, 2] x) => (y) { [it] r = custom.Repeat<times=3, gain=0.5>(x) y = Neg(r) }"


def repeated(x, times, gain):
    return x.dtype, (x.shape[0] * times, x.shape[1])


def test_a_custom_op_with_dynamic_shapes():
    external = pliant.External("repeat", repeated, op_type="Repeat", attributes=["gain"], pure=True)
    vm = machine(REPEAT, external, lambda x, gain, out: np.tile(x, (3, 1)) * gain)
    for n in 0, 1, 4:
        assert_same(vm.run({"x": ramp(n, 2)})["y"], -np.tile(ramp(n, 2), (3, 1)) / 2)
    rows = pliant.compile(parse(REPEAT), externals=[external]).packed_functions
    (row,) = (row for row in rows if row.kind == "external")
    assert row.nodes == ("it",) and rows[row.shape_func].kind == "shape_func"


def test_chosen_nodes_of_a_standard_op_need_no_shape_rule():
    text = "g (float[n, n] x) => (y) { [ours] a = MatMul(x, x) [theirs] y = MatMul(a, x) }"
    vm = machine(text, pliant.External("f", nodes=["theirs"]), lambda a, b, out: a - b)
    x = ramp(3, 3)
    assert_same(vm.run({"x": x})["y"], x @ x - x)


@pytest.mark.parametrize(("pure", "expected"), [(True, []), (False, [0, 1, 2])])
def test_only_pure_calls_are_dropped(pure, expected):
    text = """g (int64 trips) => (y) {
        y = Neg(trips)
        unused = Loop(trips, "") <body = b (int64 i, bool c) => (c, i) { seen = custom.Log(i) }>
    }"""
    seen = []
    vm = machine(
        text, pliant.External("Log", lambda x: x, pure=pure), lambda i, _: seen.append(int(i))
    )
    vm.run({"trips": 3})
    assert seen == expected


@pytest.mark.parametrize(
    ("external", "message"),
    [
        (pliant.External("Repeat"), "give the External a shape rule"),
        (pliant.External("Repeat", lambda x, **_: 1 / 0), "shape rule .*ZeroDivisionError"),
        (pliant.External("Repeat", lambda x, **_: (x.dtype, [-1])), "must not be negative"),
        (pliant.External("Repeat", repeated, nodes=["it", "typo"]), "no node named 'typo'"),
        (pliant.External("Repeat", repeated, attributes=["size"]), "no attribute 'size'"),
        (pliant.External("Repeat", repeated, domain="other"), r"not supported: custom\.Repeat"),
    ],
)
def test_faulty_declarations(external, message):
    with pytest.raises(pliant.Error, match=message):
        pliant.compile(parse(REPEAT), externals=[external])


def test_built_in_names_are_reserved():
    with pytest.raises(pliant.Error, match="cannot be named"):
        pliant.External("pliant.seed")


def test_a_c_function_gets_addresses_and_then_dims():
    ffi = cffi.FFI()

    @ffi.callback("int32_t(int64_t *, void *)")
    def tile(args, _):
        x, out = ffi.cast("float *", args[0]), ffi.cast("float *", args[1])
        for i in range(args[4] * args[5]):
            out[i] = x[i % (args[2] * args[3])]
        return 0

    vm = machine(REPEAT, pliant.External("Repeat", repeated), tile)
    assert_same(vm.run({"x": ramp(4, 2)})["y"], -np.tile(ramp(4, 2), (3, 1)))
