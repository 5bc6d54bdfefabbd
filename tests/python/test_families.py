"""A model family that is defined outside the package."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import headscope as hs
from support import assert_close, headscope, spy_on_sdpa


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class JointModel(nn.Module):
    """Text and video in one sequence, after a refiner of the text that is no block."""

    def __init__(self):
        super().__init__()
        self.refiner = Mixer()
        self.early = nn.ModuleList([nn.ModuleDict({"mix": Mixer()})])
        self.late = nn.ModuleList([nn.ModuleDict({"mix": Mixer()})])

    def forward(self, video, text):
        x = torch.cat([self.refiner(text), video.flatten(1, 3)], 1)
        for block in (*self.early, *self.late):
            x = block["mix"](x)
        return x[:, text.shape[1] :].view(video.shape)


def segments(model, given):
    return {"text": given["text"].shape[1], "grid": given["video"].shape[1:4]}


hs.register_family(hs.Family("Joint", JointModel, ["early", "late"], {"self": "mix"}, segments))

INPUTS = torch.randn(1, 2, 3, 4, 8), torch.randn(1, 5, 8)


def test_a_capture_has_its_blocks_grid_and_segments():
    model = JointModel()
    with spy_on_sdpa() as maps:
        plain = model(*INPUTS)
    with hs.capture(model, quiet=True) as run:
        assert torch.equal(model(*INPUTS), plain)
    on_text = torch.cat(maps[1:])[:, :, 5:, :5].sum(-1).mean(-1)
    assert_close([row["on_text"] for row in run.metrics()], on_text.flatten())
    assert hs.zone(run, (0, 0, 0.5, 1)).mask.shape == (2, 3, 4)
    assert run.info["model"]["family"] == "Joint"


def test_an_edit_finds_its_zone_behind_the_text():
    model = JointModel()
    with hs.steer(model, hs.Scale("1:all", vo=0, zone=(0, 0, 0.5, 1))):
        edited = model(*INPUTS)
    is_changed = (edited != model(*INPUTS)).any(-1)[0]
    assert is_changed[..., :2].all()
    assert not is_changed[..., 2:].any()


def test_a_hook_gets_its_segments():
    model, seen = JointModel(), []
    with hs.hook(model, lambda call: seen.append(call.segments)):
        model(*INPUTS)
    assert seen == [[("text", range(5)), ("grid", range(5, 29))]] * 2


def test_a_sweep_ranks_its_heads():
    model = JointModel()
    model.late[0]["mix"].qkv.weight[20:] *= 50  # The values of head 1.
    ranking = hs.sweep(model, lambda seed: model(*INPUTS), "all", seeds=[0], quiet=True)
    assert (len(ranking), ranking[0]["block"], ranking[0]["head"]) == (4, 1, 1)


def test_given_segments_serve_edits_and_hooks_of_an_unknown_model():
    model, seen = nn.Sequential(Mixer()), []
    tokens = torch.randn(1, 29, 8)
    parts = {"text": 5, "grid": (2, 3, 4)}
    with (
        hs.steer(model, hs.Scale("0:all", vo=0, zone=(0, 0, 0.5, 1)), segments=parts),
        hs.hook(model, lambda call: seen.append(call.segments), segments=parts),
    ):
        edited = model(tokens)
    is_changed = (edited != model(tokens)).any(-1)[0]
    assert is_changed.tolist() == [False] * 5 + [True, True, False, False] * 6
    assert seen == [[("text", range(5)), ("grid", range(5, 29))]]


class Listener(nn.Module):
    def forward(self, x, heard):
        q, k = (one.unflatten(-1, (2, 4)).transpose(1, 2) for one in (x, heard))
        return x + F.scaled_dot_product_attention(q, k, k).transpose(1, 2).flatten(2)


class TalkingModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.ModuleDict({"song": Listener(), "speech": Listener()})])

    def forward(self, x, song, speech):
        return self.layers[0]["speech"](self.layers[0]["song"](x, song), speech)


def test_further_streams_keep_their_names_in_another_process(tmp_path):
    streams = {"cross_speech": "speech", "cross_song": "song"}
    hs.register_family(hs.Family("Talking", TalkingModel, "layers", streams))
    model, inputs = TalkingModel(), [torch.randn(1, tokens, 8) for tokens in (6, 3, 4)]
    with spy_on_sdpa() as maps, hs.capture(model, quiet=True) as run:
        plain = model(*inputs)
    assert_close(run.key_map(0, 1, stream="cross_song"), maps[0][0, 1].mean(0))
    assert_close(run.key_map(0, 1, stream="cross_speech"), maps[1][0, 1].mean(0))
    with hs.steer(model, hs.Scale("0:1", vo=0, stream="cross_speech")):
        assert (model(*inputs) != plain).any(1)[0].tolist() == [False] * 4 + [True] * 4

    run.save(tmp_path / "run.safetensors")
    listing = headscope(f"metrics {tmp_path}/run.safetensors --format json").stdout
    found = {(row["stream"], row["head"]): row["entropy"] for row in json.loads(listing)}
    own = {(row["stream"], row["head"]): row["entropy"] for row in run.metrics()}
    assert found == pytest.approx(own, rel=1e-5)


@pytest.mark.parametrize(
    ("blocks", "attentions", "words"),
    [
        (["layers"], {"self": "mix"}, "does not fit the model.*layers"),
        (["late"], {"self": "attn"}, "no block has attn"),
        (["late"], {"Joint attention": "mix"}, "cannot name a stream"),
        (["late"], {"video_text": "mix"}, "is LTX-2's"),
        (["late"], {}, "together"),
    ],
)
def test_a_family_that_does_not_fit(blocks, attentions, words):
    class Other(JointModel):
        pass

    def capture():
        hs.register_family(hs.Family("Other", Other, blocks, attentions))
        with hs.capture(Other()):
            pass

    with pytest.raises(hs.Error, match=words):
        capture()


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __getitem__(self, name):
        return self.inner[name]


def test_wrapped_and_repeated_blocks_keep_their_places():
    model = JointModel()
    model.late = nn.ModuleList([Wrapper(model.late[0]), model.early[0]])
    with spy_on_sdpa() as maps, hs.capture(model, quiet=True) as run:
        model(*INPUTS)
    for block in range(3):
        assert_close(run.key_map(block, 1), maps[1 + block][0, 1].mean(0))


def test_an_edit_finds_its_zone_in_slices_of_a_grid_that_has_its_axes():
    class Sliced(nn.Module):
        def forward(self, video):
            x = video.flatten(1, 3).unflatten(-1, (2, 4)).transpose(1, 2)
            parts = [F.scaled_dot_product_attention(q, x, x) for q in x.split(10, 2)]
            return torch.cat(parts, 2).transpose(1, 2).reshape(video.shape)

    model, video = nn.Sequential(Sliced()), INPUTS[0]
    with hs.steer(model, hs.Scale("0:all", vo=0, zone=(0, 0, 0.5, 1)), grid=(2, 3, 4)):
        edited = model(video)
    assert not edited[..., :2, :].any()
    assert torch.equal(edited[..., 2:, :], model(video)[..., 2:, :])
