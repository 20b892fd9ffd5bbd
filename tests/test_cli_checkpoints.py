"""safetensors files and models' folders, with the `safetensors` package as the judge."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from gpu_interleave._files import engine
from gpu_interleave.checkpoints import _command as conversion

from . import reference
from .arrays import assert_same, noise
from .process import shell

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


@pytest.mark.parametrize("together", [1, 7, 150, 1 << 20])
def test_chosen_tensors_move_and_all_else_is_kept(run, checkpoint, monkeypatch, together):
    """In pieces smaller than any tensor, and with small tensors read together."""
    monkeypatch.setattr(engine, "BUFFER_BYTES", 8)
    monkeypatch.setattr(engine, "COPY_BYTES", together)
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


def test_with_two_widths_a_tensor_becomes_bytes(run, checkpoint):
    line = "repack in.safetensors --bits 4,8 --tensors '*.q_proj.weight' -o out"
    assert run(f"{line} --dry-run") == (0, "") and "F16 [8, 6] -> U8 [8, 24]" in run.printed
    assert run(line) == (0, "")
    (wanted,) = reference.repack(TENSORS["0.q_proj.weight"], bits=(4, 8))
    assert_holds("out", {"0.q_proj.weight": wanted})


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
        ((10**8 + 1).to_bytes(8, "little") + b"{}", "past the limit of 41943040"),
        (made({"a": entry(0, 4) | {"shape": [9] * 10**5}}, b"abcd"), "a: has 100000 axes, past"),
        (made({"a" * 10**6: entry(0, 4) | {"shape": [9]}}, b"abcd"), "has 4 bytes"),
        (made(b"[" + b"[]," * (1 << 21)), "too many values"),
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
    assert os.listdir() == ["x.safetensors"] and len(error) < 400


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
        ("-o out --tensors '*.weight' --leave '*.bias'", 1, r"--leave '\*.bias' matches none"),
        ("-o out --leave '*.weight'", 2, "--leave makes exceptions to --tensors"),
    ],
)
def test_a_bad_command_writes_nothing(run, checkpoint, arguments, status, message):
    before, (found, error) = tree(), run(f"to-planar in.safetensors {arguments}")
    assert found == status and re.search(message, error) and tree() == before


def test_with_an_offset_it_is_still_raw_bytes(run, checkpoint):
    assert run("to-planar in.safetensors -o raw --dtype uint8 --ways 1 --offset 8") == (0, "")
    assert Path("raw").read_bytes() == checkpoint[8:]


def saved(path, shapes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file({name: noise(shape) for name, shape in shapes.items()}, path)


@pytest.mark.parametrize(
    ("chosen", "siblings", "unrelated"),
    [
        ("a.q.weight", "a.q.bias a.q.weight.absmax a.q.weight_scale", "a.v.weight a.v.bias"),
        ("a.qweight", "a.qzeros a.scales a.g_idx", "b.qweight b.qzeros"),
        ("e.up_proj_blocks", "e.up_proj_scales e.up_proj_bias", "e.down_proj_scales"),
        ("a.q_proj.weight", "a.q_norm.weight a.q_norm.bias", "a.v_proj.weight a.k_norm.weight"),
        ("a.w[0]", "a.w[0]_scale", "b.w0_scale"),
        (
            "attn.q_proj.weight",
            "attn.q_layernorm.weight attn.query_layernorm.weight attn.q_ln.norms.0.weight",
            "attn.v_proj.weight attn.v_proj.bias attn.k_norm.weight attn.sinks "
            "attn.attn_sub_norm.weight input_layernorm.weight other.q_layernorm.weight",
        ),
        ("attn.to_q.weight", "attn.norm_q.weight attn.q_bias", "attn.norm_k.weight"),
        ("attn.key.weight", "attn.kNorm.weight attn.kv_norm.weight", "attn.query_norm.weight"),
        ("wv.weight", "bias_v", "wq.weight"),
        ("e.up_proj", "e.up_proj_scale_inv", "e.down_proj e.down_proj_scale_inv"),
        ("q_proj.lora_B.weight", "q_proj.lora_magnitude_vector", "k_proj.lora_magnitude_vector"),
        ("q.lora_B.default.weight", "q.lora_magnitude_vector.default.weight", "k.lora_B.weight"),
        ("q_proj.W_q", "q_proj.scale q_proj.zero q_proj.anything", "k_proj.scale"),
        ("weight", "bias", "other.bias"),
    ],
)
@pytest.mark.parametrize("flag", ["--tensors", "--leave"])
def test_siblings_are_refused_with_flags_that_work(run, chosen, siblings, unrelated, flag):
    names = f"{chosen} {siblings} {unrelated}".split()
    saved("x.safetensors", dict.fromkeys(names, 6))
    line = f"to-planar x.safetensors -o y --tensors '{chosen.replace('[', '[[]')}'"
    status, error = run(line)
    assert status == 1 and not Path("y").exists()
    assert run(f"{line} --dry-run") == (1, error) and run.printed.startswith(chosen)
    assert run(" ".join([line, *re.findall(rf"{flag} \S+", error)])) == (0, "")
    moved = [chosen, *(siblings.split() if flag == "--tensors" else ())]
    before, after = load_file("x.safetensors"), load_file("y")
    for name in names:
        assert_same(after[name], before[name][[0, 2, 4, 1, 3, 5] if name in moved else ...])


def test_a_matrix_beside_the_chosen_one_is_a_sibling_only_by_its_name(run):
    names = "q.W_q", "q.lora_A.weight", "q.other", "q.zero_point", "q.Scales"
    saved("x.safetensors", dict.fromkeys(names, (4, 2)))
    error = run("to-planar x.safetensors -o y --tensors q.W_q")[1]
    assert sorted(re.findall(r"\.(\w+) \(1\)", error)) == ["Scales", "zero_point"]


@pytest.mark.parametrize("name", ["-b", "b[0]", "b\x1b[2J\x9b\u202e", "b" * 300])
def test_any_name_is_shown_as_text_and_can_be_pasted(run, name):
    saved("model/model.safetensors", {"w\x1b[2J": (2, 2), name: 4})
    Path("model", name[:50] + "model.bin").touch()
    line = "to-planar model -o model --tensors 'w*'"
    for _ in ("the sibling", "the file"):
        status, error = run(f"{line} --dry-run")
        assert status == 1 and (error + run.printed).replace("\n", "").isprintable()
        line += " " + error.rpartition(" add ")[2]
    assert (run(line), run.printed) == ((0, ""), "Moved 1 of 2 tensors.\n")


def test_a_fill_for_tensors_of_bytes(run, checkpoint):
    assert run(f"repack in.safetensors {PAD} --fill 0x7F -o out") == (0, "")
    padded = np.pad(TENSORS["0.down_proj.weight"], [(0, 0), (0, 2)], constant_values=0x7F)
    assert_holds("out", {"0.down_proj.weight": padded})
    status, error = run(f"repack in.safetensors {PAD} --tensors '0.k*' --fill 0x7F -o out")
    assert status == 1 and "0.k_proj.weight: fill=127 does not fit" in error


@pytest.mark.parametrize("together", [7, 1 << 20])
@pytest.mark.parametrize("bits", [(32, 8), (4, 8)])
def test_tensors_that_change_their_size_among_others(run, monkeypatch, bits, together):
    """Each later tensor is read from one place and written to another, and must stay aligned."""
    monkeypatch.setattr(engine, "COPY_BYTES", together)
    tensors = {f"{k}.x": noise(3, dtype, k) for k, dtype in enumerate(["i8", *["i4"] * 4, "f2"])}
    save_file(tensors, "x.safetensors")
    line = f"repack x.safetensors --bits {bits[0]},{bits[1]} --tensors '[13].x' -o y"
    assert run(line) == (0, "")
    tensors |= {name: reference.repack(tensors[name], bits=bits)[0] for name in ("1.x", "3.x")}
    header = header_of(Path("y").read_bytes())
    for name, x in load_file("y").items():
        assert_same(x, tensors.pop(name))
        assert header[name]["data_offsets"][0] % x.itemsize == 0
    assert not tensors


def test_every_kind_of_sibling_is_counted(run):
    kinds = "qweight", "bias", "g_idx", "qzeros", "scales"
    saved("x.safetensors", {f"{k}.proj.{kind}": 4 for k in range(30) for kind in kinds})
    error = run("to-planar x.safetensors -o y --tensors '*.qweight' --leave '0.proj.g_idx'")[1]
    assert all(f"*.{kind} (30)" in error for kind in ("bias", "qzeros", "scales"))


@pytest.mark.parametrize(
    ("command", "obstacles"),
    [
        ("rearrange {} 'm k -> k m'", "scale"),
        ("repack {} 'm k -> k m' --bits 4", "scale"),
        ("rearrange {} '(a b) k -> k (b a)' a=2", "bias scale weight"),
        ("to-planar {} --axis 0", "bias scale weight"),
    ],
)
def test_siblings_that_cannot_be_out_of_step_get_no_word(run, command, obstacles):
    shapes = {"q_proj.weight": (4, 4), "q_proj.bias": 4, "q_norm.weight": 4, "q_proj.scale": 4}
    saved("x.safetensors", shapes | {"q_proj.input_factor": 1})
    line = f"{command.format('x.safetensors')} -o y --tensors q_proj.weight"
    assert sorted(re.findall(r"\.(\w+) \(1\)", run(line)[1])) == obstacles.split()


def test_leave_wins_over_tensors(run, checkpoint):
    line = "to-planar in.safetensors -o out --axis 0 --tensors '*.weight' --leave '0.[qd]*'"
    assert (run(line), run.printed) == ((0, ""), "Moved 1 of 6 tensors.\n")
    assert_holds("out", {"0.k_proj.weight": TENSORS["0.k_proj.weight"][[0, 2, 1, 3]]})


@pytest.mark.parametrize("output", [">/dev/full", ">&-", "| true", ">/dev/full 2>&1"])
def test_a_report_that_cannot_be_printed_does_not_invite_a_retry(tmp_path, checkpoint, output):
    done = shell(
        f"gi rearrange in.safetensors {TRANSPOSE} -o in.safetensors {output}; exit $PIPESTATUS",
        tmp_path,
    )
    assert done.returncode == 0
    assert_holds("in.safetensors", {"0.down_proj.weight": TENSORS["0.down_proj.weight"].T})


@pytest.fixture
def model(run):
    """Links to blobs, as git-annex has them."""
    shards = {"1.safetensors": [*TENSORS][:3], "2.safetensors": [*TENSORS][3:]}
    for folder in ("blobs", "model/.git", "model/extra"):
        os.makedirs(folder)
    for shard, names in shards.items():
        save_file({name: TENSORS[name] for name in names}, f"blobs/{shard}")
    index = {
        "metadata": {"total_size": 294, "total_parameters": 138},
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
    assert index["metadata"] == {"total_size": 306, "total_parameters": 150}
    assert_same(found["norm.größe"], TENSORS["norm.größe"])
    for name in (".gitattributes", "config.json", "extra/vectors.npy"):
        assert Path(output, name).read_text() == name
    assert Path(output, ".git").exists() == (output == "model")


def test_a_link_is_replaced_and_its_blob_is_not(run, model):
    blobs = tree("blobs")
    assert run(f"rearrange model/1.safetensors {TRANSPOSE} -o model/1.safetensors") == (0, "")
    assert tree("blobs") == blobs and not os.path.islink("model/1.safetensors")
    assert load_file("model/1.safetensors")["0.down_proj.weight"].shape == (10, 6)


def test_totals_count_bytes_and_elements_apart(run, model):
    line = "repack model 'm k -> m k' --crop 2,6 --tensors '*.[qk]_proj.weight' -o out"
    assert run(line) == (0, "")
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert index["metadata"] == {"total_size": 294 - 72 - 48, "total_parameters": 138 - 36 - 12}


COPIES = "consolidated.safetensors", "pytorch_model.bin"


@pytest.fixture
def copies(model):
    """Of the weights, under other names; and a second model, which nothing chooses."""
    saved("model/consolidated.safetensors", {"w2": 4})
    saved("model/vae/model.safetensors", {"conv": 4})
    for name in ("pytorch_model.bin", "training_args.bin", "vae/model.bin"):
        Path("model", name).write_text(name)


@pytest.mark.parametrize("leave", ["", "--leave '*_model.bin'"])
def test_unconverted_copies_of_the_weights_are_left_out(run, copies, leave):
    left_out = COPIES[:1] if leave else COPIES
    for dry in ("--dry-run", ""):
        assert run(f"rearrange model {TRANSPOSE} -o out {leave} {dry}") == (0, "")
        assert tuple(re.findall(r"(?:Left|Would leave) out ([\w.]+)", run.printed)) == left_out
    missing = {x[6:] for x in tree("model")} - {x[4:] for x in tree("out")}
    assert missing == {".git", ".git/HEAD", *left_out}


def test_only_copies_of_the_weights_are_left_out_and_each_of_them_whole(run):
    kept = {"tokenizer.bin", "mel_filters.npz", "rng_state.pth", "notes.onnx.txt", "vocab.pt"}
    copies = {"model.onnx", "model.onnx_data", "big.onnx", "big.onnx.data", "large.pt", "q4.gguf"}
    copies |= {"pytorch_model-00001-of-00002.bin", "pytorch_model.bin.index.json", "optimizer.pt"}
    saved("model/model.safetensors", TENSORS_BY_SHAPE)
    for name in (*kept, *copies, ".git"):
        Path("model", name).touch()
    os.truncate("model/large.pt", 32 << 20)
    assert run(f"rearrange model {TRANSPOSE} -o out") == (0, "")
    assert {*os.listdir("out")} == {*kept, "model.safetensors"}
    assert run(f"rearrange model {TRANSPOSE} -o onnx --leave model.onnx") == (0, "")
    assert {*os.listdir("onnx")} - {*os.listdir("out")} == {"model.onnx", "model.onnx_data"}


def test_in_place_they_are_refused(run, copies):
    before, line = tree(), f"rearrange model {TRANSPOSE} -o model"
    status, error = run(line)
    assert status == 1 and run(f"{line} --dry-run") == (1, error) and tree() == before
    assert run(f"{line} {error.partition(' add ')[2]}") == (0, "")
    assert [x for x in before if tree()[x] != before[x]] == ["model/1.safetensors"]


def test_an_index_names_its_set(run, model):
    saved("model/other.safetensors", {"0.down_proj.weight": (2, 4)})
    assert run(f"rearrange model {TRANSPOSE} -o out --leave '*.index.json'") == (0, "")
    assert_same(load_file("out/1.safetensors")["0.down_proj.weight"], TENSORS["0.down_proj.weight"])
    assert load_file("out/other.safetensors")["0.down_proj.weight"].shape == (4, 2)


def test_nothing_is_written_into_the_hubs_cache(run):
    saved("hub/models--a--b/blobs/0123", TENSORS_BY_SHAPE)
    os.makedirs(snapshot := "hub/models--a--b/snapshots/abcd")
    os.symlink("../../blobs/0123", file := f"{snapshot}/model.safetensors")
    os.symlink(snapshot, "linked")
    before = tree()
    for source, output in ((snapshot,) * 2, (file,) * 2, ("linked",) * 2, (file, f"{snapshot}/y")):
        status, error = run(f"rearrange {source} {TRANSPOSE} -o {output}")
        assert status == 1 and "Hub's cache" in error and tree() == before
    assert "Hub's cache" in run(f"to-planar {file} -o {file[:-12]} --dtype u1 --offset 0")[1]
    assert run(f"rearrange {snapshot} {TRANSPOSE} -o out") == (0, "")


TENSORS_BY_SHAPE = {"0.down_proj.weight": (2, 4)}


def test_in_place_stays_within_the_folder(run, model):
    saved("another/model.safetensors", TENSORS_BY_SHAPE)
    os.symlink("../another", "model/encoder")
    before, line = tree("another"), f"rearrange model {TRANSPOSE} -o model"
    status, error = run(line)
    assert status == 1 and "encoder/model.safetensors: lies outside model" in error
    assert run(f"{line} --leave 'encoder/*'") == (0, "") and tree("another") == before


@pytest.mark.parametrize("to", [".", "..", "../..", "loop"])
def test_a_loop_of_links_is_named(run, model, to):
    os.symlink(to, "model/extra/loop")
    status, error = run(f"rearrange model {TRANSPOSE} -o out")
    assert status == 1 and re.search("model/extra/loop: .*(loop|levels of symbolic)", error)


def test_modes_are_kept_from_the_first_byte(run, model, monkeypatch):
    modes = {".": 0o700, ".env": 0o600, "extra": 0o750, "run.sh": 0o755, "1.safetensors": 0o640}
    for name in (".env", "run.sh"):
        Path("model", name).write_text(name)
    for name, mode in modes.items():
        os.chmod(f"model/{name}", mode)
    seen = set()
    monkeypatch.setattr(
        "tqdm.tqdm.update",
        lambda *_: seen.update([x.stat().st_mode & 0o777 for x in Path().glob(".gpu-*")]),
    )
    assert run(f"rearrange model {TRANSPOSE} -o out") == (0, "") and seen == {0o700}
    assert {name: os.stat(f"out/{name}").st_mode & 0o777 for name in modes} == modes


@pytest.mark.parametrize("output", ["out", "model"])
def test_a_folder_as_people_have_it(run, model, output):
    index = {"metadata": {"total_size": 8}, "weight_map": {"0.down_proj.weight": "v.safetensors"}}
    absent = {"weight_map": {"w": "model.bf16-00001-of-00001.safetensors"}}
    saved("model/v.safetensors", {"0.down_proj.weight": (2, 3)})
    Path("model/model.safetensors.fp16.index.json").write_text(json.dumps(index))
    Path("model/model.safetensors.index.bf16.json").write_text(json.dumps(absent))
    os.mkdir("out")
    for name in ("._1.safetensors", "._model.safetensors.index.json", "._x.bin"):
        Path("model", name).write_bytes(b"\0\5\26\7")
    for folder in ("model", "out"):
        Path(folder, ".gpu-interleave-0123456789abcdef.tmp").write_text("half")
    assert (run(f"repack model {PAD} -o {output}"), run.printed[:5]) == ((0, ""), "Moved")
    new = json.loads(Path(output, "model.safetensors.fp16.index.json").read_text())
    assert new["metadata"] == {"total_size": 10}


def test_a_full_output_and_a_missing_shard(run, model):
    assert run(f"rearrange model {TRANSPOSE} -o out") == (0, "")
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

    monkeypatch.setattr(engine, "BUFFER_BYTES", 8 << 20)
    monkeypatch.setattr(engine, "COPY_BYTES", 1 << 20)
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
