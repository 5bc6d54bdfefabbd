"""V-JEPA 2's grid is found without `grid=`, on transformers' classes with small random weights."""

import math

import pytest
import torch
from transformers import VJEPA2Config, VJEPA2ForVideoClassification, VJEPA2Model

import headscope as hs
from support import assert_close, column, spy_on_sdpa

PATCH = 4
GRID = (3, 4, 5)
TOKENS = math.prod(GRID)


def make_model(kind=VJEPA2Model, **changes):
    """Two blocks of two heads, and one block in the predictor or the pooler."""
    sizes = {"hidden_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    sizes |= {f"pred_{name}": size for name, size in sizes.items()} | {"pred_num_hidden_layers": 1}
    settings = {"crop_size": 16, "frames_per_clip": 8, "patch_size": PATCH, "num_pooler_layers": 1}
    config = VJEPA2Config(initializer_range=0.3, attn_implementation="sdpa", **sizes | settings)
    config.update(changes)
    return kind(config).eval()


def make_video(frames=6, height=16, width=20):
    return torch.randn(1, frames, 3, height, width)


def places_of_tokens(model, video):
    """[tokens, 3]: what the model's own patch embedding makes of pixels that hold their place."""
    embeddings = type(model.encoder.embeddings)(model.config, hidden_size=3)
    projection = embeddings.patch_embeddings.proj
    projection.weight.zero_()[:, :, 0, 0, 0] = torch.eye(3)
    projection.bias.zero_()
    axes = (torch.arange(float(size)) for size in (video.shape[1], *video.shape[3:]))
    pixels = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=1)[None]
    return embeddings(pixels)[0] / torch.tensor([model.config.tubelet_size, PATCH, PATCH])


def assert_positional_metrics(run, block, weights, places):
    apart = (places[:, None] - places).abs()
    same_frame = apart[..., 0] == 0
    regions = {"spatial": same_frame, "tube": ~same_frame & (apart[..., 1:] <= 1).all(-1)}
    for name, region in regions.items():
        found = column(run.metrics(blocks=block, streams="self"), name)
        assert_close(found, (weights[0] * region).sum(-1).mean(-1))


def grids_of(run):
    return [stage["video"] and tuple(stage["video"]["grid"]) for stage in run.info["stages"]]


def is_off_grid(run, block):
    return all(math.isnan(row["tube"]) for row in run.metrics(blocks=block))


@pytest.mark.parametrize("shape", [(6, 16, 20), (7, 23, 14)], ids=["whole", "ragged"])
@pytest.mark.parametrize("part", ["model", "encoder"])
def test_metrics_are_those_of_the_tokens_true_places(part, shape):
    model, video = make_model(), make_video(*shape)
    subject, options = (model, {"skip_predictor": True}) if part == "model" else (model.encoder, {})
    with spy_on_sdpa() as maps:
        plain = subject(video, **options).last_hidden_state
    with hs.capture(subject) as run:
        assert torch.equal(subject(video, **options).last_hidden_state, plain)
    assert len(run.metrics()) == 4
    for block, weights in enumerate(maps):
        assert_positional_metrics(run, block, weights, places_of_tokens(model, video))


def test_each_size_of_clip_is_a_stage_with_its_own_grid():
    model = make_model(tubelet_size=4)
    with hs.capture(model) as run:
        for frames in (8, 3, 1):
            model(pixel_values_videos=make_video(frames), skip_predictor=True)
    assert grids_of(run) == [(2, 4, 5), (3, 4, 5), (1, 4, 5)]


def test_a_given_grid_wins():
    model = make_model()
    told = pytest.warns(hs.CaptureWarning, match=r"this model has grid=\(3, 4, 5\)")
    with told, hs.capture(model, grid=(1, 6, 10)) as run:
        model(make_video(), skip_predictor=True)
    assert grids_of(run) == [(1, 6, 10)]


def masks_of(context, target):
    return {"context_mask": [context[None]], "target_mask": [target[None]]}


@pytest.mark.parametrize("masks", [{}, masks_of(torch.arange(20), torch.arange(30, 40))])
def test_a_predictor_with_more_or_fewer_tokens_is_off_the_grid(masks):
    model = make_model()
    warned = pytest.warns(hs.CaptureWarning, match="block 2 has .* no positional metrics")
    with warned, hs.capture(model) as run:
        model(make_video(), **masks)
    assert [is_off_grid(run, block) for block in range(3)] == [False, False, True]


def test_masks_that_only_add_up_to_the_grid_get_none():
    model, masks = make_model(), masks_of(torch.arange(40), torch.arange(30, 50))
    with pytest.warns(hs.CaptureWarning, match="skip_predictor"), hs.capture(model) as run:
        model(make_video(), **masks)
    assert grids_of(run) == [None]
    with hs.capture(model) as run:
        model(make_video(), skip_predictor=True, **masks)
    assert grids_of(run) == [GRID]


def test_a_predictor_with_every_token_once_is_on_the_grid():
    model, video = make_model(), make_video()
    masks = masks_of(*torch.randperm(TOKENS).split([45, 15]))
    order = []
    model.predictor.layer[0].register_forward_pre_hook(lambda _, given: order.append(given[1][0]))
    with spy_on_sdpa() as maps:
        model(video, **masks)
    with hs.capture(model) as run:
        model(video, **masks)
    assert_positional_metrics(run, 2, maps[2], places_of_tokens(model, video)[order[0]])


def test_a_classifier_s_pooler_mixes_the_grid_and_then_asks_from_off_it():
    model, video = make_model(VJEPA2ForVideoClassification), make_video()
    with spy_on_sdpa() as maps:
        model(video)
    with hs.capture(model) as run:
        model(video)
    blocks = run.info["model"]["blocks"]
    [mixing] = [int(block) for block, path in blocks["self"].items() if "pooler" in path]
    assert_positional_metrics(run, mixing, maps[2], places_of_tokens(model.vjepa2, video))
    assert all(math.isnan(row["tube"]) for row in run.metrics(streams="cross"))
    [asking] = map(int, blocks["cross"])
    assert_close(run.key_map(asking, 0, stream="cross"), maps[3][0, 0, 0])


def test_the_predictor_alone_has_no_grid():
    predictor = make_model().predictor
    with hs.capture(predictor) as run:
        predictor(torch.randn(1, TOKENS, 24), **masks_of(torch.arange(40), torch.arange(20)))
    assert grids_of(run) == [None]


def test_a_zoned_edit_needs_no_grid():
    encoder, video = make_model().encoder, make_video()
    outputs = []
    for layout in ({}, {"grid": GRID}):
        with hs.steer(encoder, hs.Scale("1:0", vo=0, zone=(0, 0, 0.4, 0.5)), **layout):
            outputs.append(encoder(video).last_hidden_state)
    changed = (outputs[0] != encoder(video).last_hidden_state).any(-1).view(GRID)
    assert torch.equal(*outputs)
    assert changed[:, :2, :2].all()
    assert changed.sum() == 3 * 2 * 2


def test_the_model_s_own_clip_fits_under_its_maps(tmp_path):
    encoder, video = make_model().encoder, make_video()
    with hs.capture(encoder) as run:
        encoder(video)
    frames = video[0].movedim(1, -1).sigmoid()
    hs.plot.key_map(run, frames=frames)
    assert "spread evenly" not in run.report(tmp_path / "report.html", frames=frames).read_text()
    with pytest.warns(hs.AnalysisWarning, match="has 5 frames"):
        hs.plot.key_map(run, frames=frames[:5])


def test_a_moving_mask_has_two_frames_a_token():
    model = make_model()
    with hs.capture(model, quiet=True) as run:
        model(make_video(frames=8), skip_predictor=True)
    mask = torch.zeros(8, 16, 20)
    mask[:4, :, :8] = mask[4:, :, 12:] = 1
    columns = [[True, True, False, False, False]] * 2 + [[False, False, False, True, True]] * 2
    assert hs.zone(run, mask).mask[:, 0].tolist() == columns
