"""Finding a prompt's words, in any script and spelling."""
# ruff: noqa: RUF001

import re
import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import headscope as hs
from comfy_host import run_node
from headscope._analysis.words import token_labels
from headscope.comfy.probes import parse_words

PIECES = ["<unk>", "一只", "狐狸", "在", "雪地", "里", "Corgi", "和", "，", "</s>"]


@pytest.fixture(scope="module")
def bytewise():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.fixture(scope="module")
def piecewise():
    tokenizer = Tokenizer(models.WordLevel({one: i for i, one in enumerate(PIECES)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("|".join([*PIECES, "."])), "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.mark.parametrize("prompt_form", ["NFC", "NFD"])
@pytest.mark.parametrize("word_form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("word", "marked"),
    [
        ("Corgi", "一只<Corgi>和<ｃｏｒｇｉ>，corgis"),
        ("cat", "<CAT>が走る category <cat>은 bobcat แมว<cat>วิ่ง “<Cat>™” <cat>’s"),
        ("狐狸", "<狐狸>，一只<狐狸>在跑"),
        ("哈哈", "<哈哈哈>"),
        ("4K", "<4k>画质，24K"),
        ("여우", "<여우>가 달린다, 여울"),
        ("แมว", "<แมว>ดำกับ<แมว>ขาว"),
        ("カメラ", "<ｶﾒﾗ>と<カメラ>とｶﾞﾒﾗ"),
        ("ｶﾞﾗｽ", "<ガラス>のカラス"),
        ("か", "<か>が"),
        ("fox's", "a <fox’s> tail, a <foxʼs> den, a <fox´s> ear, a <FOX＇S> eye"),
        ("“fox”", 'a <"fox"> or <「fox」>'),
        ("close–up", "<close-up>, <close‑up>"),
        ("café", "<Café>, cafe, cafés, <CAFÉ>"),
        ("cafe", "café <cafe>"),
        ("việt", "<Việt>"),
        ("straße", "<STRASSE> <Stra\u00adße>"),
        ("кот", "<Кот>, который"),
        ("red fox", "a <red\n fox>, a <red\u3000fox>"),
    ],
)
def test_every_occurrence_and_nothing_else(bytewise, word, marked, word_form, prompt_form):
    parts = re.split("[<>]", unicodedata.normalize(prompt_form, marked))
    is_marked = [number % 2 for number, part in enumerate(parts) for _ in part.encode()]
    word = unicodedata.normalize(word_form, word)
    found = hs.word_tokens("".join(parts), bytewise, word)
    assert found == {word: [token for token, mark in enumerate(is_marked) if mark]}


@pytest.mark.parametrize("word", ["cat", "кот", "", " "])
def test_a_part_of_a_word_is_not_found(bytewise, word):
    with pytest.raises(hs.Error, match="has no word"):
        hs.word_tokens("a category который", bytewise, word)


def test_all_words_of_chinese_are_the_tokenizer_s_pieces(piecewise, bytewise):
    found = hs.word_tokens("一只狐狸和Corgi，狐狸", piecewise)
    assert found == {"一只": [0], "狐狸": [1, 5], "和": [2], "Corgi": [3]}
    words = hs.word_tokens("Fox’s close-up, fox's 雪地 붉은 여우", bytewise)
    assert list(words) == ["Fox’s", "close-up", "雪", "地", "붉은", "여우"]
    assert token_labels("a雪", bytewise) == ["a", "雪", "雪", "雪"]


def test_the_node_finds_words_with_comfyui_s_tokenizer(piecewise):
    class Clip:
        def tokenize(self, text):
            numbers = [0, 0, 99, *(1 + number for number in piecewise(text)["input_ids"]), 98]
            return {"gemma": [[(number, 1.0) for number in numbers]]}

    given = {"clip": Clip(), "prompt": "一只狐狸和Corgi在雪地里，狐狸"}
    found = run_node("HeadscopeFindWords", words="狐狸，corgi、雪", **given)
    assert found == "狐狸=2,9 | corgi=4 | 雪=6"
    assert run_node("HeadscopeFindWords", **given).startswith("一只=1 | 狐狸=2,9 | 和=3 | Corgi=4")
    assert parse_words("狐狸＝２，９｜雪=6；雪=7") == {"狐狸": "２，９", "雪": "6,7"}
