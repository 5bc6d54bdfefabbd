"""The examples, run as users run them."""

import json

import pytest
import torch
from transformers import AutoModel

import demo
import dinov2
import headscope as hs
import miniature
import workflows
from miniature import train
from miniature.clips import COLOURS, DIRECTIONS
from support import ROOT, assert_close, column, entropy_of


def test_the_miniature_follows_its_prompts():
    seeds = range(24)
    videos = miniature.sample(miniature.load(), seeds)
    places = torch.cartesian_prod(*[torch.arange(18.0)] * 2)
    followed = 0
    for seed, video in zip(seeds, videos.flatten(2, 3), strict=True):
        prompt = miniature.prompt_of(seed)
        is_shape = video.amax(-1) > 0.6
        first, last = (places[is_shape[frame]].mean(0) for frame in (0, -1))
        travelled = (last - first) @ torch.tensor(DIRECTIONS[prompt.direction]).float()
        colour_error = (video[is_shape].mean(0) - torch.tensor(COLOURS[prompt.colour])).abs().max()
        followed += bool(travelled > 6 and colour_error < 0.2)
    assert followed >= 22


def test_training_lowers_the_miniature_s_loss():
    *clean, text = train.make_batch(torch.Generator().manual_seed(1))
    errors = []
    with torch.enable_grad():
        models = [train.train(1), train.train(12)]
    for model in models:
        video, _ = train.velocity(model, *(0.5 * x for x in clean), text, torch.tensor(0.5))
        errors.append((video[..., :27] + clean[0]).square().mean())
    assert errors[1] < errors[0]


def test_demo(tmp_path, capsys, monkeypatch):
    demo.main(tmp_path)
    effects = json.loads((tmp_path / "effects.json").read_text())
    assert f"a factor of {effects['ratio']:.1f}" in capsys.readouterr().out
    assert "miniature" in (tmp_path / "report.html").read_text()
    assert len(effects["seeds"]) >= 8

    model = miniature.load()
    plain = miniature.sample(model, effects["seeds"]).diff(dim=1)
    groups = {"candidates": effects["candidate_heads"], "controls": effects["control_heads"]}
    for name, heads in groups.items():
        with hs.steer(model, hs.Scale(heads, vo=0)):
            motion = miniature.sample(model, effects["seeds"]).diff(dim=1)
        assert effects[name] == pytest.approx((motion - plain).abs().mean().item(), rel=1e-3)
    candidates, controls = map(hs.parse_targets, groups.values())
    assert [block for block, _ in candidates] == [block for block, _ in controls]
    assert not set(candidates) & set(controls)

    snippet = (ROOT / "docs/runs.md").read_text().split("```")[1].removeprefix("python")
    monkeypatch.chdir(tmp_path)
    exec(snippet.replace("out/demo/", ""), {"hs": hs})


def test_dinov2_matches_transformers_own_attention_weights(tmp_path):
    try:
        eager = AutoModel.from_pretrained(dinov2.MODEL, attn_implementation="eager").eval()
    except OSError as error:
        pytest.skip(f"cannot download {dinov2.MODEL}: {error}")
    pixels = dinov2.to_pixel_values(dinov2.load_photograph())
    weights = torch.cat(eager(pixels, output_attentions=True).attentions).double()

    dinov2.main(tmp_path)
    run = hs.load(tmp_path / "run.safetensors")
    rows = run.metrics()
    assert_close(column(rows, "entropy"), entropy_of(weights).flatten())
    assert_close(column(rows, "sink"), weights[..., [0, -1]].sum(-1).mean(-1).flatten())
    for row in rows:
        expected = weights[row["block"], row["head"]].mean(0)
        assert_close(run.key_map(row["block"], row["head"]), expected, 1e-5)
    assert_close(run.attention_map(11, 2), weights[11, 2])


@pytest.mark.parametrize(
    ("workflow", "files", "words"),
    [
        (workflows.profile, ["entropy.png", "evolution.png", "profile.html"], "CFG"),
        (workflows.freeze, ["freeze.json", "reference.safetensors"], "changed the video by"),
        (workflows.transfer, ["source.safetensors"], "of the way"),
    ],
)
def test_workflows(workflow, files, words, tmp_path, capsys):
    workflow(workflows.make_pipeline(), tmp_path)
    assert all((tmp_path / name).exists() for name in files)
    printed = capsys.readouterr().out
    assert words in printed
    assert " 0.0%" not in printed
    assert " 0.00%" not in printed
