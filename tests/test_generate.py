import functools
from collections import Counter

import numpy as np
import onnxruntime
import pytest

import pliant
from tests import oracle
from tests.decoders import decoder, feed

PROMPT = [3, 14, 15, 9, 26, 5, 35]
ODDS = np.array([0.05, 0.4, 0.1, 0.25, 0.2])


@functools.cache
def machine(cache="concat", last=("logits",)):
    return pliant.VirtualMachine(pliant.compile(decoder(cache), state="auto", last=last))


@functools.cache
def greedy(count=12):
    """From ONNX Runtime, which reads the whole text again for each token."""
    session, text = onnxruntime.InferenceSession(decoder().SerializeToString()), list(PROMPT)
    cache = {name: np.zeros((1, 2, 0, 16), "f") for name in machine().new_state()}
    for _ in range(count):
        inputs = feed(0, len(text)) | cache | {"input_ids": np.array([text])}
        text.append(int(session.run(["logits"], inputs)[0][0, -1].argmax()))
    return text[len(PROMPT) :]


@functools.cache
def die(more=""):
    text = f"""g (int32[1, 1] input_ids, float[1] state{more}) => (logits, stateN) {{
        stateN = Identity(state)  logits = Add(odds, state) }}"""
    model = oracle.parse(text, odds=np.log(ODDS).astype("f")[None])
    return pliant.VirtualMachine(pliant.compile(model, state="auto"))


@pytest.mark.parametrize("chunk", [1, 3, 256])
@pytest.mark.parametrize(("cache", "last"), [("concat", ("logits",)), ("grouped", ())])
def test_greedy_tokens_are_the_likeliest(cache, last, chunk):
    tokens = list(pliant.generate(machine(cache, last), PROMPT, max_tokens=12, chunk=chunk))
    assert tokens == greedy() and {type(token) for token in tokens} == {int}


def test_it_streams_and_a_state_goes_on():
    state = machine().new_state()
    tokens = pliant.generate(machine(), np.array([PROMPT]), max_tokens=None, state=state)
    assert state.length == 0
    first = [next(tokens) for _ in range(5)]
    assert state.length == len(PROMPT) + 4
    assert first + list(pliant.generate(machine(), first[-1:], 7, state=state)) == greedy()


def test_it_ends_before_a_stop_token():
    end = greedy()[4]
    expected = greedy()[: greedy().index(end)]
    assert list(pliant.generate(machine(), PROMPT, stop=end)) == expected
    assert list(pliant.generate(machine(), PROMPT, stop={end, 99})) == expected


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"temperature": 1e-320}, ODDS == 0.4),
        ({"top_k": 2}, ODDS * (ODDS > 0.2)),
        ({"top_p": 0.7}, ODDS * (ODDS > 0.1)),
        ({"top_p": 1e-9}, ODDS == 0.4),
        ({"top_k": 3, "top_p": 0.7}, ODDS * (ODDS > 0.2)),
    ],
)
def test_draws_follow_the_distribution(options, weights):
    counts = Counter(
        pliant.generate(die(), [0, 1], 4000, **{"temperature": 1, "seed": 0} | options)
    )
    assert set(counts) == set(np.flatnonzero(weights))
    assert np.allclose([counts[n] / 4000 for n in range(5)], weights / weights.sum(), atol=0.03)


def test_a_seed_repeats_the_draws():
    texts = [list(pliant.generate(die(), [0], 30, 1.0, seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_an_unusual_input_is_asked_for():
    vm = die(", float[2] image")
    with pytest.raises(pliant.InputError, match="does not know what to pass as 'image'"):
        pliant.generate(vm, [0])
    assert list(pliant.generate(vm, [0], 2, inputs={"image": [1, 2]})) == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_ids": []}, "the prompt has no tokens"),
        ({"prompt_ids": "some text"}, "the prompt"),
        ({"prompt_ids": [[1], [2]]}, "one list of tokens"),
        ({"prompt_ids": [50]}, "index 50 is out of range"),
        ({"max_tokens": -1}, "`max_tokens` must be"),
        ({"temperature": float("nan")}, "`temperature` must be"),
        ({"top_k": 0}, "`top_k` must be"),
        ({"top_p": 0}, "`top_p` must be"),
        ({"chunk": 0}, "`chunk` must be"),
        ({"vm": None}, "takes a VirtualMachine"),
    ],
)
def test_wrong_arguments_are_explained(options, message):
    with pytest.raises(pliant.Error, match=message):
        list(pliant.generate(**{"vm": machine(), "prompt_ids": PROMPT} | options))


def test_positions_go_on_past_a_sliding_window():
    model = oracle.parse(
        """g (int64[1, s] input_ids, int64[1, s] position_ids, int64[1, n] past)
            => (logits, present) {
            all = Concat<axis=1>(past, input_ids)  present = Slice(all, back, far, one)
            logits = Gather(table, position_ids)
        }""",
        back=[-3],
        far=[99],
        one=[1],
        table=np.eye(20, dtype="f"),
    )
    vm = pliant.VirtualMachine(pliant.compile(model, state="auto"))
    state = vm.new_state()
    assert list(pliant.generate(vm, [0, 0], 6, state=state)) == [1, 2, 3, 4, 5, 6]
    with pytest.raises(pliant.InputError, match="cannot tell what 'position_ids' is"):
        pliant.generate(vm, [0], state=state)


def test_a_model_that_it_cannot_drive_says_why():
    with pytest.raises(pliant.Error, match="compile it with `state=`"):
        pliant.generate(pliant.VirtualMachine(pliant.compile(decoder())), PROMPT)
    with pytest.raises(pliant.InputError, match="from the state's length"):
        pliant.generate(machine("tensor_scatter"), PROMPT)
