import pytest

import pliant
from pliant.tuning import (
    Database,
    MemoryDatabase,
    OrderedUnionDatabase,
    Record,
    ScheduleFnDatabase,
    TuningWarning,
    UnionDatabase,
)
from tests import oracle
from tests.compiler.tuning.models import feed, kernels, network, origins

MODEL = network()
SHORT_TILE = [["tile", 0, {"rows": 2}], ["default"]]


@pytest.fixture(scope="module")
def key():
    """The matmul's workload and target."""
    exe = pliant.compile(MODEL)
    return kernels(exe)["matmul_relu"].workload, exe.target


def holding(*records):
    database = MemoryDatabase()
    for record in records:
        database.commit(record)
    return database


def timed(seconds, **more):
    return Record("key", "cpu", [], seconds, **more)


@pytest.mark.parametrize("times", [(3, 4, 5), (4, 3, 5), (5, 4, 3), (4, 5, 3)])
def test_unions_nest(times):
    r3, r4, r5 = times
    d1, d2, d3, d4, d5 = holding(), holding(), *(holding(timed(t)) for t in times)
    union, ordered = UnionDatabase, OrderedUnionDatabase
    for database, seconds in [
        (union(d1, d2, d3, d4), min(r3, r4)),
        (ordered(d1, d2, d3, d4), r3),
        (union(d1, d2, d3, ordered(d4, d5)), min(r3, r4)),
        (union(d1, d2, d3, union(d4, d5)), min(r3, r4, r5)),
        (ordered(d1, d2, union(d3, d4), d5), min(r3, r4)),
    ]:
        assert database.query("key", "cpu", "task").seconds == seconds
    assert union(d1, d2).query("key", "cpu", "task") is None
    assert [r.seconds for r in union(d3, d4, d5).top_k("key", "cpu", 2)] == sorted(times)[:2]
    assert [r.seconds for r in ordered(d3, d4, d5).top_k("key", "cpu", 2)] == [r3, r4]


def test_records_rank_by_trials_and_then_by_time():
    database = holding(timed(None), timed(2), timed(1), timed(5, trials=9), timed(3, trials=4))
    assert [record.seconds for record in database.top_k("key", "cpu", 9)] == [5, 3, 1, 2, None]
    assert database.top_k("key", "opencl", 9) == []


def test_a_hand_schedule_loses_to_a_timed_record_unless_it_is_put_first(key):
    hand, tuned = ScheduleFnDatabase(lambda sch: True), holding(Record(*key, SHORT_TILE, 1.0))
    both = pliant.compile(MODEL, database=UnionDatabase(hand, tuned))
    assert origins(both) == {"matmul_relu": "tuned", "abs": "schedule_fn"}
    both = pliant.compile(MODEL, database=OrderedUnionDatabase(hand, tuned))
    assert origins(both) == {"matmul_relu": "schedule_fn", "abs": "schedule_fn"}


def test_a_union_commits_to_its_first_member_that_keeps_records():
    hand, first, second = ScheduleFnDatabase(print), holding(), holding()
    OrderedUnionDatabase(hand, UnionDatabase(first, second)).commit(timed(1))
    assert (first.query("key", "cpu"), second.query("key", "cpu")) == (timed(1), None)
    with pytest.raises(pliant.ScheduleError, match="nowhere to keep"):
        UnionDatabase(hand).commit(timed(1))


def test_a_key_follows_the_structure_and_not_the_names_or_weights(key):
    database = holding(Record(*key, SHORT_TILE))
    renamed = pliant.compile(network(x="other"), database=database)
    assert kernels(renamed)["matmul_relu"].schedule.startswith("tuned: tile 0 rows=2")
    assert origins(pliant.compile(network(width=49), database=database))["matmul_relu"] == "default"


def test_a_record_of_the_default_says_so(key):
    exe = pliant.compile(MODEL, database=holding(Record(*key, [["default"]], 1.0)))
    assert kernels(exe)["matmul_relu"].schedule.startswith("tuned: nothing beat the default (")


def test_a_database_that_is_put_together_wrongly_is_named():
    class Forgetful(MemoryDatabase):
        def top_k(self, workload, target, k):
            pass

    with pytest.raises(pliant.ScheduleError, match=r"Forgetful\.top_k must return a list"):
        pliant.compile(MODEL, database=UnionDatabase(Forgetful()))
    with pytest.raises(pliant.ScheduleError, match="`op_types` must be"):
        ScheduleFnDatabase().register(op_types=3)


def test_the_innermost_with_block_applies_unless_a_database_is_passed(key):
    def origin(**options):
        return origins(pliant.compile(MODEL, **options))["matmul_relu"]

    with holding(Record(*key, SHORT_TILE)):
        with holding():
            assert origin() == "default"
        assert (origin(), origin(database=holding())) == ("tuned", "default")
    assert origin() == "default"


def test_a_subclass_cannot_slip_in_a_record_for_another_target(key):
    class Fixed(Database):
        def __init__(self, record):
            self.commit(record)

        def commit(self, record):
            self.record = record

        def top_k(self, workload, target, k):
            return [self.record]

    exe = oracle.check(MODEL, feed(7), database=Fixed(Record(*key, SHORT_TILE)))
    assert origins(exe) == {"matmul_relu": "tuned", "abs": "default"}
    exe = pliant.compile(MODEL, database=Fixed(Record(key[0], "opencl", SHORT_TILE)))
    assert origins(exe)["matmul_relu"] == "default"


def test_a_record_that_no_longer_applies_gives_way_to_the_next(key):
    database = holding(Record(*key, [["split", "gone", 2]], 1.0), Record(*key, SHORT_TILE, 2.0))
    with pytest.warns(TuningWarning, match="no longer applies to matmul_relu.*no loop 'gone'"):
        exe = pliant.compile(MODEL, database=database)
    assert "rows=2" in kernels(exe)["matmul_relu"].schedule


@pytest.mark.parametrize("given", ["records.jsonl", print, [MemoryDatabase()]])
def test_only_a_database_will_do(given):
    with pytest.raises(pliant.ScheduleError, match="expected a database"):
        pliant.compile(MODEL, database=given)


@pytest.mark.parametrize(
    ("verdict", "changes", "origin"),
    [
        (True, False, "schedule_fn"),
        (None, True, "schedule_fn"),
        (None, False, "default"),
        (False, True, "default"),
    ],
)
def test_what_a_function_returns(verdict, changes, origin):
    seen = []

    def schedule(sch):
        seen.append(sch.task_name)
        if sch.task_name == "abs":
            return True
        assert (sch.op_types, sch.output_shapes) == (("MatMul", "Relu"), [("s0", 48)])
        if changes:
            sch.split(sch.loops()[0], 4)
        return verdict

    exe = oracle.check(MODEL, feed(13), database=ScheduleFnDatabase(schedule))
    assert origins(exe)["matmul_relu"] == origin
    assert sorted(seen) == ["abs", "matmul_relu"]


def test_setting_only_a_tile_keeps_the_threads():
    database = ScheduleFnDatabase()
    database.register("matmul*")(lambda sch: sch.tile(rows=2))
    assert "parallel" in kernels(pliant.compile(MODEL, database=database))["matmul_relu"].schedule


@pytest.mark.parametrize(
    "pattern",
    [{"task_name": "mat*"}, {"op_types": "Relu"}, {"shape": (32, 48), "target": "cpu"}],
)
def test_registered_functions_match_patterns(pattern):
    database = ScheduleFnDatabase()
    database.register(**pattern)(lambda sch: True)

    @database.register(shape=(None, 10), target="opencl")
    def elsewhere(sch):
        return True

    with pytest.warns(TuningWarning, match="elsewhere matched no kernel.*matmul_relu") as caught:
        exe = pliant.compile(MODEL, database=database)
    assert origins(exe) == {"matmul_relu": "schedule_fn", "abs": "default"}
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda sch: 1 / 0, "ZeroDivisionError"), (lambda sch: sch.tile(rows=2), "tile: ")],
)
def test_an_exception_names_the_kernel(function, cause):
    database = ScheduleFnDatabase()
    database.register("abs")(function)
    with pytest.raises(pliant.ScheduleError, match=f"on kernel abs: {cause}"):
        pliant.compile(MODEL, database=database)
