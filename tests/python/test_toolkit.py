"""Importing the toolkit's dumps."""

import math
import pathlib

import numpy as np
import pytest
import torch

import headscope as hs
from recorded import VIDEO, dense, focus, row_entropy
from support import assert_close, column, reference_data, sites


def entry(weights, timestep, **more):
    """As the toolkit stores [heads, queries, keys], with its sum where a mean belongs."""
    by_frame = weights.reshape(-1, 3, 24, 3, 24).sum((2, 4))
    spatial = torch.from_numpy(np.trace(by_frame, axis1=1, axis2=2)).float()
    return {
        "entropy": torch.from_numpy(row_entropy(weights).mean(-1)).float(),
        "spatial": spatial,
        "temporal": 1 - spatial,
        "key_map": torch.from_numpy(weights.mean(1)).float().view(-1, *VIDEO),
        "query_map": torch.full((len(weights), *VIDEO), 1 / 72),
        "timestep": timestep,
        "map": None,
    } | more


def save_and_import(folder, dump, **options):
    torch.save(dump, folder / "dump.pt")
    return hs.import_toolkit(folder / "dump.pt", **options)


def test_a_real_dump_agrees_with_its_own_q_and_k(tmp_path):
    source = reference_data("reference/toolkit-dump.pt")
    hs.import_toolkit(source).save(tmp_path / "run")
    run = hs.load(tmp_path / "run")
    assert sites(run, "stream", "step") == [
        (stream, step) for stream in ("video_self", "video_text") for step in (0, 1)
    ]

    kept = torch.load(source, weights_only=True)["qkv"]["data"]["sa"][0][2][1]
    q, k = (kept[name][None] for name in "qk")
    expected = hs.profile(q, k, num_heads=1, grid=VIDEO, engine="reference")
    [row] = run.metrics(streams="sa", blocks=0, heads=1, steps=1)
    assert math.isnan(row["tube"])
    # The toolkit's maps, q and k are float16.
    for name in expected.metrics.keys() - {"tube"}:
        assert_close(row[name], expected.metrics[name].item(), 5e-3)
    assert_close(run.key_map(0, 1, step=1) * 72, expected.key_map[0, 0] * 72, 1e-2)
    assert_close(run.kept(0, 1, step=1)["v"], kept["v"], 0)
    assert len(hs.zone(run, (0, 0, 0.5, 0.5))) == 4


def test_heads_steps_and_shares_become_the_model_s_own(tmp_path):
    weights = dense()[:, 0]
    forwards = {1: entry(weights[0], 1.0), 2: entry(weights[1], 1.0), 3: entry(weights[2], 0.5)}
    dump = {"attn": {"sa": {24: forwards}, "cfg": {"target_heads": {12, 8}}}}
    run = save_and_import(tmp_path, dump, passes="uncond")
    assert sites(run, "block", "head", "pass") == [(24, 8, "uncond"), (24, 12, "uncond")]
    assert sites(run, "step", "evaluation", "sigma") == [(0, 0, 1), (0, 1, 1), (1, 0, 0.5)]
    same_frame = np.kron(np.eye(3), np.ones((24, 24)))
    spatial = (weights[2] * same_frame).sum(-1).mean(-1)
    assert_close(column(run.metrics(steps=1), "spatial"), spatial)
    assert_close(column(run.metrics(steps=1), "temporal"), 1 - spatial)
    with pytest.raises(hs.Error, match="query map"):
        run.query_map(24, 8, evaluation=0)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_full_size_map_gives_focus_and_probes(tmp_path, sparse):
    weights = dense()[0, 0]
    half = torch.from_numpy(weights).half()
    stored = entry(weights, 1.0, map={1: half[1]} if sparse else half)
    run = save_and_import(tmp_path, {"attn": {"sa": {0: {1: stored}}}})
    assert_close(run.query_map(0, 1), focus(weights[1]), 1e-3)
    assert_close(hs.point_probe(run, 5, heads=1).token_values[0], weights[1, 5], 1e-3)


def test_a_pooled_map_gives_no_focus(tmp_path):
    stored = entry(dense()[0, 0], 1.0, map=torch.rand(2, 36, 36).half())
    run = save_and_import(tmp_path, {"attn": {"sa": {0: {1: stored}}}})
    with pytest.raises(hs.Error, match="query map"):
        run.query_map(0, 0)


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_code_in_a_dump_is_not_run(tmp_path):
    with pytest.raises(hs.Error, match="plain tensors"):
        save_and_import(tmp_path, {"attn": WritesAFile(tmp_path / "written")})
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("dump", "words"),
    [
        ({"weight": torch.ones(1)}, "no 'attn' or 'qkv'"),
        ({"attn": {"sa": {}}}, "no attention records"),
        ({"attn": {"sa": [1]}}, "not laid out"),
        ({"attn": {"sa": {0: {1: {"entropy": torch.ones(2)}}}}}, "neither 'query_map' nor 'q'"),
    ],
)
def test_other_files_are_refused(tmp_path, dump, words):
    with pytest.raises(hs.Error, match=words):
        save_and_import(tmp_path, dump)


def test_load_says_how_to_convert_a_dump(tmp_path):
    torch.save({"attn": {}}, tmp_path / "dump.pt")
    with pytest.raises(hs.Error, match="import_toolkit"):
        hs.load(tmp_path / "dump.pt")
