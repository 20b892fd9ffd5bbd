"""Tiny random models of real architectures, saved by transformers; and running the examples."""

import json
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest

from .process import ROOT

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
from safetensors.torch import load_file, save_file  # noqa: E402

_TEXT = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 128, "num_hidden_layers": 2}
_TEXT |= {"num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GROUPED = _TEXT | {"num_key_value_heads": 2, "head_dim": 16}
_EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 32, "num_experts": 11}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "patch_size": 4}
_VISION |= {"num_attention_heads": 2, "image_size": 8}
_ROPE = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
_WHISPER = {"d_model": 64, "num_mel_bins": 8, "max_source_positions": 10, "vocab_size": 128}
_WHISPER |= {"pad_token_id": 0, "suppress_tokens": None, "begin_suppress_tokens": None}
for _side in ("encoder", "decoder"):
    _WHISPER |= {f"{_side}_layers": 2, f"{_side}_attention_heads": 4, f"{_side}_ffn_dim": 96}

# The settings of each `model_type` that does not take `_GROUPED` alone.
_SETTINGS = {
    "mixtral": _GROUPED | {"num_local_experts": 11, "num_experts_per_tok": 3},
    "qwen2_moe": _GROUPED | _EXPERTS | {"shared_expert_intermediate_size": 32},
    "qwen3_moe": _GROUPED | _EXPERTS,
    "olmoe": _GROUPED | _EXPERTS,
    "gpt_neox": _TEXT,
    "opt": _TEXT | {"ffn_dim": 96, "word_embed_proj_dim": 32},
    "whisper": _WHISPER,
    "llava": {
        "text_config": _GROUPED | {"model_type": "llama"},
        "vision_config": _VISION | {"model_type": "clip_vision_model"},
    },
    "qwen2_5_vl": {
        "text_config": _TEXT | {"num_key_value_heads": 2, "rope_parameters": _ROPE},
        "vision_config": {"depth": 2, "num_heads": 2, "out_hidden_size": 64}
        | {"hidden_size": 32, "intermediate_size": 32, "fullatt_block_indexes": [1]},
    },
}
_AUTO_CLASSES = {"whisper": "AutoModelForSpeechSeq2Seq"}
_AUTO_CLASSES |= dict.fromkeys(("llava", "qwen2_5_vl"), "AutoModelForImageTextToText")


def save_tiny(model_type, folder="model", **changes):
    """Save a model in several shards. Every tensor is random, so that none can move unnoticed."""
    settings = json.loads(json.dumps(_SETTINGS.get(model_type, _GROUPED) | changes))
    config = transformers.AutoConfig.for_model(model_type, **settings)
    auto_class = getattr(transformers, _AUTO_CLASSES.get(model_type, "AutoModelForCausalLM"))
    model, random = auto_class.from_config(config), torch.manual_seed(0)
    for name, x in model.state_dict().items():
        if x.is_floating_point():
            x.normal_(1 if x.ndim == 1 and "bias" not in name else 0, 0.15, generator=random)
    model.save_pretrained(folder, max_shard_size="100KB")


def save_model(folder, tensors, config):
    Path(folder).mkdir(exist_ok=True)
    save_file(tensors, f"{folder}/model.safetensors", {"format": "pt"})
    Path(folder, "config.json").write_text(json.dumps(config))


def run(line):
    """Run a program of docs/examples/."""
    name, *arguments = shlex.split(line)
    with mock.patch.object(sys, "argv", [name, *arguments]):
        runpy.run_path(str(ROOT / "docs" / "examples" / name), run_name="__main__")


def assert_fails(line, cause, capsys):
    with pytest.raises(SystemExit, match="1"):
        run(line)
    assert cause in capsys.readouterr().err


def assert_refused(line, cause, capsys):
    assert_fails(line, cause, capsys)
    assert not Path(line.split()[2]).exists()


def tensors_in(folder):
    return {x: y for path in Path(folder).glob("*.safetensors") for x, y in load_file(path).items()}


def config_in(folder):
    return json.loads(Path(folder, "config.json").read_text())


def change_config(folder, **changes):
    Path(folder, "config.json").write_text(json.dumps(config_in(folder) | changes))


def assert_same_tensors(found, wanted):
    assert found.keys() == wanted.keys()
    for name, x in wanted.items():
        assert found[name].dtype == x.dtype and torch.equal(found[name], x), name
