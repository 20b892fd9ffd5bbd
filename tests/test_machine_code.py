"""What NVIDIA's compiler makes of every kernel. Needs no GPU."""

import pytest

import gpu_interleave as gi

from .arrays import noise
from .cuda_on_host import as_cupy, cuda_on_host
from .every_kernel import FAST, LABELS, SHIFTED, label, run_all
from .machine_code import cubin, disassemble

pytest.importorskip("cuda.core")


@pytest.fixture(scope="module")
def sources():
    """Each kernel's source by label; and of each family, one for a batch of high rank."""
    with cuda_on_host() as launches:
        list(run_all())
        found = {label(launch): launch.source for launch in launches}
        launches.clear()
        wide, odd = noise((3, 3, 3, 64))[:2, :2, :2], noise((3, 3, 3, 66))[:2, :2, :2]
        for x, axis in ((wide, -1), (odd, -1), (wide, 2), (odd, 2)):
            gi.interleave_batch(*[[as_cupy(x)] * 2] * 2, axis=axis)
    assert set(found) == LABELS
    assert [launch.name.endswith("_batch") for launch in launches] == [True] * 4
    return found | {launch.name: launch.source for launch in launches}


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_nvrtc_compiles_every_kernel(sources, arch):
    for source in sources.values():
        assert cubin(source, arch).startswith(b"\x7fELF")


def test_wide_accesses_and_no_stack(sources):
    for name, source in sources.items():
        instructions, usage = disassemble(source)
        assert (usage["STACK"], usage["LOCAL"], usage["SHARED"]) == (0, 0, 0), name
        loads, stores = ([i for i in instructions if i.startswith(op)] for op in ("LDG", "STG"))
        woven = stores if name.startswith("weave") else loads
        if name in FAST:
            assert woven and all(".128" in access for access in woven), name
        if name in SHIFTED:
            assert any(".128" in access for access in woven), name
            assert any(".128" in access for access in stores), name
