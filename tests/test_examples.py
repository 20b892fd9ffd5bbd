"""The programs in docs/examples/, judged by transformers and by each format's own code."""

import json
import runpy
import shlex
import sys
from itertools import permutations
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.packers import load_file as load_module

from .conftest import MODEL
from .process import ROOT, recipe

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
from safetensors.torch import load_file, save_file  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
TOKENS = torch.arange(3, 90, 7)[None]
TINY = {"hidden_size": 32, "intermediate_size": 24, "vocab_size": 100, "head_dim": 8}
TINY |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    name, *arguments = shlex.split(line)
    with mock.patch.object(sys, "argv", [name, *arguments]):
        runpy.run_path(str(ROOT / "docs" / "examples" / name), run_name="__main__")


def assert_refused(line, cause, capsys):
    with pytest.raises(SystemExit, match="1"):
        run(line)
    assert cause in capsys.readouterr().err and not Path(line.split()[2]).exists()


def tensors_in(folder):
    return {x: y for path in Path(folder).glob("*.safetensors") for x, y in load_file(path).items()}


def assert_same_tensors(found, wanted):
    assert found.keys() == wanted.keys()
    for name, x in wanted.items():
        assert found[name].dtype == x.dtype and torch.equal(found[name], x), name


def save_tiny(kind, **options):
    config = getattr(transformers, f"{kind}Config")(**TINY, **options)
    model, random = transformers.AutoModelForCausalLM.from_config(config), torch.manual_seed(0)
    for x in model.state_dict().values():
        x.normal_(0, 0.3, generator=random)
    model.save_pretrained("model", max_shard_size="20KB")


def load(folder, **options):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float64, output_loading_info=True, **options
    )
    assert not any(report.values())
    return model.eval().requires_grad_(False)


def assert_close(found, wanted):
    """Sums are taken in another order, so these are the comparisons that cannot be by bytes."""
    assert wanted.abs().max() > 0.1 and (found - wanted).abs().max() < 1e-4


def check_fusing(source):
    run(f"fuse_qkv.py {source} phi3")
    fused = load("phi3")
    assert type(fused).__name__ == "Phi3ForCausalLM"
    assert_close(fused(TOKENS).logits, load(source)(TOKENS).logits)
    run("fuse_qkv.py phi3 llama --split")
    assert_same_tensors(tensors_in("llama"), tensors_in(source))


def test_fusing_and_splitting():
    save_tiny("Llama")
    check_fusing("model")
    assert torch.equal(load("llama")(TOKENS).logits, load("model")(TOKENS).logits)


@pytest.mark.model
@pytest.mark.parametrize("in_shards", [False, True])
def test_a_real_llama_becomes_a_phi3(model_file, in_shards):
    from huggingface_hub import hf_hub_download

    source = Path(hf_hub_download(MODEL, "config.json")).parent
    if in_shards:
        whole = transformers.AutoModelForCausalLM.from_pretrained(source)
        whole.save_pretrained(source := "model", max_shard_size="100MB")
    check_fusing(source)


def test_the_readmes_conversion():
    save_tiny("Llama")
    recipe("../README.md", "fuse")("model", "fused")
    wanted = tensors_in("model")
    for layer in ("model.layers.0.mlp", "model.layers.1.mlp"):
        both = [wanted.pop(f"{layer}.{name}_proj.weight") for name in ("gate", "up")]
        wanted[f"{layer}.gate_up_interleaved.weight"] = torch.stack(both, 1).flatten(0, 1)
    assert_same_tensors(tensors_in("fused"), wanted)


def test_a_bias_has_no_place_in_a_phi3(capsys):
    save_tiny("Llama", attention_bias=True)
    assert_refused("fuse_qkv.py model out", "_proj.bias would not carry over", capsys)


@pytest.mark.parametrize("kind", ["Qwen3Moe", "Mixtral"])
def test_stacked_experts(kind):
    counts = {"num_local_experts": 11, "num_experts_per_tok": 3}
    save_tiny(kind, **counts, **({"moe_intermediate_size": 6} if kind == "Qwen3Moe" else {}))
    run("stack_experts.py model stacked")
    model, stacked = load("model", experts_implementation="eager"), tensors_in("stacked")
    wanted = model(TOKENS).logits
    assert sum("experts" in name for name in stacked) == 4

    def engine(prefix):
        """One that takes gate from the even rows."""
        gate_up, down = (
            stacked[f"{prefix}.{x}"].double() for x in ("gate_up_interleaved", "down_proj")
        )

        def forward(x, chosen, shares):
            both = torch.einsum("th,tkrh->tkr", x, gate_up[chosen])
            inner = torch.nn.functional.silu(both[..., 0::2]) * both[..., 1::2]
            return torch.einsum("tkr,tkhr,tk->th", inner, down[chosen], shares.double())

        return forward

    block = "mlp" if kind == "Qwen3Moe" else "block_sparse_moe"
    for number, layer in enumerate(model.model.layers):
        layer.mlp.experts.forward = engine(f"model.layers.{number}.{block}.experts")
    assert_close(model(TOKENS).logits, wanted)


def rotate_pairs(q, k, cos, sin, unsqueeze_dim=1):
    """What an engine of the paired convention has in place of transformers' function."""
    cos, sin = (x.unsqueeze(unsqueeze_dim)[..., : x.shape[-1] // 2] for x in (cos, sin))

    def rotated(x):
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)

    return rotated(q), rotated(k)


def test_rotary_pairs_with_biases_and_norms(monkeypatch, capsys):
    def scores(folder):
        model = load(folder, attn_implementation="eager")
        return torch.stack(model(TOKENS, output_attentions=True).attentions)

    save_tiny("Qwen3", attention_bias=True)
    run("rotary_pairs.py model pairs")
    wanted = scores("model")
    monkeypatch.setattr(
        "transformers.models.qwen3.modeling_qwen3.apply_rotary_pos_emb", rotate_pairs
    )
    assert_close(scores("pairs"), wanted)
    assert (scores("model") - wanted).abs().max() > 0.01
    assert_refused("rotary_pairs.py pairs twice", "nothing to do", capsys)
    run("rotary_pairs.py pairs halves --back")
    assert_same_tensors(tensors_in("halves"), tensors_in("model"))


def test_rotary_pairs_stop_at_scales_for_blocks(capsys):
    Path("model").mkdir(), Path("model/config.json").write_text('{"head_dim": 4}')
    tensors = {"q_proj.weight": torch.ones(8, 4), "q_proj.weight_scale_inv": torch.ones(4, 1)}
    save_file(tensors, "model/model.safetensors")
    assert_refused("rotary_pairs.py model out", "weight_scale_inv has no entry for each", capsys)


FORMATS = "compressed-tensors", "awq", "gptq"
LAYERS, GROUP = {"layers.0.up": (24, 64), "layers.1.up": (16, 32)}, 16  # N and K


@pytest.fixture
def judges():
    helpers = load_module("compressed_tensors", "compressors/pack_quantized/helpers.py")
    return helpers, load_module("awq", "utils/packing_utils.py")


def save_compressed(helpers, least_zero):
    """Save a model by compressed-tensors' packer, and return its weights. None is symmetric."""
    random, tensors, weights = torch.manual_seed(0), {"layers.0.up.bias": torch.ones(24)}, {}
    tensors |= {"layers.0.gate.weight": torch.ones(4, 4), "layers.1.gate.weight": torch.ones(4, 4)}
    for name, (outputs, inputs) in LAYERS.items():
        codes = torch.randint(-8, 8, (outputs, inputs), generator=random, dtype=torch.int8)
        scales = torch.rand(outputs, inputs // GROUP, generator=random).half()
        zeros = torch.zeros(scales.shape, dtype=torch.int8)
        if least_zero is not None:
            zeros.random_(least_zero - 8, 8, generator=random)[0, 0] = least_zero - 8
            tensors[f"{name}.weight_zero_point"] = helpers.pack_to_int32(zeros, 4, 0).contiguous()
        tensors[f"{name}.weight_packed"] = helpers.pack_to_int32(codes, 4)
        tensors |= {
            f"{name}.weight_scale": scales,
            f"{name}.weight_shape": torch.tensor(codes.shape),
        }
        each = [x.repeat_interleave(GROUP, 1) for x in (zeros, scales)]
        weights[name] = (codes - each[0]) * each[1]
    settings = {
        "num_bits": 4,
        "strategy": "group",
        "group_size": GROUP,
        "symmetric": least_zero is None,
    }
    config = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    config["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": settings}}
    save_model("compressed-tensors", tensors, config)
    return weights


def save_model(folder, tensors, config):
    Path(folder).mkdir(exist_ok=True)
    save_file(tensors, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps({"quantization_config": config}))


def config_in(folder):
    return json.loads(Path(folder, "config.json").read_text())["quantization_config"]


@pytest.mark.parametrize("least_zero", [None, 1, 0], ids=["symmetric", "asymmetric", "a zero of 0"])
def test_int4_between_all_three(judges, least_zero):
    helpers, awq = judges
    weights = save_compressed(helpers, least_zero)
    for target in FORMATS[1:]:
        run(f"convert_int4.py compressed-tensors {target} --to {target}")
    as_awq, as_gptq = tensors_in("awq"), tensors_in("gptq")
    for name, wanted in weights.items():
        qweight, qzeros, scales = (as_awq[f"{name}.{x}"] for x in ("qweight", "qzeros", "scales"))
        assert torch.equal(awq.dequantize_gemm(qweight, qzeros, scales, 4, GROUP).T, wanted)
        # AutoAWQ takes 1 from each zero, as only the first format does.
        more = qzeros if least_zero != 0 else torch.full_like(qzeros, 0x11111111)
        gptq_weight, gptq_zeros = awq.unpack_reorder_pack(qweight, more, 4)
        if least_zero == 0:
            zeros = awq.reverse_awq_order(*awq.unpack_awq(qweight, qzeros, 4), 4)[1] & 15
            gptq_zeros = helpers.pack_to_int32(zeros - 8, 4)
        assert torch.equal(as_gptq[f"{name}.qweight"], gptq_weight)
        assert torch.equal(as_gptq[f"{name}.qzeros"], gptq_zeros)
        assert torch.equal(as_gptq[f"{name}.scales"], scales)
        assert as_gptq[f"{name}.g_idx"].tolist() == [k // GROUP for k in range(wanted.shape[1])]

    assert config_in("gptq") == {
        **{"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": least_zero is None},
        **{"desc_act": False, "lm_head": False, "modules_in_block_to_quantize": [["up"]]},
        "checkpoint_format": "gptq_v2" if least_zero == 0 else "gptq",
    }
    skipped = transformers.AwqConfig.from_dict(config_in("awq")).modules_to_not_convert
    assert skipped == ["layers.0.gate", "layers.1.gate", "lm_head"]

    for source, target in permutations(FORMATS, 2):
        Path(source, "quantize_config.json").touch()
        run(f"convert_int4.py {source} {source}-{target} --to {target}")
        assert_same_tensors(tensors_in(f"{source}-{target}"), tensors_in(target))
        assert not Path(f"{source}-{target}", "quantize_config.json").exists()
    settings = config_in("awq-compressed-tensors")["config_groups"]["group_0"]["weights"]
    assert (settings["group_size"], settings["symmetric"]) == (GROUP, least_zero is None)


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        ({"g_idx": torch.arange(32).int() % 2}, {}, "layers.1.up.g_idx is out of order"),
        ({"qzeros": torch.full((2, 2), -1).int()}, {}, "layers.1.up.qzeros has a zero of 16"),
        ({"lora_A": torch.ones(2)}, {}, "layers.1.up.lora_A is unknown"),
        ({}, {"bits": 8}, "bits is 8"),
        ({}, {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        ({}, {"group_size": 32}, "has scales of shape"),
    ],
)
def test_int4_refuses_by_name_what_it_cannot_carry_over(judges, capsys, tensors, config, cause):
    save_compressed(judges[0], 1)
    run("convert_int4.py compressed-tensors gptq --to gptq")
    changed = {f"layers.1.up.{name}": x for name, x in tensors.items()}
    save_model("changed", tensors_in("gptq") | changed, config_in("gptq") | config)
    assert_refused("convert_int4.py changed out --to awq", cause, capsys)
