"""Neighborhood attention against dense attention under a mask, on each backend."""

import math
import sys
from types import SimpleNamespace

import pytest
import torch

import headscope as hs
from headscope import _core
from headscope._backends import neighborhood as backends
from headscope._kernels import neighborhood as _neighborhood
from support import assert_close, run_python
from test_engines import assert_same_profile

SHAPES = [
    ((1, 4, 4), (3, 7, 7), 16),
    ((2, 7, 9), (3, 7, 7), 24),
    ((6, 14, 19), (3, 4, 5), 7),
    ((1, 1, 1), (1, 1, 1), 64),
]


def dense_mask(grid, kernel):
    mask = torch.ones(1, 1, dtype=torch.bool)
    for length, size in zip(grid, kernel, strict=True):
        size = min(size, length)
        starts = [min(max(i - size // 2, 0), length - size) for i in range(length)]
        sees = [[start <= key < start + size for key in range(length)] for start in starts]
        mask = torch.kron(mask, torch.tensor(sees))
    return mask


def dense(q, k, v, kernel, **options):
    grid = tuple(q.shape[1:4])
    flat = (x.flatten(1, 3) for x in (q, k, v))
    output, profile = hs.attention_with_profile(
        *flat, mask=dense_mask(grid, kernel), grid=grid, engine="reference", **options
    )
    return output.view(q.shape), profile


@pytest.mark.parametrize("backend", ["cpu", "torch", "reference"])
@pytest.mark.parametrize(("grid", "kernel", "size"), SHAPES)
def test_backends_match_dense_attention(grid, kernel, size, backend, monkeypatch):
    monkeypatch.setattr(backends, "CHUNK_ELEMENTS", {"other": 100_000})
    q, k, v = torch.randn(3, 2, 2, *grid, 2 * size)[..., ::2].movedim(2, -2)
    output = hs.neighborhood_attention(q, k, v, kernel=kernel, backend=backend)
    assert_close(output, dense(q, k, v, kernel)[0], 1e-5)


@pytest.mark.parametrize("scale", [None, 5])
@pytest.mark.parametrize(("grid", "kernel", "size"), SHAPES)
def test_the_profile_is_that_of_dense_attention(grid, kernel, size, scale):
    q, k, v = torch.randn(3, 2, *grid, 2, size)
    output, profile = hs.neighborhood_attention_with_profile(q, k, v, kernel=kernel, scale=scale)
    expected_output, expected = dense(q, k, v, kernel, scale=scale)
    assert_close(output, expected_output)
    assert_same_profile(profile, expected)


def test_nan_reaches_only_the_windows_that_hold_it():
    q, k, v = torch.randn(3, 1, 1, 5, 20, 2, 8)
    k[0, 0, 0, 0, 1] = v[0, 0, 4, 19, 0] = math.nan
    output, profile = hs.neighborhood_attention_with_profile(q, k, v, kernel=3)
    assert_close(output, hs.neighborhood_attention(q, k, v, kernel=3, backend="reference"))
    assert profile.non_finite == [(0, 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_a_quarter_of_a_million_tokens_take_bounded_scratch(backend):
    code = f"""
import resource, torch, headscope as hs
q = torch.randn(1, 25, 100, 100, 1, 16)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
hs.neighborhood_attention(q, q, q, kernel=(3, 7, 7), backend="{backend}")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(run_python(code)) < 150_000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernel": (3, 3)}, "frames, rows, columns"),
        ({"kernel": 0}, "at least 1"),
        ({"v": torch.zeros(1, 4, 4, 8)}, "must all be"),
        ({"backend": "flash3"}, "has no neighborhood attention"),
        ({"backend": "natten"}, "needs tensors on an NVIDIA GPU"),
    ],
)
def test_bad_input_names_its_cause(options, words):
    q = torch.zeros(1, 2, 2, 2, 1, 8)
    with pytest.raises(hs.Error, match=words):
        hs.neighborhood_attention(**{"q": q, "k": q, "v": q, "kernel": 3} | options)


@pytest.mark.parametrize(("key_bound", "expected"), [(None, ["natten"]), (8, ["dsl", "dsl"])])
def test_other_packages_are_called_as_they_ask(key_bound, expected, monkeypatch):
    called = []

    def na3d(query, key, value, kernel_size, stride=1, dilation=1, is_causal=False, scale=None):
        called.append("natten")
        assert query.is_contiguous()
        assert kernel_size == (2, 3, 3)
        return dense(query, key, value, kernel_size, scale=scale)[0]

    def run_na_attention_bound(q, k, v, *, kernel_size, k_bound):
        called.append("dsl")
        assert (len(q), k_bound.item()) == (1, 8)
        return dense(q, k, v, kernel_size, scale=1)[0].flatten(-2)

    q, k, v = torch.randn(3, 2, 2, 4, 4, 1, 128, dtype=torch.bfloat16)[..., ::2]
    right = hs.neighborhood_attention(q, k, v, kernel=3)
    dsl = SimpleNamespace(
        run_na_attention_bound=run_na_attention_bound,
        na_attn_available=lambda _: True,
        na_supported=lambda *, num_heads, head_dim, kernel_size, T, H, W: True,  # noqa: N803
    )
    monkeypatch.setitem(sys.modules, "natten", SimpleNamespace(na3d=na3d))
    monkeypatch.setitem(sys.modules, "ltx_kernels.vae", dsl)
    platform = _core.Platform("cuda", 100, {"torch", "natten", "ltx_kernels.vae"}, None)
    monkeypatch.setattr(_neighborhood, "platform_of", lambda *_, **__: platform)
    assert_close(hs.neighborhood_attention(q, k, v, kernel=3, key_bound=key_bound), right, 2**-7)
    assert called == expected


def test_a_decoder_whose_attention_cannot_be_replaced_is_refused():
    """ComfyUI's class has the name of ltx_core's, but calls its kernel directly."""
    attention = type("NeighborhoodAttention3D", (torch.nn.Module,), {})
    with pytest.raises(hs.Error, match="cannot be replaced"):
        hs.patch_decoder(torch.nn.Sequential(attention()))
