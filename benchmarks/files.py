"""Whole programs on files in the page cache: their time and their peak of memory."""

import compileall
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import gpu_interleave as gi

from . import timing
from .throughput import noise
from .verification import verify

Row = dict[str, Any]
Command = list[Any]
_OURS = [sys.executable, "-m", "gpu_interleave"]
_CP = ["cp", "--reflink=never"]
_STACK_EXPERTS = Path(__file__).parents[1] / "docs" / "examples" / "stack_experts.py"


def measure(scale: float) -> Iterator[Row]:
    compileall.compile_dir(gi.__path__[0], quiet=1)  # as pip does for an installed package
    # A whole run has most jobs at two sizes, to show that memory is constant and time is linear.
    tenths = (1, 10) if scale == 1 else (10,)
    yield from (_deinterleaved(1024 * n // 10, scale) for n in tenths)
    if find_spec("safetensors") and find_spec("torch"):
        yield _rotary(scale)
        yield from (_experts(1024 * n // 10, scale) for n in tenths)
        yield from (_small_tensors(10_000 * n, scale) for n in tenths)


def _deinterleaved(mib: int, scale: float) -> Row:
    x = noise(np, max(1, int(mib * scale * 16)) << 16).view("f4").reshape(-1, 16384)
    with tempfile.TemporaryDirectory() as folder:
        c, f, raw, even, odd = (Path(folder, n) for n in ("c.npy", "f.npy", "raw", "even", "odd"))
        np.save(c, x), np.save(f, np.asfortranarray(x)), x.tofile(raw)
        ours = [*_OURS, "deinterleave", "-o", even, odd]
        commands = {
            "cp": [*_CP, c, odd],
            "ours": [*ours, "--", c],
            "ours, Fortran order": [*ours, "--", f],
            "ours, from a pipe": [*ours, "--dtype", "f4", "-"],
        }
        runs = _in_turn(commands, [even, odd], lambda: np.fromfile(odd, "f4"), x[:, 1::2], raw)
    return {"name": f"`deinterleave`, {mib} MiB", "runs": runs}


def _rotary(scale: float) -> Row:
    """q and k of ten times SmolLM2-135M's layers go to the paired convention."""
    shapes = {"q": 576, "k": 192, "v": 192, "o": 576, "gate": 1536, "up": 1536, "down": 1536}
    block = noise(np, 1536 * 576 * 2).view("f2").reshape(1536, 576)
    layers = range(max(1, int(380 * scale)))
    tensors = {f"{k}.{name}_proj.weight": block[:n] for k in layers for name, n in shapes.items()}
    options = ["--tensors", "*.[qk]_proj.weight", "--axis", "0", "--span", "64"]
    programs = {
        "peer": [sys.executable, "-c", _ROTARY_IN_TORCH],
        "ours": [*_OURS, "to-interleaved", *options],
    }
    wanted = block[:576].reshape(9, 2, 32, 576).swapaxes(1, 2)
    runs = _on_a_model(tensors, programs, "0.q_proj.weight", wanted)
    return {"name": "`--tensors` on q and k, 2.5 GiB", "runs": runs}


def _experts(mib: int, scale: float) -> Row:
    """Layers of 32 experts, in bfloat16. In the larger model a matrix is about 1 MiB."""
    parts, rows = ("gate_proj", "up_proj", "down_proj"), max(1, round(mib * scale * 1024 / 1056))
    blocks = noise(np, 3 * rows * 1024).view(ml_dtypes.bfloat16).reshape(3, rows, 512)
    tensors = {
        f"{layer}.mlp.experts.{expert}.{part}.weight": block
        for layer in range(11)
        for expert in range(32)
        for part, block in zip(parts, blocks)
    }
    programs = {
        "peer": [sys.executable, "-c", _EXPERTS_IN_TORCH],
        "ours": [sys.executable, _STACK_EXPERTS],
    }
    wanted = np.stack([blocks[:2].swapaxes(0, 1)] * 32)
    runs = _on_a_model(tensors, programs, "10.mlp.experts.gate_up_interleaved", wanted)
    return {"name": f"`stack_experts.py`, {mib} MiB", "runs": runs}


def _small_tensors(count: int, scale: float) -> Row:
    block = noise(np, 256).view("f2").reshape(8, 16)
    tensors = {f"{k}.weight": block for k in range(max(1, int(count * scale)))}
    programs = {
        "peer": [sys.executable, "-c", _EACH_IN_NUMPY],
        "ours": [*_OURS, "to-interleaved", "--tensors", "*.weight"],
        "ours, by `edit`": [sys.executable, "-c", _EACH_BY_EDIT],
    }
    runs = _on_a_model(tensors, programs, "0.weight", block.reshape(8, 2, 8).swapaxes(1, 2))
    return {"name": f"`--tensors` on {count:,} tensors of 256 bytes", "runs": runs}


_ROTARY_IN_TORCH = """
import sys
from safetensors.torch import load_file, save_file
state = load_file(sys.argv[1])
for name, x in state.items():
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        state[name] = x.view(-1, 2, 32, 576).transpose(1, 2).reshape(x.shape)
save_file(state, sys.argv[2])
"""
_EXPERTS_IN_TORCH = """
import sys, torch
from safetensors.torch import load_file, save_file
state = load_file(sys.argv[1])
for layer in [f"{k}.mlp.experts" for k in range(11)]:
    def take(*parts):
        return [state.pop(f"{layer}.{k}.{part}_proj.weight") for k in range(32) for part in parts]
    both = take("gate", "up")
    woven = both[0].new_empty(32, len(both[0]), 2, 512)
    for k, x in enumerate(both):
        woven[k // 2, :, k % 2] = x
    state[f"{layer}.gate_up_interleaved"] = woven.flatten(1, 2)
    state[f"{layer}.down_proj"] = torch.stack(take("down"))
save_file(state, sys.argv[2])
"""
_EACH_IN_NUMPY = """
import sys
from safetensors.numpy import load_file, save_file
state = load_file(sys.argv[1])
state = {name: x.reshape(8, 2, 8).swapaxes(1, 2).reshape(8, 16) for name, x in state.items()}
save_file(state, sys.argv[2])
"""
_EACH_BY_EDIT = """
import sys
from gpu_interleave import checkpoints, to_interleaved
with checkpoints.edit(*sys.argv[1:]) as model:
    for name in list(model):
        model[name] = to_interleaved(model[name])
"""


def _on_a_model(tensors: Row, programs: dict[str, Command], name: str, wanted: Any) -> Row:
    """Time `cp`, and programs that take a source and a target. `wanted` is a tensor of that.

    Our programs sync what they write, so the others are followed by `sync` of their file.
    """
    from safetensors import safe_open
    from safetensors.numpy import save_file

    def written() -> Any:
        with safe_open(target / source.name if target.is_dir() else target, "numpy") as file:
            return file.get_tensor(name)

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.safetensors"), Path(folder, "out")
        save_file(tensors, source)
        Path(folder, "config.json").write_text('{"model_type": "qwen3_moe"}')
        commands = {}
        for who, program in {"cp": _CP, **programs}.items():
            output = ["-o", target] if program[: len(_OURS)] == _OURS else [target]
            commands[who] = [*program, source, *output]
        return _in_turn(commands, [target], written, wanted, synced=target)


def _in_turn(
    commands: dict[str, Command],
    outputs: list[Path],
    written: Callable[[], Any],
    wanted: Any,
    piped: Path | None = None,
    synced: Path | None = None,
) -> Row:
    """Each one's median seconds and peak. A command with "-" reads the file `piped`."""
    samples: dict[str, list[tuple[float, int]]] = {who: [] for who in commands}
    for _ in range(timing.ROUNDS):
        for who, command in commands.items():
            for path in outputs:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            seconds, peak = _process(command, piped if "-" in command else os.devnull)
            if synced and not who.startswith("ours"):
                start = time.perf_counter()
                subprocess.run(["sync", synced], check=True)
                seconds = round(seconds + time.perf_counter() - start, 2)
            samples[who].append((seconds, peak))
            if who != "cp" and len(samples[who]) == 1:
                verify(np, f"files: {who}", [written().ravel()], [wanted.ravel()])
    return {
        who: dict(zip(("seconds", "peak"), map(statistics.median_low, zip(*runs))))
        for who, runs in samples.items()
    }


def _process(command: Command, source: Any) -> tuple[float, int]:
    """Seconds, and the peak of the memory that the system cannot take back, sampled from /proc."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with (
        subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as cat,
        subprocess.Popen(command, stdin=cat.stdout, stdout=subprocess.DEVNULL) as process,
    ):
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            kibs = re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+)", status, re.M)
            peak = max(peak, 1024 * sum(map(int, kibs)))
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return round(time.perf_counter() - start, 2), peak
