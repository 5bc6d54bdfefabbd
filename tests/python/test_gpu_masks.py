"""What the kernels skip under a mask, and that skipping changes no result."""

import math

import pytest
import torch

import headscope as hs
from support import assert_close, dense_weights, entropy_of

KEYS = torch.arange(640)


def operands(queries, heads=1):
    return (torch.randn(1, count, heads, 64).bfloat16() for count in (queries, len(KEYS)))


@pytest.fixture(params=["cpu", "emulated", "gpu"])
def profile(request):
    engine, place = "cpu", "cpu"
    if request.param == "emulated":
        engine = "cuda"
        request.getfixturevalue("counters")
    elif request.param == "gpu":
        engine = place = request.getfixturevalue("gpu")
    return lambda q, k, mask: hs.profile(
        q.to(place), k.to(place), mask=mask.to(place), engine=engine
    )


def assert_matches_dense(result, q, k, mask):
    weights = dense_weights(q.transpose(1, 2), k.transpose(1, 2), attn_mask=mask)
    assert_close(result.key_map * len(KEYS), weights.mean(-2) * len(KEYS))
    assert_close(result.metrics["entropy"], entropy_of(weights))


@pytest.mark.parametrize(
    ("score", "bias"), [(20_000, -10_000), (200, -200), (100, -100), (200, -math.inf), (80, -140)]
)
def test_a_masked_key_counts_as_much_as_its_score_makes_up_for(profile, score, bias):
    q, k = operands(70)
    q[..., 0], k[..., 0], k[:, 500] = 8, 0, 0
    k[:, 500, :, 0] = score
    mask = torch.where(KEYS >= 100, bias, 0.0)
    if score > -bias:  # Its weight is 1, and so no rounding of the score shows.
        assert_close(profile(q, k, mask).key_map[0, 0], KEYS == 500)
    else:
        assert_matches_dense(profile(q, k, mask), q, k, mask)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("spoiled", ["a masked key", "a dead query"])
def test_bad_input_is_reported_where_the_mask_hides_it(profile, poison, spoiled):
    q, k = operands(200, heads=2)
    (k if spoiled == "a masked key" else q)[0, -1, 1, 3] = poison
    mask = (KEYS < 100) & (torch.arange(200)[:, None] < 50)
    assert profile(q, k, mask).non_finite == [(0, 1)]


def test_few_distinct_rows_are_right_with_two_bands_of_queries(profile):
    q, k = operands(530)
    mask = torch.randn(16, len(KEYS)).where(KEYS < 200, -math.inf)[torch.randint(16, (530,))]
    assert_matches_dense(profile(q, k, mask), q, k, mask)


@pytest.mark.parametrize("bias", [-10_000, -math.inf, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize(("dtype", "tile"), [(torch.float32, 8), (torch.bfloat16, 32)])
def test_the_cpu_never_reads_the_values_of_masked_tiles(bias, queries, dtype, tile):
    q, k = (one.to(dtype) for one in operands(70))
    v = torch.randn_like(k)
    live = slice(256 + tile, 384 + tile)
    mask = torch.full((queries, len(KEYS)), float(bias))
    mask[:, live] = 0
    expected = hs.attention(q, k[:, live], v[:, live], backend="reference")
    v[:, : live.start] = v[:, live.stop :] = math.nan
    assert_close(hs.attention(q, k, v, mask=mask, backend="cpu"), expected, 2**-7)


@pytest.mark.parametrize("bias", [-10_000, -math.inf, torch.finfo(torch.float32).min])
def test_the_gpu_multiplies_no_masked_tile(counters, bias):
    q, k = operands(128)
    hs.profile(q, k[:, :128])
    without_padding, counters.products = counters.products, 0
    hs.profile(q, k, mask=torch.where(KEYS < 512, bias, 0.0))
    assert counters.products == without_padding > 0


QUERIES = torch.arange(256)[:, None]


@pytest.mark.parametrize(
    ("mask", "is_read_again"),
    [
        (KEYS % 7 * -0.25, False),
        ((QUERIES % 16 + KEYS) % 17 * -0.25, False),
        (torch.where(QUERIES // 128 == KEYS // 128, 0, -math.inf), False),
        ((QUERIES % 17 + KEYS) % 17 * -0.25, True),
    ],
    ids=["by key", "16 rows", "whole tiles", "17 rows"],
)
def test_the_gpu_reads_a_simple_mask_only_to_prepare_it(counters, mask, is_read_again):
    reads = []
    for heads in (1, 2):
        counters.unpacked = 0
        hs.profile(*operands(len(QUERIES), heads), mask=mask.bfloat16())
        reads.append(counters.unpacked)
    lengths, sink = 64 * (len(QUERIES) + len(KEYS)), 2 * len(QUERIES)
    assert (reads[1] - reads[0] > lengths + sink) == is_read_again
