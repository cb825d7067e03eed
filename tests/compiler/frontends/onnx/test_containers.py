"""Sequences, optionals and strings."""

import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.test_control_flow import ramp
from tests.oracle import assert_same, check, machine, parse


def texts(*items):
    return np.array(items, object)


def test_editing_at_positions_given_at_run_time():
    model = """g (seq(float[?, 2]) s, float[n, 2] x, int64 at) => (more, fewer, item, length) {
        more = SequenceInsert(s, x, at)
        fewer = SequenceErase(s, at)
        item = SequenceAt(more, at)
        length = SequenceLength(fewer)
    }"""
    items = [ramp(1, 2), ramp(0, 2), -ramp(3, 2)]
    check(model, *({"s": items, "x": ramp(2, 2), "at": np.array(at)} for at in range(-3, 3)))


def test_a_bad_position_or_rank_is_an_error():
    vm = machine(parse("g (seq(float[?]) s, int64 at) => (y) { [get] y = SequenceAt(s, at) }"))
    for at in 1, -2:
        with pytest.raises(pliant.RunError, match=f"'get': position {at} is out of range"):
            vm.run({"s": [ramp(2)], "at": at})
    with pytest.raises(pliant.Error, match="rank"):
        vm.run({"s": [ramp()], "at": 0})


def test_items_of_different_ranks():
    model = """g (float[n] x, float[2, n] y, int64 at) => (s, z) {
        s = SequenceConstruct(x, y)
        item = SequenceAt(s, at)
        z = Transpose(item)
    }"""
    check(model, *({"x": ramp(3), "y": ramp(2, 3), "at": np.array(at)} for at in (0, 1)))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_split_and_join(axis):
    model = f"""g (float[a, b, c] x, int64 chunk, int64[k] lengths) => (p, q, r, u, v, w) {{
        p = SplitToSequence<axis={axis}, keepdims=0>(x)
        q = SplitToSequence<axis={axis}>(x, chunk)
        r = SplitToSequence<axis={axis}>(x, lengths)
        u = ConcatFromSequence<axis=1, new_axis=1>(p)
        v = ConcatFromSequence<axis={axis}>(q)
        w = ConcatFromSequence<axis={axis}>(r)
    }}"""
    cases = [(ramp(5, 5, 5), 2, [1, 3, 1]), (ramp(2, 2, 2), 3, [2])]
    check(model, *({"x": x, "chunk": np.array(c), "lengths": np.array(n)} for x, c, n in cases))


def test_a_fixed_split_is_a_list():
    text = """g (float[n, 5] x) => (y) {
        s = SplitToSequence<axis=1>(x, two)
        t = SequenceErase(s, one)
        y = ConcatFromSequence<axis=1>(t)
    }"""
    check(parse(text, one=1, two=2), {"x": ramp(3, 5)})


def test_items_that_do_not_fit_cannot_be_joined():
    vm = machine(parse("g (seq(float[?, ?]) s) => (y) { y = ConcatFromSequence<axis=1>(s) }"))
    with pytest.raises(pliant.RunError, match="do not fit"):
        vm.run({"s": [ramp(2, 3), ramp(3, 2)]})
    with pytest.raises(pliant.RunError, match="empty"):
        vm.run({"s": []})


def test_a_loop_collects_a_sequence():
    text = """g (int64 trips, float[n] x) => (s, y) {
        empty = SequenceEmpty()
        s = Loop(trips, "", empty) <body = b (int64 i, bool c, seq(float[?]) t) => (d, u) {
            d = Identity(c)
            end = Unsqueeze(i, zero)
            part = Slice(x, zero, end)
            u = SequenceInsert(t, part)
        }>
        y = ConcatFromSequence<axis=0>(s)
    }"""
    check(parse(text, zero=[0]), *({"trips": np.array(n), "x": ramp(3)} for n in (1, 5)))


def test_sequence_map():
    model = """g (seq(float[?, 2]) s, float[2] x) => (sums, shapes) {
        sums, shapes = SequenceMap(s, x) <
            body = b (float[?, 2] u, float[2] v) => (float[?, 2] w, int64[2] z) {
                w = Add(u, v)
                z = Shape(u)
            }>
    }"""
    check(model, {"s": [ramp(3, 2), ramp(1, 2)], "x": ramp(2)})
    assert machine(parse(model)).run({"s": [], "x": ramp(2)}) == {"sums": [], "shapes": []}


def test_optionals_cross_branches_and_the_border():
    vm = machine(
        parse("""g (optional(float[n]) x) => (y, same) {
        has = OptionalHasElement(x)
        y = If(has) <
            then_branch = a () => (t) { v = OptionalGetElement(x) w = Neg(v) t = Optional(w) },
            else_branch = b () => (e) { e = Optional<type = float[?]>() }>
        same = Identity(x)
    }""")
    )
    assert vm.run({"x": None}) == {"y": None, "same": None}
    assert_same(list(vm.run({"x": ramp(3)}).values()), [-ramp(3), ramp(3)])


def test_an_empty_optional_has_no_element():
    vm = machine(parse("g (optional(float[2]) x) => (y) { y = OptionalGetElement(x) }"))
    with pytest.raises(pliant.RunError, match="the optional is empty"):
        vm.run({})


def test_strings_move_and_compare():
    text = """g (int64[n] i, string[n] wanted) => (y) {
        found = Gather(labels, i)
        same = Equal(found, wanted)
        marked = StringConcat(found, mark)
        kept = Where(same, marked, wanted)
        y = Concat<axis=0>(kept, labels)
    }"""
    model = parse(text, labels=texts("", "猫", "dog"), mark=texts("!"))
    check(model, {"i": np.array([1, 0, 2]), "wanted": texts("猫", "", "é")})


@pytest.mark.parametrize("attributes", ["", '<delimiter=",">', "<maxsplit=1>"])
def test_string_split(attributes):
    model = f"g (string[n] x) => (y, z) {{ y, z = StringSplit{attributes}(x) }}"
    check(model, {"x": texts("a,b,,c", "", " one  two three ")}, {"x": texts("")})


def test_casts_to_and_from_strings():
    model = """g (float[n] x, string[m] s) => (a, b, c) {
        a = Cast<to=8>(x)
        b = Cast<to=7>(s)
        c = Cast<to=1>(s)
    }"""
    numbers = np.array([0.1, -3, 1e20, np.inf, -np.inf, np.nan], np.float32)
    exe = check(model, {"x": numbers, "s": texts("-7", "9007199254740993", "2.5")})
    with pytest.raises(pliant.RunError, match="cannot read 'cat'"):
        pliant.VirtualMachine(exe).run({"x": numbers, "s": texts("cat")})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf_on_strings(mode):
    model = f"""g (string[n, m] x) => (y) {{
        y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=2, max_skip_count=1,
            ngram_counts=[0, 2], ngram_indexes=[3, 1, 0, 2], weights=[0.5, 2.0, 3.0, 5.0],
            pool_strings=["a", "b", "a", "b", "c", "a"]>(x)
    }}"""
    check(model, {"x": texts(list("abacab"), list("ccxbba"))}, {"x": texts(["a"])})


_GROWING = """g (float[n, 40] x, bool[n] keeps) => (items, lasts) {
    none = SequenceEmpty()  first = SequenceInsert(none, seed)  shape = Shape<end = 1>(x)
    trips = Squeeze(shape)
    items, lasts = Loop<body = b (int64 i, bool go, s) => (still, more, total) {
        still = Identity(go)  last = SequenceAt(s, minus)  row = Gather(x, i)
        place = Mod(i, seven)  start = Unsqueeze(place, zero)  item = Slice(row, start, end)
        keep = Gather(keeps, i)
        more = If(keep) <
            then_branch = t () => (a) { a = SequenceInsert(s, item) },
            else_branch = e () => (c) { less = SequenceErase(s)  c = SequenceInsert(less, row) }>
        total = ReduceSum<keepdims = 0>(last)
    }>(trips, yes, first)
}"""


def test_a_loop_appends_to_a_sequence_in_place():
    constants = {"seed": ramp(3), "minus": -1, "seven": 7, "zero": [0], "end": [40], "yes": True}
    model = parse(_GROWING, **constants)
    feeds = [{"x": ramp(n, 40), "keeps": np.arange(n) % 3 > 0} for n in (1, 100, 400)]
    vm = pliant.VirtualMachine(check(model, *feeds))
    short, long = (vm.profile(feed).copied_bytes for feed in feeds[1:])
    assert long < 6 * short
