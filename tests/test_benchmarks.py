"""The benchmark runs, on tiny arrays. No test looks at a time."""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from benchmarks import report, targets, throughput, timing
from benchmarks.__main__ import main
from benchmarks.cases import all_cases
from gpu_interleave._cuda import kernels

from .process import ROOT

# A spread takes two rounds. Whole programs report none, so they run once.
HURRIED = """
import runpy, types
from benchmarks import files, timing
from tests.loops_on_disk import share_loops
timing.ROUNDS, timing.SAMPLE_SECONDS, files.timing = 2, 0, types.SimpleNamespace(ROUNDS=1)
share_loops()
runpy.run_module("benchmarks", run_name="__main__")
"""
ON_CPU, ON_GPU = ["-c", HURRIED], ["-m", "tests.pretend_gpu", "-m", "benchmarks"]


def results_of(program, path, *arguments):
    for peer in ("torch", "jax", "cv2", "matplotlib"):
        pytest.importorskip(peer)
    command = [sys.executable, *program, "--mib", "0.05", "--output", path, *arguments]
    device = os.environ | {"GPU_INTERLEAVE_DEVICE": "cpu" if program is ON_CPU else "cuda"}
    done = subprocess.run(command, cwd=ROOT, env=device, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(path.read_text()), done.stdout


@pytest.fixture
def page(tmp_path, monkeypatch):
    """Makes the page from the results in `tmp_path`."""
    monkeypatch.setattr(report, "RESULTS", tmp_path)
    monkeypatch.setattr(report, "PAGE", tmp_path / "page.md")

    def made():
        report.update_docs()
        return report.PAGE.read_text()

    return made


@pytest.mark.parametrize(
    ("program", "wanted", "on_page"),
    [(ON_CPU, targets.CPU, targets.CPU_ON_PAGE), (ON_GPU, targets.GPU, targets.GPU_ON_PAGE)],
    ids=["CPU", "GPU"],
)
def test_a_run_answers_every_target(program, wanted, on_page, tmp_path, page):
    results, printed = results_of(program, tmp_path / "run.json")
    assert {case["name"] for case in results["cases"]} >= {case.name for case in all_cases()}
    assert len({(x["group"], x["name"]) for x in results["cases"]}) == len(results["cases"])
    assert {"device", "versions", "commit", "memory"} <= set(results)
    assert all(f"{target.text}: " in printed for target in wanted) and "not measured" not in printed
    assert (tmp_path / "run.json").read_text().count('\n{"group"') == len(results["cases"])
    text = page()
    assert all(f"| {target.text} |" in text for target in on_page)
    assert ("not yet measured" in text) == (wanted is targets.CPU)
    assert results["cases"][0]["name"] == "interleave, 2-byte, rows of 4096"
    assert (tmp_path / "page.svg").exists()
    if wanted is targets.GPU:
        (small,) = [case for case in results["cases"] if case["name"] == "interleave, 4 KiB"]
        assert small["in_l2"] and small["times"]["ours"]["host_bound"]


@pytest.mark.parametrize(("queueing", "host_bound"), [(0.9, True), (0.1, False)])
def test_work_is_host_bound_if_queueing_it_takes_most_of_its_time(
    queueing, host_bound, monkeypatch
):
    monkeypatch.setattr(timing, "_sample", lambda *_: 1.0)
    monkeypatch.setattr(timing, "_queueing", lambda *_: queueing)
    times = timing.in_turn(mock.sentinel.cupy, {"ours": mock.sentinel.work})
    assert times["ours"].get("host_bound", False) is host_bound


def test_the_sweep_tries_every_tuning(tmp_path):
    only = "^aligned: interleave, 2-byte, rows of 4096|^ways: weave, 3 ways, 1-byte"
    _, printed = results_of(ON_GPU, tmp_path / "run.json", "--sweep", "--only", only)
    assert all(f"\n{name}: " in printed for name in throughput.SWEEP)


def test_the_sweep_goes_on_after_a_choice_and_a_case_that_fail(tmp_path, monkeypatch):
    from .pretend_gpu import pretend_gpu

    def inputs(case, *arguments, real=throughput.inputs):
        if case.function == "deinterleave":
            raise MemoryError("no room")
        return real(case, *arguments)

    monkeypatch.setattr(throughput, "SWEEP", {"bad": {"threads": 2048}, "defaults": {}})
    monkeypatch.setattr(throughput, "inputs", inputs)
    monkeypatch.setattr(timing, "ROUNDS", 2)
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 0)
    only, path = "^aligned: .*2-byte, rows of 4096|^ways: unweave, 4 ways, 1", tmp_path / "run.json"
    with pretend_gpu(), pytest.raises(SystemExit, match=r"Failures in aligned: interleave.*: bad"):
        main(["--sweep", "--mib", "0.05", "--only", only, "--output", str(path)])
    results = json.loads(path.read_text())
    assert [[*case["times"]] for case in results["cases"]] == [["defaults", "copy out"]] * 2
    assert [cause.partition("\n")[0] for cause in results["failed"].values()] == [
        "AssertionError: CUDA refuses a block of 2048",
        "MemoryError: no room",
        "AssertionError: CUDA refuses a block of 2048",
    ]


def test_the_page_says_whether_figures_are_of_todays_kernels(tmp_path, page, monkeypatch):
    results = {"device": "A card", "gpu": True, "sweep": False, "input_bytes": 1, "cases": []}
    results |= {"commit": "0000000", "kernels": report.kernels_digest()}
    (tmp_path / "card.json").write_text(report.to_json(results))
    assert "are of today's kernels" in page()
    changed = shutil.copytree(kernels.DIRECTORY, tmp_path / "kernels")
    (changed / "tile.cu").write_text("// another")
    monkeypatch.setattr(kernels, "DIRECTORY", changed)
    assert "are not of today's kernels" in page()


def test_counts_tell_adjacent_accesses_from_scattered_ones():
    pytest.importorskip("cuda.core")
    from benchmarks import counts
    from benchmarks.cases import Case

    pool = throughput.noise(np, 1 << 20)
    adjacent = counts.measure(Case("", "", "interleave", 2, 4, (-1, 4096)), pool)
    spaced = counts.measure(Case("", "", "weave", 2, 4, (-1, 4096), {}, lambda x: x[:, ::8]), pool)
    assert (adjacent["loads"], adjacent["stores"]) == (1, 1)
    assert (spaced["loads"], spaced["stores"]) == (8, 1)


def test_a_wrong_result_fails_the_run_at_its_end(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    monkeypatch.setattr("benchmarks.timing.ROUNDS", 2)
    monkeypatch.setattr("benchmarks.timing.SAMPLE_SECONDS", 0)
    monkeypatch.setattr(throughput.gi, "interleave", lambda a, b, out: (a, b))
    only = "^aligned: .*interleave, 2-byte, rows of 4096"
    with pytest.raises(SystemExit, match="Wrong results from aligned: interleave, 2-byte"):
        main(["--mib", "0.05", "--only", only, "--output", str(tmp_path / "run.json")])
    results = json.loads((tmp_path / "run.json").read_text())
    assert [case["name"].partition(",")[0] for case in results["cases"]] == [
        "interleave",
        "deinterleave",
    ]
    assert "aligned: interleave, 2-byte, rows of 4096: ours out" in results["wrong"]
    assert not any("deinterleave" in name or "stack" in name for name in results["wrong"])


def test_no_case_hides_anothers_figure():
    times = {"ours": {"seconds": 1}, "copy": {"seconds": 2}}
    rows = [{"group": x.group, "name": x.name, "times": times} for x in all_cases()]
    everything = targets.Comparison("", tuple({row["group"] for row in rows}), "ours", "copy")
    assert len(everything.speedups(rows)) == len(rows)


def test_ours_on_tensors_works_in_place_where_the_case_does(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    case = next(x for x in all_cases() if x.title == "in place: to_interleaved, rotary heads of 64")
    source, out = np.zeros((1, 4096), "u2"), np.arange(4096, dtype="u2")[None]
    throughput._peers(mock.sentinel.cupy, case, [source], [out])["ours torch"]()()
    assert out[0, :4].tolist() == [0, 32, 1, 33]


def test_a_peer_that_cannot_run_is_skipped_and_reported(tmp_path, page, monkeypatch, capsys):
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr("benchmarks.timing.ROUNDS", 2)
    monkeypatch.setattr("benchmarks.timing.SAMPLE_SECONDS", 0)
    main(["--mib", "0.05", "--only", "peers", "--output", str(tmp_path / "run.json")])
    printed = capsys.readouterr().out
    assert "Timing the CPU, because GPU_INTERLEAVE_DEVICE is 'cpu'." in printed
    assert "against OpenCV: not measured (ModuleNotFoundError" in printed
    assert "OpenCV" not in page()


def test_a_run_cut_short_keeps_what_it_has_and_replaces_nothing(tmp_path, page, monkeypatch):
    monkeypatch.setenv("GPU_INTERLEAVE_DEVICE", "cpu")
    row = {"group": "aligned", "name": "first", "times": {}}
    monkeypatch.setattr(throughput, "noise", mock.Mock())
    monkeypatch.setattr(throughput, "measure", mock.Mock(side_effect=[row, KeyboardInterrupt]))
    with pytest.raises(KeyboardInterrupt):
        main([])
    (written,) = set(tmp_path.iterdir()) - {report.PAGE}
    assert written.suffix == ".partial"
    assert json.loads(written.read_text())["cases"] == [row]
