"""Flux 2: text, the image and any reference images in one sequence."""

from collections.abc import Sequence
from typing import Any

from .layout import Compression, Layout, NoGridError, comfy_grid, comfy_references, texts_of
from .predictions import by_flow
from .prompts import Template, around, qwen3_chat
from .registry import Arguments, Family, sigma_from

_COMPRESSION = Compression(1, 1, pixels=16)
_TEXT_TOKENS = 512


def _in_diffusers(model: Any, given: Arguments) -> Layout:
    """An id is (picture, row, column, 0). The text's padding is not masked, nor can it be told."""
    if given.get("kv_cache_mode") is not None:
        raise NoGridError("with cached references, Flux 2's queries are not its keys: no grid")
    ids = given["img_ids"]
    ids = (ids[0] if ids.ndim == 3 else ids).cpu()
    own, *references = ids[:, 0].unique_consecutive(return_counts=True)[1].tolist()
    rows, columns = (len(ids[:own, axis].unique()) for axis in (1, 2))
    segments = [("text", given["encoder_hidden_states"].shape[1]), ("grid", (1, rows, columns))]
    segments += [("reference", tokens) for tokens in references]
    return Layout(segments, compression=_COMPRESSION)


def _in_comfyui(model: Any, given: Arguments) -> list[Layout]:
    """Zeros in front fill a short text up. They are not masked."""
    pictures = [("grid", comfy_grid(model, given["x"].shape))]
    references = comfy_references(model, given.get("ref_latents"))
    texts = texts_of(given["context"], given["context"].ne(0).any(-1))
    return [Layout([*text, *pictures, *references], compression=_COMPRESSION) for text in texts]


def _template(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    """The klein models encode with Qwen 3, and the others with Mistral."""
    if "Klein" in type(pipeline).__name__:
        return qwen3_chat(pipeline.tokenizer, prompt, thinks=False, padded_to=_TEXT_TOKENS)
    from diffusers.pipelines.flux2.pipeline_flux2 import format_input

    def render(text: str) -> Any:
        [messages] = format_input([text])
        return pipeline.tokenizer.apply_chat_template(messages, tokenize=False)

    tokenizer = getattr(pipeline.tokenizer, "tokenizer", pipeline.tokenizer)  # Of a processor.
    return around(render, tokenizer, prompt, adds_special_tokens=False, padded_to=_TEXT_TOKENS)


FAMILIES = [
    Family(
        "Flux 2",
        classes="diffusers.Flux2Transformer2DModel",
        blocks=("transformer_blocks", "single_transformer_blocks"),
        attentions={"self": "attn"},
        segments=_in_diffusers,
        denoised=by_flow,
        sigma=sigma_from("timestep", 1),
        latent_axes="bchw",
        template=_template,
    ),
    Family(
        "Flux in ComfyUI",
        classes="comfy.Flux",
        blocks=("double_blocks", "single_blocks"),
        attentions={"self": ""},
        segments=_in_comfyui,
        denoised=by_flow,
    ),
]
