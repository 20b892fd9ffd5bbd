"""Time gpu_interleave beside its peers and a plain copy, on the GPU if one works."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from gpu_interleave._cli import info
from gpu_interleave._common.cache import Budget
from gpu_interleave._cpu import threads
from gpu_interleave._namespace import choose

from . import (
    cliffs,
    files,
    first_calls,
    memory,
    mimics,
    overhead,
    peers,
    replays,
    report,
    throughput,
    timing,
)
from .cases import GPU_CASE_BYTES, HEADLINES, all_cases, cpu_cases
from .memory import MIB
from .verification import FAILED, WRONG, recording_failure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--sweep", action="store_true", help="on a GPU, time each tuning choice")
    mode("--counts", action="store_true", help="count instructions and sectors; needs no GPU")
    mode("--report", action="store_true", help="only rebuild the page and its plot in docs/")
    add("--only", metavar="REGEX", help="only cases that match, as 'group: name'")
    add("--headline", action="store_true", help="only one large case of each kind")
    add("--mib", type=float, help="MiB of input in a case (default: 128; up to 512 on a GPU)")
    add("--commit", help="the commit to record, for a copy of the tree that has no .git")
    add("--output", type=Path, help="write the results here, and leave docs/ as it is")
    args = parser.parse_args(argv)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    partly = args.only or args.mib or args.headline  # part of a run never replaces a whole one
    if not args.report:
        commit = subprocess.getoutput("git describe --always --dirty 2>/dev/null")
        about = {"versions": info.versions(), "commit": args.commit or commit or "unknown"}
        about |= {"kernels": report.kernels_digest(), "wrong": WRONG, "failed": FAILED}
        WRONG.clear()
        FAILED.clear()
        for results in [_counts()] if args.counts else _timings(args):
            name = re.sub(r"\W+", "-", results["device"]).strip("-")
            name += "-sweep" if args.sweep else ""
            path = args.output or report.RESULTS / f"{name}.partial"
            path.write_text(report.to_json(results | about))
        if not args.counts:
            print(*report.verdicts(results), sep="\n")
        if not (args.output or partly or WRONG or FAILED):
            path = path.replace(path.with_suffix(".json"))
        print(f"Wrote {path}")
        faults = {"Wrong results from": WRONG, "Failures in": FAILED}
        if told := [f"{what} {'; '.join(names)}" for what, names in faults.items() if names]:
            raise SystemExit("\n".join(told))
    if not (args.output or partly):
        report.update_docs()


def _counts() -> dict[str, Any]:
    from . import counts  # which needs g++ and cuobjdump

    pool = throughput.noise(np, 64 * MIB)
    cases = [case for case in all_cases() if case.group in ("ways", "misaligned", "jobs")]
    cases[:0] = [case for case in all_cases() if case.label.endswith("rows of 16")]
    return {"device": "sm_90 counts", "counts": [counts.measure(case, pool) for case in cases]}


def _timings(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields the results so far after each case, so that a run cut short loses only the rest."""
    xp, reason = choose("cuda" if args.sweep else "auto")
    on_gpu = xp is not np
    if not on_gpu:
        print(f"Timing the CPU, because {reason}.", flush=True)
        timing.level_allocator()
    # A case and its peers hold up to 16 times its input; the largest has no peers but CuPy.
    free = throughput.gpu_memory(xp)[0] if on_gpu else sys.maxsize
    usual = GPU_CASE_BYTES if on_gpu else 128 * MIB
    size = int(args.mib * MIB) if args.mib else min(usual, free // 24 // MIB * MIB)

    def wanted(text: str) -> bool:
        return bool(re.search(args.only or "", text)) and (text in HEADLINES or not args.headline)

    offered = [*all_cases(), *(() if on_gpu else cpu_cases())]
    cases = [case for case in offered if wanted(case.title)]
    if args.sweep:
        cases = [case for case in cases if case.is_swept]
    scale = min(1, size / usual) if args.mib else 1
    cases = [case for case in cases if (case.size or 0) * scale <= free // 12]
    sizes = [int(case.size * scale) if case.size else size for case in cases]
    if not on_gpu:  # 64 MiB is past the last cache, and some peers are very slow
        sizes = [
            n // 2 if "pattern" in case.options and not case.size else n
            for case, n in zip(cases, sizes)
        ]
    pool = throughput.noise(xp, max([size, *sizes]) + 40 * MIB)  # a case holds at least one frame
    rows: list[dict[str, Any]] = []
    skipped: dict[str, str] = {}
    results = {"device": info.gpu_name() if on_gpu else info.cpu_name(), "gpu": on_gpu}
    results |= {"threads": threads.count(), "input_bytes": size, "sweep": args.sweep}
    results |= {"skipped": skipped, "cases": rows}

    def each_case() -> Iterator[dict[str, Any] | None]:
        for case, nbytes in zip(cases, sizes):
            row = None
            with recording_failure(case.title):
                row = throughput.measure(xp, case, pool, nbytes, args.sweep, skipped)
            yield row

    measured = each_case()
    if not on_gpu:
        others = {
            "peers": peers.measure(pool, scale, threads.count(), skipped),
            "matrices": peers.transposes(pool, scale, skipped),
            "cliffs": cliffs.measure(pool, scale),
            "growth": cliffs.growth(scale),
            "uncompiled": cliffs.uncompiled_transposes(scale),
            "unequal blocks": cliffs.unequal_blocks(pool, scale),
        }
        measured = chain(measured, *(rows for name, rows in others.items() if wanted(name)))
    if wanted("overhead") and not args.sweep:
        measured = chain(measured, overhead.measure(xp, pool, int(100_000 * scale)))
    measured = _with_loops_compiled(measured)
    if wanted("replays") and not args.sweep:
        measured = chain(measured, replays.measure(xp, scale))
    if not on_gpu and wanted("mimic"):
        measured = chain(measured, mimics.measure(scale, skipped))
    if not on_gpu and wanted("first calls"):
        measured = chain(
            measured, first_calls.measure(pool, scale), cliffs.first_calls(pool, scale)
        )
    yield results
    # NumPy has one thread, so ours has too, unless a case gives more to all.
    with mock.patch.dict(os.environ, GPU_INTERLEAVE_THREADS="1"):
        for row in measured:
            if row:
                rows.append(row)
                print(report.line(row), flush=True)
            yield results
            if on_gpu:
                with recording_failure("freeing memory"):  # a faulty kernel spoils the context
                    _free_pools(xp)
    if args.sweep:
        return
    if wanted("memory"):
        results["memory"] = memory.extra(xp, pool)
        yield results
    pool = None
    if not on_gpu and wanted("dask") and find_spec("distributed"):
        results["dask"] = memory.dask_cluster(32 * size)
        yield results
    if not on_gpu and wanted("files") and sys.platform == "linux":
        results["files"] = []
        for row in files.measure(scale):
            results["files"].append(row)
            print(row, flush=True)
            yield results


def _with_loops_compiled(rows: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """These time a call that has been made often, without waiting for that."""
    with mock.patch.object(Budget, "affords", lambda *_: True):
        yield from rows


def _free_pools(xp: Any) -> None:
    """Or each library would keep the most that it ever needed, in blocks of every size."""
    xp.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
