"""The sharing of tasks among threads."""

import threading

import pytest

from gpu_interleave._cpu.threads import share


def test_a_stalled_thread_has_its_tasks_taken_over():
    done, rest_done = [], threading.Event()

    def do(task, thread):
        if thread:
            assert rest_done.wait(60)
        done.append(task)
        if len(done) >= 9:
            rest_done.set()

    share(range(10), do, 2)
    assert sorted(done) == list(range(10))


def test_no_task_outlives_an_interrupted_call():
    begun, interrupted, finished = threading.Event(), threading.Event(), []

    def do(task, thread):
        if not thread:
            assert begun.wait(60)
            threading.Timer(0.2, interrupted.set).start()
            raise KeyboardInterrupt
        begun.set()
        assert interrupted.wait(60)
        finished.append(task)

    with pytest.raises(KeyboardInterrupt):
        share(range(10), do, 2)
    assert finished == [5]
