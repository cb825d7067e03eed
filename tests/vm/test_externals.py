"""Functions that the user or the runtime supplies."""

import gc

import cffi
import numpy as np
import pytest

import pliant
from pliant.kernels.base.dtypes import F32, I64, STRING
from pliant.vm.builtins import BUILTINS
from tests.vm.assembler import ROWS, SIZE, Assembler, machine, port, row, scalar, vector


def external(function, dtype=F32, symbol="mine", **options):
    """y = function(x), by way of a storage."""
    arguments = vector("input", 2, dtype), vector("output", 3, dtype), SIZE, SIZE
    code = Assembler(2, rows=ROWS | {"f": row(symbol, *arguments, kind="external")})
    x, n = code.params
    size = code.times(n, dtype.itemsize)
    storage = code.storage(size)
    code.invoke("f", x, storage, n, n)
    code.invoke("copy", storage, code.output(0, n), size)
    code.kill(storage)
    code.ret()
    ports = [port("x", "n", dtype=dtype)], [port("y", "n", dtype=dtype)]
    vm = machine(*ports, code, externals={"mine": function} if function else {}, **options)
    return lambda x: vm.run({"x": x})["y"].tolist()


def fill(x, y):
    y[:] = -x


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    "function", [fill, np.negative, lambda x, y: -x, lambda x, y: (-x,), lambda x, y: [-x]]
)
def test_a_callable_fills_or_returns_its_outputs(function, checked):
    run = external(function, _checked=checked)
    assert (run([1, 2]), run([])) == ([-1, -2], [])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x[:1], r"has shape \[1\], but its shape rule gives \[2\]"),
        (lambda x, y: x.astype(float), "is float64"),
        (lambda x, y: (x, x), "returned 2 arrays"),
    ],
)
def test_what_it_returns_is_checked(function, message):
    with pytest.raises(pliant.RunError, match=f"'mine' \\(for node '/f'\\) {message}"):
        external(function)([1, 2])


def test_its_exception_reaches_the_caller_and_its_inputs_are_read_only():
    run = external(lambda x, y: fill(y, x) if len(x) == 2 else fill(x, y))
    with pytest.raises(ValueError, match="read-only"):
        run([1, 2])
    assert run([1]) == [-1]


def test_a_view_that_it_keeps_stays_readable():
    kept = []
    external(lambda x, y: kept.append(np.negative(x, y)))([1] * 100_000)
    gc.collect()
    assert (kept[0] == -1).all()


def test_it_sees_strings_as_text():
    def shout(x, y):
        y[:] = [text.upper() for text in x]

    assert external(shout, STRING)(["a", "bc"]) == ["A", "BC"]
    assert external(lambda x, y: x + "!", STRING)(["a"]) == ["a!"]


def test_a_c_function_is_called_with_the_kernel_abi():
    ffi = cffi.FFI()

    @ffi.callback("int32_t(int64_t *, void *)")
    def negate(args, context):
        x, y = ffi.cast("float *", args[0]), ffi.cast("float *", args[1])
        for i in range(args[2]):
            y[i] = -x[i]
        return -7 if args[3] == 3 else 0

    run = external(negate)
    with pytest.raises(pliant.RunError, match=r"'mine' .* failed with status -7"):
        run([1, 2, 3])
    assert run([1, 2]) == [-1, -2]
    for wrong in (ffi.callback("void(int)", print), ffi.new("int *")):
        with pytest.raises(pliant.Error, match="a C external must be"):
            external(wrong)


@pytest.mark.parametrize(
    ("function", "symbol", "message"),
    [
        (None, "mine", r"not supplied: 'mine' \(for node '/f'\).*externals=\{'mine'"),
        (3, "mine", "pass a callable"),
        (None, "pliant.future", "upgrade Pliant"),
        (None, "pliant.seed:[", "malformed"),
    ],
)
def test_a_missing_one_is_refused_when_the_vm_is_made(function, symbol, message):
    with pytest.raises(pliant.Error, match=message):
        external(function, symbol=symbol)


def test_a_builtin_gets_its_keywords(monkeypatch):
    monkeypatch.setitem(BUILTINS, "pliant.scale", lambda services, x, y, by: x * by)
    assert external(None, symbol='pliant.scale:{"by": 4}')([1, 2]) == [4, 8]


def test_seeds_are_fresh_and_repeatable():
    def draws(seed):
        code = Assembler(0, rows={"seed": row("pliant.seed", scalar("output"), kind="external")})
        code.invoke("seed", code.output(0))
        code.ret()
        vm = machine([], [port("seed", dtype=I64)], code, seed=seed)
        return tuple(vm.run({})["seed"].item() for _ in range(3))

    assert draws(1) == draws(1) and len(set(draws(1))) == 3
    assert len({draws(1), draws(2), draws(None), draws(None)}) == 4
