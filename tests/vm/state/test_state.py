import copy
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import normal
from tests.decoders import decoder, feed

SUM = """g (float[b, 3] x, float[b, 3] state) => (y, stateN) {
    stateN = Add(x, state)  y = Neg(stateN) }"""
EVERYWHERE = pytest.mark.parametrize("target", ["cpu", "opencl"])


@functools.cache
def machine(target="cpu", cache="concat"):
    exe = pliant.compile(decoder(cache), state="auto", target=target)
    return pliant.VirtualMachine(pickle.loads(pickle.dumps(exe)))


def after(vm, count, batch=1):
    vm.run(feed(0, count, batch), state=(state := vm.new_state()))
    return state


def step(vm, state, batch=1):
    return vm.run(feed(state.length, 1, batch), state=state)["logits"]


def test_a_new_state_is_empty():
    state = machine().new_state()
    assert list(state) == ["past_k0", "past_v0", "past_k1", "past_v1"]
    assert (state.length, state.nbytes, state["past_k0"].shape) == (0, 0, (1, 2, 0, 16))


@EVERYWHERE
@pytest.mark.parametrize("duplicate", [pliant.State.copy, copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(target, duplicate):
    vm = machine(target)
    state = after(vm, 4)
    other = duplicate(state)
    vm.run(feed(4, 3), state=state)
    oracle.assert_same(step(vm, other), step(vm, after(vm, 4)))
    assert (state.length, other.length) == (7, 5)


@EVERYWHERE
@pytest.mark.parametrize("cache", ["concat", "transposed", "grouped"])
def test_a_state_can_be_cut_back_and_reset(target, cache):
    vm = machine(target, cache)
    state = after(vm, 4)
    vm.run(feed(4, 9), state=state)
    state.truncate(4)
    oracle.assert_same(step(vm, state), step(vm, after(vm, 4)))
    state.reset()
    oracle.assert_same(step(vm, state, 3), step(vm, vm.new_state(), 3))


@EVERYWHERE
@pytest.mark.parametrize("cache", ["concat", "transposed"])
def test_rows_can_be_chosen(target, cache):
    vm, rows = machine(target, cache), [2, 2, 0, 1]
    state, inputs = after(vm, 5, 3), feed(5, 1, 3)
    expected = vm.run(inputs, state=state.copy())["logits"][rows]
    state.select(rows)
    chosen = {name: value[rows] for name, value in inputs.items()}
    oracle.assert_same(vm.run(chosen, state=state)["logits"], expected)


@EVERYWHERE
def test_arrays_can_be_read_and_set(target):
    vm = machine(target)
    state, other = after(vm, 5, 2), vm.new_state()
    for name, array in dict(state).items():
        other[name] = array
        array[...] = 0  # Neither state sees that.
    oracle.assert_same(step(vm, other, 2), step(vm, state, 2))
    state["past_v1"] = state["past_v1"] * 2
    oracle.assert_same(state["past_k0"], other["past_k0"])
    assert not np.allclose(step(vm, other, 2), step(vm, state, 2))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda vm, s: s["past"], "there is no state 'past'"),
        (
            lambda vm, s: s.__setitem__("past_k0", normal(2, 2, 5)),
            r"must have shape \[b, 2, past, 16\]",
        ),
        (lambda vm, s: s.__setitem__("past_k0", np.ones((2, 2, 5, 16)) / 3), "float64"),
        (lambda vm, s: s.truncate(6), "cannot be cut to 6, since it holds 5"),
        (lambda vm, s: s.truncate(-1), "cannot be cut to -1"),
        (lambda vm, s: s.select([0, 2]), "the state has 2 rows"),
        (lambda vm, s: s.select(0), "must be a list"),
        (lambda vm, s: s.select([True, False]), "must be a list of integers"),
        (lambda vm, s: pickle.dumps(s), "cannot be pickled"),
        (
            lambda vm, s: vm.run(feed(5, 1, 3), state=s),
            "'past_k0': it has 2 on axis 0, but 'b' is 3",
        ),
        (lambda vm, s: vm.run(feed(5, 1, 2)), "keeps state, but none was given"),
        (lambda vm, s: vm.run(feed(5, 1, 2), state=dict(s)), "`state` is a dict"),
        (lambda vm, s: machine(cache="grouped").run(feed(5, 1, 2), state=s), "another model"),
        (lambda vm, s: vm.run(feed(5, 1, 2), state=s, hook=lambda _: step(vm, s, 2)), "in use"),
        (lambda vm, s: vm.run(feed(5, 1, 2), state=s, hook=lambda _: s.reset()), "in use"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(misuse, message):
    vm = machine()
    state = after(vm, 5, 2)
    with pytest.raises(pliant.Error, match=message):
        misuse(vm, state)
    oracle.assert_same(step(vm, state, 2), step(vm, after(vm, 5, 2), 2), rtol=0, atol=0)


def test_tensors_that_are_set_to_unequal_lengths_are_named():
    state = machine().new_state()
    state["past_k1"] = normal(1, 2, 3, 16)
    with pytest.raises(pliant.InputError, match=r"'past_k0' is \[1, 2, 0, 16\], but 'past_k1' is"):
        machine().run(feed(3, 1), state=state)


def test_a_model_without_state_takes_none():
    vm = pliant.VirtualMachine(pliant.compile(oracle.parse(SUM)))
    for misuse in vm.new_state, lambda: vm.run({}, state=machine().new_state()):
        with pytest.raises(pliant.Error, match="keeps no state"):
            misuse()


def test_a_recurrent_state_has_rows_but_no_history():
    vm = pliant.VirtualMachine(pliant.compile(oracle.parse(SUM), state="auto"))
    x, state = normal(2, 3), vm.new_state()
    vm.run({"x": x}, state=state)
    state.select([1])
    oracle.assert_same(vm.run({"x": x[:1]}, state=state)["y"], -x.sum(0, keepdims=True))
    with pytest.raises(pliant.Error, match="is rewritten"):
        state.truncate(0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("present = Concat<axis=0>(x, past)  present2 = Concat<axis=0>(past2, x)", "is rewritten"),
        ("t = Neg(past)  present = Concat<axis=0>(t, x)  present2 = Identity(past2)", "rewritten"),
        ("present = Concat<axis=0>(past, x)  present2 = Concat<axis=0>(past2, x, x)", "lengths"),
    ],
)
def test_what_an_earlier_step_cannot_be_had_from_is_not_cut(body, message):
    text = f"g (float[1] x, float[n] past, float[m] past2) => (present, present2) {{ {body} }}"
    vm = pliant.VirtualMachine(pliant.compile(oracle.parse(text), state="auto"))
    state = vm.new_state()
    state["past2"] = np.zeros(0, "f")
    vm.run({"x": [1.0]}, state=state)
    with pytest.raises(pliant.Error, match=message):
        state.truncate(1)


def test_a_next_value_must_have_the_inputs_fixed_dims():
    text = "g (float[n] x, float[2] state) => (y, stateN) { y = Neg(state)  stateN = Neg(x) }"
    vm = pliant.VirtualMachine(pliant.compile(oracle.parse(text), state="auto"))
    with pytest.raises(pliant.RunError, match="next value has 3 on axis 0, and must have 2"):
        vm.run({"x": normal(3)}, state=vm.new_state())


def test_a_size_that_nothing_gives_is_asked_for():
    text = "g (float x, float[room] state) => (stateN) { stateN = Add(x, state) }"
    vm = pliant.VirtualMachine(pliant.compile(oracle.parse(text), state="auto"))
    state = vm.new_state()
    with pytest.raises(pliant.InputError, match="nothing says what 'room' is"):
        vm.run({"x": 1.0}, state=state)
    state["state"] = [1, 2]
    assert vm.run({"x": 1.0}, state=state) == {} and state["state"].tolist() == [2, 3]


@EVERYWHERE
@pytest.mark.parametrize("cache", ["concat", "tensor_scatter"])
def test_an_interrupt_after_any_kernel_changes_nothing(target, cache):
    vm = machine(target, cache)
    vm.run(feed(0, 5, cache=cache), state=(state := vm.new_state()))
    before, inputs = dict(state), feed(5 if cache == "concat" else 3, 2, cache=cache)
    for count in range(len(vm.profile(inputs, state=state.copy()).calls)):
        calls = iter(range(2 * count + 1))

        def hook(_, calls=calls):
            if next(calls, None) is None:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            vm.run(inputs, state=state, hook=hook)
        assert all((state[name] == array).all() for name, array in before.items())


@EVERYWHERE
def test_many_threads_share_a_vm(target):
    def text(count):
        state = after(machine(target), count)
        return np.concatenate([step(machine(target), state) for _ in range(20)])

    expected = [text(count) for count in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        for got, wanted in zip(pool.map(text, range(1, 9)), expected):
            oracle.assert_same(got, wanted, rtol=0, atol=0)


def test_the_memory_limit_counts_the_state():
    exe = pliant.compile(decoder(), state="auto")
    vm = pliant.VirtualMachine(exe, 1, memory_limit=150_000)
    state = vm.new_state()
    with pytest.raises(pliant.RunError, match=r"the state needs .* memory_limit is 150,000"):
        for _ in range(299):
            step(vm, state)
    assert 50 < state.length < 200 and state.nbytes < 150_000
    with pytest.raises(pliant.RunError, match="the state needs"):
        step(pliant.VirtualMachine(exe, memory_limit=state.nbytes - 1), state)


def test_growth_takes_linear_time():
    vm, sizes = machine(), set()
    state = vm.new_state()
    for _ in range(250):
        step(vm, state)
        sizes.add(state.nbytes)
    assert len(sizes) <= 8
