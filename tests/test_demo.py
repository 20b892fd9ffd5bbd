"""`gpu-interleave demo`, on small arrays."""

import re

import numpy as np
import pytest

from gpu_interleave._cli import demo
from gpu_interleave._cuda import choose, kernels

from .arrays import noise


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(demo, "JOB_BYTES", 2 << 20)
    monkeypatch.setattr(demo, "_seconds", lambda xp, work: (work(), 1)[1])


def verdicts(printed):
    return re.findall(r"  (exact|MISMATCH|FAILED) ", printed)


def test_on_a_cpu(monkeypatch, capsys):
    monkeypatch.setattr(demo, "JOB_BYTES", 2 << 20)
    monkeypatch.setattr(demo, "WARM_UP_SECONDS", 0)
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    assert demo.run() == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("on the CPU", "is 'cpu'", "10 22 11 23", "GB/s"))
    assert verdicts(printed) == ["exact"] * len(demo.JOBS)


def test_a_wrong_job_and_a_failing_one_do_not_hide_the_others(hurried, monkeypatch, capsys):
    first, second, third = demo.JOBS[2:5]
    broken = first._replace(ours=lambda x, out: x), second._replace(ours=lambda x, out: 1 / 0)
    monkeypatch.setattr(demo, "JOBS", (*broken, third))
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    assert demo.run() == 1
    assert verdicts(capsys.readouterr().out) == ["MISMATCH", "FAILED", "exact"]


def test_on_the_host_harness(hurried, monkeypatch, capsys):
    from .pretend_gpu import pretend_gpu

    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cuda")
    with pretend_gpu():
        assert demo.run() == 0
    printed = capsys.readouterr().out
    assert "on the GPU" in printed and verdicts(printed) == ["exact"] * len(demo.JOBS)


def test_each_family_has_a_job_that_reaches_it():
    from .cuda_on_host import as_cupy, cuda_on_host

    assert {f"{job.family}.cu" for job in demo.JOBS} == {x.files[-1] for x in choose.FAMILIES}
    for job in demo.JOBS:
        shape = np.abs(job.shape).tolist()
        x, spare = (as_cupy(noise(shape, job.dtype)) for _ in range(2))
        with cuda_on_host(dry=True) as launches:
            job.ours(x, x if job.writes == "in place" else spare)
        assert (kernels.DIRECTORY / f"{job.family}.cu").read_text() in launches[-1].source


@pytest.mark.gpu
def test_on_a_gpu(cupy, capsys):
    assert demo.run() == 0
    assert "on the GPU" in capsys.readouterr().out
