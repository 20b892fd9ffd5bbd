"""Time gpu_interleave beside its peers and a plain copy, on the GPU if one works."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import gpu_interleave as gi
from gpu_interleave._cli import info
from gpu_interleave._cpu import threads

from . import memory, overhead, report, throughput
from .cases import all_cases
from .memory import MIB


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--sweep", action="store_true", help="on a GPU, time each tuning choice")
    mode("--counts", action="store_true", help="count instructions and sectors; needs no GPU")
    mode("--report", action="store_true", help="only rebuild the tables and plots in docs/")
    add("--only", metavar="REGEX", help="only cases that match, as 'group: name'")
    add("--mib", type=float, help="MiB of input in a case (default: 128, or 512 on a GPU)")
    add("--output", type=Path, help="write the results here, and leave docs/ as it is")
    args = parser.parse_args(argv)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if not args.report:
        results = _counts() if args.counts else _timings(args)
        commit = subprocess.getoutput("git describe --always --dirty 2>/dev/null")
        results |= {"versions": info.versions(), "commit": commit or "unknown"}
        name = re.sub(r"\W+", "-", results["device"]).strip("-") + "-sweep" * args.sweep
        path = args.output or report.RESULTS / f"{name}.json"
        if args.output or not (args.only or args.mib):  # part of a run never replaces a whole one
            path.write_text(json.dumps(results, indent=1) + "\n")
            print(f"Wrote {path}")
    if not (args.output or args.only or args.mib):
        report.update_docs()


def _counts() -> dict[str, Any]:
    from . import counts  # which needs g++ and cuobjdump

    pool = throughput.noise(np, 64 * MIB)
    cases = [case for case in all_cases() if case.group in ("ways", "misaligned", "jobs")]
    cases[:0] = [case for case in all_cases() if case.label.endswith("rows of 16")]
    return {"device": "sm_90 counts", "counts": [counts.measure(case, pool) for case in cases]}


def _timings(args: argparse.Namespace) -> dict[str, Any]:
    xp = gi.get_namespace("cuda" if args.sweep else "auto")
    on_gpu = xp is not np
    usual = (512 if on_gpu else 128) * MIB
    size = int(args.mib * MIB) if args.mib else usual

    def wanted(text: str) -> bool:
        return re.search(args.only or "", text) is not None

    cases = [case for case in all_cases() if wanted(f"{case.group}: {case.name}")]
    if args.sweep:
        cases = [c for c in cases if c.group in ("aligned", "ways", "misaligned", "jobs")]
    sizes = [case.size * min(size, usual) // usual if case.size else size for case in cases]
    pool = throughput.noise(xp, max([size, *sizes]) + 40 * MIB)  # a case holds at least one frame
    rows: list[dict[str, Any]] = []
    results = {"device": info.gpu_name() if on_gpu else info.cpu_name(), "gpu": on_gpu}
    results |= {"threads": threads.count(), "input_bytes": size, "sweep": args.sweep}

    def record(row: dict[str, Any]) -> None:
        rows.append(row)
        print(report.line(row), flush=True)

    for case, its_size in zip(cases, sizes):
        record(throughput.measure(xp, case, pool, its_size, args.sweep))
    if not args.sweep:
        if wanted("overhead"):
            for row in overhead.measure(xp, pool, 100_000 * min(size, usual) // usual):
                record(row)
        if wanted("memory"):
            results["memory"] = memory.extra(xp, pool)
        del pool
        if not on_gpu and wanted("dask") and throughput.optional("distributed"):
            results["dask"] = memory.dask_cluster(32 * size)
        if not on_gpu and wanted("files") and sys.platform == "linux":
            results["files"] = memory.files(80 * size)
    return results | {"cases": rows}


if __name__ == "__main__":
    main()
