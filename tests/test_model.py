"""Real weights: HuggingFaceTB/SmolLM2-135M-Instruct (Apache 2.0), from the Hugging Face Hub."""

import ml_dtypes
import numpy as np
import pytest

import gpu_interleave as gi

from . import reference
from .arrays import assert_same

pytestmark = pytest.mark.backends("numpy", "cuda_on_host", "gpu", "torch", "torch_gpu")

HEAD = 64


@pytest.mark.model
@pytest.mark.parametrize("axis", [-1, 0])
def test_gate_and_up(backend, weight, axis):
    gate, up = weight(0, "mlp.gate"), weight(0, "mlp.up")
    assert (gate.shape, gate.dtype) == ((1536, 576), ml_dtypes.bfloat16)
    halves = backend.check("interleave", [gate, up], axis=axis)
    for restored, original in zip(gi.deinterleave(*halves, axis=axis), (gate, up)):
        assert_same(backend.get(restored), original)


@pytest.mark.model
def test_one_layer(backend, weight):
    """Gate and up interleaved, q in place, and 4-bit codes from AWQ's order to GPTQ's."""
    gate, up, q = weight(0, "mlp.gate"), weight(0, "mlp.up"), weight(0, "self_attn.q")
    backend.check("interleave", [gate, up], axis=0)

    (paired,), placed = reference.to_interleaved(q, axis=0, span=HEAD), backend.put(q)
    gi.to_interleaved(placed, axis=0, span=HEAD, out=placed)
    assert_same(backend.get(placed), paired)

    values = gate.astype("f4").T  # [K, N], with a scale for each output
    codes = np.rint(values / np.abs(values).max(0) * 7.5 + 7.5).astype("u4")
    assert len(np.unique(codes)) == 16
    awq = sum(codes[:, column::8] << 4 * k for k, column in enumerate((0, 2, 4, 6, 1, 3, 5, 7)))
    gptq = sum(codes[k::8] << 4 * k for k in range(8))
    awq, gptq = (np.ascontiguousarray(x).view("i4") for x in (awq, gptq))
    result = gi.repack(backend.put(awq), "(k i) (n a b) -> k (n b a i)", bits=4, i=8, a=2, b=4)
    assert_same(backend.get(result), gptq)


def attention_scores(q_weight, k_weight, first, second):
    """With rotary embedding on the pairs (first[i], second[i]) of each head."""
    tokens = np.random.default_rng(0).standard_normal((12, 576))
    angles = np.arange(12)[:, None, None] * 100_000.0 ** (-np.arange(0, HEAD, 2) / HEAD)

    def rotated(weights):
        heads = (tokens @ weights.astype("f8").T).reshape(12, -1, HEAD)
        return (heads[..., first] + 1j * heads[..., second]) * np.exp(1j * angles)

    return np.einsum("shd,thd->hst", rotated(q_weight), rotated(k_weight).repeat(3, 1).conj()).real


@pytest.mark.model
def test_rotary_conventions(backend, weight):
    halves, pairs = (np.s_[:32], np.s_[32:]), (np.s_[0::2], np.s_[1::2])
    originals = [weight(layer, f"self_attn.{name}") for layer in range(30) for name in "qk"]
    assert [len(x) // HEAD for x in originals] == [9, 3] * 30
    weights = [backend.put(x.copy()) for x in originals]
    gi.batch(gi.to_interleaved, weights, axis=0, span=HEAD, out=weights)
    for q in range(0, 60, 2):
        before, after = originals[q : q + 2], map(backend.get, weights[q : q + 2])
        expected = attention_scores(*before, *halves)
        assert np.allclose(attention_scores(*after, *pairs), expected)
        assert not np.allclose(attention_scores(*before, *pairs), expected)
    gi.batch(gi.to_planar, weights, axis=0, span=HEAD, out=weights)
    for x, original in zip(weights, originals):
        assert_same(backend.get(x), original)
