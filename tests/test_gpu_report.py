"""A rehearsal of `make gpu-report`, on the host harness."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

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
        *("other tests", "tuning", "benchmark"),
    ]
    short = []
    for stage in stages[:5]:
        name = "zero" if "zero" in stage.steps else "headline"
        weight = 0.003 if stage.name == "synccheck" else 1
        short.append(stage._replace(weight=weight, steps={name: stage.steps[name]}))
    assert not gpu_report.run(short, tmp_path, 600)

    log = (tmp_path / "log.txt").read_text()
    assert re.findall(r"^(.*?) +\d+ s  (\w+)", (tmp_path / "summary.txt").read_text(), re.M) == [
        ("exact: zero", "passed"),
        ("large cases: headline", "passed"),
        ("racecheck: zero", "FAILED"),
        ("synccheck: zero", "STOPPED"),
        ("memcheck: zero", "passed"),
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
