"""Imports point down the table on the architecture page, and go round no circle."""

import ast
import graphlib
import re
from collections import Counter
from importlib.util import resolve_name

import pytest

from gpu_interleave._moves.ops import OP_CLASSES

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
    assert upward({"gpu_interleave._moves.moves": ["gpu_interleave._run.checks"]})


def test_there_is_no_circle():
    graphlib.TopologicalSorter(GRAPH).prepare()
    planted = GRAPH | {"gpu_interleave._moves.boxes": {"gpu_interleave._moves.schedules"}}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(planted).prepare()


def nodes_of(kind, paths):
    trees = [ast.parse(path.read_text()) for path in paths]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


def test_no_two_classes_have_the_same_name():
    names = Counter(node.name.lstrip("_") for node in nodes_of(ast.ClassDef, PATHS.values()))
    assert names["Move"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_no_layer_tests_the_class_of_an_operation():
    calls = nodes_of(ast.Call, PATHS.values())
    tests = [call for call in calls if ast.unparse(call.func) == "isinstance"]
    tested = {name for call in tests for name in re.findall(r"\w+", ast.unparse(call.args[1]))}
    assert "Exchange" in tested and "Rearrange" in OP_CLASSES
    assert not tested & OP_CLASSES.keys()
