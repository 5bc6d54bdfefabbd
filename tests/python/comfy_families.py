"""A model of each family in ComfyUI, with tiny random weights. The stand-in has Wan and Flux."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch

import comfy_host
from comfy_stand_in_model import TEXT_WIDTH

HEADS = 2
VIDEO, IMAGE = (3, 4, 5), (1, 4, 5)


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    kind: str
    """Its class in `comfy.supported_models`."""
    config: dict
    first_attention: str
    grid: tuple[int, int, int] = VIDEO
    channels: int = 16
    patch: int = 2
    first_main: int = 0
    has_frames: bool = True
    conditions: dict = dataclasses.field(default_factory=dict)
    segments: tuple[str, ...] = ("text", "grid")

    def model(self):
        if comfy_host.COMFYUI_PATH:
            from comfy import supported_models

            if not hasattr(supported_models, self.kind):
                pytest.skip(f"this ComfyUI is older than {self.name}")
            return comfy_host.models.family_model(self.kind, self.config)
        import comfy_stand_in
        import comfy_stand_in_families as stand_ins

        make = {"Wan": stand_ins.WanModel, "Flux 2": stand_ins.Flux}.get(self.name)
        if make is None:
            pytest.skip("needs a real ComfyUI; set COMFYUI_PATH")
        torch.manual_seed(0)
        return comfy_stand_in.ModelPatcher(make())

    def video(self):
        frames, rows, columns = self.grid
        return noise(1, self.channels, frames, rows * self.patch, columns * self.patch)

    def sampled(self, video=None, text=None):
        """The arguments of `comfy_host.sample`."""
        video = self.video() if video is None else video
        latent = {"samples": video if self.has_frames else video[:, :, 0]}
        if self.kind == "MiniMaxH3":
            latent = comfy_host.latent_of(video, noise(1, 32, 2, 3))
        text = noise(1, 7, TEXT_WIDTH, seed=1) if text is None else text
        prompts = [
            [[one, {"pooled_output": None, **self.conditions}]]
            for one in (text, noise(1, 7, TEXT_WIDTH, seed=2))
        ]
        return {"latent": latent, "prompts": prompts}


WAN_SIZES = {"dim": 24, "ffn_dim": 32, "num_heads": HEADS, "num_layers": 3, "text_dim": TEXT_WIDTH}
WAN = Case("Wan", "WAN21_T2V", WAN_SIZES, "blocks.0.self_attn", segments=("grid",))
WAN_FROM_IMAGE = dataclasses.replace(
    WAN,
    name="Wan from an image",
    kind="WAN21_I2V",
    config=WAN_SIZES | {"in_dim": 36, "in_dim_ref_conv": 16},
    conditions={
        "clip_vision_output": SimpleNamespace(penultimate_hidden_states=noise(1, 9, 1280)),
        "reference_latents": [noise(1, 16, 1, 8, 10)],
    },
    segments=("reference", "grid"),
)
JOINT_SIZES = {
    "vec_in_dim": None,
    "context_in_dim": TEXT_WIDTH,
    "hidden_size": 32,
    "mlp_ratio": 2.0,
    "num_heads": HEADS,
    "theta": 256,
    "qkv_bias": True,
    "guidance_embed": False,
}
FLUX2 = Case(
    "Flux 2",
    "Flux2",
    JOINT_SIZES
    | {"in_channels": 128, "out_channels": 128, "depth": 2, "depth_single_blocks": 1}
    | {"axes_dim": [4] * 4, "patch_size": 1, "txt_ids_dims": [3], "global_modulation": True},
    "double_blocks.0",
    grid=IMAGE,
    channels=128,
    patch=1,
    has_frames=False,
    conditions={"reference_latents": [noise(1, 128, 2, 3)]} if comfy_host.COMFYUI_PATH else {},
    segments=("padding", "text", "grid", "reference") if comfy_host.COMFYUI_PATH else Case.segments,
)
CASES = [
    WAN,
    WAN_FROM_IMAGE,
    FLUX2,
    Case(
        "HunyuanVideo 1.5",
        "HunyuanVideo15",
        JOINT_SIZES
        | {"in_channels": 65, "out_channels": 32, "depth": 3, "depth_single_blocks": 0}
        | {"axes_dim": [4, 6, 6], "patch_size": [1, 1, 1], "byt5": True, "vision_in_dim": 12}
        | {"use_cond_type_embedding": True, "meanflow": False, "meanflow_sum": True},
        "double_blocks.0",
        channels=32,
        patch=1,
        first_main=2,
        conditions={
            "conditioning_byt5small": noise(1, 4, 1472),
            "clip_vision_output": SimpleNamespace(last_hidden_state=noise(1, 3, 12)),
        },
        segments=("vision", "glyph", "text", "grid"),
    ),
    Case(
        "MiniMax-H3",
        "MiniMaxH3",
        {"hidden_size": 32, "num_layers": 3, "num_attention_heads": HEADS, "text_dim": TEXT_WIDTH}
        | {"attention_head_dim": 16, "ffn_hidden_size": 32, "rope_inv_freq_len": 2}
        | {"time_embed_hidden_size": 16, "time_embed_dim": 16},
        "blocks.0.attn",
        channels=24,
        first_main=2,
        conditions={
            "minimax_keyframes": [{"resolved_frame_index": 0, "latent": noise(1, 24, 1, 8, 10)}],
            "minimax_refs": [
                {"kind": "image", "latent_h": 4, "latent_w": 6, "latent": noise(1, 24, 1, 4, 6)}
            ],
        },
        segments=("text", "keyframe", "reference", "audio", "grid"),
    ),
    Case(
        "Qwen-Image",
        "QwenImage",
        {"num_layers": 3, "attention_head_dim": 16, "num_attention_heads": HEADS}
        | {"joint_attention_dim": TEXT_WIDTH, "axes_dims_rope": (4, 6, 6)},
        "transformer_blocks.0.attn",
        grid=IMAGE,
    ),
    Case(
        "CogVideoX",
        "CogVideoX_T2V",
        {"num_layers": 3, "attention_head_dim": 16, "num_attention_heads": HEADS}
        | {"text_embed_dim": TEXT_WIDTH, "use_rotary_positional_embeddings": True},
        "blocks.0",
    ),
    Case(
        "Z-Image",
        "ZImage",
        {"dim": 256, "n_layers": 3, "n_heads": HEADS, "in_channels": 16, "cap_feat_dim": TEXT_WIDTH}
        | {"axes_dims": [32, 48, 48], "z_image_modulation": True, "pad_tokens_multiple": 32}
        | {"qk_norm": True, "ffn_dim_multiplier": 1.0},
        "layers.0.attention",
        grid=IMAGE,
        first_main=4,
        has_frames=False,
        segments=("text", "padding", "grid", "padding"),
    ),
]
