"""Qwen-Image: text, the image and any reference images in one sequence."""

import math
from collections.abc import Sequence
from typing import Any

from .._base.segments import SegmentList
from .._core import Error
from .layout import Compression, Layout, comfy_grid, comfy_references, kept_by, texts_of
from .predictions import by_flow
from .prompts import Template, around
from .registry import Arguments, Family, sigma_from

_COMPRESSION = Compression(1, 1, pixels=16)
_PAD = "<|image_pad|>"
_PICTURES_FIRST = (
    "Qwen-Image-Edit's text begins with its pictures, which Find Words does not count; the words "
    "lie that many tokens later"
)


def _in_diffusers(model: Any, given: Arguments) -> list[Layout]:
    shapes = given["img_shapes"][0]
    (frames, rows, columns), *references = [shapes] if isinstance(shapes[0], int) else shapes
    if model.config.get("use_layer3d_rope"):  # It makes several layers from one picture.
        frames, references = len(references), references[-1:]
    pictures: SegmentList = [("grid", (frames, rows, columns))]
    pictures += [("reference", math.prod(shape)) for shape in references]
    texts = texts_of(given["encoder_hidden_states"], given.get("encoder_hidden_states_mask"))
    return [Layout([*text, *pictures], compression=_COMPRESSION) for text in texts]


def _in_comfyui(model: Any, given: Arguments) -> list[Layout]:
    references = comfy_references(model, given.get("ref_latents"))
    pictures = [("grid", comfy_grid(model, given["x"].shape)), *references]
    caution = _PICTURES_FIRST if references else ""
    return [
        Layout([*text, *pictures], compression=_COMPRESSION, caution=caution)
        for text in texts_of(given["context"], kept_by(given.get("attention_mask")))
    ]


def _pads_for(pipeline: Any, image: Any, area: int) -> str:
    """A token for each patch of the picture, at the size that the text encoder is shown."""
    from diffusers.pipelines.qwenimage.pipeline_qwenimage_edit_plus import calculate_dimensions

    processor = pipeline.processor.image_processor
    resized = image.resize(calculate_dimensions(area, image.width / image.height))
    [patches] = processor(images=[resized])["image_grid_thw"]
    return _PAD * int(math.prod(patches) // processor.merge_size**2)


def _template(pipeline: Any, prompt: str, images: Sequence[Any]) -> Template:
    if not hasattr(pipeline, "prompt_template_encode"):
        raise Error("a modular Qwen-Image pipeline's template is not known; give its tokenizer")
    template = pipeline.prompt_template_encode
    if "Edit" in type(pipeline).__name__ and not images:
        raise Error("this pipeline puts its pictures before the prompt; give them as image=")
    if "EditPlus" in type(pipeline).__name__:
        shown = "".join(
            f"Picture {number}: <|vision_start|>{_pads_for(pipeline, image, 384**2)}<|vision_end|>"
            for number, image in enumerate(images, 1)
        )
        template = template.format(shown + "{}")
    elif _PAD in template:
        template = template.replace(_PAD, _pads_for(pipeline, images[0], 1024**2))
    dropped = pipeline.prompt_template_encode_start_idx
    return around(template.format, pipeline.tokenizer, prompt, dropped=dropped)


FAMILIES = [
    Family(
        "Qwen-Image",
        classes="diffusers.QwenImageTransformer2DModel",
        blocks="transformer_blocks",
        attentions={"self": "attn"},
        segments=_in_diffusers,
        denoised=by_flow,
        sigma=sigma_from("timestep", 1),
        latent_axes="bchw",
        template=_template,
    ),
    Family(
        "Qwen-Image in ComfyUI",
        classes="comfy.QwenImageTransformer2DModel",
        blocks="transformer_blocks",
        attentions={"self": "attn"},
        segments=_in_comfyui,
        denoised=by_flow,
    ),
]
