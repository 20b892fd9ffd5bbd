"""A rehearsal of `make gpu-report`, on the host harness."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import gpu_report

from .process import ROOT

# Stands in for compute-sanitizer: one tool finds a fault, one hangs, and one runs the program.
SANITIZER = """
case $2 in
  racecheck) echo "Race reported"; exit 1;;
  synccheck) sleep 600 & echo $! > {folder}/child; wait;;
  memcheck) shift 4; exec "$@";;
esac
"""


def test_it_goes_on_after_a_stage_that_fails_and_one_that_hangs(tmp_path):
    for peer in ("torch", "jax"):
        pytest.importorskip(peer)
    (tmp_path / "sanitizer").write_text(SANITIZER.format(folder=tmp_path))
    python = [sys.executable, "-m", "tests.pretend_gpu"]
    small = ["--mib", "0.05", "--only", "YUYV"]
    stages = gpu_report.stages(python, ["sh", str(tmp_path / "sanitizer")], tmp_path, small)
    assert [stage.name for stage in stages] == [
        *("exact", "large cases", "racecheck", "synccheck", "memcheck"),
        *("other tests", "small calls", "tuning", "benchmark"),
    ]
    short = []
    for stage in stages[:5]:
        name = "fill" if "fill" in stage.steps else "headline"
        weight = 0.003 if stage.name == "synccheck" else 1
        short.append(stage._replace(weight=weight, steps={name: stage.steps[name]}))
    assert not gpu_report.run(short, tmp_path, 600)

    log = (tmp_path / "log.txt").read_text()
    assert re.findall(r"^(.*?) +\d+ s  (\w+)", (tmp_path / "summary.txt").read_text(), re.M) == [
        ("exact: fill", "passed"),
        ("large cases: headline", "passed"),
        ("racecheck: fill", "FAILED"),
        ("synccheck: fill", "STOPPED"),
        ("memcheck: fill", "passed"),
    ], log
    assert "Race reported" in log and log.count("1 passed") == 2
    (case,) = json.loads((tmp_path / "headline.json").read_text())["cases"]
    assert {"ours", "copy out", "stack", "torch.stack", "torch.compile"} <= set(case["times"])
    child = Path(f"/proc/{(tmp_path / 'child').read_text().strip()}/cmdline")
    assert not child.exists() or not child.read_bytes()  # gone, or only waiting to be reaped


def test_a_missing_sanitizer_is_a_failure_and_not_the_end(tmp_path):
    steps = {"missing": ["no-such-sanitizer"], "after": ["true"]}
    stages = [gpu_report.Stage(name, 1, {"step": command}) for name, command in steps.items()]
    assert not gpu_report.run(stages, tmp_path, 60)
    assert re.findall(r"s  (\w+)", (tmp_path / "summary.txt").read_text()) == ["FAILED", "passed"]


def test_with_no_environment_of_its_own_it_installs_nothing():
    command = ["make", "--dry-run", "gpu-report", "VENV=", "REPORT=/somewhere"]
    steps = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)
    assert steps.startswith('python3 -m benchmarks.gpu_report --folder "/somewhere" --deadline 540')
    assert "pip" not in steps


HANGING_TESTS = """
import signal, time
def test_fails():
    assert 6 * 7 == 41
def test_is_stuck_in_the_driver():
    signal.signal(signal.SIGINT, lambda *_: open({marker!r}, "w").write("interrupted"))
    open({marker!r}, "w").close()
    time.sleep(600)
"""


def test_a_step_that_is_stopped_is_interrupted_first_and_keeps_its_failures(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "test_hangs.py").write_text(HANGING_TESTS.format(marker=str(marker)))
    exact = gpu_report.stages([sys.executable], [], tmp_path, [])[0].steps["fill"]
    options = [x for x in exact if x.startswith("--")]
    command = [*exact[:3], "-p", "tests.conftest", *options, str(tmp_path / "test_hangs.py")]
    # The limit comes once the second test has started, however slow the machine is.
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1000 * marker.exists())
    monkeypatch.setattr(gpu_report, "time", SimpleNamespace(**vars(clock), sleep=time.sleep))
    assert not gpu_report.run([gpu_report.Stage("exact", 1, {"step": command})], tmp_path, 600)
    log = (tmp_path / "log.txt").read_text()
    assert "STOPPED" in log and "assert (6 * 7) == 41" in log
    assert marker.read_text() == "interrupted"


def test_missing_modules_are_named_before_any_stage(tmp_path, monkeypatch):
    assert gpu_report.missing_modules([sys.executable]) == []
    monkeypatch.setattr(gpu_report, "NEEDED_MODULES", ("numpy", "absent_one", "absent_two"))
    with pytest.raises(SystemExit, match="lacks absent_one, absent_two"):
        gpu_report.main(["--folder", str(tmp_path), "--deadline", "9", "--sanitizer", "true"])
    assert [x.name for x in tmp_path.iterdir()] == ["summary.txt"]
