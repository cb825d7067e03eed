"""Whatever steps a schedule accepts, the results stay the same."""

import contextlib
import json
import random

import numpy as np
import pytest

import pliant
from pliant import ScheduleError
from pliant.tuning import ScheduleFnDatabase, TuningWarning
from tests import oracle
from tests.property.test_random_graphs import TARGETS, check_seed

W = np.random.default_rng(0).standard_normal((24, 40)).astype(np.float32)
MATMUL = oracle.parse("g (float[n, 24] x) => (float[n, 40] y) { y = MatMul(x, w) }", w=W)
ADD = oracle.parse("g (float[n, 12] x, float[12] b) => (float[n, 12] y) { y = Add(x, b) }")
SUM = oracle.parse("g (float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")


def schedule_of(model):
    """The function passes on the kernel, so its schedule has taken no step."""
    found = []
    database = ScheduleFnDatabase(lambda sch: found.append(sch) or False)
    with pytest.warns(TuningWarning, match="matched no kernel"):
        pliant.compile(model, database=database)
    (schedule,) = found
    return schedule


def names(schedule):
    return [(loop.name, loop.kind) for loop in schedule.loops()]


def random_step(sch, draw):
    loops = [loop for loop in sch.loops() if loop.kind != "reduction"]
    first = draw.randrange(len(loops))
    loop = loops[first]
    sizes = {
        "rows": draw.randint(1, 8),
        "vectors": draw.randint(1, 3),
        "depth": draw.choice([1, 7, 16, 4096]),
        "block_rows": draw.choice([1, 5, 24, 100]),
        "block_panels": draw.randint(1, 4),
    }
    draw.choice(
        [
            lambda: sch.split(loop, draw.choice([1, 2, 3, 4, 16])),
            lambda: sch.split(loop, draw.choice([2, 5, 1000])),
            lambda: sch.fuse(*loops[first : first + 2]),
            lambda: sch.reorder(*draw.sample(loops, min(len(loops), draw.randint(2, 3)))),
            lambda: sch.parallel(loop),
            lambda: sch.vectorize(loop, draw.choice([None, 2, 4, 32])),
            lambda: isinstance(loop.extent, int) and loop.extent <= 4 and sch.unroll(loop),
            lambda: sch.tile(draw.randint(0, 1), **dict(draw.sample(sorted(sizes.items()), 3))),
            lambda: sch.tile(**sizes),
            lambda: sch.algorithm(draw.choice(["loops", "tiles", "tiles"])),
            sch.default,
        ]
    )()


def check_random_steps(seed):
    draw = random.Random(seed)

    def shuffle(sch):
        for _ in range(draw.randint(1, 10)):
            with contextlib.suppress(ScheduleError):
                random_step(sch, draw)
        return True

    check_seed(seed, target=TARGETS[seed % len(TARGETS)], database=ScheduleFnDatabase(shuffle))


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_random_steps_keep_the_results(seed):
    check_random_steps(seed)


@pytest.mark.parametrize("seed", range(2000, 2004))
def test_the_first_loop_of_any_kernel_splits(seed):
    check_seed(seed, database=ScheduleFnDatabase(lambda sch: sch.split(sch.loops()[0], 4)))


def test_a_kernel_with_one_result_has_a_first_loop():
    database = ScheduleFnDatabase(lambda sch: sch.split(sch.loops()[0], 4))
    exe = oracle.check(SUM, {"x": np.arange(37, dtype=np.float32)}, database=database)
    assert "schedule_fn: split once 4" in [f.schedule for f in exe.packed_functions]


def test_loops_print_as_text():
    sch = schedule_of(ADD)
    rows, columns = sch.loops()
    sch.unroll(sch.split(rows, 2)[1])
    sch.vectorize(columns, 4)
    assert str(sch).splitlines() == [
        "n1 = (s0 + 1) // 2",
        "for i0.o in range(n1):",
        "  n2 = s0 - 2*i0.o - 2 >= 0",
        "  if (n2):",
        "    for i1 in range(12):  # vectorize by 4",
        "      out0[2*i0.o, i1] = (in0[2*i0.o, i1] + in1[i1])",
        "      out0[2*i0.o + 1, i1] = (in0[2*i0.o + 1, i1] + in1[i1])",
        "  else:",
        "    n3 = min(2, s0 - 2*i0.o)",
        "    for i0.i in range(n3):",
        "      for i1 in range(12):  # vectorize by 4",
        "        out0[2*i0.o + i0.i, i1] = (in0[2*i0.o + i0.i, i1] + in1[i1])",
    ]


def test_a_trace_replays_from_json():
    sch, again = schedule_of(MATMUL), schedule_of(MATMUL)
    sch.tile(rows=3, depth=8)
    outer, _ = sch.split("rows", np.int64(2))
    sch.parallel(outer)
    again.replay(json.dumps(sch.trace))
    assert again.trace == [
        ["tile", 0, {"rows": 3, "depth": 8}],
        ["split", "rows", 2],
        ["parallel", "rows.o"],
    ]
    assert str(again) == str(sch)


def test_the_default_is_a_place_to_start():
    sch = schedule_of(MATMUL)
    sch.default()
    sch.tile(rows=2)
    sch.split(sch.loops()[0], 4)
    assert sch.tiles[0]["rows"] == 2
    assert names(sch)[:2] == [("rows_columns.o", "parallel"), ("rows_columns.i", "serial")]


def test_a_product_may_be_summed_by_plain_loops():
    sch = schedule_of(MATMUL)
    assert "tile_" in str(sch)
    sch.algorithm("loops")
    assert "tile_" not in str(sch) and sch.tiles == []
    assert [loop.kind for loop in sch.loops()] == ["serial", "serial", "reduction"]


@pytest.mark.parametrize(
    ("model", "step", "reason"),
    [
        (MATMUL, lambda s: s.parallel(s.loops()[-1]), "is summed over"),
        (SUM, lambda s: s.vectorize(s.loops()[0]), "only one result"),
        (MATMUL, lambda s: s.vectorize("rows"), "already vectorised"),
        (MATMUL, lambda s: s.tile(rows=9), "rows must be from 1 to 8"),
        (MATMUL, lambda s: s.tile(height=4), "no size 'height'"),
        (MATMUL, lambda s: s.algorithm("magic"), "choose"),
        (MATMUL, lambda s: s.bind("rows", "group"), "runs on the host"),
        (ADD, lambda s: s.tile(rows=4), "no product"),
        (ADD, lambda s: s.split("i0", 0), "factor"),
        (ADD, lambda s: s.split("i0", 2.0), "factor"),
        (ADD, lambda s: s.split("row", 2), "no loop 'row'; the loops are i0, i1"),
        (ADD, lambda s: s.unroll("i0"), "makes s0 copies"),
        (ADD, lambda s: s.fuse("i1", "i0"), "adjacent"),
        (ADD, lambda s: s.reorder("i0", "i0"), "twice"),
        (ADD, lambda s: s.vectorize("i1", 3), "width"),
        (ADD, lambda s: s.replay([["parallel", "i0"], ["parallel", "i1"]]), "only one loop"),
        (ADD, lambda s: s.replay([["split", "i0", 2], ["lower"]]), "no step 'lower'"),
        (ADD, lambda s: s.replay([["split", "i0"]]), "factor"),
        (ADD, lambda s: s.replay("split i0 4"), "not JSON"),
    ],
)
def test_a_refused_step_says_why_and_changes_nothing(model, step, reason):
    sch = schedule_of(model)
    before = names(sch), sch.tiles, str(sch)
    with pytest.raises(ScheduleError, match=reason):
        step(sch)
    assert (names(sch), sch.tiles, str(sch)) == before and sch.trace == []


@pytest.mark.parametrize("product", [0, 1])
@pytest.mark.parametrize("size", [{"block_rows": 7}, {"block_rows": 48}, {"block_panels": 1}])
def test_block_sizes_rearrange_attention(product, size):
    model = oracle.parse(
        """g (float[n, 16] q, float[16, m] k, float[m, 200] v) => (y) {
            s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)
        }"""
    )
    sch = schedule_of(model)
    usual = str(sch)
    sch.tile(product, **size)
    assert str(sch) != usual
    rng, shapes = np.random.default_rng(0), {"q": (53, 16), "k": (16, 150), "v": (150, 200)}
    feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    oracle.check(
        model, feed, database=ScheduleFnDatabase(lambda s: s.tile(product, **size) or True)
    )
