"""The patterns in docs/formats.md, against each format's real packer, on a real weight."""

import copy

import numpy as np
import pytest

import gpu_interleave as gi
from benchmarks.packers import load_file

from .arrays import assert_same
from .process import ROOT, recipe

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.model,
    pytest.mark.backends("numpy", "compiled", "cuda_on_host", "gpu", "torch"),
    pytest.mark.filterwarnings("ignore"),
]
AWQ = {"bits": 4, "a": 2, "b": 4}


@pytest.fixture
def repack(backend):
    def run(x, pattern, in_place=None, **options):
        assert f'"{pattern}"' in (ROOT / "docs" / "formats.md").read_text()
        x = backend.put(np.array(x))
        if not in_place:
            return backend.get(gi.repack(x, pattern, **options))
        gi.repack(in_place(x), pattern, out=in_place(x), **options)
        return backend.get(x)

    return run


@pytest.fixture
def gate(weight):
    """[N, K] = [1536, 576]"""
    return torch.from_numpy(weight(0, "mlp.gate").astype("f4"))


@pytest.fixture
def codes(gate):
    """From 0 to 15, with a scale for each row."""
    found = (gate / gate.abs().amax(1, keepdim=True) * 7.5 + 7.5).round().to(torch.int8)
    assert len(found.unique()) == 16
    return found


def awq_packed(codes):
    """[K, N / 8], by AutoAWQ."""
    awq = load_file("awq", "utils/quant_utils.py")
    return awq.pack(awq.apply_order(codes.T.contiguous(), "column", awq.AWQ_PACK_ORDER), "column")


def test_autoawq(repack, codes):
    qweight, qzeros = awq_packed(codes), awq_packed(codes[:, ::64])
    gptq, _ = load_file("awq", "utils/packing_utils.py").unpack_reorder_pack(qweight, qzeros, 4)
    assert_same(repack(qweight, "(k i) (n a b) -> k (n b a i)", **AWQ, i=8), gptq.numpy())
    assert_same(repack(gptq, "k (n b a i) -> (k i) (n a b)", **AWQ, i=8), qweight.numpy())
    plain = load_file("awq", "utils/quant_utils.py").pack(codes[:, ::64].T.contiguous(), "column")
    assert_same(repack(qzeros, "k (n a b) -> k (n b a)", lambda x: x, **AWQ), plain.numpy())


def test_compressed_tensors(repack, codes):
    helpers = load_file("compressed_tensors", "compressors/pack_quantized/helpers.py")
    packed = helpers.pack_to_int32(codes - 8, 4)  # which adds 8 again
    assert_same(repack(packed, "(n b a) k -> k (n a b)", **AWQ), awq_packed(codes).numpy())
    transposed = helpers.pack_to_int32(codes.T.contiguous() - 8, 4)
    assert_same(repack(packed, "m k -> k m", bits=4), transposed.contiguous().numpy())


def test_bitsandbytes(repack, gate):
    bnb = pytest.importorskip("bitsandbytes")
    functional, layer = bnb.functional, bnb.nn.Linear4bit(576, 1536, False, quant_type="nf4")
    layer.weight = bnb.nn.Params4bit(gate, False, quant_type="nf4", compress_statistics=False)
    layer = layer.to("cpu").eval()
    state = copy.deepcopy(layer.weight.quant_state)
    as_quantized = layer.weight.data.clone()
    layer(torch.zeros(1, 576, dtype=torch.bfloat16))  # which on some CPUs reorders `weight.data`
    packed = layer.state_dict()["weight"]
    assert_same(packed.numpy(), as_quantized.numpy())
    low_first = repack(packed, "m k -> m k", bits=4, bitorder=("big", "little"))
    indices = torch.from_numpy(np.hstack([low_first & 15, low_first >> 4])).long()
    values = state.code[indices].reshape(-1, 64) * state.absmax[:, None]
    assert_same(
        values.reshape(gate.shape).numpy(), functional.dequantize_4bit(packed, state).numpy()
    )


@pytest.mark.parametrize(("kind", "scale_bytes"), [("Q4_0", 2), ("MXFP4", 1)])
def test_gguf(backend, gate, tmp_path, kind, scale_bytes):
    gguf = pytest.importorskip("gguf")
    kind, writer = gguf.GGMLQuantizationType[kind], gguf.GGUFWriter(tmp_path / "x.gguf", "llama")
    writer.add_tensor("gate", gguf.quantize(gate.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    data = gguf.GGUFReader(tmp_path / "x.gguf").tensors[0].data
    assert data.shape == (1536, 18 * (16 + scale_bytes))
    to_plain_order = recipe("formats.md", "gguf_to_plain_order")
    plain = backend.get(to_plain_order(backend.put(np.array(data)), scale_bytes))
    plain, blocks = (np.asarray(x).reshape(-1, 16 + scale_bytes) for x in (plain, data))
    assert_same(plain[:, :scale_bytes], blocks[:, :scale_bytes])
    # gguf says what each of the 16 codes means in each block, from one that holds them in order.
    legend = blocks.copy()
    legend[:, scale_bytes:] = np.arange(16)
    nibbles = np.stack([plain[:, scale_bytes:] & 15, plain[:, scale_bytes:] >> 4], -1)
    values = np.take_along_axis(gguf.dequantize(legend, kind), nibbles.reshape(-1, 32), 1)
    assert_same(values, gguf.dequantize(blocks, kind))


@pytest.mark.parametrize("rows", [1536, 130])
def test_torchaos_blocked_scales(repack, gate, rows):
    utils = pytest.importorskip("torchao.prototype.mx_formats.utils")
    scales = gate[:rows].reshape(rows, 18, 32).abs().amax(2).to(torch.float8_e4m3fn)
    blocked = utils.to_blocked(scales).view(torch.uint8).numpy().reshape(-1)
    scales, tile = scales.view(torch.uint8).numpy(), {"a": 4, "r": 32, "c": 4}
    assert_same(repack(scales, "(m a r) (k c) -> (m k r a c)", **tile, pad=True), blocked)
    back = repack(blocked, "(m k r a c) -> (m a r) (k c)", **tile, k=5, crop=scales.shape)
    assert_same(back, scales)
