import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from flowgraph.engine import threads


def counts():
    return [library.num_threads for library in threads._blas("scipy.linalg")]


def held():
    with threads.one_blas_thread():
        return counts()


def test_blas_is_held_in_a_worker_after_the_main_thread_held_it():
    before = counts()
    assert held() == [1] * len(before)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(held).result() == [1] * len(before)
        assert held() == [1] * len(before)
    assert counts() == before


def test_holders_may_overlap_and_leave_in_any_order():
    before, available = counts(), threads.available()
    entered, left = threading.Event(), threading.Event()

    def second():
        with threads.one_blas_thread():
            entered.set()
            left.wait(60)
            return counts()

    with ThreadPoolExecutor(1) as pool:
        with threads.one_blas_thread():
            later = pool.submit(second)
            entered.wait(60)
            assert threads.available() == available
        left.set()
        assert later.result() == [1] * len(before)
    assert counts() == before


def test_accelerate_is_held_and_let_go(monkeypatch):
    modes = [0]
    apple = SimpleNamespace(BLASGetThreading=lambda: modes[-1], BLASSetThreading=modes.append)
    monkeypatch.setattr(threads, "_blas", lambda module: [threads._Accelerate(apple)])
    monkeypatch.setattr(threads, "_cpus", lambda: 8)
    with pytest.raises(KeyError), threads.one_blas_thread():
        raise KeyError
    assert modes == [0, 1, 0]
