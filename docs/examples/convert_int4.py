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
import re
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


def write_format(target: Format, layers: list[str], plain: list[str]) -> Config:
    """Make a `quantization_config`. `plain` names the linear layers that are not quantized."""
    size, has_head = target.group_size, "lm_head" in layers
    if target.method == COMPRESSED:
        weights = {"num_bits": 4, "type": "int", "symmetric": target.is_symmetric, "dynamic": False}
        weights |= (
            {"strategy": "group", "group_size": size} if size > 0 else {"strategy": "channel"}
        )
        return {
            "quant_method": COMPRESSED,
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": sorted({*plain, "lm_head"} - {*layers}),
        }
    config = {"quant_method": target.method, "bits": 4, "group_size": size}
    if target.method == AWQ:
        require(not has_head, "lm_head", "is quantized")
        # Its loaders skip every layer whose name contains one of these.
        for name in plain:
            require(
                not any(name in layer for layer in layers),
                name,
                "is plain, but part of a quantized name",
            )
        skipped = sorted({*plain, "lm_head"})
        return config | {"zero_point": True, "version": "gemm", "modules_to_not_convert": skipped}
    config |= {"sym": target.is_symmetric, "desc_act": False, "lm_head": has_head}
    config["checkpoint_format"] = "gptq" if target.zero_offset else "gptq_v2"
    # Its loaders treat all blocks alike.
    quantized, skipped = (
        {y[1] for x in names if (y := re.search(r"\.\d+\.(.+)", x))} for names in (layers, plain)
    )
    mixed = ", ".join(sorted(quantized & skipped))
    require(not mixed, mixed, "is quantized in only some blocks")
    return config | ({"modules_in_block_to_quantize": [sorted(quantized)]} if skipped else {})


def convert(model: Model, method: str) -> None:
    source = read_format(model.config.get("quantization_config") or {})
    suffix = ".weight_packed" if source.method == COMPRESSED else ".qweight"
    layers = [name.removesuffix(suffix) for name in model if name.endswith(suffix)]
    require(layers, "the model", f"has no {suffix}")
    plain = [name.removesuffix(".weight") for name in model if name.endswith(".weight")]
    plain = [x for x in plain if model[f"{x}.weight"].ndim == 2 and "embed" not in x]

    # The config has one answer for all layers, so all zeros are read first.
    zeros = {layer: take_zeros(model, layer, source) for layer in layers}
    offset = 1 if method == GPTQ and all(x.min() > 0 for x in zeros.values()) else 0
    is_symmetric = all((x == SYMMETRIC_ZERO).all() for x in zeros.values())
    target = Format(method, source.group_size, offset, is_symmetric)
    model.config["quantization_config"] = write_format(target, layers, plain)

    for name in model:
        layer, _, last = name.rpartition(".")
        require(layer not in zeros or last in KNOWN, name, "is unknown")
    for layer in layers:
        put_layer(model, layer, *take_layer(model, layer, source), zeros[layer], target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source", metavar="IN")
    parser.add_argument("target", metavar="OUT")
    parser.add_argument("--to", required=True, choices=(AWQ, GPTQ, COMPRESSED))
    args = parser.parse_args()
    try:
        with checkpoints.edit(args.source, args.target) as model:
            convert(model, args.to)
    except (KeyError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    # Copies of the old format's settings, which some loaders prefer to config.json.
    for name in ("quantize_config.json", "quant_config.json"):
        Path(args.target, name).unlink(missing_ok=True)
