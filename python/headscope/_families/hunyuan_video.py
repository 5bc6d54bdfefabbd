"""HunyuanVideo 1.5: video and text in one sequence, after a refiner of the text."""

from collections.abc import Sequence
from typing import Any

from .._base.segments import SegmentList
from .layout import Compression, Layout, comfy_grid, comfy_references, kept_by, patched, texts_of
from .predictions import by_flow
from .prompts import Template, around
from .registry import Arguments, Family, sigma_from

_COMPRESSION = Compression(1, 4, pixels=16)
_FPS = 24
_REFINER = "context_embedder.token_refiner.refiner_blocks"
_COMFYUI_REFINER = "txt_in.individual_token_refiner.blocks"


def _in_diffusers(model: Any, given: Arguments) -> list[Layout]:
    """The model sorts all padding to the end. An image of zeros is padding too."""
    config = model.config
    patch = config.patch_size_t, config.patch_size, config.patch_size
    grid = patched(given["hidden_states"].shape[2:], patch)
    image = given["image_embeds"]
    masks = given["encoder_attention_mask_2"], given["encoder_attention_mask"]
    vision = image.shape[1] if image.any() else 0
    total = image.shape[1] + sum(mask.shape[1] for mask in masks)
    glyphs, texts = (mask.bool().sum(1).tolist() for mask in masks)
    refined = texts_of(given["encoder_hidden_states"], masks[1])
    layouts = []
    for glyph, text, own in zip(glyphs, texts, refined, strict=True):
        segments = {"grid": grid, "vision": vision, "glyph": glyph, "text": text}
        segments["padding"] = total - vision - glyph - text
        layouts.append(
            Layout(segments, refiners={_REFINER: own}, compression=_COMPRESSION, fps=_FPS)
        )
    return layouts


def _in_comfyui(model: Any, given: Arguments) -> list[Layout]:
    """The class also serves the first HunyuanVideo and HunyuanImage, whose glyphs come last."""

    def part(name: str, tokens: Any) -> SegmentList:
        return [] if tokens is None else [(name, tokens.shape[1])]

    vision = part("vision", given.get("clip_fea"))
    glyph = part("glyph", given.get("txt_byt5")) if model.byt5_in is not None else []
    video = comfy_references(model, [given.get("ref_latent")])
    video.append(("grid", comfy_grid(model, given["x"].shape)))
    layouts = []
    for text in texts_of(given["context"], kept_by(given.get("attention_mask"))):
        words = [*text, *glyph] if model.cond_type_embedding is None else [*glyph, *text]
        refiners = {_COMFYUI_REFINER: text}
        layouts.append(Layout([*vision, *words, *video], {}, refiners, _COMPRESSION, fps=_FPS))
    return layouts


def _template(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    def render(text: str) -> Any:
        system = {"role": "system", "content": pipeline.system_message}
        messages = [system, {"role": "user", "content": text}]
        return pipeline.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )

    dropped = pipeline.prompt_template_encode_start_idx
    return around(render, pipeline.tokenizer, prompt, dropped=dropped, adds_special_tokens=False)


FAMILIES = [
    Family(
        "HunyuanVideo 1.5",
        classes="diffusers.HunyuanVideo15Transformer3DModel",
        blocks=(_REFINER, "transformer_blocks"),
        attentions={"self": "attn"},
        segments=_in_diffusers,
        denoised=by_flow,
        text_refiners=_REFINER,
        sigma=sigma_from("timestep", 1000),
        latent_axes="bcfhw",
        template=_template,
    ),
    Family(
        "HunyuanVideo in ComfyUI",
        classes="comfy.HunyuanVideo",
        blocks=(_COMFYUI_REFINER, "double_blocks", "single_blocks"),
        attentions={"self": ""},
        segments=_in_comfyui,
        denoised=by_flow,
        text_refiners=_COMFYUI_REFINER,
    ),
]
