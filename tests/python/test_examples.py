"""The examples, run as users run them."""

import pytest
import torch
from transformers import AutoModel

import demo
import dinov2
import headscope as hs
import workflows
from support import assert_close, column, entropy_of


def test_demo(tmp_path, capsys):
    demo.main(tmp_path)
    printed = capsys.readouterr().out
    run = hs.load(tmp_path / "run.safetensors")
    [best] = run.metrics(streams="video_self", mean_steps=True, sort="sink", top=1)
    assert f"block {best['block']}, head {best['head']}: {best['sink']:.4f}" in printed
    for words in ("weights are random", "Most local", "Most temporal", "Most sink-like"):
        assert words in printed
    assert run.info["stages"][0]["video"]["grid"] == [5, 8, 12]
    assert "weights are random" in (tmp_path / "report.html").read_text()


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
