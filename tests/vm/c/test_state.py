"""A state in C follows the Python VM's, step by step."""

from ctypes import c_int64, c_size_t

import numpy as np
import pytest

from benchmarks.c_library import Failure, Tensor
from tests import decoders
from tests.oracle import assert_same
from tests.vm.c.exported import assert_alike, both


def read(library, state):
    tensors = (Tensor * len(library.state_tensors))()
    library.call("state_read", state, tensors, c_size_t(len(tensors)))
    return library.taken(library.state_tensors, tensors)


def write(library, state, arrays):
    tensors = library.tensors([arrays[port.name.decode()] for port in library.state_tensors])
    library.call("state_write", state, tensors, c_size_t(len(tensors)))


def assert_hold_alike(library, states):
    for name, array in read(library, states[1]).items():
        assert_same(array, states[0][name], rtol=0, atol=0, what=name)
    assert library.api.pliant_state_length(states[1]) == states[0].length


@pytest.mark.parametrize("cache", ["concat", "transposed", "stacked", "tensor_scatter"])
def test_a_decoder(cache):
    with both(decoders.decoder(cache, layers=1), state="auto") as (vm, session):
        library, past = session.library, 0
        states = vm.new_state(), library.made("state_new", library.model)
        with pytest.raises(Failure, match="out of range"):  # Its batch must not stick.
            session.run(decoders.failing(0, 2, 3, cache), state=states[1])
        for count in 3, 1, 1, 20, 1, *([] if cache in decoders.FIXED else [150, 1]):
            with pytest.raises(Failure, match="out of range"):
                session.run(
                    decoders.failing(
                        max(past - 1, 0) if cache in decoders.FIXED else past, count + 1, 2, cache
                    ),
                    state=states[1],
                )
            assert_hold_alike(library, states)
            assert_alike(vm, session, decoders.feed(past, count, 2, cache), states)
            past += count
        copy = library.made("state_copy", states[1])
        library.api.pliant_state_free(states[1])
        states = states[0], copy
        if cache in ("concat", "transposed"):
            states[0].truncate(past := 4)
            library.call("state_truncate", copy, c_int64(past))
            with pytest.raises(Failure, match="cannot be cut to 5, since it holds 4"):
                library.call("state_truncate", copy, c_int64(5))
        assert_alike(vm, session, decoders.feed(past, 2, 2, cache), states)
        assert_hold_alike(library, states)
        with pytest.raises(Failure, match="keeps state, but none was given"):
            session.run(decoders.feed(0, 1, 2, cache))
        library.api.pliant_state_free(copy)


def test_a_recurrent_state_that_the_caller_sets():
    text = """g (float[n] x, float[k, 9000] h, float[k, 9000] c) => (y, next_h, next_c) {
        total = ReduceSum(x)  next_h = Add(c, total)  next_c = Mul(h, total)  y = ReduceMax(c) }"""
    feed, given = {"x": np.float32([1, 2])}, {n: np.full((2, 9000), ord(n), "f") for n in "hc"}
    with both(text, state={"h": "next_h", "c": "next_c"}) as (vm, session):
        library = session.library
        states = vm.new_state(), library.made("state_new", library.model)
        with pytest.raises(Failure, match="nothing says what 'k' is in state 'h'"):
            session.run(feed, state=states[1])
        write(library, states[1], given)
        states[0]["h"], states[0]["c"] = given.values()
        with pytest.raises(Failure, match=r"state 'c' has shape \[2, 5\], but the model takes"):
            write(library, states[1], given | {"c": given["c"][:, :5]})
        for _ in range(4):
            assert_alike(vm, session, feed, states)
            assert_hold_alike(library, states)
        with pytest.raises(Failure, match="is rewritten, so it cannot be cut back"):
            library.call("state_truncate", states[1], c_int64(0))
        library.api.pliant_state_free(states[1])
