"""Results as JSON, as lines for a terminal, and as the page docs/results.md with its plot."""

import hashlib
import json
import statistics
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpu_interleave._cuda import kernels

from . import targets

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
_HEAD = """# Results

A figure with no unit is a speed-up: the other's time over ours, in the same run. `make bench`
writes this page from `benchmarks/results/`, and [Performance](performance.md) has the method."""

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


def to_json(results: Results) -> str:
    """With one record to a line, so that a case can be found by grep."""
    fields = []
    for key, value in results.items():
        text = json.dumps(value)
        if isinstance(value, list):
            text = "[\n" + ",\n".join([json.dumps(record) for record in value]) + "\n]"
        fields.append(f"{json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(fields) + "\n}\n"


def line(row: Results) -> str:
    """One case for a terminal: GB/s, or microseconds where bytes are beside the point."""
    figures = [f"{name} {_figure(row, name):.1f}" for name in row["times"]]
    return f"{row['name']} ({'GB/s' if 'bytes' in row else 'us'}): {', '.join(figures)}"


def _figure(row: Results, name: str) -> float:
    seconds = row["times"][name]["seconds"]
    return row["bytes"] / seconds / 1e9 if "bytes" in row else seconds * 1e6


def verdicts(results: Results) -> Iterator[str]:
    """For a terminal: how a run stands against each target."""
    cases = results["cases"]
    if results["sweep"]:
        for name in dict.fromkeys([name for case in cases for name in case["times"]]):
            timed = [case for case in cases if name in case["times"]]
            shares = [_figure(case, name) / _figure(case, "copy out") for case in timed]
            mean = statistics.geometric_mean(shares)
            yield f"{name}: {mean:.3f} of a copy, on {len(timed)} of {len(cases)} cases"
        return
    for comparison in targets.GPU if results["gpu"] else targets.CPU:
        if comparison.peer in results["skipped"]:
            yield f"{comparison.text}: not measured ({results['skipped'][comparison.peer]})"
        elif speedups := comparison.speedups(cases):
            met = sum(x >= comparison.target for x in speedups.values())
            worst = min(speedups, key=speedups.__getitem__)
            yield (
                f"{comparison.text}: {met} of {len(speedups)} reach {comparison.target:.2f}; the "
                f"median is {statistics.median(speedups.values()):.2f}, and the worst "
                f"{speedups[worst]:.2f} ({worst})"
            )


def update_docs() -> None:
    if (results := _plotted(_runs())) and find_spec("matplotlib"):
        _plot(results, PAGE.with_suffix(".svg"))
    PAGE.write_text(generated())


def generated() -> str:
    runs = _runs()
    parts = [_HEAD, *(part for results in runs for part in _section(results))]
    if not any(results["gpu"] for results in runs):
        parts.append("The kernels are not yet measured on a GPU.")
    if _plotted(runs):
        parts.append(f"![Bandwidth of rearrange beside its peers]({PAGE.stem}.svg)")
    return "\n\n".join(parts) + "\n"


def _runs() -> list[Results]:
    """Those of GPUs first."""
    found = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    runs = [results for results in found if "cases" in results and not results["sweep"]]
    return sorted(runs, key=lambda results: not results["gpu"])


def _section(results: Results) -> Iterator[str]:
    yield f"## {results['device']}"
    if results["gpu"]:
        yield f"{_provenance(results)} A large case has {_mib(results['input_bytes'])} of input."
    else:
        yield (
            f"Commit {results['commit']}, with the `cpu` extra. All have one thread, or under "
            f'"all threads" {results["threads"]}. Large cases go into `out` unless they say "new".'
        )
    rows = ["| Work | Median | Range | Cases |", "| --- | --- | --- | --- |"]
    for comparison in targets.GPU_ON_PAGE if results["gpu"] else targets.CPU_ON_PAGE:
        if found := sorted(comparison.speedups(results["cases"]).values()):
            span = f"{found[0]:.2f} to {found[-1]:.2f}" if found[1:] else ""
            median = statistics.median(found)
            rows.append(f"| {comparison.text} | {median:.2f} | {span} | {len(found)} |")
    yield "\n".join(rows)
    if memory := " ".join(_memory(results)):
        yield memory
    if "files" in results:
        yield "\n".join(_files(results["files"]))


def _memory(results: Results) -> Iterator[str]:
    if "memory" in results:
        largest = results["memory"][-1]
        yield (
            f"Memory: on {_mib(largest['bytes'])}, a call takes {_mib(largest['beyond_outputs'])} "
            f"beyond its new outputs, or {_mib(largest['in_place'])} in place."
        )
    if dask := results.get("dask"):
        yield f"Dask passes {_mib(dask['bytes'])} through workers of {_mib(dask['workers_bytes'])}."


def _files(rows: list[Results]) -> Iterator[str]:
    """A table of whole programs. These figures are seconds, not speed-ups."""
    yield "| Whole program | Ours | `cp` | `load_file` and `save_file` |"
    yield "| --- | --- | --- | --- |"
    for row in rows:
        runs = row["runs"]
        ours, peer = _cost(runs["ours"]), _cost(runs["peer"]) if "peer" in runs else ""
        yield f"| {row['name']} | {ours} | {runs['cp']['seconds']} s | {peer} |"


def _cost(run: Results) -> str:
    return f"{run['seconds']} s, {run['peak'] >> 20} MiB"


def _mib(size: int) -> str:
    return f"{size / 2**20:.1f}".removesuffix(".0") + " MiB"


def _plotted(runs: list[Results]) -> Results | None:
    return next((results for results in runs if _pattern_cases(results)), None)


def _pattern_cases(results: Results) -> list[Results]:
    return [case for case in results["cases"] if case["group"] == "patterns"]


def _plot(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    labels = {"copy out": "a plain copy", "ours out": "gpu_interleave"}
    if results["gpu"]:
        labels |= {"torch.compile": "torch.compile", "torch.stack": "einops on torch"}
    else:
        labels |= {"torch out": "torch's copy_", "assign out": "NumPy's copyto"}
    cases, figure = _pattern_cases(results), Figure(figsize=(9, 6), layout="constrained")
    axes, height = figure.subplots(), 1 / (len(labels) + 1)
    for index, (name, label) in enumerate(labels.items()):
        places = [row + (index - (len(labels) - 1) / 2) * height for row in range(len(cases))]
        speeds = [_figure(case, name) if name in case["times"] else 0 for case in cases]
        axes.barh(places, speeds, height, label=label)
    axes.set_yticks(range(len(cases)), [x["name"].removeprefix("rearrange, ") for x in cases])
    axes.invert_yaxis()
    axes.set(xlabel="GB/s, read plus written", title=f"rearrange on {results['device']}")
    figure.legend(loc="outside lower center", ncols=len(labels), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpu_interleave"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
