"""The tables and plots of docs/results.md, from every file in results/."""

import hashlib
import json
import statistics
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpu_interleave._cuda import kernels

from . import targets
from .targets import speedup

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
_HEAD = """# Results

`python -m benchmarks --report` writes this page. [Performance](performance.md) has the method."""

Results = dict[str, Any]


def kernels_digest() -> str:
    """Of the kernels' sources, to tell whether a GPU's figures are still of them."""
    digest = hashlib.sha256()
    for path in sorted(kernels.DIRECTORY.glob("*.cu*")):
        digest.update(f"{path.name}\n{path.read_text(encoding='utf-8')}".encode())
    return digest.hexdigest()[:12]


def _provenance(results: Results) -> str:
    commit, digest = results["commit"], results["kernels"]
    if digest == kernels_digest():
        return f"These figures are of today's kernels (digest {digest}), at commit {commit}."
    return (
        f"**These figures are not of today's kernels**, but of those at commit {commit} "
        f"(digest {digest})."
    )


def line(row: Results) -> str:
    """One case for a terminal: GB/s, or microseconds where bytes are beside the point."""
    unit = "GB/s" if "bytes" in row else "us"
    return f"{row['name']} ({unit}): " + ", ".join(f"{n} {_figure(row, n)}" for n in row["times"])


def update_docs() -> None:
    for path in RESULTS.glob("*.json"):
        results = json.loads(path.read_text())
        if "cases" in results and not results["sweep"] and find_spec("matplotlib"):
            _plot(results, PAGE.with_name(f"{path.stem}.svg"))
    PAGE.write_text(generated())


def generated() -> str:
    found = {path.stem: json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))}
    parts = [_HEAD]
    for name, results in found.items():
        if "cases" in results:
            parts += _sweep(results) if results["sweep"] else _timings(name, results)
    if not any(results.get("gpu") for results in found.values()):
        rows = [(target.text, f"{target.least:.2f}", "not yet measured") for target in targets.GPU]
        parts += ["## On a GPU", _table(("Target", "Speed-up wanted", "Result"), rows)]
    for results in found.values():
        if "counts" in results:
            heads = ("Case", "Kernel", "Registers", "Instructions", "Loads", "Distinct", "Stores")
            parts += [
                "## Kernel counts for sm_90",
                _provenance(results),
                _table(heads, map(dict.values, results["counts"])),
            ]
        if "host_time" in results:
            heads = ("Call", f"µs at {results['against']}", "µs now", "Ratio")
            parts += [
                "## Host time of a repeated call on CuPy arrays",
                _table(heads, map(dict.values, results["host_time"])),
            ]
    return "\n\n".join(parts) + "\n"


def _table(heads: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def _figure(row: Results, name: str) -> str:
    if name not in row["times"]:
        return ""
    seconds = row["times"][name]["seconds"]
    return f"{row['bytes'] / seconds / 1e9 if 'bytes' in row else seconds * 1e6:.1f}"


def _cases(rows: list[Results]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row["times"]))
    names.sort(key=lambda name: name.endswith(" out"))

    def spread(row: Results) -> str:
        return f"{statistics.median(time['spread'] for time in row['times'].values()):.0%}"

    def marked(row: Results) -> str:
        bound = any(time.get("host_bound") for n, time in row["times"].items() if "ours" in n)
        return row["name"] + " (host-bound)" * bound + " (in L2)" * row.get("in_l2", False)

    cells = ([marked(row), *(_figure(row, n) for n in names), spread(row)] for row in rows)
    return _table(["Case", *names, "Spread"], cells)


def _timings(name: str, results: Results) -> list[str]:
    cases, verdicts = results["cases"], []
    for target in targets.GPU if results["gpu"] else targets.CPU:
        if ratios := target.ratios(cases):
            worst = min(ratios, key=ratios.__getitem__)
            met = f"{sum(ratio >= target.least for ratio in ratios.values())} of {len(ratios)}"
            median = f"{statistics.median(ratios.values()):.2f}"
            verdicts.append(
                (target.text, f"{target.least:.2f}", median, met, f"{ratios[worst]:.2f}: {worst}")
            )
        else:
            why = results.get("skipped", {}).get(target.peer, "no such case ran")
            verdicts.append((target.text, f"{target.least:.2f}", "not measured", "", why))
    versions = ", ".join(f"{package} {version}" for package, version in results["versions"].items())
    threads = "" if results["gpu"] else f"All threads are {results['threads']}. "
    parts = [
        f"## {results['device']}",
        f"{threads}{_mib(results['input_bytes'])} of input in a case. "
        f"Commit {results['commit']}; {versions}.",
        *([_provenance(results)] if results["gpu"] else []),
        _table(("Target", "Speed-up wanted", "Median", "Cases met", "Worst"), verdicts),
        f"![Bandwidth beside the peers]({name}.svg)",
    ]
    groups: dict[str, list[Results]] = {}
    for case in cases:
        groups.setdefault(case["group"], []).append(case)
    if contests := {name: rows for name, rows in groups.items() if name.startswith("peers")}:
        parts += ["### Speed-up over each peer: the median, and the range", _peers(contests)]
    for group, rows in groups.items():
        title = f"### {group[0].upper()}{group[1:]}"
        if group.startswith("cliffs"):
            parts += [f"{title} (speed-up over plain NumPy)", _cliffs(rows)]
        else:
            parts += [f"{title} ({'GB/s' if 'bytes' in rows[0] else 'µs'})", _cases(rows)]
    if "memory" in results:
        rows = [map(_mib, row.values()) for row in results["memory"]]
        parts += ["### Memory", _table(("Input", "Peak beyond new outputs", "Peak in place"), rows)]
    if dask := results.get("dask"):
        parts.append(
            f"Dask: {_mib(dask['bytes'])} went through two workers limited to "
            f"{_mib(dask['workers_bytes'])} between them, verified, in {dask['seconds']} s."
        )
    if "files" in results:
        rows = [
            (_mib(x["bytes"]), x["name"], x["seconds"], _mib(x["peak"])) for x in results["files"]
        ]
        parts += ["### Files", _table(("Input", "Case", "Seconds", "Peak memory"), rows)]
    return parts


def _peers(groups: dict[str, list[Results]]) -> str:
    def cell(rows: list[Results], ours: str, peer: str) -> str:
        ratios = [speedup(row, ours, peer) for row in rows if {ours, peer} <= row["times"].keys()]
        if not ratios:
            return ""
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    rows = ([text, *(cell(own, *two) for own in groups.values())] for text, *two in targets.PEERS)
    return _table(["Against", *(name.removeprefix("peers, ") for name in groups)], rows)


def _cliffs(rows: list[Results]) -> str:
    layouts: dict[str, dict[str, str]] = {}
    for row in rows:
        layout, _, size = row["name"].rpartition(", ")
        layouts.setdefault(layout, {})[size] = f"{speedup(row, 'ours', 'plain'):.2f}"
    heads = ["Layout", *next(iter(layouts.values()))]
    return _table(heads, ([layout, *cells.values()] for layout, cells in layouts.items()))


def _mib(size: int) -> str:
    return f"{size / 2**20:.1f}".removesuffix(".0") + " MiB"


def _sweep(results: Results) -> list[str]:
    cases = results["cases"]
    groups = list(dict.fromkeys(case["group"] for case in cases))

    def share(name: str, group: str) -> str:
        ratios = [speedup(case, name, "copy out") for case in cases if case["group"] == group]
        return f"{statistics.geometric_mean(ratios):.3f}"

    rows = ([name, *(share(name, group) for group in groups)] for name in cases[0]["times"])
    return [
        f"## Tuning on {results['device']} (share of a copy)",
        _provenance(results),
        _table(["Tuning", *groups], rows),
    ]


def _plot(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    group, part = (
        ("aligned", "rows of 4096") if results["gpu"] else ("peers, 96 MiB, one thread", "2 ways")
    )
    rows = [case for case in results["cases"] if case["group"] == group and part in case["name"]]
    if not rows:
        return
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for axes, into in zip(figure.subplots(2, sharex=True, sharey=True), (False, True)):
        names = [name for name in rows[0]["times"] if name.endswith(" out") == into]
        for index, name in enumerate(names):
            places = [at + (index + 0.5) / (len(names) + 1) - 0.5 for at in range(len(rows))]
            heights = [float(_figure(row, name) or 0) for row in rows]
            axes.bar(places, heights, 1 / (len(names) + 1), label=name.removesuffix(" out"))
        axes.set(ylabel="GB/s", title="With out=" if into else "New outputs")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_xticks(
        range(len(rows)), [row["name"].replace(f", {part}", "").replace(", ", "\n") for row in rows]
    )
    figure.suptitle(f"{results['device']}: {part}" + ", 96 MiB, one thread" * (not results["gpu"]))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpu_interleave"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
