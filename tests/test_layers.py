"""Imports point down the table on the architecture page, and go round no circle."""

import ast
import graphlib
import re
from importlib.util import resolve_name

import pytest

from .process import ROOT

PACKAGE = ROOT / "gpu_interleave"


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


PATHS = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(path):
    """Of our own modules, inside functions too."""
    package = module_name(path.with_name("__init__.py"))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                name = f"{base}.{alias.name}"
                if name in PATHS or base in PATHS:
                    yield name if name in PATHS else base


GRAPH = {name: set(imports(path)) for name, path in PATHS.items()}


def layers():
    """The row of each file or folder of the package."""
    section = (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("##")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.M)
    return {name: number for number, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def top(module):
    return [*module.split("."), "__init__"][1]


def upward(graph):
    row = layers()
    pairs = [(name, other) for name, others in graph.items() for other in others]
    return [(name, other) for name, other in pairs if row[top(other)] < row[top(name)]]


def test_the_table_has_every_part_and_imports_point_down_it():
    assert set(layers()) == {*map(top, PATHS), "kernels_cuda"}
    assert not upward(GRAPH)
    assert upward({"gpu_interleave._plan.moves": ["gpu_interleave._run.checks"]})


def test_there_is_no_circle():
    graphlib.TopologicalSorter(GRAPH).prepare()
    planted = GRAPH | {"gpu_interleave._plan.boxes": {"gpu_interleave._plan.plans"}}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(planted).prepare()
