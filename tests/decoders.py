"""A tiny language model, with its cache spelled in each of the usual ways."""

import numpy as np

from tests import oracle
from tests.compiler.helpers import normal

WORDS, ROOM = 50, 40
GROWING = "concat", "transposed", "attention", "grouped", "stacked"
FIXED = "tensor_scatter", "scatter_nd"

_HEADS = "{0}4 = Reshape({0}, by_head)  {0}h = Transpose<perm=[0, 2, 1, 3]>({0}4)"
_SPLIT = "  ".join(_HEADS.format(f"{name}#") for name in "qkv")
_MERGE = "t# = Transpose<perm=[0, 2, 1, 3]>(o#)  a# = Reshape(t#, by_token)"
_CAUSAL = "o# = Attention(q#h, all_k#, all_v#, mask)"
_CACHES = {
    "concat": f"""{_SPLIT}  present_k# = Concat<axis=2>(past_k#, k#h)
        present_v# = Concat<axis=2>(past_v#, v#h)
        all_k# = Identity(present_k#)  all_v# = Identity(present_v#)  {_CAUSAL}  {_MERGE}""",
    "transposed": f"""{_SPLIT}  turned# = Transpose<perm=[0, 1, 3, 2]>(k#h)
        present_k# = Concat<axis=3>(past_k#, turned#)  present_v# = Concat<axis=2>(past_v#, v#h)
        all_k# = Transpose<perm=[0, 1, 3, 2]>(present_k#)  all_v# = Identity(present_v#)
        {_CAUSAL}  {_MERGE}""",
    "stacked": f"""{_SPLIT}  old_k#, old_v# = Split<axis=1, num_outputs=2>(past_#)
        all_k# = Concat<axis=2>(old_k#, k#h)  all_v# = Concat<axis=2>(old_v#, v#h)
        present_# = Concat<axis=1>(all_k#, all_v#)  {_CAUSAL}  {_MERGE}""",
    "attention": """a#, present_k#, present_v# = Attention<q_num_heads=4, kv_num_heads=2>(
        q#, k#, v#, mask, past_k#, past_v#)""",
    "grouped": """a#, present_k#, present_v# = com.microsoft.GroupQueryAttention<
        num_heads=4, kv_num_heads=2>(q#, k#, v#, past_k#, past_v#, ends, total)""",
    "tensor_scatter": f"""{_SPLIT}  present_k# = TensorScatter(past_k#, k#h, firsts)
        present_v# = TensorScatter(past_v#, v#h, firsts)
        all_k# = Identity(present_k#)  all_v# = Identity(present_v#)  {_CAUSAL}  {_MERGE}""",
    "scatter_nd": f"""{_SPLIT}  places# = Unsqueeze(first_row, one)
        new_k# = Transpose<perm=[2, 1, 0, 3]>(k#h)  new_v# = Transpose<perm=[2, 1, 0, 3]>(v#h)
        present_k# = ScatterND(past_k#, places#, new_k#)
        present_v# = ScatterND(past_v#, places#, new_v#)
        all_k# = Transpose<perm=[2, 1, 0, 3]>(present_k#)
        all_v# = Transpose<perm=[2, 1, 0, 3]>(present_v#)  {_CAUSAL}  {_MERGE}""",
}
_SHAPES = {
    "transposed": {"k": "b, 2, 16, past", "v": "b, 2, past, 16"},
    "stacked": {"": "b, 4, past, 16"},
    "tensor_scatter": dict.fromkeys("kv", f"b, 2, {ROOM}, 16"),
    "scatter_nd": dict.fromkeys("kv", f"{ROOM}, 2, b, 16"),
}


def decoder(cache="concat", layers=2):
    """Its last step looks the position up, which can fail a run that has written its cache."""
    shapes = _SHAPES.get(cache, dict.fromkeys("kv", "b, 2, past, 16"))
    names = [(f"{kind}{n}", shape) for n in range(layers) for kind, shape in shapes.items()]
    body = "".join(
        f"""q# = MatMul(x#, wq#)  k# = MatMul(x#, wk#)  v# = MatMul(x#, wv#)  {_CACHES[cache]}
        x{n + 1} = Add(x#, a#)  """.replace("#", str(n))
        for n in range(layers)
    )
    widths = {"q": 64, "k": 32, "v": 32}
    weights = {
        f"w{name}{n}": normal(64, width, seed=n + ord(name)) / 8
        for n in range(layers)
        for name, width in widths.items()
    }
    return oracle.parse(
        f"""g (int64[b, s] input_ids, int64[b, all] attention_mask, int64[b, s] position_ids,
            {", ".join(f"float[{shape}] past_{name}" for name, shape in names)})
            => (logits, {", ".join(f"present_{name}" for name, _ in names)}) {{
            x0 = Gather(table, input_ids)
            length = Shape<start=1>(attention_mask)  count = Squeeze(length)
            total = Cast<to=6>(count)  counts = ReduceSum<keepdims=0>(attention_mask, one)
            before = Sub(counts, one)  ends = Cast<to=6>(before)
            firsts = Gather<axis=1>(position_ids, zero)  first_row = Gather(position_ids, zero)
            keys = Range(zero, count, step)  queries = Unsqueeze(position_ids, odd)
            causal = LessOrEqual(keys, queries)  given = Cast<to=9>(attention_mask)
            open = Unsqueeze(given, middle)  mask = And(causal, open)
            {body}
            scores = MatMul(x{layers}, head)  best = ArgMax<axis=2>(scores)
            late = Mul(best, zero)  places = Unsqueeze(position_ids, two)  at = Add(late, places)
            shift = Gather(by_position, at)  logits = Add(scores, shift)
        }}""",
        opset=24,
        table=normal(WORDS, 64),
        head=normal(64, WORDS) / 4,
        by_position=normal(300),
        by_head=np.array([0, 0, -1, 16]),
        by_token=np.array([0, 0, 64]),
        zero=np.array(0),
        step=np.array(1),
        one=np.array([1]),
        two=np.array([2]),
        odd=np.array([1, 3]),
        middle=np.array([1, 2]),
        **weights,
    )


def feed(past, count, batch=1, cache="concat"):
    length = ROOM if cache in FIXED else past + count
    return {
        "input_ids": np.random.default_rng([past, count]).integers(0, WORDS, (batch, count)),
        "attention_mask": np.ones((batch, length), np.int64),
        "position_ids": np.tile(np.arange(past, past + count), (batch, 1)),
    }


def failing(past, count, batch=1, cache="concat"):
    """Inputs that fail in the last kernel."""
    inputs = feed(past, count, batch, cache)
    inputs["position_ids"][-1, -1] += 1000
    return inputs
