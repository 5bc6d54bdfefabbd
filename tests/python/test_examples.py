"""The examples, run as users run them."""

import json
import re

import pytest
import torch
from transformers import AutoModel

import demo
import dinov2
import headscope as hs
import miniature
import routing
import workflows
from miniature import pairs, train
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


def test_the_judges_of_routes_tell_the_two_orders_apart():
    for seed in range(8):
        shapes = pairs.two_shapes(torch.Generator().manual_seed(seed))
        verdicts = []
        for columns in ((4.5, 13.5), (13.5, 4.5)):
            centres = [torch.tensor([9, column]).expand(5, 2) for column in columns]
            placed = [(*shape, centre) for shape, centre in zip(shapes, centres, strict=True)]
            verdicts.append(routing.places(seed).is_met(pairs.draw(placed, torch.Generator())[0]))
        wish = routing.motions(seed)
        motions = [torch.tensor(DIRECTIONS[word]) for word in re.findall(r"\((\w+)\)", wish.text)]
        for first, second in (motions, motions[::-1]):
            centres = 9 + 2 * torch.stack([-2 * first, -first, 0 * first, second, 2 * second])
            verdicts.append(
                wish.is_met(pairs.draw([("red", "disc", centres)], torch.Generator())[0])
            )
        assert verdicts == [True, False, True, False]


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
    report = (tmp_path / "report.html").read_text()
    assert "miniature" in report
    counts = re.findall(r"right for (\d+) of 32 seeds with routes, and for (\d+) without", report)
    assert [int(routed) >= 29 > 22 >= int(plain) for routed, plain in counts] == [True, True]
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
