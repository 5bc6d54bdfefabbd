"""The nodes that route words and speakers."""

import importlib
import math
from types import SimpleNamespace

import pytest
import torch

import comfy_families as families
import comfy_others as others
import comfy_tiny
import headscope as hs
from comfy_host import (
    COMFYUI_PATH,
    captured,
    empty_latent,
    flat,
    latent_of,
    make_model,
    prompt,
    run_node,
    sample,
)
from headscope._core import indices_below
from headscope.comfy._patch import patch_of
from headscope.comfy._tokenizer import ClipTokenizer, literal
from headscope.comfy.routing import parse_seconds
from support import assert_close, dense_weights

pytestmark = pytest.mark.usefixtures("comfy_folders")
LEFT = torch.zeros(1, 64, 96)
LEFT[..., :48] = 1


class Clip(comfy_tiny.Clip):
    def encode_from_tokens_scheduled(self, tokens):
        """As wide as the model's text."""
        self.encoded = tokens
        return prompt(1)


def route(model, text="a [@anna](fox:2) runs", **widgets):
    widgets = {"mask_1": LEFT, "mask_names": "Anna", "clip": Clip()} | widgets
    return run_node("HeadscopeRoutePrompt", model=model, prompt=text, **widgets)


def calls_in(model, stream, **sampled):
    """Each of the first block in the first step, with its output."""
    calls = []

    def keep(call):
        calls.append((call, call.attend()))
        return calls[-1][1].clone()  # NAG works in place.

    with hs.hook(model, keep, stream=stream, blocks=0, steps=0):
        sample(model, **sampled)
    return calls


def assert_routed(calls, grid):
    """Token 2 counts twice in the left half of the cond rows, and not at all for other queries."""
    factors = torch.zeros(grid)
    factors[..., : grid[2] // 2] = 2
    for call, output in calls:
        q, k, v = (one.transpose(1, 2) for one in (call.q, call.k, call.v))
        bias = torch.zeros(len(q), 1, q.shape[2], k.shape[2])
        for row in (row for row, name in enumerate(call.passes) if name == "cond"):
            bias[row, 0, :, 2] = -math.inf
            bias[row, 0, : factors.numel(), 2] = factors.flatten().log()
        assert_close(output.transpose(1, 2), dense_weights(q, k, attn_mask=bias) @ v.double())
    return [name for call, _ in calls for name in call.passes]


def test_the_encoder_gets_the_plain_prompt_and_each_stage_its_routes():
    clip = Clip()
    routed, _, plain = route(make_model(), "a [@anna](fox:2) (runs)", clip=clip)
    assert plain == "a fox (runs)"
    assert clip.encoded == clip.tokenize(r"a fox \(runs\)")
    for grid in ((3, 2, 4), (3, 4, 8)):
        passes = assert_routed(calls_in(routed, "ca", latent=empty_latent(grid)), grid)
        assert sorted(passes) == ["cond", "uncond"]


def test_the_routes_of_two_prompts_do_not_mix():
    with pytest.raises(hs.Error, match="routes of another prompt"):
        route(route(make_model())[0], "(blurry:2)")


def test_a_prompt_without_syntax_changes_no_bit():
    model = make_model()
    assert torch.equal(flat(sample(route(model, "a fox")[0])), flat(sample(model)))


@pytest.mark.parametrize("cfg", [1, 3])
@pytest.mark.parametrize("ours_first", [True, False])
def test_nags_own_prompt_is_not_routed(cfg, ours_first):
    model = make_model()
    both = others.nag(route(model)[0]) if ours_first else route(others.nag(model))[0]
    assert {"cond", "nag"} <= set(assert_routed(calls_in(both, "ca", cfg=cfg), (3, 4, 6)))


@pytest.mark.parametrize("cfg", [1.0, 3.0])
def test_wan_is_routed_beside_nag(cfg):
    both = route(others.wan_nag(families.WAN.model()))[0]
    calls = calls_in(both, "ca", cfg=cfg, **families.WAN.sampled())
    assert {"cond", "nag"} <= set(assert_routed(calls, families.WAN.grid))


def test_guides_lie_outside_every_region():
    guide = {
        "keyframe_idxs": torch.zeros(1, 3, 24, 2),
        "generated_keyframes": {
            "tokens_per_frame": 24,
            "first_latent_frame": 3,
            "num_keyframes": 1,
        },
    }
    mask = latent_of(torch.ones(1, 1, 4, 4, 6), torch.ones(1, 8, 9, 16))["samples"]
    sampled = {
        "latent": empty_latent((4, 4, 6)),
        "prompts": (prompt(1, **guide), prompt(2, **guide)),
    }
    calls = calls_in(route(make_model())[0], "ca", denoise_mask=mask, **sampled)
    assert "cond" in assert_routed(calls, (3, 4, 6))


@pytest.mark.parametrize("case", families.CASES, ids=lambda case: case.name)
def test_check_routes_shows_the_phrase_in_its_region_alone(case):
    routed = route(case.model(), "a [@top](fox)", mask_1=None, mask_names="")[0]
    handle = captured(routed, case.sampled(), "HeadscopeCapture")
    [[without, with_route]] = hs.plot.routes(handle.run()).values
    half = case.grid[1] // 2
    assert_close(with_route[:, :half], without[:, :half])
    assert with_route[:, half:].max() == 0 < without.min()
    assert run_node("HeadscopeRouteCheck", store_handle=handle).std() > 0.05


def test_each_face_hears_the_sound_only_in_its_seconds():
    """At 25 frames a second, the latent frames end at 0.04, 0.36 and 0.68 s."""
    faces = {"face_1": LEFT, "seconds_1": "0-0,35", "face_2": 1 - LEFT, "seconds_2": "0.35-"}
    model = make_model()
    spoken = run_node("HeadscopeSpeakers", model=model, fade=0, **faces)
    [(call, output)] = calls_in(spoken, "audio_to_video", cfg=1)
    hears = torch.zeros(3, 4, 6)
    hears[:2, :, :3] = hears[2:, :, 3:] = 1
    q, k, v = (one.transpose(1, 2) for one in (call.q, call.k, call.v))
    assert_close(output.transpose(1, 2), dense_weights(q, k) @ v.double() * hears.view(-1, 1))


def test_a_fade_lies_in_the_silence():
    spoken = run_node(
        "HeadscopeSpeakers", model=make_model(), face_1=LEFT, seconds_1="1-2", fade=0.25
    )
    edits = [edit for make in patch_of(spoken).edits for edit in make(None)]
    silence = hs.plot.route_plan(edits, frames=24, size=(96, 64), fps=8).values.sum(0)[:, 0, 0]
    assert_close(silence, [1] * 7 + [0.5] + [0] * 9 + [0.5] + [1] * 6)


@pytest.mark.parametrize(
    "typed",
    [
        "0-2, 4.5-6",
        "4,5-6; 0-2s",
        "0-2,4.5-6",
        "0 to 2,4.5\u20136",
        "0-2 4,5-6",
        "0:00\u20130:02\n4.5 to 6 seconds,",
    ],
)
def test_seconds_as_people_type_them(typed):
    assert parse_seconds("seconds_1", typed) == [(0, 2), (4.5, 6)]


def test_the_preview_has_a_row_for_each_phrase_and_silence():
    routed = route(make_model(), "[0-2s] a fox [2s- @anna] snow")[0]
    both = run_node("HeadscopeSpeakers", model=routed, face_1=LEFT, seconds_1="0-2")
    two, three = (run_node("HeadscopeRoutePreview", model=one) for one in (routed, both))
    assert three.shape[1] > two.shape[1] + 100


@pytest.mark.parametrize(
    ("node", "widgets", "words"),
    [
        ("HeadscopeRoutePrompt", {"prompt": "a [@ben] fox"}, ">>.@ben.*no region is named"),
        ("HeadscopeRoutePrompt", {"mask_names": "ben"}, "nothing is linked to mask_1"),
        ("HeadscopeSpeakers", {"face_1": LEFT, "seconds_1": "2"}, "seconds_1: '2' is no range"),
        ("HeadscopeSpeakers", {"face_1": LEFT, "seconds_2": "0-1"}, "nothing is linked to face_2"),
        ("HeadscopeRoutePreview", {}, "no routes"),
    ],
)
def test_mistakes_are_named_before_sampling(node, widgets, words):
    clip = {"clip": Clip()} if node == "HeadscopeRoutePrompt" else {}
    with pytest.raises(hs.Error, match=words):
        run_node(node, model=make_model(), **clip, **widgets)


def test_speakers_refuses_a_model_without_sound():
    with pytest.raises(hs.Error, match="for LTX-2"):
        run_node("HeadscopeSpeakers", model=families.WAN.model(), face_1=LEFT)


@pytest.mark.skipif(not COMFYUI_PATH, reason="COMFYUI_PATH names no real ComfyUI")
@pytest.mark.parametrize(
    "name", ["qwen_image.QwenImageTokenizer", "z_image.ZImageTokenizer", "sd3_clip.T5XXLTokenizer"]
)
def test_a_phrase_is_found_with_comfyuis_own_tokenizers(name):
    """Qwen's and T5's vocabularies come with it."""
    path, kind = name.split(".")
    tokenizer = getattr(importlib.import_module(f"comfy.text_encoders.{path}"), kind)()

    def tokenize(text):
        tokens = tokenizer.tokenize_with_weights(text)
        return tokens if isinstance(tokens, dict) else {"t5xxl": tokens}

    text = "\n  A fox (calm), then [@left](a fox), in the (snow:1.5)."
    plain, routes = hs.route_prompt(
        text, ClipTokenizer(SimpleNamespace(tokenize=tokenize), literal)
    )
    [(encoder, [weighted])] = tokenize(literal(plain)).items()
    vocabulary = getattr(tokenizer, encoder, tokenizer).tokenizer
    dropped = 34 if path == "qwen_image" else 0
    numbers = torch.tensor([number for number, _ in weighted])[dropped:]
    found = [numbers[indices_below(one._native.tokens, 1000)] for one in routes]
    assert [vocabulary.decode(one.tolist()).strip() for one in found] == ["a fox", "snow"]
    words = run_node(
        "HeadscopeFindWords",
        clip=SimpleNamespace(tokenize=tokenize),
        prompt="  red fox",
        words="fox",
    )
    numbers = [number for number, _ in tokenize("  red fox")[encoder][0]][dropped:]
    of_fox = [numbers[token] for token in indices_below(words.removeprefix("fox="), 1000)]
    assert vocabulary.decode(of_fox).strip() == "fox"
    assert {weight for _, weight in weighted} == {1}
