"""Real weights: HuggingFaceTB/SmolLM2-135M-Instruct (Apache 2.0), from the Hugging Face Hub."""

import re

import ml_dtypes
import numpy as np
import pytest

import gpu_interleave as gi

from .arrays import assert_same
from .conftest import MODEL
from .process import ROOT

pytestmark = pytest.mark.backends("numpy", "cuda_on_host", "gpu", "torch")

HEAD = 64


@pytest.mark.model
@pytest.mark.parametrize("axis", [-1, 0])
def test_gate_and_up(backend, weight, axis):
    gate, up = weight(0, "mlp.gate"), weight(0, "mlp.up")
    assert (gate.shape, gate.dtype) == ((1536, 576), ml_dtypes.bfloat16)
    halves = backend.check("interleave", [gate, up], axis=axis)
    for restored, original in zip(gi.deinterleave(*halves, axis=axis), (gate, up)):
        assert_same(backend.get(restored), original)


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


def checkpoint_recipe():
    """The function in the docs, as a user would copy it."""
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/recipes.md").read_text(), re.M | re.S
    )
    names = {}
    exec(next(block for block in blocks if "def to_paired" in block), names)
    return names["to_paired"]


def rotate_pairs(q, k, cos, sin, unsqueeze_dim=1):
    """What an engine of the paired convention has in place of transformers' function."""
    import torch

    cos, sin = (x.unsqueeze(unsqueeze_dim)[..., : x.shape[-1] // 2] for x in (cos, sin))

    def rotated(x):
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)

    return rotated(q), rotated(k)


def check_logits(model, head_dim, monkeypatch, forgotten):
    """Sums are taken in another order, so this is the one comparison that cannot be by bytes."""
    import torch

    tokens, state = torch.arange(3, 90, 7)[None], model.double().eval().state_dict()

    def logits():
        with torch.no_grad():
            return model(tokens).logits

    before = logits()
    monkeypatch.setattr(f"{type(model).__module__}.apply_rotary_pos_emb", rotate_pairs)
    late = {name: state.pop(name) for name in [*state] if re.search(forgotten, name)}
    checkpoint_recipe()(state, head_dim)
    assert (logits() - before).abs().max() > 0.01
    checkpoint_recipe()(late, head_dim)
    assert (logits() - before).abs().max() < 1e-4


@pytest.mark.model
@pytest.mark.filterwarnings("ignore")
def test_the_checkpoint_recipe_keeps_the_real_models_logits(monkeypatch):
    model = pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(MODEL)
    check_logits(model, HEAD, monkeypatch, forgotten="k_proj")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("forgotten", ["bias", "[qk]_norm"])
def test_it_moves_biases_and_norm_weights_too(monkeypatch, forgotten):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    sizes = {"hidden_size": 32, "intermediate_size": 8, "vocab_size": 100, "head_dim": 8}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3Config(**sizes, **counts, attention_bias=True)
    model, random = transformers.Qwen3ForCausalLM(config), torch.Generator().manual_seed(0)
    for x in model.state_dict().values():
        x.normal_(0, 0.5, generator=random)
    check_logits(model, 8, monkeypatch, forgotten)


def test_it_moves_scales_for_each_row_and_refuses_those_of_blocks():
    torch = pytest.importorskip("torch")
    rows = torch.arange(8)
    state = {
        "a.q_proj.weight": rows[:, None].repeat(1, 4),
        "a.q_proj.weight_scale": rows[:, None] + 0,
    }
    state |= {"a.k_proj.SCB": rows + 0, "a.k_proj.weight": rows[:, None].repeat(1, 4)}
    state |= {"a.q_proj.input_scale": torch.tensor(1), "a.v_proj.weight": rows[:, None] + 0}
    to_paired, paired = checkpoint_recipe(), [0, 2, 1, 3, 4, 6, 5, 7]
    with pytest.raises(ValueError, match="weight_scale_inv"):
        to_paired(state | {"a.q_proj.weight_scale_inv": torch.ones(4, 1)}, 4)
    to_paired(state, 4)
    firsts = [x.reshape(len(x), -1)[:, 0].tolist() for x in state.values() if x.ndim]
    assert firsts == [paired] * 4 + [rows.tolist()]


def test_it_stops_at_fused_or_unknown_names_and_takes_wq():
    torch = pytest.importorskip("torch")
    to_paired, state = checkpoint_recipe(), {"a.q_norm.weight": torch.arange(4)}
    with pytest.raises(ValueError, match=r"qkv_proj\.weight is fused"):
        to_paired(state | {"a.qkv_proj.weight": torch.zeros(12, 2)}, 4)
    assert state["a.q_norm.weight"].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="no name is that of q or k"):
        to_paired({"a.query.weight": torch.arange(4)}, 4)
    state = {"a.wq.weight": torch.arange(4), "a.wv.weight": torch.arange(4)}
    to_paired(state, 4)
    assert [x.tolist() for x in state.values()] == [[0, 2, 1, 3], [0, 1, 2, 3]]
