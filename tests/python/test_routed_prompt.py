"""The syntax of routed prompts, and where real tokenizers put their phrases."""
# ruff: noqa: RUF001

import functools
import math
import re

import pytest
from transformers import AutoTokenizer

import headscope as hs
import tiny_families as tiny
from headscope import _core
from test_family_words import Encoder


def parsed(text):
    prompt = _core.parse_routed_prompt(text, ["left", "Anna", "Anna Lee", "左"])
    defaults = {"weight": 1, "frames": None, "seconds": None, "region": ""}
    phrases = []
    for phrase in prompt.phrases:
        words = prompt.plain.encode()[phrase.begin : phrase.end].decode()
        given = {name: getattr(phrase, name) for name in defaults}
        phrases.append((words, *(one for name, one in given.items() if one != defaults[name])))
    return prompt.plain, phrases


@pytest.mark.parametrize(
    ("text", "plain", "phrases"),
    [
        ("a (red fox:1.5), running", "a red fox, running", [("red fox", 1.5)]),
        ("(fox:1,5) (fox : .5)", "fox fox ", [("fox", 1.5), ("fox", 0.5)]),
        ("一只（狐狸：１．５）", "一只狐狸", [("狐狸", 1.5)]),
        ("(a (red:2) fox:0)", "a red fox", [("a red fox", 0), ("red", 2)]),
        ("(“hi” (softly):2)", "“hi” (softly)", [("“hi” (softly)", 2)]),
        (
            "Snow. [0-2s] it sits. [2,5-4s]: it runs.\nDusk",
            "Snow. it sits. it runs.\nDusk",
            [("it sits.", [0, 2]), ("it runs.", [2.5, 4])],
        ),
        ("[0:02–0:05]\nit sits", "it sits", [("it sits", [2, 5])]),
        ("[2s-] runs", "runs", [("runs", [2, math.inf])]),
        ("[00:00:02-00:01:05] runs", "runs", [("runs", [2, 65])]),
        ("[2s-end] runs", "runs", [("runs", [2, math.inf])]),
        ("[0→2 sec.]a fox[2..4s]a dog", "a fox a dog", [("a fox", [0, 2]), ("a dog", [2, 4])]),
        ("(R2D2:2)(fox:+1.5)es", "R2D2 foxes", [("R2D2", 2), ("fox", 1.5)]),
        ("[@anna lee] waves", "waves", [("waves", "Anna Lee")]),
        ("[48-96f] runs", "runs", [("runs", [48, 96])]),
        ("[@left](a fox) and a dog", "a fox and a dog", [("a fox", "left")]),
        ("[1-2s @anna](she:2) waves", "she waves", [("she", 2, [1, 2], "Anna")]),
        ("[@left] [1-2s] a fox", "a fox", [("a fox", [1, 2], "left")]),
        ("【２到５秒 @左】狐狸在跑", "狐狸在跑", [("狐狸在跑", [2, 5], "左")]),
        (r"\(fox:1.5\) \[2-5s\]", "(fox:1.5) [2-5s]", []),
    ],
)
def test_the_plain_prompt_and_its_phrases(text, plain, phrases):
    assert parsed(text) == (plain, phrases)


@pytest.mark.parametrize(
    "text",
    [
        "a fox (smiling), [laughs] :) ((very)) [",
        "wide (16:9) at (10:30), f/1.8, [1980s] [Shot 1] [anna@example.org]",
        "she says: “1.5”, 「2-5s」 C:\\clips",
        "[1920s-1930s] [4K-8K] [1990s sci-fi] [f/2-4 lens]",
        "",
    ],
)
def test_brackets_that_are_just_text(text):
    assert parsed(text) == (text, [])


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("a (fox>>:15)", "from 0 to 10"),
        ("a (fox>>:-1)", "from 0 to 10"),
        ("a (fox>>:1.5 runs)", "stands last"),
        ("a fox>>:1.5) runs", "stands last"),
        ("狐狸 >>[2-5] runs", "add s for seconds"),
        ("a >>[5-2s] fox", "end after"),
        ("a >>[2s] fox", "a start and an end"),
        ("a >>[2s-48f] fox", "not both"),
        ("a >>[2-5s fox", "never closed"),
        ("a [@left]>>(fox", "never closed"),
        ("a >>[@lft] fox", "no region is named 'lft'.*left, Anna"),
        ("a fox >>[2-5s]", "no words"),
        ("a fox >>[0-2s], a dog", "before its words"),
        ("a >>[frames 0-48] fox", "cannot read"),
        (">>[Scene 1: 0-2s] fox", "cannot read"),
        (">>[2-5s: a fox runs]", "cannot read"),
        (">>[500ms-2s] a fox", "cannot read"),
        (">>[80s-90s] a fox", "decades"),
        (">>[left] a fox", "needs an @"),
        ("a (fox>>:2x)", "without an x"),
        ("(wide 1>>:2.35)", "may be a ratio"),
    ],
)
def test_an_error_points_at_the_place(marked, cause):
    place = f"character {marked.index('>>') + 1} .*{re.escape(marked)}"
    with pytest.raises(hs.Error, match=f"{place}.*{cause}"):
        parsed(marked.replace(">>", ""))


def test_a_huge_prompt_is_refused():
    with pytest.raises(hs.Error, match="over the limit"):
        parsed("(" * 300_000)


@functools.cache
def downloaded(name, side):
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side=side)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


TOKENIZERS = ["google-t5/t5-small", "openai-community/gpt2", "FacebookAI/xlm-roberta-base"]
TEXT = "\n  A fox,  “Rex”, meets [@left](a fox) at the (café:1,5).\n[2-5s] It doesn’t run!"
PHRASES = ["a fox", "café", "It doesn’t run!"]


def spelled(tokenizer, numbers):
    return "".join(tokenizer.decode(numbers).split())


def tokens_of(route):
    return _core.indices_below(route._native.tokens, 10_000)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokens_count_from_the_prompts_start_whatever_the_padding(name, side):
    tokenizer = downloaded(name, side)
    prompt, routes = hs.route_prompt(TEXT, tokenizer)
    padded = tokenizer(prompt, padding="max_length", max_length=64, return_tensors="pt")
    numbers = padded.input_ids[padded.attention_mask == 1]
    found = [spelled(tokenizer, numbers[tokens_of(route)]) for route in routes]
    assert found == ["".join(phrase.split()) for phrase in PHRASES]
    assert tokens_of(routes[0])[0] > 5  # The second fox.


@pytest.mark.parametrize("name", TOKENIZERS[1:])
def test_a_phrase_in_another_script(name):
    tokenizer = downloaded(name, "right")
    prompt, routes = hs.route_prompt("雪地里，（狐狸：2），(лиса:2) 🦊", tokenizer)
    numbers = tokenizer(prompt, return_tensors="pt").input_ids[0]
    assert [spelled(tokenizer, numbers[tokens_of(one)]) for one in routes] == ["狐狸", "лиса"]


@pytest.mark.parametrize("build", [tiny.wan, tiny.cogvideox, tiny.ltx_video])
def test_phrases_lie_where_a_pipeline_that_cleans_its_prompt_puts_them(build):
    pipeline, tokenizer = build(), downloaded(TOKENIZERS[0], "right")
    pipeline.register_modules(tokenizer=tokenizer, text_encoder=Encoder())
    prompt, routes = hs.route_prompt("Tom &amp; Rex.  [@left](a fox),   (snow:2)", pipeline)
    numbers = pipeline.encode_prompt(prompt, do_classifier_free_guidance=False)[0][0, :, 0].long()
    assert [spelled(tokenizer, numbers[tokens_of(one)]) for one in routes] == ["afox", "snow"]


def test_words_find_every_occurrence_and_name_one_that_is_missing():
    given = {"prompt": "Fox meets fox.", "tokenizer": downloaded(TOKENIZERS[1], "left")}
    assert tokens_of(hs.Route("fox", weight=2, **given)) == [0, 2]
    with pytest.raises(hs.Error, match="no word 'dog'"):
        hs.Route("dog", weight=2, **given)
