"""The guidance formula, keep-masks and reference weights, against goldens and ltx_core."""

import json

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ltx_core.components.guiders import MultiModalGuider, MultiModalGuiderParams
from ltx_core.conditioning.mask_utils import build_attention_mask
from ltx_core.guidance.perturbations import Perturbation, PerturbationConfig, PerturbationType
from ltx_core.model.transformer.attention import Attention
from safetensors import safe_open
from safetensors.torch import load_file

import headscope as hs
from headscope.guidance import Guider, KeepMask, attention_bias, attention_mask, reference_weights
from support import assert_close, reference_data

PASSES = ("cond", "uncond_text", "uncond_perturbed", "uncond_modality")


def guider_of(scales, **options):
    names = ("cfg", "stg", "modality", "rescale")
    return Guider(*(scales[f"{name}_scale"] for name in names), scales["skip_step"], **options)


def test_the_formula_matches_the_golden_file():
    path = reference_data("golden/guidance.safetensors")
    golden = load_file(path)
    with safe_open(path, "pt") as file:
        sets = json.loads(file.metadata()["config"])
    assert len(sets) == 3
    for name, scales in sets.items():
        guider = guider_of(scales)
        assert_close(
            guider(*(golden[f"{name}.{one}"] for one in PASSES)), golden[f"{name}.out"], 1e-5
        )
        assert [guider.skips(step) for step in range(8)] == golden[f"{name}.skip"].tolist()


def test_the_formula_matches_ltx_core_over_the_batch_and_by_rows():
    scales = {
        "cfg_scale": 3,
        "stg_scale": 1.5,
        "modality_scale": 2,
        "rescale_scale": 0.7,
        "skip_step": 2,
    }
    theirs = MultiModalGuider(MultiModalGuiderParams(**scales))
    predictions = torch.randn(4, 2, 9, 5) * torch.tensor([1, 4])[:, None, None]
    assert_close(guider_of(scales)(*predictions), theirs.calculate(*predictions), 1e-5)
    by_rows = torch.stack([theirs.calculate(*predictions[:, row]) for row in (0, 1)])
    assert_close(guider_of(scales, rescale_rows=True)(*predictions.numpy()), by_rows, 1e-5)
    assert guider_of(scales)(*predictions.bfloat16()).dtype == torch.bfloat16


def test_only_the_passes_with_a_weight_are_needed():
    cond = np.ones((1, 3))
    assert Guider(stg=2).passes == ["cond", "perturbed"]
    assert_close(Guider(stg=2, rescale=1)(cond, perturbed=0 * cond), 3 * cond)
    with pytest.raises(hs.Error, match="uncond prediction"):
        Guider(cfg=2)(cond)
    with pytest.raises(hs.Error, match=r"\[3\].*\[1, 3\]"):
        Guider(cfg=2)(cond, cond[0])


def test_a_keep_mask_agrees_with_ltx_core():
    kinds = [
        "SKIP_VIDEO_SELF_ATTN",
        "SKIP_AUDIO_SELF_ATTN",
        "SKIP_A2V_CROSS_ATTN",
        "SKIP_V2A_CROSS_ATTN",
    ]
    kinds = [PerturbationType[name] for name in kinds]
    samples = [{kinds[0]: [1, 3], kinds[1]: []}, {kinds[0]: [3], kinds[2]: None, kinds[3]: [0]}]
    mask = KeepMask(samples, blocks=4)
    configs = [PerturbationConfig([Perturbation(*item) for item in one.items()]) for one in samples]
    for index, kind in enumerate(kinds):
        for block in range(4):
            skips = [config.is_perturbed(kind, block) for config in configs]
            assert (mask.values[index, block] == 0).tolist() == skips
            assert mask.any_in_batch(kind, block) == any(skips)
            assert mask.all_in_batch(kind, block) == all(skips)
    assert mask.plot().svg().count("#c62f1f") == 1 + (mask.values == 0).sum()


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([{"video_text": 0}], "video_self, audio_self"),
        ([{"sa": 48}], "0-47"),
        ({"sa": 1}, "a dict for each"),
        ([], "one sample"),
    ],
)
def test_a_bad_keep_mask(samples, words):
    with pytest.raises(hs.Error, match=words):
        KeepMask(samples)


def test_reference_weights_match_the_golden_file():
    golden = load_file(reference_data("golden/conditioning_mask.safetensors"))
    weights = reference_weights(golden["mask_video"], (3, 2, 3), 0.6)
    assert_close(weights.reshape(1, -1), golden["cross_weights"], 1e-5)
    odd = reference_weights(golden["odd_mask_video"], (3, 3, 4))
    assert_close(odd.reshape(1, -1), golden["odd_latent_mask"], 1e-5)
    for suffix, references in (("", [weights]), ("_two_refs", [weights, np.full(4, 0.25)])):
        for name, make in (("attention_mask", attention_mask), ("bias", attention_bias)):
            assert_close(make(24, *references), golden[name + suffix].squeeze(), 1e-5)


def test_weights_and_their_mask_agree_with_pytorch_and_ltx_core():
    video = torch.rand(7, 19, 23, 3)
    cells = F.interpolate(video.mean(-1)[None], (2, 3), mode="area")[0]
    expected = 0.8 * torch.stack([cells[0], cells[1:4].mean(0), cells[4:].mean(0)])
    weights = reference_weights(video, (3, 2, 3), 0.8)
    assert_close(weights, expected, 1e-6)
    theirs = build_attention_mask(None, 10, 18, 13, expected.view(1, -1), "cpu", torch.float32)
    assert_close(attention_mask(10, weights, other=3), theirs[0], 1e-6)
    with pytest.raises(hs.Error, match=r"6 frames.*such as 17"):
        reference_weights(video[:6], (3, 2, 3))


def test_a_mask_may_be_a_video_file(tmp_path):
    frames = np.zeros((9, 64, 96, 3), dtype=np.uint8)
    frames[0, :, :32] = frames[1:5, 32:] = 255
    with av.open(tmp_path / "mask.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=24, width=96, height=64)
        for frame in [*(av.VideoFrame.from_ndarray(frame) for frame in frames), None]:
            container.mux(stream.encode(frame))
    weights = reference_weights(tmp_path / "mask.mp4", (2, 2, 3))
    assert_close(weights, [[[1, 0, 0], [1, 0, 0]], [[0, 0, 0], [0.5, 0.5, 0.5]]], 0.01)
    picture = hs.guidance.plot_weights(0.5 * weights, frames=tmp_path / "mask.mp4").svg()
    assert ">1<" in picture
    (tmp_path / "mask.mp4").write_text("no video")
    with pytest.raises(hs.Error, match="cannot read a video"):
        reference_weights(tmp_path / "mask.mp4", (2, 2, 3))


def test_a_keep_mask_given_as_the_attention_mask_gets_a_warning():
    keep, attention = torch.zeros(1, 1, 1), Attention(query_dim=16, heads=2, dim_head=8)
    words = "masks logits and skips nothing"
    with pytest.warns(hs.CaptureWarning, match=words), hs.capture(attention, quiet=True):
        attention(torch.randn(1, 5, 16), mask=keep)
    with pytest.warns(UserWarning, match=words):
        hs.attention(*torch.randn(3, 1, 5, 2, 8), mask=keep)
