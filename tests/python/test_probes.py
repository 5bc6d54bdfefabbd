"""Word maps, and what a point or a region looks at, against dense maps."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

import headscope as hs
import tiny_ltx2
from recorded import ALL_HEADS, VIDEO, dense, pairs, record
from support import assert_close, column, spy_on_sdpa

PROMPT = " A snowfox, a fox"
PIECES = ["<bos>", "A", "snow", "##fox", ",", "a", "fox"]


@pytest.fixture(scope="module")
def tokenizer():
    pieces = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(PIECES)}))
    pieces.pre_tokenizer = pre_tokenizers.Whitespace()
    pieces.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=pieces)


def mass_on(keys):
    """[block and head, frame, row, column]"""
    return dense("cross")[..., keys].sum(-1).mean(0).reshape(-1, *VIDEO)


@pytest.mark.parametrize(
    "capture", [{"keep_qk": "all"}, {"probes": {"cross": {"x": [2, 3], "y": 6}}}]
)
def test_word_maps_from_probes_or_kept_tensors(capture):
    run = record(**capture)
    words = {"snowfox": "2-3", "fox": 6}
    apart = hs.word_maps(run, words, per_head=True)
    assert_close(apart.values, np.concatenate([mass_on([2, 3]), mass_on([6])]))
    assert pairs(apart.labels) == 2 * ALL_HEADS
    together = hs.word_maps(run, words)
    assert column(together.labels, "word") == ["snowfox", "fox"]
    assert_close(together.values, [mass_on([2, 3]).mean(0), mass_on([6]).mean(0)])


def test_all_probes_are_the_default_in_the_prompt_s_order():
    maps = hs.word_maps(record(probes={"cross": {"late": 5, "zearly": 1}}))
    assert column(maps.labels, "word") == ["zearly", "late"]
    best = maps.peaks(1)[0]
    place = np.unravel_index(mass_on([1]).mean(0).argmax(), VIDEO)
    assert (best["frame"], best["row"], best["column"]) == place


def test_a_tokenizer_finds_words_and_labels_tokens(tokenizer):
    assert hs.word_tokens(PROMPT, tokenizer) == {"A": [1, 5], "snowfox": [2, 3], "fox": [6]}
    assert hs.word_tokens(PROMPT, tokenizer, ["a  FOX"]) == {"a  FOX": [5, 6]}
    run = record(keep_qk="all")
    maps = hs.word_maps(run, ["snowfox", 6], prompt=PROMPT, tokenizer=tokenizer)
    assert column(maps.labels, "word") == ["snowfox", "fox (6)"]
    assert_close(maps.values[0], mass_on([2, 3]).mean(0))
    point = hs.point_probe(run, 9, stream="cross", prompt=PROMPT, tokenizer=tokenizer)
    assert point.peaks(1)[0]["label"] == PIECES[dense("cross")[:, 0, 0, 9].mean(0).argmax()]
    with pytest.raises(hs.Error, match="no word 'snow'"):
        hs.word_tokens(PROMPT, tokenizer, "snow")


def test_a_point_probe_applies_the_call_s_mask_and_passes_extra_tokens():
    attn_mask = torch.rand(74, 74) < 0.5
    run = record(extra=(2, 0), attn_mask=attn_mask, keep_qk="1:all")
    expected = dense(count=74, attn_mask=attn_mask)[2, 1, :, 2 + 24 + 2 * 6 + 3]
    maps = hs.point_probe(run, (1, 2, 3), step=2)
    assert_close(maps.token_values, expected, 1e-6)
    assert_close(maps.values, expected[:, 2:].reshape(2, *VIDEO), 1e-6)
    mean = hs.point_probe(run, (1, 2, 3), step=2, mean_heads=True)
    assert_close(mean.token_values[0], expected.mean(0), 1e-6)


@pytest.mark.parametrize("kept", [True, False])
def test_which_audio_moments_a_region_listens_to(kept):
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())
    options = {"keep_qk": "0:all"} if kept else {"probes": {"audio_to_video": {"start": "0-2"}}}
    with spy_on_sdpa() as maps, hs.capture(pipeline, quiet=True, **options) as run:
        tiny_ltx2.generate(pipeline, grid=(3, 4, 4), steps=1)
    audio_tokens = run.info["stages"][0]["audio"]["grid"][0]
    first_call = next(one for one in maps if one.shape[-2:] == (48, audio_tokens))
    conditional = first_call[-1].unflatten(1, (3, 4, 4))
    expected = conditional[:, :, :2, :2].mean((1, 2, 3))
    found = hs.region_probe(run, (0, 0, 0.5, 0.5), blocks=0)
    assert_close(found.values, expected if kept else expected[:, :3].sum(-1, keepdim=True))


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda run: hs.word_maps(run), "no probes on cross.*probes="),
        (lambda run: hs.word_maps(run, "cat"), "no probe 'cat'"),
        (lambda run: hs.word_maps(run, 7), "0-6"),
        (lambda run: hs.word_maps(run, 1, blocks=2), "keeps 1:0 at step 0-2.*keep_qk='2:0'"),
        (lambda run: hs.word_maps(run, prompt="a fox"), "together"),
        (lambda run: hs.point_probe(run, (3, 0, 0)), "frame 0-2, row 0-3 and column 0-5"),
        (lambda run: hs.point_probe(run, (1, 1)), "frame,row,column"),
        (lambda run: hs.point_probe(run, 72), "0-71"),
        (
            lambda run: hs.region_probe(run, (0, 0, 1, 0.5), stream="audio_to_video"),
            "audio_to_video.*self, cross",
        ),
    ],
)
def test_mistakes(ask, words):
    with pytest.raises(hs.Error, match=words):
        ask(record(keep_qk="1:0"))


def test_a_picture_gives_the_prompt_s_tokens_the_room(tokenizer):
    point = hs.point_probe(
        record(keep_qk="0:0"), 9, stream="ca", prompt="a fox", tokenizer=tokenizer
    )
    figure = point.plot()
    assert all(f">{name}<" in figure.svg() for name in ("fox", "mean of 4 more"))
    assert_close(figure.values[0], 7 * np.append(point.values[0, :3], point.values[0, 3:].mean()))
