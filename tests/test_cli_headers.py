"""WAV files as programs really write them. Nothing is decoded, but no header passes for samples."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest

from .process import shell

SAMPLES = b"L0R0L1R1"


def wav(magic=b"RIFF", size=8, after=b""):
    """With an extensible format, and a chunk of odd size, before samples that start at byte 80."""
    order = ">" if magic == b"RIFX" else "<"

    def chunk(name, data):
        return name + struct.pack(f"{order}I", len(data)) + data + bytes(len(data) % 2)

    first = chunk(b"ds64", struct.pack("<QQ", 0, 8) + bytes(24)) if magic == b"RF64" else None
    header = (
        magic + bytes(4) + b"WAVE" + (first or chunk(b"fmt ", bytes(40))) + chunk(b"fact", b"abc")
    )
    return header + b"data" + struct.pack(f"{order}I", size) + SAMPLES + after


@pytest.mark.parametrize(
    "data",
    [wav(), wav(b"RIFX"), wav(b"RF64", 0xFFFFFFFF), wav(size=0), wav(size=0x7FFFFFFF)],
    ids=["RIFF", "RIFX", "RF64", "no size", "piped"],
)
@pytest.mark.parametrize("name", ["x", "x.wav"])
def test_the_refusal_names_the_offset_and_a_shorter_one_is_an_error(run, name, data):
    Path(name).write_bytes(data)
    line = f"unweave {name} -o l r --dtype s16le"
    for refused in (line, f"{line} --offset 44"):
        status, error = run(refused)
        assert status == 1 and error.endswith("--offset 80\n") and not Path("l").exists()
    assert run(f"{line} --offset 80") == (0, "") and Path("r").read_bytes() == b"R0R1"
    assert run(f"{line} --offset 0") == (0, "") and Path("l").read_bytes()[:2] == data[:2]


@pytest.mark.parametrize("command", ["unweave {} -o - r", "deinterleave {} --count 4 -o - r"])
@pytest.mark.parametrize("source", ["x", "-"])
def test_bytes_after_the_samples_get_a_warning(tmp_path, command, source):
    (tmp_path / "x").write_bytes(wav(after=b"LIST\0\0\0\0"))
    line = f"cat x | gi {command.format(source)} --dtype s16le --offset"
    done = shell(f"{line} 80", tmp_path)
    assert done.returncode == 0 and done.stdout.startswith(b"L0L1")
    assert re.fullmatch(rb".*warning: .* 8 byte\(s\) after its samples.*head -c 88\n", done.stderr)
    done = shell(f"{line} 44", tmp_path)
    assert (done.returncode, done.stdout) == (1, b"") and b"starts at byte 80" in done.stderr


def test_scipys_wav_files(run):
    wavfile = pytest.importorskip("scipy.io.wavfile")
    paths = sorted(Path(wavfile.__file__).parent.glob("tests/data/*.wav"))
    offsets = []
    for path in paths:
        status, error = run(f"to-planar {path} -o x --dtype uint8 --ways 1")
        assert status == 1
        if found := re.search(r"--offset (\d+)", error):
            offsets.append(int(found[1]))
            assert path.read_bytes().index(b"data") + 8 == offsets[-1]
    assert len(offsets) >= len(paths) - 2 and len(set(offsets)) > 2  # two are damaged on purpose


def test_a_npy_file_under_another_name(run):
    with open("x", "wb") as file:
        np.save(file, np.frombuffer(b"AaBb", "u1"))
    status, error = run("to-planar x -o y --dtype uint8 --offset 80")
    assert status == 1 and "pass --offset 128" in error
    assert run("to-planar x -o y --dtype uint8 --offset 128") == (0, "")
    assert Path("y").read_bytes() == b"ABab"


@pytest.mark.parametrize(
    ("name", "component"),
    [("cu8", "uint8"), ("cs16", "int16"), ("CF32", "float32"), ("ci16_be", ">i2")],
)
def test_a_radios_complex_type_is_refused_with_the_type_of_one_component(run, name, component):
    status, error = run(f"deinterleave x -o i q --dtype {name}")
    assert status == 2 and f"the type of one component, {component}," in error
