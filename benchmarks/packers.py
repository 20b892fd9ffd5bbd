"""Other projects' own packing code, for the benchmark and the tests."""

import functools
import importlib.util
from pathlib import Path
from types import ModuleType


@functools.cache
def load_file(package: str, path: str) -> ModuleType:
    """One file by itself, since the package is installed without its dependencies."""
    found = importlib.util.find_spec(package)
    if not (found and found.origin):
        raise ModuleNotFoundError(f"No module named {package!r}")
    spec = importlib.util.spec_from_file_location(package, Path(found.origin).parent / path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
