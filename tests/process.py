"""Python in a process of its own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python(code, cwd=ROOT, **environment):
    """What `code` prints. It starts with `gi` and `np` imported."""
    program = "import sys, numpy as np, gpu_interleave as gi\n" + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    return done.stdout


# Makes every call schedule and compile at once.
COMPILE_AT_ONCE = """
    gi._common.cache.Budget.affords = lambda *_: True
"""
# With that, defines `large()`, a checked call that uses threads; and `threads()`, their count.
LARGE = (
    COMPILE_AT_ONCE
    + """
    import os
    def large():
        x = np.arange(1 << 22, dtype="i4")
        assert all(np.array_equal(plane, x[k::2]) for k, plane in enumerate(gi.deinterleave(x)))
    def threads():
        return len(os.listdir("/proc/self/task"))
"""
)


def shell(script, cwd, **options):
    """Run bash, where `gi` is the command."""
    define = (
        f'gi() {{ PYTHONPATH="{ROOT}:$PYTHONPATH" "{sys.executable}" -m gpu_interleave "$@"; }}; '
    )
    return subprocess.run(
        ["bash", "-c", define + script], cwd=cwd, capture_output=True, timeout=300, **options
    )


def recipe(page, name):
    """A function in the docs, as a user would copy it."""
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    names = {}
    exec(next(block for block in blocks if f"def {name}" in block), names)
    return names[name]


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
