"""How work is spread over threads."""

import threading

import joblib
import numpy  # noqa: F401  (it brings the native pool that threadpoolctl limits)
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from nearkin import threads
from nearkin.threads import run_all, spans, thread_count


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(8):
        yield


@pytest.mark.usefixtures("eight_cores")
class TestThreadCount:
    @pytest.mark.parametrize(("n_jobs", "expected"), [(None, 8), (3, 3), (-1, 8), (-2, 7), (-99, 1)])
    def test_n_jobs(self, n_jobs, expected):
        assert thread_count(n_jobs) == expected

    def test_zero_is_refused(self):
        with pytest.raises(ValueError, match="n_jobs"):
            thread_count(0)

    def test_small_work_stays_on_one_thread(self):
        assert thread_count(8, seconds=1e-4) == 1

    def test_it_gives_way_to_threadpoolctl_unless_told_otherwise(self):
        with threadpool_limits(2):
            assert (thread_count(None), thread_count(5)) == (2, 5)

    def test_it_gives_way_to_joblib(self):
        with joblib.parallel_config(n_jobs=3):
            assert thread_count(None) == 3
        inside = joblib.Parallel(2, prefer="threads")(joblib.delayed(thread_count)(None) for _ in range(2))
        assert inside == [1, 1]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 500), st.integers(1, 9), st.integers(1, 600))
def test_spans_cover_everything_once(count, thread_total, most):
    parts = [range(count)[span] for span in spans(count, thread_total, most)]
    assert [number for part in parts for number in part] == list(range(count))
    assert all(0 < len(part) <= most for part in parts)


def test_tasks_run_side_by_side_and_answer_in_order():
    both = threading.Barrier(2, timeout=60)
    assert run_all(lambda task: (both.wait(), task * 2)[1], range(6), 2) == [0, 2, 4, 6, 8, 10]


def test_nested_calls_do_not_deadlock():
    assert run_all(lambda _: sum(run_all(abs, range(9), 64)), range(64), 64) == [36] * 64


def test_an_error_reaches_the_caller_and_drops_the_rest():
    started = []

    def fail(task):
        started.append(task)
        raise KeyError(task)

    with pytest.raises(KeyError):
        run_all(fail, range(100), 2)
    assert len(started) <= 2
