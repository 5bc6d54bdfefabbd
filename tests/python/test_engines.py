"""Every engine, through the public functions, on the table of cases and on the goldens."""

import json
import math

import numpy as np
import pytest
import torch
from safetensors import safe_open

import headscope as hs
from headscope._engines import tiled
from support import ROOT, assert_close, dense_weights, entropy_of, reference_data

CASES = json.loads((ROOT / "tests/cases.json").read_text())

DEVICES = ["cpu"]
DEVICES += ["cuda"] if torch.cuda.is_available() else []
DEVICES += ["mps"] if torch.backends.mps.is_available() else []
ENGINES = [("cpu", "cpu"), *(("torch", device) for device in DEVICES)]

# An output in 16 bits may round to the neighbour of the reference's.
OUTPUT_TOLERANCE = {torch.bfloat16: 2**-7, torch.float16: 2**-10}


def patterned_bias(kind, key):
    run = (key // 80 + kind) % 3
    return torch.where(run == 2, -math.inf, run * -(kind + key % 5) / 8)


def make_mask(kind, shape, dtype):
    mask = torch.randn(shape)
    special_rows = [0, shape[2] // 2, -1]
    lowest = torch.finfo(dtype).min
    query, key = torch.arange(shape[2])[:, None], torch.arange(shape[3])
    match kind:
        case "bool":
            return mask > -0.5
        case "dead_queries":
            mask[:, :, special_rows] = -math.inf
        case "all_dead":
            mask[:] = -math.inf
        case "first_keys_masked":
            mask[..., :260] = -math.inf
        case "lowest_keys":
            mask = torch.where((mask > 1) | (key < 130), lowest, 0.0)
        case "lowest_rows":
            mask[:, :, special_rows] = lowest
        case "large_constant":
            mask[:] = -10000
        case "padded_right":
            mask[:] = (key >= 70) * -10000
        case "padded_left":
            mask[:] = (key < 270) * -10000
        case "window":
            mask[:] = torch.where((key - query).abs() <= 90, 0, -math.inf)
        case "three_rows":
            mask[:] = patterned_bias(query % 3, key)
        case "many_rows":
            mask[:] = patterned_bias(query // 9, key)
    return mask.to(dtype)


def make_problem(case):
    batch, heads, dim = case.get("batch", 1), case.get("heads", 2), case.get("dim", 16)
    keys = case.get("keys") or math.prod(case["grid"]) + sum(case.get("extra", ()))
    queries = case.get("queries", keys)
    dtype = getattr(torch, case.get("dtype", "float32"))

    def operand(tokens, heads, dim):
        if case.get("memory") == "heads_first":
            return torch.randn(batch, heads, tokens, dim).to(dtype).transpose(1, 2)
        step = 2 if case.get("memory") == "every_other" else 1
        return torch.randn(batch, tokens, heads, dim * step).to(dtype)[..., ::step]

    kv_heads = case.get("kv_heads", heads)
    tensors = {
        "q": operand(queries, heads, dim),
        "k": operand(keys, kv_heads, dim),
        "v": operand(keys, kv_heads, case.get("value_dim", dim)),
    }
    if "mask" in case:
        full = {"b": batch, "h": heads, "q": queries, "k": keys}
        shape = [size if axis in case["mask_axes"] else 1 for axis, size in full.items()]
        tensors["mask"] = make_mask(case["mask"], shape, dtype)
    names = ("grid", "extra", "scale", "causal", "query_offset", "sample", "probes")
    options = {name: case[name] for name in names if name in case}
    return tensors, options | {"heads": case.get("only_heads", "all")}


def assert_same_profile(actual, expected):
    assert (actual.heads, actual.non_finite) == (expected.heads, expected.non_finite)
    for name, values in expected.metrics.items():
        assert_close(actual.metrics[name], values)
    keys = expected.key_map.shape[-1]
    assert_close(actual.key_map * keys, expected.key_map * keys)
    assert_close(actual.query_map, expected.query_map)
    assert actual.probes.keys() == expected.probes.keys()
    for name, values in expected.probes.items():
        assert_close(actual.probes[name], values)


@pytest.mark.parametrize(("engine", "device"), ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_table(case, engine, device, monkeypatch):
    monkeypatch.setattr(
        tiled, "TILE_ELEMENTS", {"other": 12_000}
    )  # So that most cases take several.
    tensors, options = make_problem(case)
    if device == "mps" and tensors["q"].dtype == torch.float64:
        pytest.skip("MPS has no float64")
    expected_output, expected = hs.attention_with_profile(**tensors, **options, engine="reference")
    moved = {name: tensor.to(device) for name, tensor in tensors.items()}
    output, result = hs.attention_with_profile(**moved, **options, engine=engine)
    assert output.dtype == tensors["q"].dtype
    assert_close(output.cpu(), expected_output, OUTPUT_TOLERANCE.get(output.dtype, 1e-4))
    assert_same_profile(result, expected)


@pytest.mark.parametrize("engine", ["cpu", "torch", "reference"])
@pytest.mark.parametrize("name", ["profile_plain", "profile_masked"])
def test_goldens(name, engine):
    with safe_open(reference_data(f"golden/{name}.safetensors"), "np") as file:
        golden = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        layout = json.loads(file.metadata()["config"])
    output, result = hs.attention_with_profile(
        golden["q"], golden["k"], golden["v"], mask=golden.get("mask"), engine=engine, **layout
    )
    found = {
        **result.metrics,
        "out": output,
        "key_map": result.key_map,
        "query_map": result.query_map,
    }
    expected = {key[9:]: value for key, value in golden.items() if key.startswith("expected.")}
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert_close(found[key], value)


def test_reference_agrees_with_dense_pytorch():
    q, k, v = torch.randn(3, 2, 30, 4, 8, dtype=torch.float64)
    mask = torch.randn(2, 1, 30, 30, dtype=torch.float64)
    weights = dense_weights(q.transpose(1, 2), k.transpose(1, 2), attn_mask=mask)
    output, result = hs.attention_with_profile(
        q, k, v, mask=mask, grid=(5, 2, 3), probes={"some": [2, 7]}, engine="reference"
    )
    frame = torch.arange(30) // 6
    assert_close(output, (weights @ v.transpose(1, 2)).transpose(1, 2), 1e-6)
    assert_close(result.metrics["entropy"], entropy_of(weights), 1e-6)
    assert_close(
        result.metrics["spatial"], (weights * (frame[:, None] == frame)).sum(-1).mean(-1), 1e-6
    )
    assert_close(result.key_map, weights.mean(-2), 1e-6)
    assert_close(result.probes["some"], weights[..., [2, 7]].sum(-1), 1e-6)


def test_engines_agree_on_standard_errors():
    q, k = torch.randn(2, 1, 240, 2, 8)
    native, in_tiles = (
        hs.profile(q, k, grid=(4, 6, 10), sample=30, engine=e) for e in ("cpu", "torch")
    )
    assert (native.errors["entropy"] > 0).all()
    for name, errors in native.errors.items():
        assert_close(in_tiles.errors[name], errors, 1e-5)


@pytest.mark.parametrize("engine", ["cpu", "torch", "reference"])
@pytest.mark.parametrize("spoiled", ["q", "k", "mask"])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_non_finite_input_spoils_only_its_head(engine, spoiled, poison):
    tensors = {
        "q": torch.randn(1, 9, 3, 4),
        "k": torch.randn(1, 9, 3, 4),
        "mask": torch.zeros(3, 9, 9),
    }
    clean = hs.profile(**tensors)
    tensors[spoiled][(1, 5, 2) if spoiled == "mask" else (0, 5, 1, 2)] = poison
    result = hs.profile(**tensors, engine=engine)
    assert result.non_finite == [(0, 1)]
    assert np.isnan(result.metrics["entropy"][0, 1])
    assert_close(result.key_map[0, [0, 2]], clean.key_map[0, [0, 2]])


def test_torch_engine_ignores_autocast():
    q, k = torch.randn(2, 1, 50, 2, 32)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert_same_profile(hs.profile(q, k, engine="torch"), hs.profile(q, k, engine="reference"))


def test_tensors_off_the_cpu_go_to_the_torch_engine(monkeypatch):
    q = torch.empty(1, 6, 2, 4, device="meta")
    assert hs.attention(q, q, q).device.type == "meta"
    # With no values to copy back, this is as far as a profile on the meta device can get.
    with pytest.raises(NotImplementedError, match="meta tensor"):
        hs.profile(q, q, grid=(1, 2, 3), mask=torch.ones(6, dtype=torch.bool), causal=True)
    with pytest.raises(hs.Error, match="needs tensors on the CPU"):
        hs.profile(q, q, engine="cpu")


def test_the_comparison_fails_on_nan():
    with pytest.raises(AssertionError):
        assert_close([math.nan], [0.0])
