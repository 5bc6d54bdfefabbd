"""A pipeline of each family in diffusers, with its real classes and tiny random weights."""

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace

import diffusers
import torch
from diffusers.modular_pipelines.minimax_h3.modular_blocks_minimax_h3 import (
    MiniMaxH3CoreDenoiseStep,
)
from torch import nn

HEADS, STEPS, TEXT_WIDTH = 2, 2, 16
TEXT_TOKENS, WORDS = 7, (5, 3)
"""The prompts of the batch's two rows have so many words, and padding after them."""
VIDEO, IMAGE = (3, 4, 5), (1, 4, 5)
FLOW = diffusers.FlowMatchEulerDiscreteScheduler


def noise(*shape, seed):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def mask_of(words, tokens=TEXT_TOKENS):
    return (torch.arange(tokens) < torch.tensor(words)[:, None]).long()


class Vae(nn.Module):
    """The pipelines read only its sizes, since the tests ask for latents."""

    dtype, device = torch.float32, torch.device("cpu")
    temporal_compression_ratio, spatial_compression_ratio = 4, 16
    config = SimpleNamespace(latent_channels=4, block_out_channels=[1] * 4, batch_norm_eps=0)

    def __init__(self):
        super().__init__()
        self.bn = nn.BatchNorm2d(16)


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """`run` takes the pipeline, a latent [batch, channels, frames, height, width] and a prompt."""

    family: str
    build: Callable
    run: Callable
    main_blocks: list[str]
    grid: tuple[int, int, int] = VIDEO
    patch: int = 2
    channels: int = 4
    rows: int = 2
    first_main: int = 0
    passes: tuple[str, ...] = ("cond", "uncond")
    knows_padding: bool = True
    is_joint: bool = True
    frames: int = 9
    """Of the video."""

    def pipeline(self):
        torch.manual_seed(0)
        pipeline = self.build()
        pipeline.set_progress_bar_config(disable=True)
        pipeline._exclude_from_cpu_offload = ["vae"]
        for name, weight in pipeline.transformer.eval().named_parameters():
            if "pad_token" in name:  # Z-Image leaves them uninitialised.
                nn.init.normal_(weight)
        return pipeline

    def latent(self, seed=0):
        frames, rows, columns = self.grid
        sizes = frames, rows * self.patch, columns * self.patch
        return noise(self.rows, self.channels, *sizes, seed=seed)

    def prompt(self):
        return noise(self.rows, TEXT_TOKENS, TEXT_WIDTH, seed=100)

    def generate(self, pipeline, seed=0, latent=None, prompt=None, **options):
        latent = self.latent(seed) if latent is None else latent
        prompt = self.prompt() if prompt is None else prompt
        options = {"num_inference_steps": STEPS, "output_type": "latent"} | options
        return self.run(pipeline, latent, prompt, **options)


def negative_of(prompt, tokens=TEXT_TOKENS):
    return noise(len(prompt), tokens, TEXT_WIDTH, seed=200)


def wan_model(**more):
    sizes = {"in_channels": 4, "out_channels": 4, "freq_dim": 16, "ffn_dim": 32, "num_layers": 3}
    return diffusers.WanTransformer3DModel(
        num_attention_heads=HEADS,
        attention_head_dim=12,
        text_dim=TEXT_WIDTH,
        rope_max_seq_len=32,
        **sizes | more,
    ).eval()


def wan(**experts):
    return diffusers.WanPipeline(None, None, None, FLOW(), wan_model(), **experts)


def run_wan(pipeline, latent, prompt, **options):
    padded = prompt * mask_of(WORDS)[..., None]
    prompts = {"prompt_embeds": padded, "negative_prompt_embeds": negative_of(prompt)}
    return pipeline(latents=latent, height=64, width=80, num_frames=9, **prompts, **options).frames


def hunyuan_video():
    model = diffusers.HunyuanVideo15Transformer3DModel(
        in_channels=9,
        out_channels=4,
        num_attention_heads=HEADS,
        attention_head_dim=8,
        num_layers=3,
        num_refiner_layers=2,
        text_embed_dim=TEXT_WIDTH,
        text_embed_2_dim=8,
        image_embed_dim=12,
        rope_axes_dim=(2, 2, 4),
        task_type="t2v",
    )
    guider = diffusers.ClassifierFreeGuidance(3.0)
    pipeline = diffusers.HunyuanVideo15Pipeline(
        None, None, model, Vae(), FLOW(), None, None, guider
    )
    pipeline.vision_num_semantic_tokens = 3
    return pipeline


def run_hunyuan_video(pipeline, latent, prompt, **options):
    glyphs = {"embeds_2": noise(2, 4, 8, seed=300), "embeds_mask_2": mask_of((2, 1), 4)}
    positive = {"embeds": prompt, "embeds_mask": mask_of(WORDS), **glyphs}
    negative = {"embeds": negative_of(prompt), "embeds_mask": mask_of((2, 2)), **glyphs}
    options |= {f"prompt_{name}": value for name, value in positive.items()}
    options |= {f"negative_prompt_{name}": value for name, value in negative.items()}
    return pipeline(latents=latent, height=64, width=80, num_frames=9, **options).frames


def minimax_h3(blocks=MiniMaxH3CoreDenoiseStep):
    model = diffusers.MiniMaxH3Transformer3DModel(
        num_attention_heads=HEADS,
        attention_head_dim=16,
        hidden_size=24,
        num_layers=3,
        num_refiner_layers=2,
        ffn_dim=32,
        in_channels=24,
        audio_in_channels=32,
        text_dim=TEXT_WIDTH,
        freq_dim=16,
        time_embed_hidden_dim=24,
        time_embed_dim=16,
        rope_freq_dim=2,
    )
    pipeline = blocks().init_pipeline()
    pipeline.__class__ = type("Short", (type(pipeline),), {"min_duration": 0})
    schedulers = {name: diffusers.MiniMaxH3Scheduler() for name in ("scheduler", "audio_scheduler")}
    [name] = [name for name in pipeline.component_names if name.startswith("transformer")]
    pipeline.update_components(**{name: model}, **schedulers)
    return pipeline


def run_minimax_h3(pipeline, latent, prompt, output_type, num_inference_steps):
    return pipeline(
        latents=latent,
        prompt_embeds=prompt,
        text_token_tags=torch.ones(prompt.shape[1], dtype=torch.long),
        height=96,
        width=128,
        num_frames=22,
        num_inference_steps=num_inference_steps + 1,  # It counts the sigmas.
        generator=torch.Generator().manual_seed(0),
        output="latents",
    )


def cogvideox():
    model = diffusers.CogVideoXTransformer3DModel(
        num_attention_heads=HEADS,
        attention_head_dim=16,
        in_channels=4,
        out_channels=4,
        time_embed_dim=8,
        text_embed_dim=TEXT_WIDTH,
        num_layers=3,
        sample_width=10,
        sample_height=8,
        sample_frames=9,
        max_text_seq_length=TEXT_TOKENS,
    )
    scheduler = diffusers.CogVideoXDDIMScheduler(timestep_spacing="trailing")
    return diffusers.CogVideoXPipeline(None, None, None, model, scheduler)


def run_cogvideox(pipeline, latent, prompt, **options):
    prompts = {"prompt_embeds": prompt, "negative_prompt_embeds": negative_of(prompt)}
    return pipeline(latents=latent.transpose(1, 2), **prompts, **options).frames


def flux2():
    model = diffusers.Flux2Transformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=HEADS,
        joint_attention_dim=TEXT_WIDTH,
        timestep_guidance_channels=16,
        axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
    )
    return diffusers.Flux2KleinPipeline(FLOW(), Vae(), None, None, model)


def run_flux2(pipeline, latent, prompt, **options):
    prompts = {"prompt_embeds": prompt, "negative_prompt_embeds": negative_of(prompt)}
    return pipeline(latents=latent[:, :, 0], height=64, width=80, **prompts, **options).images


def qwen_image():
    model = diffusers.QwenImageTransformer2DModel(
        in_channels=16,
        out_channels=4,
        num_layers=3,
        attention_head_dim=16,
        num_attention_heads=HEADS,
        joint_attention_dim=TEXT_WIDTH,
        axes_dims_rope=(8, 4, 4),
    )
    return diffusers.QwenImagePipeline(FLOW(), None, None, None, model)


def run_qwen_image(pipeline, latent, prompt, **options):
    return pipeline(
        latents=pipeline._pack_latents(latent, len(latent), 4, 8, 10),
        height=64,
        width=80,
        prompt_embeds=prompt,
        prompt_embeds_mask=mask_of(WORDS, prompt.shape[1]),
        negative_prompt_embeds=negative_of(prompt, 4),
        negative_prompt_embeds_mask=mask_of((4, 4), 4),
        **options,
    ).images


def z_image():
    model = diffusers.ZImageTransformer2DModel(
        in_channels=4,
        dim=32,
        n_layers=3,
        n_refiner_layers=2,
        n_heads=HEADS,
        n_kv_heads=HEADS,
        cap_feat_dim=TEXT_WIDTH,
        axes_dims=[8, 4, 4],
        axes_lens=[128, 32, 32],
    )
    return diffusers.ZImagePipeline(FLOW(), None, None, None, model)


def run_z_image(pipeline, latent, prompt, **options):
    return pipeline(
        latents=latent[:, :, 0],
        height=64,
        width=80,
        prompt_embeds=[row[:words] for row, words in zip(prompt, WORDS, strict=True)],
        negative_prompt_embeds=list(negative_of(prompt, 4)),
        **options,
    ).images


def ltx_video():
    model = diffusers.LTXVideoTransformer3DModel(
        in_channels=4,
        out_channels=4,
        num_attention_heads=HEADS,
        attention_head_dim=12,
        cross_attention_dim=24,
        num_layers=3,
        caption_channels=TEXT_WIDTH,
    )
    return diffusers.LTXPipeline(FLOW(), None, None, None, model)


def run_ltx_video(pipeline, latent, prompt, **options):
    return pipeline(
        latents=pipeline._pack_latents(latent),
        height=128,
        width=160,
        num_frames=17,
        prompt_embeds=prompt,
        prompt_attention_mask=mask_of(WORDS),
        negative_prompt_embeds=negative_of(prompt),
        negative_prompt_attention_mask=mask_of((2, 2)),
        **options,
    ).frames


def listed(pattern, count=3):
    return [pattern.format(number) for number in range(count)]


JOINT = listed("transformer_blocks.{}.attn")
FIRST_OF_TWO = listed("transformer_blocks.{}.attn1")
WAN = Case("Wan", wan, run_wan, listed("blocks.{}.attn1"), is_joint=False)
HUNYUAN_VIDEO = Case(
    "HunyuanVideo 1.5", hunyuan_video, run_hunyuan_video, JOINT, patch=1, first_main=2
)
MINIMAX_H3 = Case(
    "MiniMax-H3",
    minimax_h3,
    run_minimax_h3,
    JOINT,
    grid=(7, 3, 4),
    channels=24,
    rows=1,
    first_main=2,
    passes=("cond",),
    knows_padding=False,
    frames=22,
)
COGVIDEOX = Case("CogVideoX", cogvideox, run_cogvideox, FIRST_OF_TWO, knows_padding=False)
FLUX2 = Case(
    "Flux 2",
    flux2,
    run_flux2,
    [*JOINT[:2], *listed("single_transformer_blocks.{}.attn", 2)],
    grid=IMAGE,
    patch=1,
    channels=16,
    knows_padding=False,
    frames=1,
)
QWEN_IMAGE = Case("Qwen-Image", qwen_image, run_qwen_image, JOINT, grid=IMAGE, frames=1)
Z_IMAGE = Case(
    "Z-Image",
    z_image,
    run_z_image,
    listed("layers.{}.attention"),
    grid=IMAGE,
    first_main=4,
    frames=1,
)
LTX_VIDEO = Case(
    "LTX-Video", ltx_video, run_ltx_video, FIRST_OF_TWO, patch=1, is_joint=False, frames=17
)
CASES = [WAN, HUNYUAN_VIDEO, MINIMAX_H3, COGVIDEOX, FLUX2, QWEN_IMAGE, Z_IMAGE, LTX_VIDEO]
