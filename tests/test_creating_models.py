"""`create`, metadata and torch tensors in `checkpoints`; and the recipes that stand on them."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import gpu_interleave as gi
from gpu_interleave import checkpoints

from .arrays import assert_same, noise
from .process import ROOT, python, recipe

torch = pytest.importorskip("torch")
from safetensors.torch import load_file, save_file  # noqa: E402

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
        if not torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")
    return request.param


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def assert_same_tensor(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if wanted.numel():
        raw = [x.cpu().contiguous().reshape(-1).view(torch.uint8).numpy() for x in (found, wanted)]
        assert_same(*raw)


def test_a_created_folder_has_shards_an_index_a_config_and_the_usual_modes():
    before = os.umask(0o027)
    try:
        with checkpoints.create("new", max_shard_bytes=16) as model:
            assert (len(model), model.config) == (0, {})
            model["a"], model["b"], model.config["k"] = np.arange(2), torch.ones(4), 1
    finally:
        os.umask(before)
    shards = [f"model-0000{k}-of-00002.safetensors" for k in (1, 2)]
    modes = {x.name: stat.S_IMODE(x.stat().st_mode) for x in Path("new").iterdir()}
    assert modes == dict.fromkeys(["config.json", *shards, "model.safetensors.index.json"], 0o640)
    index = json.loads(Path("new/model.safetensors.index.json").read_text())
    assert index == {"metadata": {"total_size": 32}, "weight_map": dict(zip("ab", shards))}
    assert load_file(f"new/{shards[0]}")["a"].tolist() == [0, 1]
    assert [metadata_of(f"new/{x}") for x in shards] == [{"format": "pt"}] * 2
    assert json.loads(Path("new/config.json").read_text()) == {"k": 1}


def test_one_file_is_replaced_only_on_success():
    for value in 1, 2:
        with checkpoints.create("a.safetensors") as model:
            model["x"] = np.full(1, value)
    for target in "a.safetensors", "folder":
        with pytest.raises(KeyboardInterrupt), checkpoints.create(target) as model:
            model["x"] = np.zeros(1)
            raise KeyboardInterrupt
    refused = pytest.raises(ValueError, match="no place for the config")
    with refused, checkpoints.create("a.safetensors") as model:
        model.config["k"] = 1
    assert os.listdir() == ["a.safetensors"] and load_file("a.safetensors")["x"].tolist() == [2]


def test_a_folder_that_holds_something_is_refused():
    Path("notes.txt").write_text("mine")
    with pytest.raises((ValueError, OSError), match="empty"), checkpoints.create("."):
        pass
    assert os.listdir() == ["notes.txt"]


@pytest.mark.parametrize(
    ("given", "wanted"), [(None, {"by": "é"}), ({"a": "b"}, {"a": "b"}), ({}, {})], ids=str
)
def test_metadata_is_kept_or_replaced(given, wanted):
    with checkpoints.create("a.safetensors", metadata={"by": "é"}) as model:
        model["x"] = np.zeros(1)
    with checkpoints.edit("a.safetensors", "b.safetensors", metadata=given) as model:
        assert model.metadata == wanted
        with pytest.raises(TypeError):
            model.metadata["a"] = "c"
    with checkpoints.read("b.safetensors") as model:
        assert model.metadata == wanted == (metadata_of("b.safetensors") or {})


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"metadata": {"a": 1}}, TypeError, "only strings"),
        ({"metadata": {1: "a"}}, TypeError, "only strings"),
        ({"metadata": [("a", "b")]}, TypeError, "mapping"),
        ({"metadata": {"a": "\ud800"}}, ValueError, "surrogate"),
        ({"framework": "jax"}, ValueError, "framework='jax'"),
        ({"device": "cpu"}, ValueError, "framework='torch'"),
        ({"framework": "pt", "device": "nowhere"}, RuntimeError, "nowhere"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, error, cause):
    save_file({"x": torch.zeros(1)}, "a.safetensors")
    with pytest.raises(error, match=cause), checkpoints.edit("a.safetensors", "b", **options):
        pass
    assert os.listdir() == ["a.safetensors"]


def test_torch_tensors_of_every_dtype_belong_to_the_caller(device):
    names = (
        "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 "
        "complex64 float8_e4m3fn float8_e5m2 float8_e8m0fnu float4_e2m1fn_x2"
    )
    raw = torch.from_numpy(noise((3, 16)))
    tensors = {
        x: (raw & 1 if x == "bool" else raw).clone().view(getattr(torch, x)) for x in names.split()
    }
    tensors |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3, dtype=torch.bfloat16)}
    save_file(tensors, "a.safetensors")
    with checkpoints.read("a.safetensors", framework="torch", device=device) as model:
        model["int32"].zero_()
        for name, wanted in tensors.items():
            assert model[name].device.type == device
            assert_same_tensor(model[name], wanted)


def test_a_conversion_moves_tensors_on_the_device(device):
    gate, up = (torch.from_numpy(noise((64, 48), "i2", k)).view(torch.bfloat16) for k in (1, 2))
    save_file({"gate": gate, "up": up}, "a.safetensors")
    with checkpoints.edit("a.safetensors", "b.safetensors", framework="pt", device=device) as model:
        model["both"] = gi.weave([model.pop("gate"), model.pop("up")], axis=0)
        assert model["both"].device.type == device
    wanted = torch.stack([gate, up], 1).reshape(128, 48)
    assert_same_tensor(load_file("b.safetensors")["both"], wanted)


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "before torch 1.6"])
def test_a_file_of_torchs_is_refused_with_the_cure(is_zip):
    os.mkdir("model")
    path = "model/pytorch_model.bin"
    torch.save({"x": torch.zeros(1)}, path, _use_new_zipfile_serialization=is_zip)
    for source in path, "model":
        with pytest.raises(ValueError, match=r'recipe "From a \.bin or \.pth file"') as refusal:
            checkpoints.read(source).__enter__()
        assert source == "model" or "torch.save" in str(refusal.value)
    assert "### From a .bin or .pth file\n" in (ROOT / "docs" / "checkpoints.md").read_text()


def test_a_bin_file_is_converted_in_bounded_memory():
    tensors = {f"w{k}": torch.full((2048, 2048), k, dtype=torch.bfloat16) for k in range(40)}
    tensors |= {"tied": tensors["w1"], "view": torch.arange(12).reshape(3, 4).T[1:]}
    torch.save(tensors, "model.bin")
    code = """
    import re, torch
    from gpu_interleave import checkpoints
    from tests.process import recipe
    def anonymous():
        return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
    convert, seen = recipe("checkpoints.md", "from_torch_file"), [anonymous()]
    assign = checkpoints.EditedModel.__setitem__
    checkpoints.EditedModel.__setitem__ = lambda *x: (assign(*x), seen.append(anonymous()))
    convert("model.bin", "new")
    print(max(seen) - seen[0])
    """
    assert int(python(code, ".", PYTHONPATH=str(ROOT))) < 64
    found = load_file("new/model.safetensors")
    assert found.keys() == tensors.keys()
    for name, wanted in tensors.items():
        assert_same_tensor(found[name], wanted)


@pytest.mark.model
def test_a_real_model_is_split_into_ranks_and_merged_again(model_file):
    """SmolLM2 has nine query heads and three key and value heads, of 64, so three ranks."""
    plain, fused = load_file(model_file), {}
    for name, x in plain.items():
        for new, parts in ("qkv", ("q", "k", "v")), ("gate_up", ("gate", "up")):
            if name.endswith(f".{parts[0]}_proj.weight"):
                prefix = name.removesuffix(f"{parts[0]}_proj.weight")
                fused[f"{prefix}{new}_proj.weight"] = torch.cat(
                    [plain[f"{prefix}{part}_proj.weight"] for part in parts]
                )
        if name.split(".")[-2].removesuffix("_proj") not in ("q", "k", "v", "gate", "up"):
            fused[name] = x
    save_file(fused, "whole.safetensors")
    ranks = [f"rank{k}" for k in range(3)]
    recipe("checkpoints.md", "split_into_ranks")("whole.safetensors", ranks)
    recipe("checkpoints.md", "merge_ranks")(ranks, "merged")
    merged = load_file("merged/model.safetensors")
    assert merged.keys() == fused.keys()
    for name, wanted in fused.items():
        assert_same_tensor(merged[name], wanted)

    def outputs(weights, q, k, v, gate, up):
        def heads(w):
            return (x @ w.double().T).reshape(5, -1, 64).transpose(0, 1)

        attend = torch.nn.functional.scaled_dot_product_attention
        mixed = attend(heads(q), heads(k), heads(v), enable_gqa=True).transpose(0, 1).flatten(1)
        hidden = torch.nn.functional.silu(x @ gate.double().T) * (x @ up.double().T)
        o, down = (weights[layer.format(name)].double() for name in ("self_attn.o", "mlp.down"))
        return torch.stack([mixed @ o.T, hidden @ down.T])

    layer = "model.layers.3.{}_proj.weight"
    x = torch.randn(5, 576, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    names = "self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"
    total = 0
    for rank in ranks:
        own = load_file(f"{rank}/model.safetensors")
        qkv = own[layer.format("self_attn.qkv")].split([192, 64, 64])
        total += outputs(own, *qkv, *own[layer.format("mlp.gate_up")].chunk(2))
    torch.testing.assert_close(total, outputs(plain, *[plain[layer.format(n)] for n in names]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(256, 384), (200, 130)], ids=["whole blocks", "ragged"])
def test_block_scaled_fp8_is_dequantized_as_compressed_tensors_does(device, shape):
    quantization = pytest.importorskip("compressed_tensors.quantization")
    generator = torch.Generator().manual_seed(0)
    weight = (torch.randn(shape, generator=generator) * 99).clamp(-448, 448).to(torch.float8_e4m3fn)
    scales = torch.rand([-(-n // 128) for n in shape], generator=generator)
    os.mkdir("fp8")
    tensors = {"a.weight": weight, "a.weight_scale_inv": scales, "norm.weight": torch.ones(3)}
    save_file(tensors, "fp8/model.safetensors")
    config = {"k": 1, "quantization_config": {"weight_block_size": [128, 128]}}
    Path("fp8/config.json").write_text(json.dumps(config))
    recipe("checkpoints.md", "dequantize_fp8")("fp8", "bf16", device)

    blocks = quantization.QuantizationArgs(
        num_bits=8, type="float", strategy="block", block_structure=[128, 128]
    )
    wanted = quantization.dequantize(weight, scales, args=blocks).to(torch.bfloat16)
    found = load_file("bf16/model.safetensors")
    assert found.keys() == {"a.weight", "norm.weight"}
    assert_same_tensor(found["a.weight"], wanted)
    assert json.loads(Path("bf16/config.json").read_text()) == {"k": 1}
