"""Stack the experts of each layer of a mixture, with the rows of gate and up interleaved.

    python stack_experts.py mixture/ stacked/

A layer's `experts.N.*` become `experts.gate_up_interleaved`, of shape [experts, 2 * width, hidden]
with gate in the even rows, and `experts.down_proj`. transformers reads a tensor named
`gate_up_proj` as all of gate and then all of up, which is why this one has another name.
"""

import argparse
import re
from collections import defaultdict

import gpu_interleave as gi
from gpu_interleave import checkpoints

# The names of gate, up and down: in Qwen, DeepSeek and OLMoE, and in Mixtral.
NAMINGS = ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2")


def stack_experts(model: checkpoints.EditedModel) -> None:
    layers = defaultdict(set)
    for name in model:
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.\w+\.(.+)", name):
            if found[3] != "weight":
                raise ValueError(f"{name} would be left behind; only plain weights are stacked")
            layers[found[1]].add(int(found[2]))
    if not layers:
        raise ValueError(f"no name is that of an expert; they are like {list(model)[:5]}")

    for layer, numbers in layers.items():
        gate, up, down = NAMINGS[0] if f"{layer}.0.gate_proj.weight" in model else NAMINGS[1]
        experts = [f"{layer}.{number}" for number in range(max(numbers) + 1)]
        pairs = ([model.pop(f"{x}.{part}.weight") for part in (gate, up)] for x in experts)
        model.stack(f"{layer}.gate_up_interleaved", (gi.weave(pair, axis=0) for pair in pairs))
        model.stack(f"{layer}.down_proj", (model.pop(f"{x}.{down}.weight") for x in experts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    args = parser.parse_args()
    try:
        with checkpoints.edit(args.source, args.target) as model:
            stack_experts(model)
    except (KeyError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
