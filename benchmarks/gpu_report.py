"""Prove and time a GPU within a deadline, most important work first. `make gpu-report` runs it.

It only starts the tests and the benchmark, each in a process of its own, so a kernel that crashes
or hangs costs one step and not the visit.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
FAMILIES = "aligned", "inplace", "squares", "tile", "cycles", "words", "fill"
SANITIZER_TOOLS = "racecheck", "synccheck", "memcheck"
# What the package and the tests import. Peers are not among them: a missing one is skipped.
NEEDED_MODULES = (
    *("numpy", "array_api_compat", "einops", "nvtx", "tqdm", "cupy"),
    *("pytest", "hypothesis", "ml_dtypes"),
)
# For a step to print what it has, between Ctrl-C and being killed.
_GRACE_SECONDS = 3
_MODEL_TEST = "tests/test_model.py::test_one_layer"
# As expressions for `pytest -k`. Apart, so that a fault in one part leaves the others their GPU.
_OTHER_TESTS = {
    "streams": "test_gpu.py",
    "inductor": "inductor",
    "torch, jax": "not (test_gpu.py or inductor) and (torch or jax)",
    "cupy": "not (test_gpu.py or torch or jax or test_every_kernel)",
}


class Stage(NamedTuple):
    name: str
    weight: float  # its share of the time that is left, against the stages after it
    steps: dict[str, list[str]]  # commands by name, which run side by side


def stages(
    python: list[str],
    sanitizer: list[str],
    folder: Path,
    extra: list[str],
    weights: str | None = None,
) -> list[Stage]:
    """`extra` holds more arguments for the benchmark. `weights` is the tests' model, if at hand."""
    pytest = [
        *python,
        "-m",
        "pytest",
        "-m",
        "gpu",
        "-q",
        "-p",
        "no:cacheprovider",
        "--report-at-once",
    ]
    kernel_test = "tests/test_kernel_safety.py::test_every_kernel_gives_the_right_result"
    tests = {family: f"{kernel_test}[gpu-{family}]" for family in FAMILIES}
    exact = {family: [*pytest, test] for family, test in tests.items()}
    exact["over 2 GiB"] = [*pytest, "--huge", "tests/test_huge.py", "-k", "planes or squares"]
    if weights:
        exact["real weights"] = [*pytest, "--model", f"--weights={weights}", _MODEL_TEST]

    def bench(name: str, *options: str) -> dict[str, list[str]]:
        output = str(folder / f"{name}.json")
        return {name: [*python, "-m", "benchmarks", *options, "--output", output, *extra]}

    def sanitized(tool: str) -> Stage:
        # A pool, or allocations with no padding between them, would hide overruns.
        padding = ["--padding", "256"] if tool == "memcheck" else []
        command = [*sanitizer, "--tool", tool, *padding, *pytest, "--no-pool"]
        return Stage(tool, 2, {family: [*command, test] for family, test in tests.items()})

    return [
        Stage("exact", 3, exact),
        Stage("large cases", 7, bench("headline", "--headline")),
        *map(sanitized, SANITIZER_TOOLS),
        Stage("other tests", 3, {name: [*pytest, "-k", k] for name, k in _OTHER_TESTS.items()}),
        Stage("small calls", 1, bench("overhead", "--only", "overhead|replays", "--mib", "8")),
        Stage("tuning", 2, bench("sweep", "--sweep", "--headline")),
        Stage("benchmark", 1, bench("benchmark")),
    ]


class _Step:
    """A running command."""

    def __init__(self, title: str, command: list[str]) -> None:
        self.title, self.command, self.start = title, shlex.join(command), time.monotonic()
        self.output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        # Through a shell, so that a missing program is a failure like any other.
        self.process = subprocess.Popen(
            f"exec {self.command}",
            shell=True,
            cwd=ROOT,
            env=os.environ | {"GPU_INTERLEAVE_DEVICE": "cuda", "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=self.output,
            start_new_session=True,
        )

    def interrupt(self) -> None:
        """As Ctrl-C does, so that pytest and Python say where they were."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGINT)

    def kill(self) -> None:
        """With its children. It does not wait: one that is stuck in the driver may never end."""
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(0.5)

    def record(self, folder: Path, stopped: bool = False) -> bool:
        """End it, and add it to the summary and the log. Returns whether it passed."""
        status = None if stopped else self.process.poll()
        verdict = {None: "STOPPED at its time limit", 0: "passed"}.get(status, f"FAILED ({status})")
        self.kill()
        line = f"{self.title:<24}{time.monotonic() - self.start:5.0f} s  {verdict}"
        print(line, flush=True)
        with self.output, open(folder / "log.txt", "a") as log:
            self.output.seek(0)
            print(f"===== {line}", self.command, self.output.read(), sep="\n", file=log)
        with open(folder / "summary.txt", "a") as summary:
            print(line, file=summary)
        return status == 0


def _as_they_end(running: list[_Step], limit: float) -> Iterator[_Step]:
    """Takes each from `running`, and leaves there those that outlast the limit."""
    while running and time.monotonic() < limit:
        time.sleep(0.05)
        for step in [x for x in running if x.process.poll() is not None]:
            running.remove(step)
            yield step


def missing_modules(python: list[str]) -> list[str]:
    """Of those that every step needs, in the environment that `python` runs in."""
    code = (
        "import sys, importlib.util as u; print(*[x for x in sys.argv[1:] if not u.find_spec(x)])"
    )
    return subprocess.check_output([python[0], "-c", code, *NEEDED_MODULES], text=True).split()


def run(planned: Sequence[Stage], folder: Path, seconds: float) -> bool:
    """Returns whether every step passed."""
    deadline, passed = time.monotonic() + seconds - _GRACE_SECONDS, []
    for name in ("summary.txt", "log.txt"):
        (folder / name).write_text("")
    for index, stage in enumerate(planned):
        # What a stage does not use of its time passes on to the others.
        share = stage.weight / sum(later.weight for later in planned[index:])
        limit = time.monotonic() + share * (deadline - time.monotonic())
        running = [_Step(f"{stage.name}: {name}", x) for name, x in stage.steps.items()]
        try:
            for step in _as_they_end(running, limit):
                passed.append(step.record(folder))
            for step in running:
                step.interrupt()
            for step in _as_they_end(running, time.monotonic() + _GRACE_SECONDS):
                passed.append(step.record(folder, stopped=True))
            passed += [step.record(folder, stopped=True) for step in running]
        finally:  # Ctrl-C does not reach them
            for step in running:
                step.kill()
    return all(passed)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_report",
        description=__doc__,
        epilog="Other arguments, such as --commit, go to the benchmark.",
    )
    add = parser.add_argument
    add("--folder", type=Path, required=True, help="where to write the results")
    add("--deadline", type=float, required=True, metavar="SECONDS", help="for all stages together")
    add("--sanitizer", type=shlex.split, required=True, help="compute-sanitizer and its options")
    add("--python", type=shlex.split, default=[sys.executable], help="what runs each step")
    add("--weights", type=os.path.abspath, help="model.safetensors of SmolLM2-135M-Instruct")
    args, extra = parser.parse_known_args(argv)
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if missing := missing_modules(args.python):
        message = f"Nothing was run: {args.python[0]} lacks {', '.join(missing)}; install them"
        (folder / "summary.txt").write_text(f"{message}\n")
        raise SystemExit(message)
    planned = stages(args.python, args.sanitizer, folder, extra, args.weights)
    passed = run(planned, folder, args.deadline)
    print(f"The results are in {folder}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
