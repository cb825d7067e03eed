"""A damaged model is imported or refused with a pliant.Error. PLIANT_FUZZ_IMPORTS tries more."""

import contextlib
import os
import random

import numpy as np
import onnx
import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.frontends.onnx.ops.registry import OPERATORS
from pliant.compiler.ir.verifier import verify
from tests.compiler.frontends.onnx import mutations
from tests.compiler.frontends.onnx.test_control_flow import COUNTED, SQUEEZE_IF_ONE, ramp
from tests.compiler.frontends.onnx.test_import import FUNCTION, HEADER
from tests.oracle import parse

ROUNDS = int(os.environ.get("PLIANT_FUZZ_IMPORTS", 150))
NUMBERS = [0, 1, -1, 2, 3, -7, 16, 2**31, 2**62, -(2**63)]
MODELS = [
    parse(COUNTED),
    parse(f"g (float[n, m] x) => (y) {{ {SQUEEZE_IF_ONE} y = Softmax(s) }}", one=[1]),
    parse(
        """g (float[n, 2, h, 8] x, int64[k] i) => (y) {
            c = Conv<pads=[1, 1, 1, 1], strides=[1, 2], group=1>(x, w)
            p = MaxPool<kernel_shape=[2, 2]>(c)
            r = Reshape(p, shape)
            g = Gather<axis=1>(r, i)
            y = Mish(g)
        }""",
        w=ramp(3, 2, 3, 3),
        shape=[0, -1],
    ),
    parse(
        """g (seq(float[?]) s, optional(float[4]) o, string[n] t) => (y, z, u) {
            x = OptionalGetElement(o)
            more = SequenceInsert(s, x, zero)
            y = ConcatFromSequence<axis=0>(more)
            z = SplitToSequence<axis=0>(y)
            u = StringConcat(t, mark)
        }""",
        zero=0,
        mark=np.array(["!"], object),
    ),
    parse(f"""{HEADER} g (float[n, 3] x) => (y) {{ y = local.F<k=1>(x) }}
        {FUNCTION} F <k> (x) => (y) {{
            y = Scan<num_scan_inputs: int = @k, body = b (float[3] u) => (v) {{ v = Neg(u) }}>(x)
        }}"""),
]


def fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from fields(child)


def with_a_field_changed(rng, original):
    model = onnx.ModelProto.FromString(original.SerializeToString())
    for _ in range(rng.randint(1, 3)):
        message, field = rng.choice(list(fields(model)))
        if field.name == "op_type":
            new = rng.choice(sorted(OPERATORS))[1]
        elif field.type == field.TYPE_STRING:
            new = rng.choice(["", "x", "y", "s", "axis", "body", "{0}", "%n1"])
        else:
            new = rng.choice(NUMBERS)
        value = getattr(message, field.name)
        with contextlib.suppress(TypeError, ValueError, AttributeError, IndexError):
            if rng.random() < 0.15:
                message.ClearField(field.name)
            elif not field.is_repeated:
                setattr(message, field.name, new)
            elif field.message_type or rng.random() < 0.3:
                del value[rng.randrange(len(value))]
            else:
                value[rng.randrange(len(value))] = new
    return model


def with_bytes_changed(rng, original):
    data = bytearray(original.SerializeToString())
    data[rng.randrange(len(data))] ^= rng.choice([1 << rng.randrange(8), rng.randrange(256)])
    return bytes(data)


@pytest.mark.parametrize("damaged", [with_a_field_changed, with_bytes_changed])
@pytest.mark.parametrize("number", range(len(MODELS)))
def test_damaged_models(number, damaged):
    verify(import_model(MODELS[number]))
    refused = 0
    for seed in range(ROUNDS):
        try:
            verify(import_model(damaged(random.Random(seed), MODELS[number])))
        except pliant.Error:
            refused += 1
    assert 0 < refused < ROUNDS


def is_imported(model, what):
    try:
        verify(import_model(model))
    except pliant.Error:
        return False
    except Exception as error:
        error.add_note(f"{what}:\n{onnx.printer.to_text(model)}")
        raise
    return True


def test_every_op_has_a_valid_model_to_start_from():
    for key in OPERATORS:
        assert any(is_imported(model, key) for model, _ in mutations.seeds().get(key, [])), key


def test_every_op_when_its_node_is_bent():
    outcomes = {
        is_imported(mutations.mutated(random.Random(f"{key[1]} {seed}"), key), (key, seed))
        for key in sorted(mutations.seeds())
        for seed in range(ROUNDS // 15)
    }
    assert outcomes == {True, False}


def test_every_op_on_every_type_that_it_allows():
    models = ((model, key) for key in mutations.seeds() for model in mutations.with_each_type(key))
    assert sum(is_imported(*pair) for pair in models) > 1500
