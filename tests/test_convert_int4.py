"""docs/examples/convert_int4.py, judged by each format's own packer and by loading the result."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path

import pytest

from benchmarks.packers import load_file as load_module

from .quantized_models import IN_BLOCKS, quantize
from .tiny_models import (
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
    save_model("compressed-tensors", tensors, {"quantization_config": config})
    return weights


def settings_in(folder):
    return config_in(folder)["quantization_config"]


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

    assert settings_in("gptq") == {
        **{"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": least_zero is None},
        **{"desc_act": False, "lm_head": False, "modules_in_block_to_quantize": [["up"]]},
        "checkpoint_format": "gptq_v2" if least_zero == 0 else "gptq",
    }
    skipped = transformers.AwqConfig.from_dict(settings_in("awq")).modules_to_not_convert
    assert skipped == [
        "embed_out",
        "layers.0.gate",
        "layers.1.gate",
        "lm_head",
        "output_projection",
        "proj_out",
    ]

    for source, target in permutations(FORMATS, 2):
        Path(source, "quantize_config.json").touch()
        run(f"convert_int4.py {source} {source}-{target} --to {target}")
        assert_same_tensors(tensors_in(f"{source}-{target}"), tensors_in(target))
        assert not Path(f"{source}-{target}", "quantize_config.json").exists()
    settings = settings_in("awq-compressed-tensors")["config_groups"]["group_0"]["weights"]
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
    settings = settings_in("gptq") | config
    save_model("changed", tensors_in("gptq") | changed, {"quantization_config": settings})
    assert_refused("convert_int4.py changed out --to awq", cause, capsys)


@pytest.fixture(scope="module")
def assert_loads_rightly():
    """Compare a result with `rounded`. The loaders patch torch, so they have their own process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def compare(folder):
            if settings_in(folder)["quant_method"] != FORMATS[0] and not find_spec("gptqmodel"):
                pytest.skip("needs the loaders of AWQ and GPTQ: make loaders")
            paths = " ".join(map(os.path.abspath, ("rounded", folder)))
            process.submit(run, f"compare_models.py {paths}").result()

        yield compare


WITH_PROJECTIONS, WITH_HEAD = rf"{IN_BLOCKS}|.*project_(in|out)", rf"{IN_BLOCKS}|lm_head"
EXPERT = "is a quantized expert"
# A model_type, the layers that are quantized, whether symmetrically, and each format's refusal.
MODELS = {
    "llama": ("llama", IN_BLOCKS, True, {}),
    "asymmetric": ("qwen2", IN_BLOCKS, False, {}),
    "tied": ("gemma2", IN_BLOCKS, False, {}),
    "only attention": ("mistral", r".*self_attn\.\w+_proj", True, {}),
    "qwen2.5-vl": ("qwen2_5_vl", IN_BLOCKS, False, {}),
    "llava": ("llava", IN_BLOCKS, True, {}),
    "whisper": ("whisper", IN_BLOCKS, True, {"gptq": "whisper has an encoder"}),
    "opt": ("opt", IN_BLOCKS, True, {}),
    "project_in": ("opt", WITH_PROJECTIONS, True, {"gptq": "lies outside the blocks"}),
    "head": ("llama", WITH_HEAD, True, dict.fromkeys(["awq", "gptq"], "lm_head is")),
    "one block": ("llama", r".*\.1\..*", True, {"gptq": "is quantized in only some blocks"}),
    "embed_out": ("gpt_neox", IN_BLOCKS, True, {"awq": "gpt_neox needs act.scales"}),
    "starcoder2": ("starcoder2", IN_BLOCKS, False, {"awq": "starcoder2 needs act.scales"}),
    "mixtral": ("mixtral", IN_BLOCKS, True, dict.fromkeys(["awq", "gptq"], EXPERT)),
    "asymmetric experts": ("qwen3_moe", IN_BLOCKS, False, dict.fromkeys(FORMATS, EXPERT)),
}


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("case", MODELS)
def test_a_result_loads_rightly_or_is_refused(assert_loads_rightly, capsys, case, target):
    model_type, chosen, is_symmetric, refusals = MODELS[case]
    save_tiny(model_type)
    quantize(chosen, is_symmetric)
    if target in refusals:
        assert_refused(f"convert_int4.py packed out --to {target}", refusals[target], capsys)
        return
    run(f"convert_int4.py packed out --to {target}")
    is_warned = "vLLM will refuse it; for vLLM, pass --to compressed" in capsys.readouterr().err
    assert is_warned == (target == "gptq" and not is_symmetric)
    assert_loads_rightly("out")


def test_experts_can_be_written_for_another_loader():
    save_tiny("qwen3_moe")
    quantize(is_symmetric=False)
    run("convert_int4.py packed awq --to awq --any-experts")
    run("convert_int4.py awq back --to compressed-tensors --any-experts")
    assert_same_tensors(tensors_in("back"), tensors_in("packed"))


@pytest.mark.parametrize("target", ["compressed-tensors", "gptq"])
def test_awqs_scales_of_an_activation_are_not_dropped(capsys, target):
    save_tiny("llama")
    quantize()
    run("convert_int4.py packed awq --to awq")
    scales = {"model.layers.0.mlp.act.scales": torch.rand(96)}
    save_model("awq", tensors_in("awq") | scales, config_in("awq"))
    assert_refused(f"convert_int4.py awq out --to {target}", "mlp.act.scales scales an", capsys)


def test_gptq_settings_in_a_file_of_their_own(assert_loads_rightly, capsys):
    save_tiny("llama")
    quantize()
    run("convert_int4.py packed gptq --to gptq")
    change_config("gptq", quantization_config=None)
    assert_refused("convert_int4.py gptq out --to awq", "no quantization_config", capsys)
    settings = {"bits": 4, "group_size": 32, "damp_percent": 0.01, "desc_act": False, "sym": True}
    Path("gptq/quantize_config.json").write_text(json.dumps(settings))
    run("convert_int4.py gptq out --to compressed-tensors")
    assert_loads_rightly("out")
