"""The miniature: diffusers' LTX-2 transformer with 6 blocks of 8 heads, and its sampler."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch
from diffusers import LTX2VideoTransformer3DModel
from safetensors.torch import load_file
from torch import Tensor

from .clips import COLUMNS, FRAMES, PATCH, ROWS, WORDS, Prompt, random_prompt, to_pixels

WEIGHTS = Path(__file__).with_name("weights.safetensors")
CHANNELS, AUDIO_CHANNELS = 3 * PATCH**2, 2
STEPS = 8

PLACES = torch.cartesian_prod(*(torch.linspace(-2, 2, size) for size in (FRAMES, ROWS, COLUMNS)))
"""Three more channels, never noised, tell each token where it is. Rotary positions are only
relative, and with them alone so small a model learns a motion's axis but not its direction."""


def make_model(words: int = len(WORDS)) -> LTX2VideoTransformer3DModel:
    return LTX2VideoTransformer3DModel(
        num_layers=6,
        in_channels=CHANNELS + 3,
        out_channels=CHANNELS + 3,
        num_attention_heads=8,
        attention_head_dim=8,
        cross_attention_dim=64,
        audio_in_channels=AUDIO_CHANNELS,
        audio_out_channels=AUDIO_CHANNELS,
        audio_num_attention_heads=2,
        audio_attention_head_dim=8,
        audio_cross_attention_dim=16,
        caption_channels=words,
        # Positions count frames and patches, and the rotary frequencies suit so few.
        vae_scale_factors=(1, 1, 1),
        audio_scale_factor=1,
        audio_sampling_rate=1,
        audio_hop_length=1,
        pos_embed_max_pos=FRAMES,
        audio_pos_embed_max_pos=FRAMES,
        base_height=ROWS,
        base_width=COLUMNS,
        rope_theta=3.0,
        rope_type="split",
        rope_double_precision=False,
    )


def load() -> LTX2VideoTransformer3DModel:
    model = make_model()
    model.load_state_dict(load_file(WEIGHTS))
    return model.eval().requires_grad_(False)


def shifted(share: Tensor) -> Tensor:
    """More time at high noise, where the shape's path is settled."""
    return 3 * share / (1 + 2 * share)


def velocity(
    model: LTX2VideoTransformer3DModel, video: Tensor, audio: Tensor, text: Tensor, sigma: Tensor
) -> tuple[Tensor, Tensor]:
    moments = torch.arange(FRAMES)[:, None] + torch.tensor([0.0, 1.0])
    return model(
        torch.cat([video, PLACES.expand(len(video), -1, -1)], -1),
        audio,
        text,
        text,
        timestep=1000 * sigma.expand(len(video)),
        num_frames=FRAMES,
        height=ROWS,
        width=COLUMNS,
        fps=1.0,
        audio_coords=moments.expand(len(video), 1, FRAMES, 2),
        return_dict=False,
    )


def prompt_of(seed: int) -> Prompt:
    """The one that `sample` draws."""
    return random_prompt(torch.Generator().manual_seed(seed))


def sample(
    model: LTX2VideoTransformer3DModel, seeds: int | Sequence[int], prompt: Prompt | None = None
) -> Tensor:
    """A clip for each seed, [seeds, frames, height, width, 3]. A seed draws its own prompt."""
    starts = []
    for seed in [seeds] if isinstance(seeds, int) else seeds:
        generator = torch.Generator().manual_seed(seed)
        drawn = random_prompt(generator)
        starts.append((*noise(generator), (prompt or drawn).embedding()))
    return denoise(model, *map(torch.stack, zip(*starts, strict=True)))


def noise(generator: torch.Generator) -> tuple[Tensor, Tensor]:
    video = torch.randn(FRAMES * ROWS * COLUMNS, CHANNELS, generator=generator)
    return video, torch.randn(FRAMES, AUDIO_CHANNELS, generator=generator)


def denoise(
    model: LTX2VideoTransformer3DModel, video: Tensor, audio: Tensor, text: Tensor
) -> Tensor:
    for sigma, following in itertools.pairwise(shifted(torch.linspace(1, 0, STEPS + 1))):
        video_velocity, audio_velocity = velocity(model, video, audio, text, sigma)
        video = video + (following - sigma) * video_velocity[..., :CHANNELS]
        audio = audio + (following - sigma) * audio_velocity
    return to_pixels(video)
