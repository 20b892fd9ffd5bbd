"""Stack the experts of each layer of a mixture, with the rows of gate and up interleaved.

    python stack_experts.py mixture/ stacked/
    python stack_experts.py stacked/ mixture/ --back

A layer's `experts.N.*` become `experts.gate_up_interleaved`, of shape [experts, 2 * width, hidden]
with gate in the even rows, and `experts.down_proj`. transformers would fill the experts that it
misses with random values. So the result gets a `model_type` of its own, such as
`mixtral_stacked_experts`, which transformers refuses to load.
"""

import argparse
import re
from collections import defaultdict

import gpu_interleave as gi
from gpu_interleave import checkpoints

# The architectures that are tested.
MODEL_TYPES = "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"
TYPE_SUFFIX, CLASS_SUFFIX = "_stacked_experts", "StackedExperts"
# The names of gate, up and down, by the module that holds the experts.
NAMINGS = {"mlp": ("gate_proj", "up_proj", "down_proj"), "block_sparse_moe": ("w1", "w3", "w2")}


def naming(layer: str) -> tuple[str, str, str]:
    module = layer.removesuffix(".experts").rpartition(".")[2]
    if module not in NAMINGS:
        raise ValueError(f"{layer} has experts of an unknown kind; add their names to NAMINGS")
    return NAMINGS[module]


def stack_experts(model: checkpoints.EditedModel) -> None:
    config = model.config
    if config.get("model_type") not in MODEL_TYPES:
        raise ValueError(
            f"model_type {config.get('model_type')!r} is not one of {', '.join(MODEL_TYPES)}. "
            "Before you add it to MODEL_TYPES, check that each expert is just a gate, an up and a "
            "down weight, and that NAMINGS has the right name for each"
        )
    if "auto_map" in config:
        raise ValueError("the config has an auto_map, so the model runs code of its own")
    layers = defaultdict(set)
    for name in model:
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)\.(.+)", name):
            if found[3] not in naming(found[1]) or found[4] != "weight":
                raise ValueError(f"{name} would be left behind; only plain weights are stacked")
            layers[found[1]].add(int(found[2]))
    if not layers:
        raise ValueError(f"no name is that of an expert; they are like {list(model)[:5]}")

    for layer, numbers in layers.items():
        gate, up, down = naming(layer)
        experts = [f"{layer}.{number}" for number in range(max(numbers) + 1)]
        pairs = ([model.pop(f"{x}.{part}.weight") for part in (gate, up)] for x in experts)
        model.stack(f"{layer}.gate_up_interleaved", (gi.weave(pair, axis=0) for pair in pairs))
        model.stack(f"{layer}.down_proj", (model.pop(f"{x}.{down}.weight") for x in experts))
    config["model_type"] += TYPE_SUFFIX
    if config.get("architectures"):
        config["architectures"] = [name + CLASS_SUFFIX for name in config["architectures"]]


def unstack_experts(model: checkpoints.EditedModel) -> None:
    suffix = ".gate_up_interleaved"
    layers = [name.removesuffix(suffix) for name in model if name.endswith(".experts" + suffix)]
    if not layers:
        raise ValueError(f"no name ends in {suffix}, so there is nothing to do")
    for layer in layers:
        stacks = model.pop(layer + suffix), model.pop(f"{layer}.down_proj")
        for number, (gate_up, down) in enumerate(zip(*stacks, strict=True)):
            for part, x in zip(naming(layer), (*gi.unweave(gate_up, axis=0), down)):
                model[f"{layer}.{number}.{part}.weight"] = x
    config = model.config
    if "model_type" in config:
        config["model_type"] = config["model_type"].removesuffix(TYPE_SUFFIX)
    if config.get("architectures"):
        config["architectures"] = [x.removesuffix(CLASS_SUFFIX) for x in config["architectures"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--back", action="store_true", help="give each expert its own tensors")
    args = parser.parse_args()
    try:
        with checkpoints.edit(args.source, args.target) as model:
            (unstack_experts if args.back else stack_experts)(model)
    except (KeyError, OSError, ValueError) as error:
        parser.exit(1, re.sub(r"[\0-\x1f\x7f-\x9f]", "?", f"error: {error}") + "\n")
