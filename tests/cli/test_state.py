"""The commands, on a model that keeps state."""

import numpy as np
import onnx
import pytest
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

import pliant
from tests.decoders import WORDS, decoder, feed

SIZES = "--dim b=1 --dim s=1 --dim past=16,200 --dim all=past+s"


@pytest.fixture
def compiled(cli):
    onnx.save(decoder(), "model.onnx")
    return cli("compile model.onnx --state auto --last logits")


def test_compile_and_inspect_say_what_is_state(cli, compiled):
    assert "state past_k0: float32[b, 2, past, 16]" in compiled.words
    assert "logits: float32[b, 1, 50]" in compiled.words and "present" not in compiled.words
    shown = cli(f"inspect model.plx --json {SIZES}").json
    assert shown["state"]["past_v1"] == "present_v1"
    short, long = shown["memory"]
    assert short["exact"] and short["peak_bytes"] < long["peak_bytes"]
    assert "alloc_state #0 <past_k0>" in cli("inspect model.plx --bytecode").words


def test_pairs_can_be_named(cli, compiled):
    cli("compile model.onnx --state past_k0=present_k0 --state past_v0=present_v0")
    assert list(pliant.load("model.plx").state) == ["past_k0", "past_v0"]
    assert "INPUT=OUTPUT" in cli("compile model.onnx --state past_k0", status=1).err


def test_a_step_is_timed_at_a_chosen_past(cli, compiled):
    assert len(cli(f"bench model.plx --seconds 0.02 --json {SIZES}").json["cases"]) == 2
    short, long = cli(f"profile model.plx --json {SIZES}").json["cases"]
    assert 0 < short["peak_bytes"] < long["peak_bytes"]
    cli(f"tune model.onnx --state auto --last logits --database db --budget 0.1 {SIZES}")


def test_run_starts_from_the_state_in_a_file(cli, compiled):
    vm = pliant.VirtualMachine(pliant.load("model.plx"))
    vm.run(feed(0, 4), state=(state := vm.new_state()))
    np.savez("in.npz", **feed(4, 1), **state)
    cli("run model.plx --inputs in.npz -o out.npz")
    assert (np.load("out.npz")["logits"] == vm.run(feed(4, 1), state=state)["logits"]).all()


@pytest.mark.parametrize(
    "command", ["verify model.onnx --last logits", "bench model.plx --against onnxruntime"]
)
def test_comparisons_need_the_whole_model(cli, compiled, command):
    assert "without --state and --last" in cli(f"{command} {SIZES}", status=1).err


def test_generate_prints_the_text_and_both_speeds(cli, compiled):
    ids = list(pliant.generate(pliant.VirtualMachine(pliant.load("model.plx")), [3, 14, 15], 9))
    words = {"</s>" if n == ids[-1] else f"w{n}": n for n in range(WORDS)}
    tokenizer = Tokenizer(models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([AddedToken("</s>", special=True)])
    tokenizer.save("tokenizer.json")
    expected = [f"w{n}" for n in ids[: ids.index(ids[-1])]]
    for model in "model.plx", "model.onnx":
        done = cli(f"generate {model} --tokenizer tokenizer.json --prompt", "w3 w14 w15")
        assert done.out.split() == expected and done.err.count("tokens/s") == 2
    assert "cannot read" in cli("generate model.plx --prompt a --tokenizer no.json", status=1).err
    failed = cli("generate model.plx --prompt a --tokenizer . --stop x", status=1)
    assert "--stop 'x' is not one token" in failed.err
