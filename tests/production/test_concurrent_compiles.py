"""Compilations in several threads overlap, and do not disturb each other."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pliant
from pliant.kernels.base.limits import deep_recursion
from pliant.kernels.base.process import cached_property
from pliant.kernels.ir import sizes, terms
from tests.oracle import parse
from tests.vm.test_process import held_by_another_thread, succeeds_in_a_child

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

PATIENCE = 60  # Seconds. Only a test that fails waits this long.
MODEL = parse("g (float[n, m] x, int64[k] i) => (z) { y = Softmax(x)  z = Gather(y, i) }")


def at_once(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        return [future.result() for future in [pool.submit(work) for work in works]]


def test_compilations_overlap_at_every_step_and_give_the_bytes_that_they_give_alone():
    def compiled():
        return pickle.dumps(pliant.compile(MODEL, progress=lambda *_: barrier.wait()))

    barrier = threading.Barrier(4, timeout=PATIENCE)
    interval, limit = sys.getswitchinterval(), sys.getrecursionlimit()
    sys.setswitchinterval(1e-6)
    try:
        files = at_once(*[compiled] * barrier.parties)
    finally:
        sys.setswitchinterval(interval)
    assert set(files) == {pickle.dumps(pliant.compile(MODEL))}
    assert sys.getrecursionlimit() == limit


def test_two_threads_that_make_one_term_at_once_get_one_object():
    class Slow(sizes.Sym):
        def finish(self):
            both_have_missed.wait()
            super().finish()

    both_have_missed, n = threading.Barrier(2, timeout=PATIENCE), sizes.symbol("n")
    first, second = at_once(*[lambda: Slow.make(n.op, *n.args)] * 2)
    assert first is second


def test_properties_that_use_each_other_do_not_deadlock():
    class Pair:
        def __init__(self, is_outer):
            self.is_outer = is_outer

        @cached_property
        def left(self):
            return (both_are_inside.wait(), Pair(False).right)[1] if self.is_outer else "left"

        @cached_property
        def right(self):
            return (both_are_inside.wait(), Pair(False).left)[1] if self.is_outer else "right"

    def cross():
        assert at_once(lambda: Pair(True).left, lambda: Pair(True).right) == ["right", "left"]

    both_are_inside = threading.Barrier(2)
    assert succeeds_in_a_child(cross)  # A deadlock there cannot hang the suite.


def test_the_recursion_limit_stays_raised_until_the_last_compilation_ends():
    usual, first = sys.getrecursionlimit(), deep_recursion()
    first.__enter__()
    raised = sys.getrecursionlimit()
    with held_by_another_thread(deep_recursion()):
        first.__exit__(None, None, None)
        assert sys.getrecursionlimit() == raised > usual
    assert sys.getrecursionlimit() == usual


def test_a_child_that_was_forked_during_another_threads_compilation_compiles():
    def compile_in_the_child():
        assert sys.getrecursionlimit() == usual
        assert pickle.dumps(pliant.compile(MODEL)) == alone

    usual, alone = sys.getrecursionlimit(), pickle.dumps(pliant.compile(MODEL))
    with held_by_another_thread(deep_recursion()), held_by_another_thread(terms._INSERTING):
        assert succeeds_in_a_child(compile_in_the_child)
