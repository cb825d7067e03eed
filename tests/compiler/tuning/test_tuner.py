"""The search runs on made-up timings, so that only the last few tests depend on a clock at all."""

import math

import numpy as np
import onnx
import pytest

import pliant
from pliant.compiler.options import Options
from pliant.compiler.passes.scheduling import look_up, workloads_of
from pliant.compiler.tuning.bench import WHOLE, Bench, Job
from pliant.compiler.tuning.proposals import DEFAULT
from pliant.compiler.tuning.search import Search
from pliant.compiler.tuning.worker import TrialFailed, Worker
from pliant.tuning import MemoryDatabase, OrderedUnionDatabase, ScheduleFnDatabase, tune
from tests import oracle
from tests.cli.conftest import cli  # noqa: F401
from tests.compiler.tuning.models import feed, network, origins

MODEL = network()
JOB = Job(MODEL, [feed(3), feed(50)], 1, "cpu", None, None)
WORKLOADS = {w.task_name: w for w in workloads_of(JOB.lower(), JOB.options)}
MATMUL = WORKLOADS["matmul_relu"]
DEPTH = MATMUL.schedule().tiles[0]["depth"]


def depth_of(trace):
    return trace[0][2]["depth"] if trace[0][0] == "tile" else DEPTH


class Pretend:
    """A worker for which `cost(the matmul's depth)` gives the seconds at two shapes."""

    def __init__(self, cost, measurements=100):
        self.cost, self.measurements = cost, measurements

    def measure(self, variants, rounds, seconds, limit):
        self.measurements -= 1
        if self.measurements < 0:
            raise KeyboardInterrupt
        timings = []
        for variant in variants:
            matmul = np.array(self.cost(depth_of(variant[MATMUL])), float)
            rest = np.array([0.001, 0.001])
            timings.append({MATMUL: matmul, WORKLOADS["abs"]: rest, WHOLE: matmul + rest})
        return timings


def search(cost, database, **options):
    records = look_up([*WORKLOADS.values()], Options(JOB.options.target, database=database))
    known = {workload: records.get(workload) for workload in WORKLOADS.values()}
    run = Search(Pretend(cost, **options), database, known, lambda workload: DEFAULT)
    with pytest.raises(KeyboardInterrupt):
        run.run(math.inf, lambda text: None)
    return run.finish(interrupted=True)


def recorded(database, workload=MATMUL):
    return database.query(workload, str(workload.target))


def best_at_96(depth):
    return [1 + abs(math.log(depth / 96))] * 2


def test_it_finds_the_best_and_spends_its_trials_where_the_time_goes():
    database = MemoryDatabase()
    matmul, slight = search(best_at_96, database).kernels
    assert depth_of(recorded(database).trace) == 96
    assert (matmul.before, matmul.after) == (sum(best_at_96(DEPTH)), 2)
    assert matmul.trials > 20 * slight.trials
    assert recorded(database, WORKLOADS["abs"]).trace == DEFAULT


@pytest.mark.parametrize("other", [(0.99, 0.99), (0.5, 1.1)], ids=["slight", "one-sided"])
def test_the_default_stays_unless_it_is_clearly_beaten_at_every_shape(other):
    database = MemoryDatabase()
    report = search(lambda depth: (1, 1) if depth == DEPTH else other, database, measurements=40)
    assert recorded(database).trace == DEFAULT and report.before == report.after


def test_one_lucky_timing_is_not_recorded():
    luck, database = [0.5], MemoryDatabase()
    search(lambda d: [luck.pop() if luck and d != DEPTH else 1] * 2, database, measurements=40)
    assert not luck and recorded(database).trace == DEFAULT


def test_it_resumes_and_drops_a_record_that_has_become_slower():
    database = MemoryDatabase()
    first = search(best_at_96, database, measurements=60).kernels[0]
    second = search(best_at_96, database, measurements=5).kernels[0]
    assert second.trials > first.trials and second.after <= first.after < first.before
    search(lambda depth: [100 if depth == DEPTH else 200] * 2, database, measurements=2)
    assert recorded(database).trace == DEFAULT


def test_a_failing_candidate_is_reported_and_the_search_goes_on():
    def cost(depth):
        if depth > DEPTH:
            raise TrialFailed("it crashed")
        return best_at_96(depth)

    report = search(cost, MemoryDatabase())
    assert report.failures and report.kernels[0].after == 2
    assert all(text.startswith("matmul_relu (tile") for text in report.failures)


def test_wrong_results_are_caught():
    bench = Bench(JOB)
    bench.expected[1]["y"][-1, -1] += 1
    with pytest.raises(pliant.ScheduleError, match="output 'y' is off"):
        bench.measure([{MATMUL: [["tile", 0, {"rows": 2}]]}], 1, 0)


def test_the_worker_comes_back_after_a_hang_and_after_a_crash():
    worker = Worker(JOB)
    try:
        with pytest.raises(TrialFailed, match="it took more than"):
            worker.measure([{}], 1, 3600, limit=0.1)
        assert worker.measure([{}], 1, 0, None)[0][MATMUL].all()
        worker._running[0].kill()
        with pytest.raises(TrialFailed, match="status -9"):
            worker.measure([{}], 1, 0, None)
    finally:
        worker.stop()


def test_tuning_leaves_a_hand_schedule_alone_and_the_results_as_they_were():
    hand, records = ScheduleFnDatabase(lambda sch: sch.task_name == "abs"), MemoryDatabase()
    with OrderedUnionDatabase(hand, records):
        report = tune(MODEL, JOB.feeds, budget=0.1, threads=1)
        exe = oracle.check(MODEL, feed(0), feed(77))
    assert origins(exe) == {"matmul_relu": "tuned", "abs": "schedule_fn"}
    assert recorded(records).trials > 1 and recorded(records, WORKLOADS["abs"]) is None
    assert len(report.before) == 2 and not report.interrupted and not report.failures


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"database": None}, "no database"),
        ({"database": ScheduleFnDatabase(print)}, "nowhere to keep"),
        ({"budget": 0}, "budget"),
        ({"inputs": []}, "inputs"),
        ({"inputs": {"x": feed(1)["x"]}}, "'z'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(pliant.Error, match=message):
        tune(**{"model": MODEL, "inputs": feed(1), "database": MemoryDatabase()} | arguments)


def test_the_commands(cli, monkeypatch):  # noqa: F811
    def interrupt(self, candidates):
        raise KeyboardInterrupt

    onnx.save(MODEL, "model.onnx")
    assert "no tuning file" in cli("compile model.onnx --database r.jsonl", status=1).err
    monkeypatch.setattr(Search, "_try", interrupt)
    tuned = cli("tune model.onnx --dim n=2,40 --database r.jsonl --budget 600", status=130)
    assert all(word in tuned.out for word in ("matmul_relu", "before", "n=40", "Interrupted"))
    with open("r.jsonl", "a") as file:
        file.write("{")
    assert "warning: r.jsonl, line 3" in cli("compile model.onnx --database r.jsonl").err
    shown = cli("inspect model.plx --function matmul_relu --llvm --assembly").words
    for part in "schedule tuned: ", "for rows_columns in", "define i32 @kernel", "_part0:", "tile_":
        assert part in shown
    assert "--function" in cli("inspect model.plx --llvm", status=1).err
