"""Reorder q and k for an engine that rotates neighbouring pairs, rather than each head's halves.

    python rotary_pairs.py halves/ pairs/
    python rotary_pairs.py pairs/ halves/ --back

Everything that has an entry for each row of q or k moves with those rows: biases, norms and scales.
The result is for such an engine alone. transformers would give wrong answers with it, so it gets a
`model_type` of its own, such as `llama_rotary_pairs`, which transformers refuses to load.
"""

import argparse
import re
from typing import Any

import gpu_interleave as gi
from gpu_interleave import checkpoints

BY_ROW = "weight", "bias", "weight_scale", "SCB"
# The architectures that are tested. Others may rotate pairs already, or only part of a head.
MODEL_TYPES = "gemma2", "llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"
OWN_HEAD_SIZE = "gemma2", "qwen3"
TYPE_SUFFIX, CLASS_SUFFIX = "_rotary_pairs", "RotaryPairs"


def check_architecture(config: dict[str, Any]) -> None:
    if config.get("model_type") not in MODEL_TYPES:
        raise ValueError(
            f"model_type {config.get('model_type')!r} is not one of {', '.join(MODEL_TYPES)}. "
            "Before you add it to MODEL_TYPES, check that it rotates the two halves of whole "
            "heads, that all layers have one head size, and that each tensor with an entry for "
            "the rows of q or k has a name that this program knows"
        )
    if "auto_map" in config:
        raise ValueError("the config has an auto_map, so the model runs code of its own")


def rename_architecture(config: dict[str, Any], to_pairs: bool) -> None:
    """Loaders choose their code by `model_type` or by `architectures`, so both are marked."""

    def renamed(name: str, suffix: str) -> str:
        return name + suffix if to_pairs else name.removesuffix(suffix)

    if "model_type" in config:
        config["model_type"] = renamed(config["model_type"], TYPE_SUFFIX)
    if config.get("architectures"):
        config["architectures"] = [renamed(x, CLASS_SUFFIX) for x in config["architectures"]]


def reorder(model: checkpoints.EditedModel, to_pairs: bool) -> None:
    config = model.config
    if config.get("rope_interleaved", False) == to_pairs:
        raise ValueError(f"the config has rope_interleaved={to_pairs}, so there is nothing to do")
    if to_pairs:
        check_architecture(config)
    if (config | (config.get("rope_parameters") or {})).get("partial_rotary_factor", 1) != 1:
        raise ValueError("only part of each head is rotary")
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if to_pairs and "head_dim" not in config and config["model_type"] in OWN_HEAD_SIZE:
        raise ValueError("the config has no head_dim, and this model_type has a default of its own")

    moving = []
    for name in model:
        if re.search(r"qkv|query_key_value|c_attn|kv_b_proj|vision|visual", name):
            raise ValueError(f"{name} is fused, or has heads of its own kind")
        found = re.fullmatch(r"(.*\b[qk]_(?:proj|norm|layernorm))\.(.+)", name)
        if found and model[name].size > 1:
            weight = model.get(f"{found[1]}.weight", ())
            is_by_row = found[2] in BY_ROW and len(model[name]) == len(weight)
            if not is_by_row or ("norm" in found[1] and model[name].ndim > 1):
                raise ValueError(f"{name} has no entry for each row; see how it has to move")
            moving.append(name)
    if not moving:
        raise ValueError(f"no name is that of q or k; they are like {list(model)[:5]}")

    move = gi.to_interleaved if to_pairs else gi.to_planar
    for name in moving:
        model[name] = move(model[name], axis=0, span=head_dim)
    config["rope_interleaved"] = to_pairs
    rename_architecture(config, to_pairs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--back", action="store_true", help="go from pairs to halves")
    args = parser.parse_args()
    try:
        with checkpoints.edit(args.source, args.target) as model:
            reorder(model, to_pairs=not args.back)
    except (KeyError, OSError, ValueError) as error:
        parser.exit(1, re.sub(r"[\0-\x1f\x7f-\x9f]", "?", f"error: {error}") + "\n")
