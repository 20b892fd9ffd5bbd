"""Convert a 4-bit model between AWQ, GPTQ and compressed-tensors, exactly or not at all.

    python convert_int4.py IN OUT --to awq|gptq|compressed-tensors

In all three, a weight is (code - zero) * scale, with codes and zeros from 0 to 15. A layer has K
inputs in G groups, and N outputs. Each int32 holds eight nibbles:

                          codes                       zeros                         scales
    GPTQ                  [K/8, N]                    [G, N/8], less 1 unless v2    [G, N]
    AWQ                   [K, N/8], as 0 2 4 6 1 ...  [G, N/8], in that order       [G, N]
    compressed-tensors    [N, K/8]                    [N/8, G]; none if all are 8   [N, G]
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gpu_interleave as gi
from gpu_interleave import checkpoints

Model, Config = checkpoints.EditedModel, dict[str, Any]
AWQ, GPTQ, COMPRESSED = "awq", "gptq", "compressed-tensors"
AWQ_WORD = {"a": 2, "b": 4}
SYMMETRIC_ZERO = 8
# What a quantized layer may have, beside its zeros.
KNOWN = "bias", "qweight", "scales", "g_idx"
KNOWN += "weight_packed", "weight_scale", "weight_shape", "weight_g_idx"
# Output layers. One that is tied to the embedding is in no file, but loaders must still skip it.
HEADS = "lm_head", "embed_out", "output_projection", "proj_out"
# In these architectures, AWQ's loaders divide each block's activation by a tensor of scales.
SCALING_ACTIVATIONS = "bloom", "falcon", "gpt_bigcode", "gpt_neox", "gptj", "mpt", "starcoder2"
SCALING_ACTIVATIONS += ("RefinedWebModel",)


class Format(NamedTuple):
    method: str
    group_size: int  # -1 is all of K
    zero_offset: int = 0  # what a stored zero lacks
    is_symmetric: bool = False


def require(is_met: object, name: str, problem: str) -> None:
    if not is_met:
        raise ValueError(f"{name} {problem}, which cannot be carried over exactly")


def read_format(config: Config) -> Format:
    """Read a `quantization_config`."""
    method = config.get("quant_method")
    require(method in (AWQ, GPTQ, COMPRESSED), "quant_method", f"is {method!r}")
    if method == COMPRESSED:
        groups = [*config["config_groups"].values()]
        weights = groups[0]["weights"]
        require(config["format"] == "pack-quantized", "format", f"is {config['format']!r}")
        require(all(x["weights"] == weights for x in groups), "config_groups", "differ")
        require(
            (weights["num_bits"], weights.get("type", "int")) == (4, "int"),
            "num_bits",
            "is no int4",
        )
        require(
            weights["strategy"] in ("group", "channel"), "strategy", "is not by group or channel"
        )
        for key in (
            "input_activations",
            "output_activations",
            "kv_cache_scheme",
            "transform_config",
        ):
            require(not any(x.get(key) for x in (config, *groups)), key, "is set")
        require(
            (config.get("sparsity_config") or {}).get("format", "dense") == "dense",
            "sparsity_config",
            "is set",
        )
        size = weights["group_size"] if weights["strategy"] == "group" else -1
        return Format(method, size, is_symmetric=weights.get("symmetric", True))
    require(config["bits"] == 4, "bits", f"is {config['bits']}")
    require(not config.get("dynamic"), "dynamic", "gives layers settings of their own")
    if method == AWQ:
        version = str(config.get("version") or config.get("format") or "gemm").lower()
        require(version == "gemm", "version", f"is {version!r}")
        return Format(method, config["group_size"])
    kind = config.get("checkpoint_format") or config.get("format") or "gptq"
    require(kind in ("gptq", "gptq_v2"), "checkpoint_format", f"is {kind!r}")
    require(not config.get("is_marlin_format"), "is_marlin_format", "is set")
    return Format(method, config["group_size"], zero_offset=1 if kind == "gptq" else 0)


def take_zeros(model: Model, layer: str, source: Format) -> np.ndarray:
    """Remove a layer's zeros from the model, and return them as uint8 [G, N]."""
    if source.method == AWQ:
        stored = model.pop(f"{layer}.qzeros")
        return gi.repack(stored, "g (n a b) -> g (n b a)", bits=(4, 8), **AWQ_WORD)
    if source.method == GPTQ:
        zeros = gi.repack(model.pop(f"{layer}.qzeros"), bits=(4, 8)) + source.zero_offset
        require(zeros.max() <= 15, f"{layer}.qzeros", "has a zero of 16, or of 0 that wrapped")
        return zeros
    name, shape = f"{layer}.weight_zero_point", model[f"{layer}.weight_scale"].T.shape
    if source.is_symmetric and name not in model:
        return np.full(shape, SYMMETRIC_ZERO, np.uint8)
    if (stored := model.pop(name)).dtype == np.int8:  # older versions store them signed, unpacked
        return (stored.T + SYMMETRIC_ZERO).astype(np.uint8)
    return gi.repack(stored, "n (g i) -> g (n i)", bits=(4, 8), i=8)


def take_layer(model: Model, layer: str, source: Format) -> tuple[np.ndarray, np.ndarray]:
    """Remove a layer's codes and scales from the model, and return them as GPTQ has them."""
    if source.method == COMPRESSED:
        codes, scales = model.pop(f"{layer}.weight_packed").T, model.pop(f"{layer}.weight_scale").T
        shape = model.pop(f"{layer}.weight_shape").tolist()
        require(shape == [codes.shape[1], 8 * len(codes)], f"{layer}.weight_shape", "is padded")
    else:
        codes, scales = model.pop(f"{layer}.qweight"), model.pop(f"{layer}.scales")
    require(codes.dtype == np.int32, layer, f"has codes of {codes.dtype}")
    if source.method == AWQ:
        require(len(codes) % 8 == 0, layer, f"has {len(codes)} inputs")
        codes = gi.repack(codes, "(k i) (n a b) -> k (n b a i)", bits=4, i=8, **AWQ_WORD)
    inputs, outputs = 8 * len(codes), codes.shape[1]
    size = inputs if source.group_size == -1 else source.group_size
    require(outputs % 8 == 0, layer, f"has {outputs} outputs")
    require(scales.shape == (inputs / size, outputs), layer, f"has scales of shape {scales.shape}")
    for name in (f"{layer}.g_idx", f"{layer}.weight_g_idx"):
        if name in model:
            require(
                np.array_equal(model.pop(name), np.arange(inputs) // size), name, "is out of order"
            )
    return codes, scales


def put_layer(
    model: Model,
    layer: str,
    codes: np.ndarray,
    scales: np.ndarray,
    zeros: np.ndarray,
    target: Format,
) -> None:
    inputs, outputs = 8 * len(codes), codes.shape[1]
    require(zeros.shape == scales.shape, layer, f"has zeros of shape {zeros.shape}")
    if target.method == COMPRESSED:
        new = {"weight_packed": codes.T, "weight_scale": scales.T}
        new["weight_shape"] = np.array([outputs, inputs], np.int64)
        if not target.is_symmetric:
            packed = gi.repack(zeros, "g (n i) -> n (g i)", bits=(8, 4), i=8)
            new["weight_zero_point"] = packed.view(np.int32)
    elif target.method == AWQ:
        new = {"qweight": gi.repack(codes, "k (n b a i) -> (k i) (n a b)", bits=4, i=8, **AWQ_WORD)}
        packed = gi.repack(zeros, "g (n b a) -> g (n a b)", bits=(8, 4), **AWQ_WORD)
        new |= {"qzeros": packed.view(np.int32), "scales": scales}
    else:
        packed = gi.repack(zeros - target.zero_offset, bits=(8, 4))
        new = {"qweight": codes, "qzeros": packed.view(np.int32), "scales": scales}
        new["g_idx"] = np.arange(inputs, dtype=np.int32) // (inputs // len(scales))
    for suffix, x in new.items():
        model[f"{layer}.{suffix}"] = x


def short_name(name: str) -> str:
    """A layer's name without the wrappers, such as `model.`, that loaders add and remove."""
    return re.sub(r"^(.*\.)?\w*model\.", "", name)


def names_to_skip(layers: list[str], plain: list[str]) -> list[str]:
    """The names by which a loader knows the layers that are not quantized, tied heads included."""
    quantized = "\n".join(layers)
    heads = [name for name in HEADS if name not in quantized]
    for name in plain:  # some loaders skip every layer whose name contains one of these
        require(short_name(name) not in quantized, name, "is plain, but part of a quantized name")
    return sorted({*map(short_name, plain), *heads})


def compressed_settings(target: Format, layers: list[str], plain: list[str]) -> Config:
    size = target.group_size
    weights = {"num_bits": 4, "type": "int", "symmetric": target.is_symmetric, "dynamic": False}
    weights |= {"strategy": "group", "group_size": size} if size > 0 else {"strategy": "channel"}
    return {
        "quant_method": COMPRESSED,
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": [rf"re:(.*\.)?{re.escape(name)}$" for name in names_to_skip(layers, plain)],
    }


def awq_settings(target: Format, layers: list[str], plain: list[str]) -> Config:
    for layer in layers:  # its loaders never quantize a head
        require(layer.rpartition(".")[2] not in HEADS, layer, "is a quantized head")
    return {
        **{"quant_method": AWQ, "bits": 4, "group_size": target.group_size},
        **{"zero_point": True, "version": "gemm"},
        "modules_to_not_convert": names_to_skip(layers, plain),
    }


def gptq_settings(target: Format, layers: list[str], plain: list[str]) -> Config:
    """Its loaders quantize only the blocks of one list, and treat all of those alike."""
    in_block = re.compile(r"(.*?\.)\d+\.(.+)")
    for layer in layers:
        require(in_block.match(layer), layer, "is quantized, but lies outside the blocks")
    blocks = {in_block.sub(r"\1", layer) for layer in layers}
    require(len(blocks) == 1, " and ".join(sorted(blocks)), "are separate lists of blocks")
    quantized, skipped = (
        {in_block.sub(r"\2", name) for name in names if name.startswith(tuple(blocks))}
        for names in (layers, plain)
    )
    for name in sorted(skipped):
        require(not name.endswith(tuple(quantized)), name, "is quantized in only some blocks")
    return {
        **{"quant_method": GPTQ, "bits": 4, "group_size": target.group_size},
        **{"sym": target.is_symmetric, "desc_act": False, "lm_head": False},
        "checkpoint_format": "gptq" if target.zero_offset else "gptq_v2",
        **({"modules_in_block_to_quantize": [sorted(quantized)]} if skipped else {}),
    }


SETTINGS = {COMPRESSED: compressed_settings, AWQ: awq_settings, GPTQ: gptq_settings}


def read_settings(model: Model, source: Path) -> Config:
    """The model's `quantization_config`. Older GPTQ models have it in a file of its own."""
    if settings := model.config.get("quantization_config"):
        return settings
    file = (source if source.is_dir() else source.parent) / "quantize_config.json"
    if not file.exists():
        raise ValueError("there is no quantization_config in config.json, nor a file that holds it")
    return {"quant_method": GPTQ} | json.loads(file.read_bytes())


def check_tensors(model: Model, layers: set[str], source: Format, method: str) -> None:
    """Refuse tensors that would be lost, and an architecture that needs some that we lack."""
    for name in model:
        layer, _, last = name.rpartition(".")
        require(layer not in layers or last in KNOWN, name, "is unknown")
        if last == "scales" and layer not in layers:  # only AWQ's loaders divide by these
            require(method == AWQ, name, "scales an activation")
    model_type = model.config.get("model_type")
    if method == AWQ and source.method != AWQ:
        require(model_type not in SCALING_ACTIVATIONS, f"as AWQ, {model_type}", "needs act.scales")
    if method == GPTQ:  # whose loader takes only models that read text
        require(not model.config.get("is_encoder_decoder"), model_type, "has an encoder")


def check_experts(layers: list[str], target: Format) -> None:
    experts = [layer for layer in layers if ".experts." in layer]
    if experts and not (target.method == COMPRESSED and target.is_symmetric):
        raise ValueError(
            f"{experts[0]} is a quantized expert, which transformers loads only as symmetric "
            f"{COMPRESSED}; if your loader takes it in this format, pass --any-experts"
        )


def convert(model: Model, source: Format, method: str, any_experts: bool) -> Format:
    suffix = ".weight_packed" if source.method == COMPRESSED else ".qweight"
    layers = [name.removesuffix(suffix) for name in model if name.endswith(suffix)]
    require(layers, "the model", f"has no {suffix}")
    plain = [name.removesuffix(".weight") for name in model if name.endswith(".weight")]
    plain = [name for name in plain if model[f"{name}.weight"].ndim == 2]

    # The config has one answer for all layers, so all zeros are read first.
    zeros = {layer: take_zeros(model, layer, source) for layer in layers}
    check_tensors(model, {*layers}, source, method)
    offset = 1 if method == GPTQ and all(x.min() > 0 for x in zeros.values()) else 0
    is_symmetric = all((x == SYMMETRIC_ZERO).all() for x in zeros.values())
    target = Format(method, source.group_size, offset, is_symmetric)
    if not any_experts:
        check_experts(layers, target)
    model.config["quantization_config"] = SETTINGS[method](target, layers, plain)
    for layer in layers:
        put_layer(model, layer, *take_layer(model, layer, source), zeros[layer], target)
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", metavar="IN")
    parser.add_argument("target", metavar="OUT")
    parser.add_argument("--to", required=True, choices=(AWQ, GPTQ, COMPRESSED))
    parser.add_argument(
        "--any-experts", action="store_true", help="write experts that transformers cannot load"
    )
    args = parser.parse_args()
    try:
        with checkpoints.edit(args.source, args.target) as model:
            source = read_format(read_settings(model, Path(args.source)))
            target = convert(model, source, args.to, args.any_experts)
    except (KeyError, OSError, ValueError) as error:
        parser.exit(1, re.sub(r"[\0-\x1f\x7f-\x9f]", "?", f"error: {error}") + "\n")
    # Copies of the old format's settings, which some loaders prefer to config.json.
    for name in ("quantize_config.json", "quant_config.json"):
        Path(args.target, name).unlink(missing_ok=True)
    if target.method == GPTQ and not target.is_symmetric:
        print(
            "warning: this GPTQ model is asymmetric, so vLLM will refuse it; "
            "for vLLM, pass --to compressed-tensors",
            file=sys.stderr,
        )
