import subprocess
import sys
import threading

import pytest

from pliant.compiler import threads


def test_results_come_in_order_from_several_threads(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    both = threading.Barrier(2)

    def square(n):
        both.wait(timeout=60)
        return n * n

    assert list(threads.map_in_threads(square, range(6))) == [0, 1, 4, 9, 16, 25]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(threads.map_in_threads(lambda n: 1 / n, [3, 2, 1, 0, 1]))


def test_it_works_once_the_main_thread_has_ended():
    script = """if 1:
        import threading
        from pliant.compiler.threads import map_in_threads
        def late():
            threading.main_thread().join()
            print(*map_in_threads(abs, [-1, -2]))
        threading.Thread(target=late).start()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 2\n"
