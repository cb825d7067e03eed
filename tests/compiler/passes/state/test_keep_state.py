"""With state, a model gives what it gives when its outputs are fed back by hand."""

import numpy as np
import onnxruntime
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import normal, notes
from tests.decoders import FIXED, GROWING, decoder, failing, feed

STEPS = 5, 1, 1, 3, 1, 12, 1, 2


def check_steps(model, feeds, pairs="auto", first=None, **options):
    exe = pliant.compile(model, state=pairs, **options)
    vm = pliant.VirtualMachine(exe, _checked=True)
    session, state = onnxruntime.InferenceSession(model.SerializeToString()), vm.new_state()
    names, held = [port.name for port in session.get_outputs()], first
    for inputs in feeds:
        expected = dict(zip(names, session.run(None, inputs | held)))
        held = {past: expected.pop(present) for past, present in exe.state.items()}
        results = vm.run(inputs, state=state)
        assert list(results) == list(expected) and set(state) == set(held)
        for name, value in (results | dict(state)).items():
            oracle.assert_same(value, (expected | held)[name], atol=1e-4, what=name)
    return exe


def empty_cache(model, batch):
    sizes = {"b": batch, "past": 0}
    return {
        port.name: np.zeros(
            [sizes.get(d.dim_param, d.dim_value) for d in port.type.tensor_type.shape.dim], "f"
        )
        for port in model.graph.input[3:]
    }


def steps(cache, batch):
    starts = np.cumsum((0, *STEPS)).tolist()
    return [feed(past, count, batch, cache) for past, count in zip(starts, STEPS)]


@pytest.mark.parametrize("target", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("cache", GROWING + FIXED)
def test_each_spelling_of_a_cache(cache, target):
    model, batch = decoder(cache), 1 if cache == "grouped" else 2
    exe = check_steps(model, steps(cache, batch), first=empty_cache(model, batch), target=target)
    assert any("copies all of a state" in note for note in notes(exe)) == (cache == "stacked")
    assert len(exe._program.states) == 1 + (cache == "transposed")
    assert {group.device for group in exe._program.states} == {target == "opencl"}


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("cache", [*GROWING[:-1], *FIXED])
def test_a_step_copies_no_more_for_a_longer_past(cache, target):
    vm = pliant.VirtualMachine(pliant.compile(decoder(cache), state="auto", target=target))
    copied = []
    for past in 2, 30:
        vm.run(feed(0, past, cache=cache), state=(state := vm.new_state()))
        profile = vm.profile(feed(past, 1, cache=cache), state=state)
        copied.append((profile.copied_bytes, profile.device_copies))
    assert copied[0] == copied[1] and copied[0][0] < 2000


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("cache", ["concat", "grouped", "stacked", "scatter_nd"])
def test_a_failed_run_leaves_the_state_as_it_was(cache, target):
    vm = pliant.VirtualMachine(pliant.compile(decoder(cache), state="auto", target=target))
    state, twin = vm.new_state(), vm.new_state()
    for each in state, twin:
        vm.run(feed(0, 6, 2, cache), state=each)
    # Within the room that the cache has, past it, and over entries that it holds.
    for past, count in (6, 1), (6, 20), (6 - 3 * (cache in FIXED), 2):
        inputs = failing(past, count, 2, cache)
        inputs["attention_mask"][0, -4:] = 0
        with pytest.raises(pliant.RunError, match="out of range"):
            vm.run(inputs, state=state)
        for name in state:
            oracle.assert_same(state[name], twin[name], rtol=0, atol=0)
    results = [vm.run(feed(6, 1, 2, cache), state=each)["logits"] for each in (state, twin)]
    oracle.assert_same(*results, rtol=0, atol=0)


def test_rows_of_unequal_lengths_go_on_from_their_own_ends():
    model = decoder("grouped")
    exe, plain = pliant.compile(model, state="auto"), pliant.VirtualMachine(pliant.compile(model))
    vm, held = pliant.VirtualMachine(exe, _checked=True), empty_cache(model, 2)
    state = vm.new_state()
    for past, count in (0, 6), (6, 1), (7, 1), (8, 1):
        inputs = feed(past, count, 2)
        inputs["attention_mask"][1, 3:6] = 0
        inputs["attention_mask"][1, :8] *= past < 8  # At last that row starts a new text.
        expected = plain.run(inputs | held)
        held = {name: expected[present] for name, present in exe.state.items()}
        oracle.assert_same(vm.run(inputs, state=state)["logits"], expected["logits"])
        for name in state:
            oracle.assert_same(state[name], held[name])


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_recurrent_state_starts_as_zeros_of_the_inputs_batch(target):
    model = oracle.parse(
        """g (float[t, b, 3] x, float[1, ?, 4] h0, float[1, ?, 4] c0) => (y, hn, cn) {
            y, hn, cn = LSTM<hidden_size=4>(x, w, r, , , h0, c0)
        }""",
        w=normal(1, 16, 3),
        r=normal(1, 16, 4),
    )
    first = dict.fromkeys(["h0", "c0"], np.zeros((1, 5, 4), "f"))
    check_steps(model, [{"x": normal(t, 5, 3)} for t in (2, 1, 4)], first=first, target=target)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_merged_decoder_keeps_its_cross_cache_and_appends_to_its_own(target):
    model = oracle.parse(
        """g (float[b, s, 4] x, float[b, e, 4] encoded, bool[1] use_cache_branch,
            float[b, past, 4] past_own, float[b, seen, 4] past_cross)
            => (y, present_own, present_cross) {
            y, present_own, present_cross = If(use_cache_branch) <
                then_branch = with_past () => (y1, own1, none) {
                    own1 = Concat<axis=1>(past_own, x)  both1 = Concat<axis=1>(own1, past_cross)
                    y1 = ReduceSum(both1, one)  none = Identity(stand_in)
                },
                else_branch = without () => (y2, own2, cross2) {
                    own2 = Identity(x)  cross2 = Neg(encoded)
                    both2 = Concat<axis=1>(own2, cross2)  y2 = ReduceSum(both2, one)
                }>
        }""",
        one=np.array([1]),
        stand_in=np.zeros((0, 1, 4), "f"),
    )
    exe = pliant.compile(model, state="auto", target=target)
    vm = pliant.VirtualMachine(exe, _checked=True)
    state = vm.new_state()
    for encoded in normal(2, 7, 4), normal(2, 3, 4):  # The second text starts without a reset.
        tokens = normal(2, 9, 4, seed=encoded.size)
        for start, stop in (0, 3), (3, 4), (4, 5), (5, 9):
            inputs = {
                "x": tokens[:, start:stop],
                "encoded": encoded,
                "use_cache_branch": [start > 0],
            }
            expected = tokens[:, :stop].sum(1, keepdims=True) - encoded.sum(1, keepdims=True)
            oracle.assert_same(vm.run(inputs, state=state)["y"], expected)
    state.truncate(2)
    oracle.assert_same(state["past_own"], tokens[:, :2])
    oracle.assert_same(state["past_cross"], -encoded)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize(
    ("dtype", "shape", "body"),
    [
        ("float", "n, 2", "next = Concat<axis=0>(past, x, x)  y = ReduceSum(past)"),
        ("float", "n, 2", "next = Concat<axis=0>(x, past)  y = Identity(next)"),
        ("float", "n, 2", "next = Concat<axis=0>(past, x)  y = Identity(next)"),
        (
            "float",
            "n, 2",
            "all = Concat<axis=0>(past, x)  next = Slice(all, back, far)  y = Neg(all)",
        ),
        ("float", "n, 2", "next = Neg(x)  y = Concat<axis=0>(past, x)"),
        ("float", "1, 2", "next = Identity(past)  y = Add(x, past)"),
        ("float", "1, 2", "next = ReduceSum(x, zero)  y = Identity(past)"),
        ("float", "4, 2", "next = ScatterND(past, rows, x)  y = Sub(next, past)"),
        ("float16", "n, 2", "next = Concat<axis=0>(past, x)  y = ReduceMax(next)"),
        ("int64", "", "total = ReduceSum<keepdims=0>(x)  next = Add(past, total)  y = Neg(past)"),
    ],
)
def test_any_output_can_be_the_next_value(dtype, shape, body, target):
    model = oracle.parse(
        f"g ({dtype}[s, 2] x, {dtype}{shape and f'[{shape}]'} past) => (y, next) {{ {body} }}",
        back=np.array([-3]),
        far=np.array([99]),
        zero=np.array([0]),
        rows=np.array([[3], [1]]),
    )
    kind = "float32" if dtype == "float" else dtype
    first = np.zeros([0 if n == "n" else int(n) for n in shape.split(", ") if n], kind)
    feeds = [{"x": (normal(2, 2, seed=n) * 9).astype(kind)} for n in range(5)]
    check_steps(model, feeds, {"past": "next"}, {"past": first}, target=target)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_scatter_at_both_ends_keeps_what_lies_between(target):
    text = """g (float[2] x, int64[2, 1] i, float[4] past) => (present) {
        present = ScatterND(past, i, x) }"""
    feeds = [{"x": normal(2, seed=a), "i": np.array([[a], [b]])} for a, b in [(1, 2), (0, 3)]]
    check_steps(oracle.parse(text), feeds, first={"past": np.zeros(4, "f")}, target=target)


def test_a_branch_may_empty_a_cache():
    model = oracle.parse(
        """g (float[1] x, bool keep, float[n] past) => (y, present) {
            present = If(keep) <then_branch = a () => (p) { p = Concat<axis=0>(past, x) },
                else_branch = b () => (q) { q = Identity(nothing) }>
            y = Neg(present)
        }""",
        nothing=np.zeros(0, "f"),
    )
    feeds = [{"x": normal(1, seed=n), "keep": np.array(n != 2)} for n in range(4)]
    check_steps(model, feeds, first={"past": np.zeros(0, "f")})


def test_state_stays_on_the_host_if_what_writes_it_is_pinned_there():
    model = decoder()
    options = {"target": "opencl", "pin": {"Concat": "cpu"}}
    exe = check_steps(model, steps("concat", 1), first=empty_cache(model, 1), **options)
    assert not exe._program.states[0].device


@pytest.mark.parametrize(
    ("past", "present"),
    [
        ("past_key_values.0.decoder.key", "present.0.decoder.key"),
        ("past_key_3", "present_key_3"),
        ("state", "stateN"),
        ("h", "hn"),
        ("initial_c", "Y_c"),
        ("in_cache0", "out_cache0"),
        ("conv_state", "new_conv_state"),
    ],
)
def test_auto_knows_the_usual_names(past, present):
    text = f'g (float[2] x, float[2] "{past}") => (x_out, "{present}") {{ x_out = Neg(x)'
    exe = pliant.compile(oracle.parse(f'{text}  "{present}" = Add(x, "{past}") }}'), state="auto")
    assert exe.state == {past: present}
    assert [port.name for port in (*exe.inputs, *exe.outputs)] == ["x", "x_out"]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("auto", "found no input and output.*its inputs are 'x', 'words'"),
        ("yes", "must be 'auto', or map"),
        ({"x": 1}, "must be 'auto', or map"),
        ({"q": "y"}, "names 'q', which is no input"),
        ({"x": "q"}, "names 'q', which is no output"),
        ({"x": "z"}, r"'z' is int64\[1\], so it cannot be the next value of input 'x'"),
        ({"words": "same"}, "only tensors of numbers"),
    ],
)
def test_wrong_pairs_are_explained(state, message):
    text = """g (float[2] x, string[2] words) => (y, z, same) {
        y = Neg(x)  z = Shape(x)  same = Identity(words) }"""
    with pytest.raises(pliant.Error, match=message):
        pliant.compile(oracle.parse(text), state=state)
