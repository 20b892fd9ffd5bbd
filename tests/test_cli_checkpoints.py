"""safetensors files and models' folders, with the `safetensors` package as the judge."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from gpu_interleave._cli.checkpoints import conversion

from . import reference
from .arrays import assert_same, noise

torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors")
from safetensors.numpy import load_file, save_file  # noqa: E402

TENSORS = {
    "0.q_proj.weight": noise((8, 6), "f2", 1),
    "0.k_proj.weight": noise((4, 6), "f4", 2),
    "0.down_proj.weight": noise((6, 10), "i1", 3),
    "norm.größe": noise(5, "f8", 4),
    "scalar": np.array(7, "i2"),
    "empty": np.zeros((0, 3), "f4"),
}
ROTARY = "--tensors '*.q_proj.weight' --tensors '*.k_proj.weight' --axis 0 --span 4"
TRANSPOSE = "'m k -> k m' --tensors '*.down_proj.weight'"
PAD = "'m (k c) -> m (k c)' c=4 --pad --tensors '*.down_proj.weight'"


@pytest.fixture
def checkpoint(run):
    save_file(TENSORS, "in.safetensors", {"format": "pt", "note": 'a "b"\n\x01é'})
    return Path("in.safetensors").read_bytes()


def assert_holds(path, changed):
    found = load_file(path)
    assert found.keys() == TENSORS.keys()
    for name, x in (TENSORS | changed).items():
        assert_same(found[name], x)


def header_of(data):
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


def made(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def tree(folder="."):
    return {str(x): x.is_file() and x.read_bytes() for x in Path(folder).rglob("*")}


def test_chosen_tensors_move_and_all_else_is_kept(run, checkpoint):
    assert run(f"to-interleaved in.safetensors -o out.safetensors {ROTARY}") == (0, "")
    assert run.printed == "Moved 2 of 6 tensors.\n"
    names = "0.q_proj.weight", "0.k_proj.weight"
    assert_holds(
        "out.safetensors",
        {x: reference.to_interleaved(TENSORS[x], axis=0, span=4)[0] for x in names},
    )
    assert run(f"to-planar out.safetensors -o out.safetensors {ROTARY}") == (0, "")
    assert Path("out.safetensors").read_bytes() == checkpoint


@pytest.mark.parametrize(
    ("there", "back", "change"),
    [
        (f"rearrange {{}} {TRANSPOSE}", f"rearrange {{}} {TRANSPOSE}", np.transpose),
        (
            f"repack {{}} {PAD}",
            "repack {} 'm k -> m k' --crop 6,10 --tensors '*down*'",
            lambda x: np.pad(x, [(0, 0), (0, 2)]),
        ),
    ],
    ids=["transposed", "padded"],
)
def test_new_shapes_there_and_back(run, checkpoint, there, back, change):
    assert run(there.format("in.safetensors") + " -o out.safetensors") == (0, "")
    assert_holds("out.safetensors", {"0.down_proj.weight": change(TENSORS["0.down_proj.weight"])})
    before, after = map(header_of, (checkpoint, Path("out.safetensors").read_bytes()))
    assert [*before] == [*after] and before["__metadata__"] == after["__metadata__"]
    assert run(back.format("out.safetensors") + " -o out.safetensors") == (0, "")
    assert Path("out.safetensors").read_bytes() == checkpoint


def test_a_dry_run_lists_shapes_and_writes_nothing(run, checkpoint):
    before = tree()
    for output in ("", "-o new/out.safetensors"):
        assert run(f"rearrange in.safetensors {TRANSPOSE} --dry-run {output}") == (0, "")
        assert (
            run.printed == "0.down_proj.weight: I8 [6, 10] -> [10, 6]\nWould move 1 of 6 tensors.\n"
        )
    assert tree() == before


def test_a_file_written_in_any_way_that_the_official_reader_takes(run):
    header = {
        "w": {"shape": [2, 3], "extra": 1, "data_offsets": [1, 13], "dtype": "BF16"},
        "__metadata__": None,
        "flag": ["BOOL", [], [0, 1]],
        "fp4": {"dtype": "F4", "shape": [2, 2], "data_offsets": [13, 15]},
    }
    data = made(json.dumps(header, indent=1).encode() + b"\n", b"\1AaBbCcDdEeFf\x10\x32")
    Path("blob").write_bytes(data)
    assert len(safetensors.deserialize(data)) == 3
    assert run("to-planar blob -o same --tensors w --block 2,1") == (0, "")
    assert Path("same").read_bytes() == data
    assert run("rearrange blob 'a b -> b a' -o out --tensors w") == (0, "")
    assert run("repack out 'a b -> b a' --bits 4 -o out --tensors fp4") == (0, "")
    found = {
        name: (x["shape"], x["data"])
        for name, x in safetensors.deserialize(Path("out").read_bytes())
    }
    assert found == {
        "w": ([3, 2], b"AaDdBbEeCcFf"),
        "flag": ([], b"\1"),
        "fp4": ([2, 2], b"\x20\x31"),
    }
    status, error = run("to-planar blob -o out --tensors fp4")
    assert status == 1 and "fp4: is F4" in error


def entry(start, end):
    return {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cut short"),
        (made({"a": entry(0, 4)})[:20], "cut short.*within its header"),
        (made({"a": entry(0, 4)}, b"abc"), "cut short: it lacks the last 1 byte"),
        (made({"a": entry(0, 4)}, b"abcde"), "1 byte.* after its last tensor"),
        (made({"a": entry(0, 2), "b": entry(4, 6)}, b"abcdef"), "hole of 2 byte.* before b"),
        (made({"a": entry(0, 4), "b": entry(2, 6)}, b"abcdef"), "b: overlaps"),
        (made({"a": entry(0, 4) | {"dtype": "F16"}}, b"abcd"), "a: has 4 bytes"),
        (made({"a": {"shape": [1]}}), "a: lacks a valid dtype"),
        (made(b"{nope"), "not JSON"),
        (made([]), "not a JSON object"),
        ((10**8 + 1).to_bytes(8, "little") + b"{}", "past the limit of 100000000"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_cause(run, data, message):
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    Path("x.safetensors").write_bytes(data)
    status, error = run("to-planar x.safetensors -o y.safetensors --tensors '*'")
    assert status == 1 and re.search(f"x.safetensors: .*{message}", error)
    assert os.listdir() == ["x.safetensors"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-o out.safetensors", 1, "choose those to convert with --tensors"),
        (
            "-o in.safetensors --tensors '*.weight' --tensors '*.wq'",
            1,
            r"'\*.wq' matches none.*0.k_proj",
        ),
        (
            "-o in.safetensors --tensors '*.weight' --axis 0 --span 4",
            1,
            "0.down_proj.weight: span=4",
        ),
        ("-o in.safetensors --tensors scalar", 1, "scalar: x is 0-d"),
        ("-o out.npy --tensors '*.weight'", 1, "name a .safetensors file"),
        ("-o - --tensors '*.weight'", 1, "name a .safetensors file"),
        ("-o out --tensors '*.weight' --offset 8", 2, "takes no"),
    ],
)
def test_a_bad_command_writes_nothing(run, checkpoint, arguments, status, message):
    before, (found, error) = tree(), run(f"to-planar in.safetensors {arguments}")
    assert found == status and re.search(message, error) and tree() == before


def test_with_an_offset_it_is_still_raw_bytes(run, checkpoint):
    assert run("to-planar in.safetensors -o raw --dtype uint8 --ways 1 --offset 8") == (0, "")
    assert Path("raw").read_bytes() == checkpoint[8:]


def test_a_sibling_that_stays_gets_a_warning(run):
    names = "a.q.weight", "a.q.bias", "a.q.weight.absmax", "a.v.weight", "b.qweight", "b.qzeros"
    save_file({name: noise(4) for name in names}, "x.safetensors")
    status, error = run("to-planar x.safetensors -o y --tensors a.q.weight --tensors '*.qweight'")
    assert status == 0 and error.endswith(": a.q.bias, a.q.weight.absmax, b.qzeros\n")
    assert run("to-planar x.safetensors -o y --tensors 'a.q.*'") == (0, "")


@pytest.fixture
def model(run):
    """As the Hub's cache has it: links to blobs."""
    shards = {"1.safetensors": [*TENSORS][:3], "2.safetensors": [*TENSORS][3:]}
    for folder in ("blobs", "model/.git", "model/extra"):
        os.makedirs(folder)
    for shard, names in shards.items():
        save_file({name: TENSORS[name] for name in names}, f"blobs/{shard}")
    index = {
        "metadata": {"total_size": sum(x.nbytes for x in TENSORS.values())},
        "weight_map": {name: shard for shard, names in shards.items() for name in names},
    }
    Path("blobs/model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
    for name in os.listdir("blobs"):
        os.symlink(f"../blobs/{name}", f"model/{name}")
    for name in (".git/HEAD", ".gitattributes", "config.json", "extra/vectors.npy"):
        Path("model", name).write_text(name)


@pytest.mark.parametrize("output", ["new/deep", "model/inside", "model"])
def test_a_folder(run, model, output):
    blobs = tree("blobs")
    assert run(f"repack model/ {PAD} -o {output}") == (0, "")
    assert tree("blobs") == blobs
    index = json.loads(Path(output, "model.safetensors.index.json").read_text())
    found = {x: load_file(f"{output}/{shard}")[x] for x, shard in index["weight_map"].items()}
    assert found["0.down_proj.weight"].shape == (6, 12)
    assert index["metadata"]["total_size"] == sum(x.nbytes for x in found.values())
    assert_same(found["norm.größe"], TENSORS["norm.größe"])
    for name in (".gitattributes", "config.json", "extra/vectors.npy"):
        assert Path(output, name).read_text() == name
    assert Path(output, ".git").exists() == (output == "model")


def test_a_link_is_replaced_and_its_blob_is_not(run, model):
    blobs = tree("blobs")
    assert run(f"rearrange model/1.safetensors {TRANSPOSE} -o model/1.safetensors") == (0, "")
    assert tree("blobs") == blobs and not os.path.islink("model/1.safetensors")
    assert load_file("model/1.safetensors")["0.down_proj.weight"].shape == (10, 6)


def test_other_weights_a_full_output_and_a_missing_shard(run, model):
    Path("model/pytorch_model.bin").write_bytes(b"x")
    status, error = run(f"rearrange model {TRANSPOSE} -o out")
    assert status == 0 and error.endswith("not converted: pytorch_model.bin\n")
    assert "out: already holds files" in run(f"rearrange model {TRANSPOSE} -o out")[1]
    assert "--tensors GLOB" in run("rearrange model 'm k -> k m' -o out")[1]
    os.remove("model/2.safetensors")
    assert (
        "names the shard 2.safetensors, which is missing"
        in run(f"rearrange model {TRANSPOSE} -o b")[1]
    )


@pytest.mark.parametrize("output", ["new/deep", "model"])
@pytest.mark.parametrize("ending", ["full disk", "Ctrl-C"])
def test_a_failure_leaves_a_folder_whole(run, model, monkeypatch, output, ending):
    write, written = conversion.Conversion.write, []

    def fail_at_the_second(*arguments):
        if written and ending == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)
        if written:
            raise OSError("No space left on device")
        written.append(write(*arguments))

    monkeypatch.setattr(conversion.Conversion, "write", fail_at_the_second)
    before = tree()
    status, _ = run(f"rearrange model '... -> ... 1' --tensors '*' -o {output}")
    assert status == (130 if ending == "Ctrl-C" else 1) and written and tree() == before


@pytest.mark.model
@pytest.mark.filterwarnings("ignore")
def test_a_real_model_whole_and_in_shards(run, monkeypatch, model_file):
    from safetensors.torch import load_file as load_tensors

    monkeypatch.setattr("gpu_interleave._cli.pieces.PIECE_BYTES", 8 << 20)
    rotary = ROTARY.replace("span 4", "span 64")
    assert run(f"to-interleaved {model_file} -o paired.safetensors {rotary}") == (0, "")
    assert run.printed == "Moved 60 of 272 tensors.\n"
    original, paired = load_tensors(model_file), load_tensors("paired.safetensors")
    for name, x in original.items():
        if re.search("[qk]_proj", name):
            x = x.view(-1, 2, 32, 576).transpose(1, 2).reshape(x.shape)
        assert torch.equal(paired[name].view(torch.int16), x.view(torch.int16))
    assert run(f"to-planar paired.safetensors -o paired.safetensors {rotary}") == (0, "")
    assert Path("paired.safetensors").read_bytes() == Path(model_file).read_bytes()

    from .conftest import MODEL

    transformers = pytest.importorskip("transformers")
    transformers.AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(
        "model", max_shard_size="100MB"
    )
    assert run(f"rearrange model {TRANSPOSE} -o transposed")[0] == 0
    shards = json.loads(Path("transposed/model.safetensors.index.json").read_text())["weight_map"]
    loaded = {shard: load_tensors(f"transposed/{shard}") for shard in {*shards.values()}}
    assert len(loaded) > 2
    for name, shard in shards.items():
        wanted = original[name].T if "down_proj" in name else original[name]
        assert torch.equal(loaded[shard][name], wanted)
    shutil.rmtree("model"), shutil.rmtree("transposed"), os.remove("paired.safetensors")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not JSON"),
        ("{}", "has no weight_map"),
        ('{"metadata": {"total_size": null}, "weight_map": {"w": "1.safetensors"}}', "no count"),
    ],
)
def test_a_damaged_index_is_refused_by_name(run, model, text, message):
    Path("blobs/model.safetensors.index.json").write_text(text)
    status, error = run(f"repack model {PAD} -o out")
    assert status == 1 and re.search(f"index.json: .*{message}", error) and not Path("out").exists()
