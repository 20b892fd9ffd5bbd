"""WAV files as programs really write them. Nothing is decoded, but no header passes for samples."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest

from .process import contents, shell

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
def test_tags_after_the_samples_are_left_out(tmp_path, command, source):
    (tmp_path / "x").write_bytes(wav(after=b"LIST\4\0\0\0INFO"))
    line = f"cat x | gi {command.format(source)} --dtype s16le --offset"
    done = shell(f"{line} 80", tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"L0L1", b"")
    done = shell(f"{line} 44", tmp_path)
    assert (done.returncode, done.stdout) == (1, b"") and b"starts at byte 80" in done.stderr


@pytest.mark.parametrize("source", ["x", "-"])
def test_samples_past_the_headers_size_are_not_dropped(tmp_path, source):
    (tmp_path / "x").write_bytes(wav(after=b"\x01\xfe" * 500))
    done = shell(f"cat x | gi unweave {source} -o l r --dtype s16le --offset 80", tmp_path)
    assert done.returncode == 1 and b"goes on after byte 88" in done.stderr
    assert not (tmp_path / "l").exists()


def test_scipys_wav_files(run):
    wavfile = pytest.importorskip("scipy.io.wavfile")
    paths = sorted(Path(wavfile.__file__).parent.glob("tests/data/*.wav"))
    offsets = []
    for path in paths:
        status, error = run(f"to-planar {path} -o x --dtype uint8 --ways 1")
        assert status == 1
        if found := re.search(r"header with --offset (\d+)", error):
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


def pcm(samples, channels=2, width=2, magic=b"RIFF", size=None, extra=b""):
    """With a plain header, of 44 bytes and `extra`, and the pad byte that an odd size needs."""
    order, frame = ">" if magic == b"RIFX" else "<", channels * width
    form = struct.pack(f"{order}IHHIIHH", 16, 1, channels, 8000, 8000 * frame, frame, 8 * width)
    length = struct.pack(f"{order}I", len(samples) if size is None else size)
    pad = bytes(len(samples) % 2 if size is None else 0)
    return magic + bytes(4) + b"WAVEfmt " + form + extra + b"data" + length + samples + pad


BYTES = bytes(range(72))


@pytest.mark.parametrize(
    ("data", "command", "refusal"),
    [
        (pcm(BYTES, 2, 3), "unweave x -o a b --dtype int16", "samples of 24 bits.*--dtype s24le"),
        (pcm(BYTES, 2, 3), "unweave x -o a b --dtype uint8", "pieces of 1 byte.*--dtype s24le"),
        (pcm(BYTES, 2, 3), "unweave x -o a b --dtype uint8 --block 3", ""),
        (pcm(BYTES, 2, 1), "unweave x -o a b --dtype int16", "hold several; pass --dtype uint8"),
        (pcm(BYTES, 2), "unweave x -o a b --dtype int32", "hold several"),
        (pcm(BYTES, 2), "to-planar x -o a --dtype int32", "hold several"),
        (pcm(BYTES, 6), "weave x x -o a --dtype int32 --block 3", "hold several"),
        (pcm(BYTES, 6), "unweave x -o a b --dtype int16", "6 channel"),
        (pcm(BYTES, 6), "deinterleave x -o a b --dtype int16", "6 channel"),
        (pcm(BYTES, 6), "unweave x -o a b --dtype int16 --block 2,4", ""),
        (pcm(BYTES, 6), "unweave x -o a b --dtype int16 --shape -1,6 --axis 0", ""),
        (pcm(BYTES, 2), "weave x x -o a --dtype int16", "2 channel.*--dtype s16le, with --block 2"),
        (pcm(BYTES, 2), "weave x x -o a --dtype int32", ""),
        (pcm(BYTES, 6), "rearrange x '(t c) -> c t' c=2 -o a --dtype int16", "6 channel"),
        (pcm(BYTES, 6, 3), "rearrange x '(t c s) -> c t s' c=6 s=3 -o a --dtype uint8", ""),
        (pcm(BYTES, magic=b"RIFX"), "unweave x -o a.npy b.npy --dtype int16", "big-endian.*s16be"),
        (pcm(BYTES, magic=b"RIFX"), "unweave x -o a.npy b.npy --dtype s16be", ""),
        (pcm(BYTES, magic=b"RIFX"), "unweave x -o a b --dtype int16", ""),
        (pcm(BYTES).replace(b"data", b"junk"), "unweave x -o a b --dtype int16", "no data chunk"),
        (pcm(BYTES, size=0x7FFFF000), "unweave x -o a b --dtype int16", ""),
        (pcm(BYTES, 2, 3, size=0x7FFFEFFC), "unweave x -o a b --dtype s24le", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_wav_header_contradicts_is_refused(run, tmp_path, data, command, refusal):
    Path("x").write_bytes(data)
    status, error = run(f"{command} --offset 44")
    assert re.fullmatch(f"gpu-interleave: error: x: .*{refusal}.*\n" if refusal else "", error)
    assert status == bool(refusal) == (len(contents(tmp_path)) == 1)
    Path("x").write_bytes(data + bytes(28))  # so that all of it is whole rounds
    assert run(f"{command} --offset 0") == (0, "")


def test_an_offset_within_the_samples_keeps_to_frames(run):
    Path("x").write_bytes(pcm(b"L0R0L1R1"))
    assert "--offset 46 would cut one" in run("unweave x -o l r --dtype int16 --offset 46")[1]
    assert run("unweave x -o l r --dtype int16 --offset 48") == (0, "")
    assert Path("r").read_bytes() == b"R1"


@pytest.mark.parametrize("command", ["unweave x", "unweave -", "deinterleave - --count 4"])
def test_a_file_that_is_cut_short_gives_its_whole_frames_and_says_so(tmp_path, command):
    (tmp_path / "x").write_bytes(pcm(b"L0R0L1R1L2R", size=96))
    done = shell(f"cat x | gi {command} -o - r --dtype int16 --offset 44", tmp_path)
    assert (done.returncode, done.stdout) == (0, b"L0L1")
    assert re.fullmatch(rb".*warning: .: is cut short: it ends 85 byte.*\n", done.stderr)


@pytest.mark.parametrize("source", ["x", "-"])
@pytest.mark.parametrize("command", ["unweave {} -o - b c", "to-planar {} -o - --ways 3"])
def test_the_pad_byte_after_an_odd_size_is_no_sample(tmp_path, source, command):
    (tmp_path / "x").write_bytes(pcm(b"ABCabcXYZ", 3, 1))
    done = shell(f"cat x | gi {command.format(source)} --dtype uint8 --offset 44", tmp_path)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == (b"AaX" if "unweave" in command else b"AaXBbYCcZ")


def test_a_stream_is_refused_too(tmp_path):
    done = shell("gi unweave - -o - b --dtype int16 --offset 44", tmp_path, input=pcm(BYTES, 6))
    assert (done.returncode, done.stdout) == (1, b"") and b"6 channel" in done.stderr


def test_bw64_is_rf64(run):
    Path("x").write_bytes(b"BW64" + wav(b"RF64", 0xFFFFFFFF, after=b"tags")[4:])
    assert run("unweave x -o l r --dtype s16le")[1].endswith("--offset 80\n")
    assert run("unweave x -o l r --dtype s16le --offset 80") == (0, "")
    assert Path("r").read_bytes() == b"R0R1"


def test_an_offset_for_each_input(run):
    Path("l.wav").write_bytes(pcm(b"L0L1", 1))
    Path("r.wav").write_bytes(pcm(b"R0R1", 1, extra=b"LIST\4\0\0\0INFO"))
    assert run("weave l.wav r.wav -o both --dtype int16 --offset 44,56") == (0, "")
    assert Path("both").read_bytes() == SAMPLES
    status, error = run("weave l.wav r.wav -o both --dtype int16 --offset 44,56,0")
    assert status == 2 and "one for each" in error


@pytest.mark.parametrize("name", ["x.csv", "x.tsv", "x.TXT", "x.hex"])
def test_text_is_not_read_as_bytes_unless_it_is_said_to_be_raw(run, name):
    Path(name).write_text("1,2\n")
    status, error = run(f"to-planar {name} -o y --dtype uint8")
    assert status == 1 and "is text" in error and not Path("y").exists()
    assert run(f"to-planar {name} -o y --dtype uint8 --offset 0") == (0, "")
    assert Path("y").read_text() == "12,\n"


@pytest.mark.parametrize("source", ["x.wav", "-"])
def test_a_data_size_that_counts_its_pad_byte(tmp_path, source):
    """Three frames of 24-bit mono are 9 bytes, for which some writers give a size of 10."""
    form = struct.pack("<IHHIIHH", 16, 1, 1, 8000, 24000, 3, 24)
    data = b"RIFF\0\0\0\0WAVEfmt " + form + b"data\n\0\0\0" + b"AAABBBCCC\0"
    (tmp_path / "x.wav").write_bytes(data)
    line = f"to-planar {source} -o - --order 2,1,0 --dtype s24le --offset 44"
    done = shell(f"cat x.wav | gi {line}", tmp_path)
    assert (done.stdout, done.stderr) == (b"CCCBBBAAA", b"")
