"""What a user's type checker makes of our functions."""

import re
import subprocess
import sys

import pytest

from .process import ROOT

PROGRAM = """
from typing import Any, assert_type
import numpy as np, torch, gpu_interleave as gi
from numpy.typing import NDArray
from torch import Tensor

def use(t: Tensor, x: NDArray[np.int16]) -> None:
    assert_type(gi.interleave(t, t), tuple[Tensor, Tensor])
    assert_type(gi.deinterleave(x)[0], NDArray[np.int16])
    assert_type(gi.interleave_batch([t], [t]), tuple[list[Tensor], list[Tensor]])
    assert_type(gi.weave([t, t], out=t), Tensor)
    assert_type(gi.unweave(t, 3), tuple[Tensor, ...])
    assert_type(gi.to_planar(x, out=x), NDArray[np.int16])
    assert_type(gi.to_interleaved([[1, 2], [3, 4]]), NDArray[Any])
    assert_type(gi.weave([[1.5], [2]]), NDArray[Any])
    assert_type(gi.interleave(range(2), (3, 4))[0], NDArray[Any])
    assert_type(gi.ascend.aligned_empty(8, "int16"), NDArray[Any])
    assert_type(gi.ascend.aligned_empty(8, "int16", like=t), Tensor)
    assert_type(gi.unweave(b"ab", block=(1, 1))[0], NDArray[Any])
    assert_type(gi.batch(gi.to_planar, [t], span=4), list[Tensor])
    assert_type(gi.batch(gi.unweave, [t]), list[tuple[Tensor, ...]])
    assert_type(gi.rearrange(t, "a b -> b a", a=2), Tensor)
    assert_type(gi.rearrange([t, t], "n a -> a n"), Tensor)
    assert_type(gi.rearrange(x, "a b -> b a", out=x), NDArray[np.int16])
    assert_type(gi.rearrange([1, 2], "a -> a 1"), NDArray[Any])
    assert_type(gi.batch(gi.rearrange, [t], pattern="a b -> b a"), list[Tensor])
    assert_type(gi.repack(t, "a b -> b a", bits=4, bitorder=("big", "little"), a=2), Tensor)
    assert_type(gi.repack([x, x], "n a -> a n", pad=True, crop=x.shape), NDArray[np.int16])
    assert_type(gi.repack(b"ab", "a -> a", bits=4), NDArray[Any])
    assert_type(gi.batch(gi.repack, [t], pattern="a -> a", bits=4, bitorder="big"), list[Tensor])
    gi.repack(None, "a -> a")  # refused
    gi.repack(t, "a -> a", bitorder="msb")  # refused
    gi.rearrange(None, "a -> a")  # refused
    gi.interleave(t, None)  # refused
    gi.to_planar(None)  # refused
    gi.weave([t, None])  # refused
    gi.unweave(t, "2")  # refused
    gi.to_planar(x).no_such_method()  # refused
    gi.to_planar(t).no_such_method()  # refused
"""
# Of torch's 1400 modules, only those that define a tensor are read.
SETTINGS = """
[mypy]
strict = True
follow_imports = silent
cache_dir = .cache/mypy
[mypy-torch.*,jax.*,dask.*,tqdm.*]
follow_imports = skip
[mypy-torch,torch._tensor,torch._C]
follow_imports = silent
"""


def test_a_result_has_its_arguments_type_and_none_is_no_array(tmp_path):
    for needed in ("mypy", "torch"):
        pytest.importorskip(needed)
    (settings := tmp_path / "mypy.ini").write_text(SETTINGS)
    command = [sys.executable, "-m", "mypy", "--config-file", settings, "-c", PROGRAM]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wanted = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}
    assert {*map(int, re.findall(r":(\d+): error", printed))} == wanted, printed
