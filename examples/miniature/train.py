"""Trains a miniature by flow matching, and writes its weights.

Usage, from the examples folder: python -m miniature.train [pairs]
"""

import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from . import pairs
from .clips import make_clip, random_prompt, to_tokens
from .model import WEIGHTS, load, make_model, shifted, velocity

UPDATES, BATCH, WARMUP = 2400, 12, 50
PAIR_UPDATES = 1500

Batch = tuple[Tensor, Tensor, Tensor]


def make_batch(generator: torch.Generator) -> Batch:
    prompts = [random_prompt(generator) for _ in range(BATCH)]
    clips = [make_clip(prompt, generator) for prompt in prompts]
    pixels, audio = map(torch.stack, zip(*clips, strict=True))
    return to_tokens(pixels), audio, torch.stack([prompt.embedding() for prompt in prompts])


def make_pair_batch(generator: torch.Generator) -> Batch:
    examples = [pairs.make_example(generator) for _ in range(BATCH)]
    pixels, audio, text = map(torch.stack, zip(*examples, strict=True))
    return to_tokens(pixels), audio, text


def make_optimizers(model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon, for the video stream's matrices, needs far fewer updates than Adam alone."""
    matrices, others = [], []
    for name, weight in model.named_parameters():
        is_matrix = "blocks" in name and weight.ndim == 2 and min(weight.shape) >= 64
        (matrices if is_matrix else others).append(weight)
    return [
        torch.optim.Muon(matrices, lr=0.01, weight_decay=0.01),
        torch.optim.AdamW(others, lr=3e-3, betas=(0.9, 0.99), weight_decay=0, fused=True),
    ]


def train(updates: int = UPDATES) -> nn.Module:
    torch.manual_seed(0)
    return fit(make_model(), make_batch, updates)


def train_pairs(updates: int = PAIR_UPDATES) -> nn.Module:
    """It starts from the first miniature, which lacks one of its words."""
    torch.manual_seed(0)
    model = make_model(len(pairs.WORDS))
    for name, known in load().state_dict().items():
        model.state_dict()[name][..., : known.shape[-1]] = known
    return fit(model, make_pair_batch, updates)


def fit(model: nn.Module, batch_of: Callable[[torch.Generator], Batch], updates: int) -> nn.Module:
    generator = torch.Generator().manual_seed(0)
    optimizers = make_optimizers(model)

    def pace(update: int) -> float:
        return min((update + 1) / WARMUP, 1, 1.5 * (1 - update / updates))

    schedules = [torch.optim.lr_scheduler.LambdaLR(one, pace) for one in optimizers]
    recent = 0.0
    for update in range(1, updates + 1):
        *clean, text = batch_of(generator)
        sigma = shifted((torch.arange(BATCH) + torch.rand(BATCH)) / BATCH)
        noise = [torch.randn_like(one) for one in clean]
        noisy = [torch.lerp(x, n, sigma[:, None, None]) for x, n in zip(clean, noise, strict=True)]
        video, audio = velocity(model, *noisy, text, sigma)
        wanted = F.pad(noise[0] - clean[0], (0, 3))  # The places stay as they are.
        loss = F.mse_loss(video, wanted) + 0.1 * F.mse_loss(audio, noise[1] - clean[1])
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        for part in (*optimizers, *schedules):
            part.step()
        recent += loss.item()
        if update % 100 == 0:
            print(f"update {update} of {updates}: loss {recent / 100:.4f}", flush=True)
            recent = 0.0
    return model


if __name__ == "__main__":
    torch.set_num_threads(1)  # The same weights whatever the cores; the matrices are tiny anyway.
    trained, path = (train_pairs(), pairs.WEIGHTS) if "pairs" in sys.argv else (train(), WEIGHTS)
    save_file({name: x.half() for name, x in trained.state_dict().items()}, path)
