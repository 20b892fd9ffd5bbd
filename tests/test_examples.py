"""The programs in docs/examples/ that depend on the architecture, judged by transformers."""

import runpy
from pathlib import Path

import pytest

from .conftest import MODEL
from .process import ROOT, recipe
from .tiny_models import (
    assert_fails,
    assert_refused,
    assert_same_tensors,
    change_config,
    config_in,
    run,
    save_model,
    save_tiny,
    tensors_in,
    torch,
    transformers,
)

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("in_an_empty_folder")]
TOKENS = torch.arange(3, 90, 7)[None]


def accepted_by(program):
    """So a `model_type` cannot be added to a program without being tested."""
    return runpy.run_path(str(ROOT / "docs" / "examples" / program))["MODEL_TYPES"]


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
    assert type(load("phi3")).__name__ == "Phi3ForCausalLM"
    run(f"compare_models.py {source} phi3")
    length = config_in(source)["max_position_embeddings"]
    assert config_in("phi3")["original_max_position_embeddings"] == length
    run("fuse_qkv.py phi3 llama --split")
    assert_same_tensors(tensors_in("llama"), tensors_in(source))
    run(f"compare_models.py {source} llama")


def save_tokenizer(folder):
    """As SmolLM2's: its file splits digits, but the class that it names does not."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {x: k for k, x in enumerate([*"1234567Ġabcdefx", "12", "<|endoftext|>"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("1", "2")]))
    steps = pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps])
    tokenizer.save(f"{folder}/tokenizer.json")
    Path(folder, "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')


def test_fusing_and_splitting_keep_the_logits_and_the_token_ids(capsys):
    save_tiny("llama")
    save_tokenizer("model")
    check_fusing("model")
    save_tokenizer("phi3")
    assert_fails("compare_models.py model phi3", "the token ids differ", capsys)
    run("fuse_qkv.py phi3 again --split")
    run("compare_models.py phi3 again")


@pytest.mark.model
@pytest.mark.parametrize("in_shards", [False, True])
def test_a_real_llama_becomes_a_phi3(model_file, in_shards):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        source = Path(hf_hub_download(MODEL, name)).parent
    if in_shards:
        whole = transformers.AutoModelForCausalLM.from_pretrained(source)
        whole.save_pretrained(source := "model", max_shard_size="100MB")
    check_fusing(source)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.norm.weight", None, "missing keys: ['model.norm.weight']"),
        ("model.extra", lambda _: torch.ones(2), "unexpected keys: ['model.extra']"),
        ("model.layers.1.self_attn.k_proj.weight", lambda x: x.flip(0), "the logits differ by"),
        ("model.norm.weight", lambda x: x * torch.nan, "the logits differ by nan"),
    ],
)
def test_comparing_notices_a_changed_model(capsys, name, change, cause):
    save_tiny("llama")
    tensors = tensors_in("model")
    old = tensors.pop(name, None)
    save_model("other", tensors | ({name: change(old)} if change else {}), config_in("model"))
    assert_fails("compare_models.py model other", cause, capsys)


def test_the_readmes_conversion():
    save_tiny("llama")
    recipe("../README.md", "fuse")("model", "fused")
    wanted = tensors_in("model")
    for layer in ("model.layers.0.mlp", "model.layers.1.mlp"):
        both = [wanted.pop(f"{layer}.{name}_proj.weight") for name in ("gate", "up")]
        wanted[f"{layer}.gate_up_interleaved.weight"] = torch.stack(both, 1).flatten(0, 1)
    assert_same_tensors(tensors_in("fused"), wanted)


def test_a_bias_has_no_place_in_a_phi3(capsys):
    save_tiny("llama", attention_bias=True)
    assert_refused("fuse_qkv.py model out", "_proj.bias would not carry over", capsys)


@pytest.mark.parametrize("model_type", accepted_by("stack_experts.py"))
def test_stacked_experts(model_type):
    save_tiny(model_type)
    run("stack_experts.py model stacked")
    model, stacked = load("model", experts_implementation="eager"), tensors_in("stacked")
    wanted = model(TOKENS).logits
    assert sum(".experts." in name for name in stacked) == 4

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

    block = "block_sparse_moe" if model_type == "mixtral" else "mlp"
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


@pytest.mark.parametrize("model_type", accepted_by("rotary_pairs.py"))
def test_rotary_pairs_with_biases_and_norms(monkeypatch, capsys, model_type):
    def logits(folder):
        return load(folder, experts_implementation="eager")(TOKENS).logits

    save_tiny(model_type, attention_bias=True)
    run("rotary_pairs.py model pairs")
    assert_refused("rotary_pairs.py pairs twice", "nothing to do", capsys)
    wanted = logits("model")
    # The engine is transformers under the original name, with another rotation.
    save_model("engine", tensors_in("pairs"), config_in("model"))
    module = f"transformers.models.{model_type}.modeling_{model_type}"
    monkeypatch.setattr(f"{module}.apply_rotary_pos_emb", rotate_pairs)
    assert_close(logits("engine"), wanted)
    assert (logits("model") - wanted).abs().max() > 0.01


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
@pytest.mark.parametrize("program", ["rotary_pairs.py", "stack_experts.py"])
def test_transformers_refuses_a_result_until_it_has_gone_back(program, model_type):
    save_tiny(model_type)
    run(f"{program} model changed")
    with pytest.raises(ValueError, match=f"model type `{model_type}_"):
        load("changed")
    assert config_in("changed")["architectures"] != config_in("model")["architectures"]
    run(f"{program} changed back --back")
    assert_same_tensors(tensors_in("back"), tensors_in("model"))
    assert config_in("back").items() >= config_in("model").items()

    # Earlier releases took any architecture, and left its names as they were.
    change_config("changed", model_type="other", architectures=["Other"])
    run(f"{program} changed other --back")
    assert_same_tensors(tensors_in("other"), tensors_in("model"))
    assert config_in("other")["model_type"] == "other"


@pytest.mark.parametrize("program", ["rotary_pairs.py", "stack_experts.py"])
def test_an_architecture_that_is_not_proved_is_refused(capsys, program):
    save_tiny("qwen3_moe")
    change_config("model", auto_map={"AutoModel": "own.Model"})
    assert_refused(f"{program} model out", "code of its own", capsys)
    for model_type in ("llama4_text", "cohere", "ernie4_5", "helium", "hunyuan_v1_moe", "gemma4"):
        change_config("model", model_type=model_type)
        assert_refused(f"{program} model out", "Before you add it to MODEL_TYPES, check", capsys)


def test_rotary_pairs_stop_at_what_they_cannot_tell(capsys):
    tensors = {"q_proj.weight": torch.ones(8, 4), "q_proj.weight_scale_inv": torch.ones(4, 1)}
    save_model("model", tensors, {"model_type": "llama", "head_dim": 4})
    assert_refused("rotary_pairs.py model out", "weight_scale_inv has no entry for each", capsys)
    config = {"model_type": "qwen3", "hidden_size": 8, "num_attention_heads": 2}
    save_model("model", tensors, config)
    assert_refused("rotary_pairs.py model out", "has no head_dim", capsys)
