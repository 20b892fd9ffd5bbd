"""torch's DTensor, on four real processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from .process import ROOT


def test_on_four_ranks(tmp_path):
    pytest.importorskip("torch")

    def rank(number):
        command = [sys.executable, "-m", "tests.sharded_ranks", str(number), tmp_path / "store"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    with ThreadPoolExecutor(4) as pool:
        ranks = list(pool.map(rank, range(4)))
    failures = [
        done.stdout[-200:] + done.stderr for done in ranks if not done.stdout.endswith("done\n")
    ]
    assert not failures, "\n".join(failures)
