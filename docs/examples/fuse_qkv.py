"""Turn a Llama into a Phi-3, which has q, k and v in one weight, and gate and up in another.

python fuse_qkv.py llama/ phi3/
python fuse_qkv.py phi3/ llama/ --split

transformers reads the same tokenizer files differently for the two architectures. So the tokenizer
is saved again as the source has it, for which this program needs transformers.
"""

import argparse
import fnmatch
import re
from pathlib import Path
from typing import Any

import gpu_interleave as gi
from gpu_interleave import checkpoints

FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def fuse(model: checkpoints.EditedModel) -> None:
    check(model, "llama")
    for fused, parts in FUSED.items():
        for name in fnmatch.filter(model, f"*.{parts[0]}.weight"):
            weights = [model.pop(name.replace(parts[0], part)) for part in parts]
            rows = [len(weight) for weight in weights]  # as blocks, they lay the weights end to end
            model[name.replace(parts[0], fused)] = gi.weave(weights, axis=0, block=rows)
    config = model.config
    config.update(model_type="phi3", architectures=["Phi3ForCausalLM"], sliding_window=None)
    config.setdefault("pad_token_id", None)  # whose default lies past a small vocabulary
    config.setdefault("rms_norm_eps", 1e-6)  # Llama's default, which is not Phi-3's
    length = config.setdefault("max_position_embeddings", 2048)  # likewise
    config.setdefault("original_max_position_embeddings", length)  # which llama.cpp needs


def split(model: checkpoints.EditedModel) -> None:
    check(model, "phi3")
    config = model.config
    heads, width = config["num_attention_heads"], config["intermediate_size"]
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    kv_rows = (config.get("num_key_value_heads") or heads) * head_dim
    rows = {"qkv_proj": (heads * head_dim, kv_rows, kv_rows), "gate_up_proj": (width, width)}
    for fused, parts in FUSED.items():
        for name in fnmatch.filter(model, f"*.{fused}.weight"):
            if len(weight := model.pop(name)) != sum(rows[fused]):
                raise ValueError(
                    f"{name} has {len(weight)} rows, but the config says {rows[fused]}"
                )
            for part, x in zip(parts, gi.unweave(weight, axis=0, block=rows[fused])):
                model[name.replace(fused, part)] = x
    config.update(model_type="llama", architectures=["LlamaForCausalLM"])
    config.setdefault("rms_norm_eps", 1e-5)  # Phi-3's default, which is not Llama's
    config.setdefault("max_position_embeddings", 4096)  # likewise
    config.pop("auto_map", None)


def load_tokenizer(source: Path) -> Any:
    """The source's tokenizer, as transformers builds it; or None, if it has none."""
    folder = source if source.is_dir() else source.parent
    if not any((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")):
        return None
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def check(model: checkpoints.EditedModel, model_type: str) -> None:
    """Refuse what one of the two architectures has and the other lacks."""
    config = model.config
    if config.get("model_type") != model_type:
        raise ValueError(f"model_type is {config.get('model_type')!r}, not {model_type!r}")
    if model_type == "llama" and "auto_map" in config:
        raise ValueError("the config has an auto_map, so the model runs code of its own")
    rope: dict[str, Any] = config.get("rope_parameters") or config.get("rope_scaling") or {}
    unusual = {
        "rope scaling": rope.get("rope_type", rope.get("type", "default")) != "default",
        "partial_rotary_factor": (config | rope).get("partial_rotary_factor", 1) != 1,
        "sliding_window": 0
        < (config.get("sliding_window") or 0)
        < config["max_position_embeddings"],
    }
    unusual |= {name: not name.endswith(".weight") for name in fnmatch.filter(model, "*_proj.*")}
    if found := [name for name in unusual if unusual[name]]:
        raise ValueError(f"{found[0]} would not carry over")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--split", action="store_true", help="go from Phi-3 to Llama")
    args = parser.parse_args()
    try:
        with checkpoints.edit(args.source, args.target) as model:
            tokenizer = load_tokenizer(Path(args.source))
            (split if args.split else fuse)(model)
        if tokenizer is not None:
            tokenizer.save_pretrained(args.target)
    except (ImportError, KeyError, OSError, ValueError) as error:
        parser.exit(1, re.sub(r"[\0-\x1f\x7f-\x9f]", "?", f"error: {error}") + "\n")
