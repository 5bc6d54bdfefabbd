"""`word_tokens` against what each real pipeline's `encode_prompt` gives its model."""

from types import SimpleNamespace

import diffusers
import pytest
import torch
from diffusers.models.condition_embedders.condition_embedder_ltx2 import LTX2ConnectorTransformer1d
from diffusers.modular_pipelines import PipelineState
from diffusers.modular_pipelines.minimax_h3.encoders import MiniMaxH3TextEncoderStep
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
from torch import nn
from transformers import PreTrainedTokenizerFast

import headscope as hs
import tiny_families as tiny
import tiny_ltx2
from headscope._core import indices_below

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
        return Output(last_hidden_state=states, hidden_states=[states] * 51)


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


def letters_after_a_start_token():
    tokenizer = letters()
    start = processors.TemplateProcessing(single="\2 $A", special_tokens=[("\2", 2)])
    tokenizer.backend_tokenizer.post_processor = start
    assert tokenizer("a").input_ids == [2, ord("a")]
    return tokenizer


def minimax_h3_with_text():
    """The pipeline, and a function from a prompt to the ids in the model's text."""
    pipeline, encoder = tiny.minimax_h3(), Encoder()
    encoder.config = SimpleNamespace(text_config=SimpleNamespace(num_hidden_layers=64))
    pipeline.tokenizer, pipeline.text_encoder = letters_after_a_start_token(), encoder
    pipeline.processor = SimpleNamespace(create_mm_token_type_ids=lambda ids: [[0] * len(ids[0])])

    def encode(prompt):
        _, state = MiniMaxH3TextEncoderStep()(pipeline, PipelineState({"prompt": prompt}))
        return state.get("prompt_embeds")[0, :, 0]

    return pipeline, encode


def ltx2_with_text():
    """Its pipeline pads on the left, and its connector then moves the prompt to the front."""
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())
    pipeline.register_modules(tokenizer=letters_after_a_start_token(), text_encoder=Encoder())
    connector = LTX2ConnectorTransformer1d(1, 4, num_layers=0)
    connector.norm_out = nn.Identity()

    def encode(prompt):
        embeddings, mask, *_ = pipeline.encode_prompt(prompt, **UNGUIDED)
        return connector(embeddings[..., :4], mask.log()[:, None, None])[0][0, :, 0]

    return pipeline, encode


@pytest.mark.parametrize("build", [minimax_h3_with_text, ltx2_with_text])
def test_words_and_routed_phrases_are_where_a_pipeline_with_sound_puts_them(build):
    pipeline, encode = build()

    def spelled(prompt, tokens):
        return "".join(chr(int(code)) for code in encode(prompt)[tokens])

    found = hs.word_tokens(PROMPT, pipeline, ["fox", "snow"])
    assert [spelled(PROMPT, tokens) for tokens in found.values()] == ["FOX", "snow"]
    prompt, routes = hs.route_prompt("  a [@left](red  FOX), in &amp; (snow:2) ", pipeline)
    phrases = [spelled(prompt, indices_below(route._native.tokens, 100)) for route in routes]
    assert phrases == ["red  FOX", "snow"]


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
