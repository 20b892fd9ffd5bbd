"""`checkpoints.read` and `checkpoints.edit`, with the `safetensors` package as the judge."""

import errno
import json
import os
import signal
import tracemalloc
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpu_interleave as gi
from gpu_interleave import checkpoints
from gpu_interleave._files import engine
from gpu_interleave._files.arrays import FileArray
from gpu_interleave.checkpoints import _writing

from .arrays import assert_same, noise
from .process import python
from .test_cli_checkpoints import TENSORS, header_of, made, tree

torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors")
from safetensors import torch as safetensors_torch  # noqa: E402
from safetensors.numpy import load_file, save_file  # noqa: E402

SHARDS = {
    "model-00001-of-00002.safetensors": [*TENSORS][:3],
    "model-00002-of-00002.safetensors": [*TENSORS][3:],
}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """In two shards; and every tensor is written in several pieces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(engine, "BUFFER_BYTES", 16)
    monkeypatch.setattr(engine, "COPY_BYTES", 7)
    os.makedirs("model/extra")
    for shard, names in SHARDS.items():
        save_file({name: TENSORS[name] for name in names}, f"model/{shard}", {"format": "pt"})
    index = {
        "metadata": {"total_size": 294, "total_parameters": 138, "note": "kept"},
        "weight_map": {name: shard for shard, names in SHARDS.items() for name in names},
    }
    Path("model/model.safetensors.index.json").write_text(json.dumps(index))
    Path("model/config.json").write_text('{"layers":  1}')
    Path("model/extra/vocab.txt").write_text("words")
    save_file(TENSORS, "one.safetensors")


def assert_holds(folder, wanted):
    found = {}
    for path in [Path(folder)] if os.path.isfile(folder) else Path(folder).glob("*.safetensors"):
        data, own = path.read_bytes(), load_file(path)
        for name, x in own.items():
            start = (
                8 + int.from_bytes(data[:8], "little") + header_of(data)[name]["data_offsets"][0]
            )
            assert start % x.itemsize == 0 and name not in found
        found |= own
    assert found.keys() == wanted.keys()
    for name, x in wanted.items():
        assert_same(found[name], np.asarray(x))


@pytest.mark.parametrize(
    "source", ["model", Path("model"), "model/model.safetensors.index.json", "one.safetensors"]
)
def test_read_gives_read_only_arrays_that_outlive_the_block(source):
    with checkpoints.read(source) as model:
        arrays = dict(model)
        assert model.config == ({} if source == "one.safetensors" else {"layers": 1})
    assert arrays.keys() == TENSORS.keys()
    for name, x in arrays.items():
        assert_same(x, TENSORS[name])
        with pytest.raises(ValueError, match="WRITEABLE"):
            x.flags.writeable = True
    with pytest.raises(ValueError, match="with block has ended"):
        model["scalar"]


def test_a_missing_name_shows_the_nearest():
    with checkpoints.read("model") as model:
        assert model.get("q") is None
        with pytest.raises(KeyError, match=r"nearest names are \['0.q_proj.weight'"):
            model["0.q_proj.weights"]


def test_which_set_a_folder_means():
    save_file({"w": noise(2)}, "model/consolidated.safetensors")
    with checkpoints.read("model") as model:
        assert len(model) == 6
    os.remove("model/model.safetensors.index.json")
    for shard in SHARDS:
        os.rename(f"model/{shard}", f"model/other{shard[5:]}")
    with pytest.raises(ValueError, match=r"several sets.*consolidated.safetensors, other-00001"):
        checkpoints.read("model").__enter__()
    os.remove("model/consolidated.safetensors")
    with checkpoints.read("model") as model:
        assert len(model) == 6
    os.remove("model/other-00001-of-00002.safetensors")
    with pytest.raises(ValueError, match="only 1 of 2 shards"):
        checkpoints.read("model").__enter__()


def test_a_name_in_two_shards_and_a_missing_source():
    save_file({"0.q_proj.weight": noise(2)}, "model/model-00002-of-00002.safetensors")
    with pytest.raises(ValueError, match=r"holds 0.q_proj.weight, and so does"):
        checkpoints.read("model").__enter__()
    with pytest.raises(FileNotFoundError, match="nowhere"):
        checkpoints.read("nowhere").__enter__()


@pytest.mark.parametrize("most_bytes", [1, 150, 10**9])
@pytest.mark.parametrize("room", [-(10**6), 1 << 16], ids=["moved", "padded"])
def test_an_edit_keeps_all_that_it_does_not_touch(monkeypatch, most_bytes, room):
    monkeypatch.setattr(_writing, "_WORTH_PADDING", 1e-6)
    monkeypatch.setattr(_writing, "round_up", lambda n, _: max(8, room))
    before, q, k = tree("model"), TENSORS["0.q_proj.weight"], TENSORS["0.k_proj.weight"]
    with checkpoints.edit("model", "new/out", max_shard_bytes=most_bytes) as model:
        model["odd"] = model.pop("0.q_proj.weight")[:3, :3]
        read_back = model["odd"]
        model["0.k_proj.weight"] = model["0.k_proj.weight"].T
        model.stack("stacked", (q[row, :5] for row in range(3)))
        del model["empty"]
        assert_same(model["odd"], q[:3, :3])
        assert_same(model["stacked"], q[:3, :5])
        assert not Path("new/out").exists()
    wanted = TENSORS | {"odd": q[:3, :3], "0.k_proj.weight": k.T, "stacked": q[:3, :5]}
    del wanted["0.q_proj.weight"], wanted["empty"]
    assert_holds("new/out", wanted)
    assert_same(read_back, q[:3, :3])
    assert tree("model") == before
    assert Path("new/out/config.json").read_text() == '{"layers":  1}'
    assert Path("new/out/extra/vocab.txt").read_text() == "words"

    shards = sorted(x.name for x in Path("new/out").glob("*.safetensors"))
    count = {1: 6, 150: 2, 10**9: 1}[most_bytes]
    assert len(os.listdir("new/out")) == count + 2 + (count > 1)
    for shard in shards:
        assert header_of(Path("new/out", shard).read_bytes())["__metadata__"] == {"format": "pt"}
    if count == 1:
        assert shards == ["model.safetensors"]
        return
    assert shards == [f"model-{k + 1:05}-of-{count:05}.safetensors" for k in range(count)]
    index = json.loads(Path("new/out/model.safetensors.index.json").read_text())
    assert index["weight_map"] == {x: y for y in shards for x in load_file(f"new/out/{y}")}
    assert index["metadata"] == {"total_size": 246, "total_parameters": 114, "note": "kept"}


def test_iteration_is_over_the_names_as_they_were():
    with checkpoints.edit("one.safetensors", "out.safetensors", max_shard_bytes=1) as model:
        for name in model:
            model[f"new.{name}"] = model.pop(name)
    assert_holds("out.safetensors", {f"new.{name}": x for name, x in TENSORS.items()})


def test_the_config_is_written_if_it_changes():
    with checkpoints.edit("model", "out") as model:
        model.config["layers"] = True
    assert json.loads(Path("out/config.json").read_text())["layers"] is True
    with (
        pytest.raises(ValueError, match="no place for the config"),
        checkpoints.edit("one.safetensors", "x.safetensors") as model,
    ):
        model.config["layers"] = 2
    with checkpoints.edit("one.safetensors", "folder") as model:
        model.config = {"layers": 2}
    assert sorted(os.listdir("folder")) == ["config.json", "one.safetensors"]
    assert not os.path.exists("x.safetensors")


TORCH_DTYPES = [
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "float4_e2m1fn_x2"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz"),
]


def test_every_dtype_from_torch_and_back_through_numpy():
    raw = torch.from_numpy(noise((6, 16)) & 1)
    tensors = {name: raw.clone().view(getattr(torch, name)) for name in TORCH_DTYPES}
    with checkpoints.edit("one.safetensors", "a.safetensors") as model:
        model.clear()
        model.update(tensors)
    with checkpoints.edit("a.safetensors", "b.safetensors") as model:
        assert model["bfloat16"].dtype == ml_dtypes.bfloat16
        assert model["float8_e4m3fn"].dtype == ml_dtypes.float8_e4m3fn
        assert (model["float4_e2m1fn_x2"].dtype, model["float4_e2m1fn_x2"].shape) == (
            checkpoints.F4,
            (6, 16),
        )
        for name in model:
            model[name] = gi.to_planar(model[name], axis=0)
    for name, x in safetensors_torch.load_file("b.safetensors").items():
        assert x.dtype == tensors[name].dtype
        assert torch.equal(x.view(torch.uint8), raw[[0, 2, 4, 1, 3, 5]])


@pytest.mark.backends("numpy", "cuda_on_host", "gpu", "torch", "torch_gpu")
def test_any_library_and_strides(backend):
    x = noise((6, 10, 3), "i2")
    views = {"whole": x, "turned": x.transpose(2, 0, 1), "gaps": x[::2, 1:, 0], "none": x[:0]}
    views["0-d"] = x[1, 1, 1, ...]
    with checkpoints.edit("one.safetensors", "out.safetensors") as model:
        model.update({name: backend.put(view) for name, view in views.items()})
    assert_holds("out.safetensors", TENSORS | views)


def test_byte_orders_lazy_bits_and_gradients():
    z = np.complex64([1 + 2j, 3 - 4j, 5j])
    with checkpoints.edit("one.safetensors", "out.safetensors") as model:
        model["big"], model["conjugate"] = z.astype(">c8"), torch.from_numpy(z).conj()
        model["parameter"] = torch.nn.Parameter(torch.eye(2, 3)).T.detach().requires_grad_()
        model["number"] = np.float32(2)
    new = {"big": z, "conjugate": z.conj(), "parameter": np.eye(3, 2, dtype="f4")}
    assert_holds("out.safetensors", TENSORS | new | {"number": np.float32(2)})


def test_f6_can_be_kept_or_deleted_but_not_read():
    entries = {"a": ["F6_E2M3", [4], [0, 3]], "b": ["F6_E3M2", [4], [3, 6]]}
    Path("six").write_bytes(made(entries, b"abcdef"))
    with checkpoints.edit("six", "out.safetensors") as model:
        with pytest.raises(TypeError, match="a is F6_E2M3"):
            model["a"]
        assert "a" in model
        del model["a"]
    ((name, kept),) = safetensors.deserialize(Path("out.safetensors").read_bytes())
    assert (name, kept["dtype"], kept["data"]) == ("b", "F6_E3M2", b"def")


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (TypeError, "complex128, which safetensors lacks", lambda m: m.update(x=noise(1, "c16"))),
        (TypeError, "x is a list", lambda m: m.update(x=[1])),
        (TypeError, "MaskedArray", lambda m: m.update(x=np.ma.zeros(2))),
        (TypeError, "meta device", lambda m: m.update(x=torch.empty(2, device="meta"))),
        (TypeError, "pass a string", lambda m: m.update({1: noise(1)})),
        (ValueError, "__metadata__", lambda m: m.update(__metadata__=noise(1))),
        (ValueError, "w was assigned", lambda m: m.update(w=noise(1))),
        (ValueError, "w was assigned", lambda m: m.pop("w")),
    ],
)
def test_a_refusal_before_any_write_can_be_caught(error, message, change):
    with checkpoints.edit("model", "out") as model:
        model["w"] = noise(3)
        with pytest.raises(error, match=message):
            change(model)
    assert_holds("out", TENSORS | {"w": noise(3)})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda m: [noise(8), noise(9)], r"s\[1\] is U8 of shape \(9,\), but the first"),
        (lambda m: [], "nothing to stack"),
        (lambda m: (m.update(x=noise(1)) for _ in "a"), "assigned while s is being stacked"),
    ],
)
def test_after_a_failed_stack_the_edit_can_only_fail(arrays, message):
    before = tree()
    with (
        pytest.raises(ValueError, match="edit has failed"),
        checkpoints.edit("model", "out") as model,
        pytest.raises(ValueError, match=message),
    ):
        model.stack("s", arrays(model))
    assert tree() == before


def test_no_array_is_kept_and_a_stack_holds_one_at_a_time():
    references = []

    def new():
        assert not any(reference() is not None for reference in references)
        references.append(weakref.ref(x := np.ones(5)))
        return x

    with checkpoints.edit("model", "out") as model:
        model["first"] = new()
        model.stack("more", (new() for _ in range(3)))
    assert_holds("out", TENSORS | {"first": np.ones(5), "more": np.ones((3, 5))})


def test_a_large_strided_array_is_written_in_pieces(monkeypatch):
    monkeypatch.setattr(engine, "BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(engine, "COPY_BYTES", 1 << 20)
    x = np.broadcast_to(np.arange(4096, dtype=">i4"), (4096, 4096))
    with checkpoints.edit("one.safetensors", "out.safetensors") as model:
        model["first"] = x[:8].T
        tracemalloc.start()
        model["large"] = x.T
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < x.nbytes // 4
    assert_same(load_file("out.safetensors")["large"], x.T.astype("i4"))


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("target", ["new/out", "empty", "old.safetensors"])
@pytest.mark.parametrize(
    "ending", ["exception", "Ctrl-C", "full disk", "cut short", "cut, and read"]
)
def test_a_failure_leaves_nothing(monkeypatch, target, ending):
    os.mkdir("empty"), Path("old.safetensors").write_text("old")
    source = "one.safetensors" if "." in target else "model"
    path = Path(source if "." in target else "model/model-00002-of-00002.safetensors")
    before, data = tree(), path.read_bytes()
    errors = {"exception": ZeroDivisionError, "Ctrl-C": KeyboardInterrupt, "full disk": OSError}
    with (
        pytest.raises(errors.get(ending, ValueError)),
        checkpoints.edit(source, target, max_shard_bytes=1) as model,
    ):
        model["a"], model["b"] = noise(3), noise(8)
        if ending == "full disk":
            monkeypatch.setattr(FileArray, "write_runs", full_disk)
        elif ending == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)
        elif ending == "exception":
            raise ZeroDivisionError
        else:
            os.truncate(path, 8 + int.from_bytes(data[:8], "little"))
            model.get("scalar" if "read" in ending else "")
    path.write_bytes(data)
    assert tree() == before


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("model", "model", "is the source"),
        ("model", "model/extra/new", "lies inside it"),
        ("model/model.safetensors.index.json", "model/new", "lies inside it"),
        ("one.safetensors", "./one.safetensors", "is the source"),
        ("one.safetensors", "model", "already holds files"),
        ("model", "x.safetensors", "name a folder"),
        ("model", "models--a--b/snapshots/c", "Hub's cache"),
    ],
)
def test_a_bad_target(source, target, message):
    before = tree()
    with pytest.raises(ValueError, match=message):
        checkpoints.edit(source, target).__enter__()
    assert tree() == before


def test_other_weights_are_left_out_unless_they_are_named():
    for name in ("pytorch_model.bin", "extra/encoder.bin", "model.gguf"):
        Path("model", name).write_text(name)
    os.chmod("model", 0o750), os.chmod("model/model-00001-of-00002.safetensors", 0o640)
    with (
        pytest.warns(UserWarning, match=r"left out.*: pytorch_model.bin;") as warned,
        checkpoints.edit("model", "out", leave=["*.gguf"]),
    ):
        pass
    assert [x.filename for x in warned] == [__file__]
    assert sorted(os.listdir("out")) == ["config.json", "extra", "model.gguf", "model.safetensors"]
    assert Path("out/extra/encoder.bin").exists()
    assert [os.stat(x).st_mode & 0o777 for x in ("out", "out/model.safetensors")] == [0o750, 0o640]
    with pytest.raises(ValueError, match="matches none"):
        checkpoints.edit("model", "other", leave="*.onnx").__enter__()


def test_more_shards_than_may_be_open(tmp_path):
    code = f"""
    import resource
    from gpu_interleave import checkpoints
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    with checkpoints.edit("{tmp_path}/model", "{tmp_path}/a", max_shard_bytes=1) as model:
        model.update({{f"x{{k}}": np.full(3, k) for k in range(100)}})
    with checkpoints.edit("{tmp_path}/a", "{tmp_path}/b") as model:
        model.stack("all", (model.pop(f"x{{k}}") for k in range(100)))
    """
    python(code)
    assert_holds("b", TENSORS | {"all": np.arange(100).repeat(3).reshape(100, 3)})


def test_only_reading_a_tensor_imports_ml_dtypes():
    assert python("import gpu_interleave._cli; print('ml_dtypes' in sys.modules)") == "False\n"


def test_popitem_passes_over_what_was_assigned():
    with checkpoints.edit("one.safetensors", "new.safetensors") as model:
        model["new"] = np.arange(3)
        popped = dict(model.popitem() for _ in TENSORS)
        with pytest.raises(KeyError, match="no tensor left"):
            model.popitem()
    for name, x in TENSORS.items():
        assert_same(popped[name], x)
    assert_holds("new.safetensors", {"new": np.arange(3)})
