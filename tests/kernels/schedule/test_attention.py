"""Attention skips the keys that a mask hides, and gives what it would with all of them."""

import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import TARGETS, normal

QKV = "float[b, {}, s, {depth}] q, float[b, {}, n, {depth}] k, float[b, {}, n, {depth}] v"
SIZES = (1, 1), (1, 200), (3, 130), (8, 700), (70, 70), (150, 215)
SPELLED = f"""g ({QKV.format(2, 2, 2, depth=32)}, {{}}[b, 1, s, n] mask) => (y{{}}) {{{{
    t = Transpose<perm=[0, 1, 3, 2]>(k)  scores = MatMul(q, t)  {{}}
    p = Softmax(masked)  y = MatMul(p, v)
}}}}"""


def qkv(s, n, heads=2, shared=2, depth=32):
    k, v = (normal(2, shared, n, depth, seed=seed) for seed in (1, 2))
    return {"q": normal(2, heads, s, depth) / 4, "k": k, "v": v}


def seen(s, n, window=None):
    """A causal mask. The second text is padded on the left, so its first rows may see nothing."""
    query, key = np.arange(n - s, n)[:, None], np.arange(n)
    causal = (key <= query) & (key > query - (window or n + 1))
    return np.stack([causal, causal & (key >= n // 3)])[:, None]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("heads", "shared", "depth"), [(2, 2, 64), (6, 2, 64), (4, 1, 24), (2, 1, 128)]
)
def test_heads_that_share_their_keys(target, heads, shared, depth):
    inputs = QKV.format(heads, shared, shared, depth=depth)
    text = f"g ({inputs}, bool[b, 1, s, n] mask) => (y) {{ y = Attention(q, k, v, mask) }}"
    feeds = (
        qkv(s, n, heads, shared, depth) | {"mask": seen(s, n, window) | seen(s, n, 1)[:1]}
        for s, n in SIZES
        for window in (None, 40)
    )
    oracle.check(oracle.parse(text, opset=23), *feeds, target=target)


@pytest.mark.parametrize("also_weights", ["", ", p"])
@pytest.mark.parametrize("fill", [np.finfo("f").min, -np.inf, -1e4, -5])
@pytest.mark.parametrize("masking", ["Add(scores, mask)", "Where(mask, scores, fill)"])
def test_every_mask_gives_what_it_spells_even_for_a_row_that_sees_nothing(
    masking, fill, also_weights
):
    is_added, fill = masking.startswith("Add"), np.float32(fill)
    text = SPELLED.format("float" if is_added else "bool", also_weights, f"masked = {masking}")
    masks = ((s, n, seen(s, n, 90)) for s, n in SIZES[2:])
    feeds = (qkv(s, n) | {"mask": np.where(m, 0, fill) if is_added else m} for s, n, m in masks)
    oracle.check(oracle.parse(text, fill=fill), *feeds, atol=2e-3 if fill == -1e4 else 1e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "masking", ["Add(scores, mask)", "Where(mask, scores, fill)", "Max(sum, fill)"]
)
def test_hidden_blocks_are_never_read(masking, target):
    is_added, fill = not masking.startswith("Where"), np.finfo("f").min
    nodes = "sum = Add(scores, mask)  " * is_added + f"masked = {masking}"
    text = SPELLED.format("float" if is_added else "bool", "", nodes)
    vm = oracle.machine(oracle.parse(text, fill=fill), target=target)
    key = np.arange(900)
    mask = np.broadcast_to((key >= 400) & (key < 450), (2, 1, 30, 900))
    inputs = qkv(30, 900) | {"mask": np.where(mask, 0, fill) if is_added else mask}
    expected = vm.run(inputs)["y"]
    for name in "kv":
        inputs[name][:, :, (key < 300) | (key >= 600)] = np.nan
    oracle.assert_same(vm.run(inputs)["y"], expected, rtol=0, atol=0)


def test_memory_is_linear_in_the_length():
    model = oracle.parse(
        """g (float[1, 2, n, 16] x, bool[n] given) => (y) {
            length = Shape(given)  count = Squeeze(length)  keys = Range(zero, count, step)
            queries = Unsqueeze(keys, one)  causal = LessOrEqual(keys, queries)
            both = And(causal, given)  mask = Where(both, nothing, lowest)
            h = Attention(x, x, x, mask)  y = Attention(h, h, h, mask)
        }""",
        opset=23,
        zero=np.array(0),
        step=np.array(1),
        one=np.array([1]),
        nothing=np.float32(0),
        lowest=np.finfo("f").min,
    )
    feeds = [{"x": normal(1, 2, n, 16), "given": np.arange(n) % 7 != 3} for n in (1000, 2000)]
    vm = pliant.VirtualMachine(oracle.check(model, feeds[0]))
    short, long = (vm.profile(inputs).peak_bytes for inputs in feeds)
    assert long <= 2.1 * short
