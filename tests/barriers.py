"""Take each barrier out of the kernels in turn, and see that a call goes wrong: `make barriers`.

The calls are those of `every_kernel.py`, which compute-sanitizer makes too.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from gpu_interleave._cuda import kernels

from .arrays import noise
from .cuda_on_host import as_cupy, as_numpy, cuda_on_host
from .every_kernel import calls_using

# The second is a barrier too, wherever it is called.
_BARRIER = re.compile(r"__syncthreads\(\);|Tune::wait_until_all_loaded\(\);")


class Barrier(NamedTuple):
    file: str
    start: int
    end: int

    def __str__(self):
        line = (kernels.DIRECTORY / self.file).read_text().count("\n", 0, self.start) + 1
        return f"{self.file}:{line}"


def barriers():
    for path in sorted(kernels.DIRECTORY.iterdir()):
        for found in _BARRIER.finditer(path.read_text()):
            yield Barrier(path.name, *found.span())


def is_missed(barrier):
    """Whether a call gives a wrong result without it, with threads in either order."""
    text = (kernels.DIRECTORY / barrier.file).read_text()
    with cuda_on_host(dry=True):
        calls = calls_using(barrier.file)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(kernels.DIRECTORY, folder, dirs_exist_ok=True)
        Path(folder, barrier.file).write_text(text[: barrier.start] + "{}" + text[barrier.end :])
        with mock.patch.multiple(kernels, DIRECTORY=Path(folder), _read=kernels._read.__wrapped__):
            return any(_goes_wrong(calls, falling) for falling in (False, True))


def _goes_wrong(calls, falling):
    with cuda_on_host(falling=falling):
        try:
            for checked_call in calls:
                checked_call(noise, as_cupy, as_numpy)
        except AssertionError as error:
            # An address may pass through shared memory too.
            if not re.search("items differ|misaligned address", str(error)):
                raise
            return True
    return False


if __name__ == "__main__":
    unmissed = []
    for barrier in barriers():
        missed = is_missed(barrier)
        print(f"{barrier}: {'a call goes wrong' if missed else 'NO CALL GOES WRONG'} without it")
        unmissed += [] if missed else [str(barrier)]
    if unmissed:
        sys.exit(f"Add a call to tests/every_kernel.py that needs {', '.join(unmissed)}")
