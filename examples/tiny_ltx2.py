"""A real diffusers LTX-2 pipeline, small enough for a laptop. Its weights are random."""

from typing import Any

import torch
from diffusers import (
    AutoencoderKLLTX2Audio,
    AutoencoderKLLTX2Video,
    FlowMatchEulerDiscreteScheduler,
    LTX2Pipeline,
    LTX2TextConnectors,
    LTX2VideoTransformer3DModel,
)

CHANNELS = 4
TEXT_WIDTH = 16
TEXT_TOKENS = 12


def make_transformer(blocks: int = 2, heads: int = 2, **config: Any) -> LTX2VideoTransformer3DModel:
    torch.manual_seed(0)
    settings = {
        "num_layers": blocks,
        "in_channels": CHANNELS,
        "out_channels": CHANNELS,
        "num_attention_heads": heads,
        "attention_head_dim": 16,
        "cross_attention_dim": heads * 16,
        "audio_in_channels": CHANNELS,
        "audio_out_channels": CHANNELS,
        "audio_num_attention_heads": heads,
        "audio_attention_head_dim": 8,
        "audio_cross_attention_dim": heads * 8,
        "caption_channels": TEXT_WIDTH,
        "rope_type": "split",
        "gated_attn": True,
        "audio_gated_attn": True,
        "perturbed_attn": True,
    }
    return LTX2VideoTransformer3DModel(**settings | config).eval()


def make_pipeline(transformer: LTX2VideoTransformer3DModel, kind: type = LTX2Pipeline) -> Any:
    """It has no text encoder or vocoder, so it takes embeddings and gives latents."""
    torch.manual_seed(0)
    connectors = LTX2TextConnectors(
        caption_channels=TEXT_WIDTH,
        text_proj_in_factor=1,
        video_connector_num_attention_heads=2,
        video_connector_attention_head_dim=TEXT_WIDTH // 2,
        video_connector_num_layers=1,
        video_connector_num_learnable_registers=None,
        audio_connector_num_attention_heads=2,
        audio_connector_attention_head_dim=TEXT_WIDTH // 2,
        audio_connector_num_layers=1,
        audio_connector_num_learnable_registers=None,
    )
    vae = AutoencoderKLLTX2Video(
        latent_channels=CHANNELS,
        block_out_channels=(8, 16, 32, 64),
        decoder_block_out_channels=(8, 16, 32),
        layers_per_block=(1,) * 5,
        decoder_layers_per_block=(1,) * 4,
        spatial_compression_ratio=32,
        temporal_compression_ratio=8,
    )
    audio_vae = AutoencoderKLLTX2Audio(
        base_channels=4, ch_mult=(1,), num_res_blocks=1, latent_channels=2, mel_bins=8
    )
    pipeline = kind(
        scheduler=FlowMatchEulerDiscreteScheduler(),
        vae=vae,
        audio_vae=audio_vae,
        text_encoder=None,
        tokenizer=None,
        connectors=connectors,
        transformer=transformer,
        vocoder=None,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def generate(
    pipeline: Any,
    grid: tuple[int, int, int],
    steps: int,
    videos: int = 1,
    prompt: int = 0,
    **options: Any,
) -> Any:
    """Denoises a latent of frames x rows x columns with full guidance. `prompt` picks a
    made-up prompt, and changes nothing else."""
    generator = torch.Generator().manual_seed(0)
    frames, rows, columns = grid
    text = torch.randn(videos, TEXT_TOKENS, TEXT_WIDTH, generator=generator)
    settings = {
        "prompt_embeds": text.roll(prompt, -1),
        "negative_prompt_embeds": torch.randn(videos, TEXT_TOKENS, TEXT_WIDTH, generator=generator),
        "prompt_attention_mask": torch.ones(videos, TEXT_TOKENS, dtype=torch.long),
        "negative_prompt_attention_mask": torch.ones(videos, TEXT_TOKENS, dtype=torch.long),
        "num_frames": 8 * (frames - 1) + 1,
        "height": 32 * rows,
        "width": 32 * columns,
        "num_inference_steps": steps,
        "spatio_temporal_guidance_blocks": [1],
        "generator": generator,
        "output_type": "latent",
    }
    return pipeline(**settings | options)
