"""Telling self-attention, cross-attention and slices apart in models that do not say."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.nn.attention.bias import causal_lower_right

import headscope as hs
from support import WIDTH, Calls, Model, assert_close, dense_weights, sites, tokens

GENERATE = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1}


def test_a_decoder_with_a_cache_stays_self_attention():
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=WIDTH, vocab_size=20)
    model = transformers.GPT2LMHeadModel(config).eval()
    with hs.capture(model) as run:
        model.generate(torch.tensor([[1, 2, 3]]), **GENERATE)
    assert sites(run, "stream", "block", "evaluation") == [("self", 0, 0), ("self", 1, 0)]
    assert run.info["model"]["blocks"]["self"]["1"] == "transformer.h.1.attn"


def test_attention_outside_the_model_s_call_gets_a_warning():
    model = Model()
    with pytest.warns(hs.CaptureWarning, match="outside a call"), hs.capture(model):  # noqa: PT031
        model(tokens())
        model.layers[0](tokens(), None)


def test_multihead_attention_on_another_sequence_is_cross():
    model = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    other = tokens(seed=1)
    with hs.capture(model) as run:
        model(tokens(), other, other, need_weights=False)
    assert sites(run, "stream") == [("cross",)]


def test_an_optional_second_self_attention_always_has_its_number():
    class Attention(nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x, x)

    layers = nn.ModuleList(Calls(None) for _ in range(2))
    for layer in layers:
        layer.spatial, layer.temporal = Attention(), Attention()
    model = Calls(lambda x: [layer.spatial(x) for layer in layers])
    model.layers = layers
    with hs.capture(model) as run:
        model(tokens())
    assert sites(run, "block") == [(0,), (2,)]


def test_a_causal_bias_object_is_applied():
    x = torch.randn(1, 1, 8, 4)
    model = Calls(lambda x: F.scaled_dot_product_attention(x, x, x, causal_lower_right(8, 8)))
    with hs.capture(model) as run:
        model(x)
    assert_close(run.key_map(0, 0), dense_weights(x, x, is_causal=True)[0, 0].mean(0))


@pytest.mark.parametrize("causal", [False, True])
def test_calls_that_only_look_like_slices_stay_apart(causal):
    q, k = torch.randn(2, 1, 1, 8, 4)
    keys = [k, k] if causal else [k, -k]

    def attend(q):
        for half, key in zip(q.chunk(2, dim=2), keys, strict=True):
            key = key.clone()
            F.scaled_dot_product_attention(half, key, key, is_causal=causal)
            key.zero_()

    model = Calls(attend)
    with pytest.warns(hs.CaptureWarning, match="several attention calls"), hs.capture(model) as run:
        model(q)
    expected = dense_weights(q[:, :, 4:], keys[1], is_causal=causal)[0, 0].mean(0)
    assert_close(run.key_map(0, 0, evaluation=1), expected)


def test_keeping_nothing_gets_a_warning():
    model = Model()
    capture = hs.capture(model, keep_qk="0:0", keep_steps=5)
    with pytest.warns(hs.CaptureWarning, match="no q or k was kept"), capture:
        model(tokens())


def test_a_cross_attention_is_recorded_after_a_self_attention_that_is_not():
    x, text = torch.randn(1, 1, 8, 4), torch.randn(1, 1, 11, 4)

    def attend(x):
        F.scaled_dot_product_attention(x, x, x)
        F.scaled_dot_product_attention(x, text, text)

    model = Calls(attend)
    with hs.capture(model, streams="cross") as run:
        model(x)
    assert_close(run.key_map(0, 0), dense_weights(x, text)[0, 0].mean(0))


def test_keys_that_are_rewritten_behind_pytorch_s_back_are_told_apart():
    q, k = torch.randn(2, 1, 1, 8, 4)

    def attend(q):
        buffer = k.clone()
        for half in q.chunk(2, dim=2):
            buffer.data.neg_()
            F.scaled_dot_product_attention(half, buffer, buffer)

    model = Calls(attend)
    with pytest.warns(hs.CaptureWarning, match="several attention calls"), hs.capture(model) as run:
        model(q)
    assert_close(run.key_map(0, 0, evaluation=1), dense_weights(q[:, :, 4:], k)[0, 0].mean(0))
