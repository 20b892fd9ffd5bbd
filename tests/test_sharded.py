"""torch's DTensor, on four real processes."""

import os
import subprocess
import sys

import pytest

from .process import ROOT


def test_on_four_ranks(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "tests.sharded_ranks", tmp_path / "store"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool would not survive the fork
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stdout.count("done") == 4, done.stdout[-800:] + done.stderr
    assert done.returncode == 0, done.stderr
