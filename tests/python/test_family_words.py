"""`word_tokens` against what each real pipeline's `encode_prompt` gives its model."""

from types import SimpleNamespace

import diffusers
import pytest
import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import PreTrainedTokenizerFast

import headscope as hs
import tiny_families as tiny

PROMPT = "  a red  FOX, in &amp; snow "
CHAT = (
    "{% for m in messages %}<{{ m.role }}>"
    "{% if m.content is string %}{{ m.content }}{% else %}{{ m.content[0].text }}{% endif %}</>"
    "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)


def letters(padding_side="right"):
    """A token is a character, and its id is the character's code."""
    vocabulary = {chr(code): code for code in range(128)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="\1"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="\0", chat_template=CHAT, padding_side=padding_side
    )


class Encoder(nn.Module):
    """Each token's embedding is its id."""

    dtype, device = torch.float32, torch.device("cpu")

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, input_ids, *_, **__):
        states = input_ids[..., None].float()
        return Output(last_hidden_state=states, hidden_states=[states] * 31)


class Output(SimpleNamespace):
    def __getitem__(self, index):
        return self.last_hidden_state


def flux2_dev():
    return diffusers.Flux2Pipeline(tiny.FLOW(), None, None, None, tiny.flux2().transformer)


GLYPHS = {"prompt_embeds_2": torch.zeros(1, 1, 1), "prompt_embeds_mask_2": torch.ones(1, 1)}
UNGUIDED = {"do_classifier_free_guidance": False}


@pytest.mark.parametrize(
    ("build", "options", "side"),
    [
        (tiny.wan, UNGUIDED, "right"),
        (tiny.hunyuan_video, GLYPHS, "right"),
        (tiny.cogvideox, UNGUIDED, "right"),
        (tiny.flux2, {}, "right"),
        (flux2_dev, {}, "left"),
        (flux2_dev, {}, "right"),
        (tiny.qwen_image, {}, "right"),
        (tiny.z_image, UNGUIDED, "right"),
        (tiny.ltx_video, UNGUIDED, "right"),
    ],
)
def test_a_words_tokens_are_where_the_pipeline_puts_it(build, options, side):
    pipeline = build()
    pipeline.register_modules(tokenizer=letters(side), text_encoder=Encoder())
    embeddings = pipeline.encode_prompt(PROMPT, **options)[0][0]
    found = hs.word_tokens(PROMPT, pipeline, ["fox", "snow"])
    spelled = ["".join(chr(int(code)) for code in embeddings[one, 0]) for one in found.values()]
    assert spelled == ["FOX", "snow"]


def test_an_unknown_pipelines_template_is_not_guessed():
    pipeline = SimpleNamespace(transformer=nn.Linear(1, 1), tokenizer=letters())
    with pytest.raises(hs.Error, match=r"give pipeline\.tokenizer"):
        hs.word_tokens(PROMPT, pipeline)


@pytest.mark.parametrize("stream", ["text", "ca", "sa"])
def test_found_words_count_in_the_prompt_under_any_stream(stream):
    case = tiny.HUNYUAN_VIDEO
    pipeline = case.pipeline()
    found = hs.word_tokens("a b", letters(), "b")
    maps = []
    for probes in ({stream: found}, {"text": {"b": 2}}):
        with hs.capture(pipeline, probes=probes, quiet=True) as run:
            case.generate(pipeline)
        maps.append(hs.word_maps(run, row=0).values)
    assert (maps[0] == maps[1]).all()
