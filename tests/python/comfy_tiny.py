"""Small models in a real ComfyUI, and nodes that load them in place of the real files."""

import json
import math
import zlib
from types import SimpleNamespace

import torch
import torch.nn.functional as F

TEXT_WIDTH = 48


def make_model(blocks, heads):
    import comfy.ops
    import comfy.sd
    from comfy.ldm.lightricks.av_model import LTXAVModel

    config = {
        "num_layers": blocks,
        "num_attention_heads": heads,
        "attention_head_dim": 4,
        "cross_attention_dim": 4 * heads,
        "audio_num_attention_heads": heads,
        "audio_attention_head_dim": 2,
        "audio_cross_attention_dim": 2 * heads,
        "caption_channels": TEXT_WIDTH // 2,
        "apply_gated_attention": True,
        "use_middle_indices_grid": True,
        "causal_temporal_positioning": True,
        "rope_type": "split",
        "connector_num_layers": 1,
        "connector_num_attention_heads": 2,
        "connector_attention_head_dim": 16,
        "audio_connector_attention_head_dim": 8,
    }
    model = LTXAVModel(**config, dtype=torch.float32, operations=comfy.ops.disable_weight_init)
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: torch.ones(x.shape)
        if "norm.weight" in name
        else torch.randn(x.shape, generator=generator)
        * (0.7 * x.shape[-1] ** -0.5 if x.ndim > 1 else 0.05)
        for name, x in model.state_dict().items()
    }
    metadata = {"config": json.dumps({"transformer": config})}
    return comfy.sd.load_diffusion_model_state_dict(weights, {"dtype": torch.float32}, metadata)


def family_model(kind, sizes):
    """`kind` is a class of `comfy.supported_models`."""
    from comfy import model_patcher, supported_models

    described = getattr(supported_models, kind)
    config = described(described.unet_config | sizes)
    config.unet_config |= sizes
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({}, device=torch.device("cpu"))
    for seed, (name, values) in enumerate(model.diffusion_model.state_dict().items()):
        fan_in = math.prod(values.shape[1:])
        if values.ndim == 1 and ("weight" in name or "scale" in name):
            values.fill_(1)
        else:
            values.copy_(
                torch.randn(values.shape, generator=torch.Generator().manual_seed(seed))
                * (fan_in**-0.5 if values.ndim > 1 else 0.1)
            )
    return model_patcher.ModelPatcher(model, torch.device("cpu"), torch.device("cpu"))


class Clip:
    """Like Gemma's in ComfyUI, it pads on the left. A token is at most three letters."""

    def tokenize(self, text):
        words = text.replace(",", " ,").split()
        pieces = [word[start : start + 3] for word in words for start in range(0, len(word), 3)]
        numbers = [2, *(3 + zlib.crc32(piece.encode()) for piece in pieces)]
        return {"gemma3_12b": [[(number, 1.0) for number in [0] * (32 - len(numbers)) + numbers]]}

    def encode_from_tokens_scheduled(self, tokens):
        numbers = sorted(
            (number for number, _ in tokens["gemma3_12b"][0]), key=lambda one: one == 0
        )
        rows = [
            torch.randn(TEXT_WIDTH, generator=torch.Generator().manual_seed(one)) for one in numbers
        ]
        return [[torch.stack(rows)[None], {}]]


class Vae:
    latent_channels = 8
    first_stage_model = SimpleNamespace(
        latent_frequency_bins=16, num_of_latents_from_frames=lambda frames, rate: frames
    )

    def __init__(self, frames=8, pixels=32):
        self.frames, self.pixels = frames, pixels

    def decode(self, latent):
        frames, rows, columns = latent.shape[2:]
        sizes = self.frames * (frames - 1) + 1, self.pixels * rows, self.pixels * columns
        video = F.interpolate(latent[:, :3], sizes)
        return video.sigmoid().movedim(1, -1)


class TinyLoader:
    RETURN_TYPES, FUNCTION = ("MODEL", "CLIP", "VAE", "MODEL", "VAE"), "load"

    @classmethod
    def INPUT_TYPES(cls):  # noqa: N802
        return {"required": {}}

    def load(self):
        wan = {"dim": 96, "ffn_dim": 32, "num_heads": 8, "num_layers": 30, "text_dim": TEXT_WIDTH}
        return make_model(48, 32), Clip(), Vae(), family_model("WAN21_T2V", wan), Vae(4, 8)


NODE_CLASS_MAPPINGS = {"TinyLoader": TinyLoader}
