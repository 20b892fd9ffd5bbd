"""Quantizing a saved model to 4 bits, plainly, as a source for `convert_int4.py`."""

import re

from benchmarks.packers import load_file as load_module

from .tiny_models import config_in, save_model, tensors_in, torch

GROUP = 32
# The usual choice: the linear layers of the text model's blocks, but not a mixture's routers.
IN_BLOCKS = r"(?!.*(vis|embed|[._]gate$)).*\.\d+\..*"


def quantize(chosen=IN_BLOCKS, is_symmetric=True):
    """Save `model` as `packed`, by compressed-tensors' packer, and as `rounded`, in floats.

    `chosen` is a regular expression for the layers. The two results hold the same values.
    """
    pack = load_module("compressed_tensors", "compressors/pack_quantized/helpers.py").pack_to_int32
    packed = {name: x.half() for name, x in tensors_in("model").items()}
    rounded, random = dict(packed), torch.manual_seed(0)
    for name, weight in rounded.items():
        layer = name.removesuffix(".weight")
        if weight.ndim != 2 or not re.fullmatch(chosen, layer):
            continue
        groups = weight.float().unflatten(1, (-1, GROUP))
        scales = (groups.abs().amax(2, keepdim=True) / 7).half()
        zeros = torch.randint(-2, 3, scales.shape, generator=random) * (not is_symmetric)
        codes = ((groups / scales).round() + zeros).clamp(-8, 7)
        rounded[name] = ((codes - zeros) * scales).flatten(1).half()
        del packed[name]
        packed[f"{name}_packed"] = pack(codes.flatten(1).to(torch.int8), 4)
        packed[f"{name}_scale"], packed[f"{name}_shape"] = (
            scales[..., 0],
            torch.tensor(weight.shape),
        )
        if not is_symmetric:
            packed[f"{name}_zero_point"] = pack(zeros[..., 0].to(torch.int8), 4, 0).contiguous()
    weights = {"num_bits": 4, "strategy": "group", "group_size": GROUP, "symmetric": is_symmetric}
    settings = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    settings["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": weights}}
    save_model("rounded", rounded, config_in("model"))
    config = config_in("model") | {"quantization_config": settings, "dtype": "float16"}
    save_model("packed", packed, config)
