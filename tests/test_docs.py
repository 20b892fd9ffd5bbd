"""The examples in the docs and docstrings run, and the docs agree with the code."""

import doctest
import inspect
import os
import re
import subprocess
import sys

import pytest

import gpu_interleave as gi
from benchmarks import report
from gpu_interleave import _namespace, ascend
from gpu_interleave._find import mimic, search
from gpu_interleave._ops import batch, pair, plan, rearrange, regroup, ways

from .process import ROOT
from .test_public_api import SIGNATURES

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_commands(transcript):
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.M):
        script = f'gpu-interleave() {{ "{sys.executable}" -m gpu_interleave "$@"; }}; {command}'
        done = subprocess.run(
            ["bash", "-c", script],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
        )
        assert (done.stdout + done.stderr).strip() == expected.strip(), command


@each_page
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        for library in re.findall(r">>> import (torch|jax|dask)", code):
            pytest.importorskip(library)
        if language == "pycon":
            example = doctest.DocTestParser().get_doctest(code, names, page.name, None, None)
            assert not doctest.DocTestRunner().run(example, clear_globs=False).failed
            names = example.globs
        elif language == "python":
            exec(code, names)
        elif language == "console":
            run_commands(code)
        else:
            assert language in ("sh", "text")  # set-up, which .ci/run does; and pictures


@pytest.mark.parametrize(
    "module",
    [pair, ways, regroup, rearrange, batch, plan, mimic, search, _namespace, ascend],
    ids=lambda module: module.__name__,
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module, verbose=False)
    assert attempted and not failed


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", re.sub("[,`]", "", path.read_text()), re.M)
        assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings], anchor


def test_the_api_page_has_every_signature():
    text = (ROOT / "docs" / "api.md").read_text()
    for name in filter(lambda name: inspect.isfunction(getattr(gi, name)), gi.__all__):
        assert f"`{name}{SIGNATURES[name]}`" in text


def test_the_results_page_is_made_from_the_results():
    assert report.PAGE.read_text() == report.generated()
