"""A made-up video model whose heads have known habits, and the scene that it looks at.

Nothing here is learned: each head's q and k are written down from the scene, so the right answer to
"which heads follow the ball?" is known. The tests and the gallery use it.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

import headscope as hs

GRID = (6, 11, 20)
PIXELS_PER_TOKEN = 16
PROMPT = ["a", "ball", "rolls", "over", "grass", "under", "the", "sky"]
HABITS = ["local", "tube", "ball", "sink", "diffuse", "grass"]
HORIZON = 0.6


def ball_masks() -> NDArray[np.bool_]:
    """[video frames, height, width]: a ball that bounces from left to right."""
    frames, rows, columns = GRID
    time = np.linspace(0, 1, 8 * (frames - 1) + 1)[:, None, None]
    y, x = np.mgrid[: rows * PIXELS_PER_TOKEN, : columns * PIXELS_PER_TOKEN] / PIXELS_PER_TOKEN
    centre_x = 3 + 14 * time
    centre_y = 7.5 - 4.5 * np.abs(np.sin(2 * np.pi * time))
    return np.hypot(x - centre_x, y - centre_y) < 2


def video() -> NDArray[np.uint8]:
    """[video frames, height, width, 3]."""
    ball = ball_masks()
    height = np.linspace(0, 1, ball.shape[1])[:, None, None]
    sky = (120, 175, 235) + height * (150, 100, 30)
    grass = (110, 190, 90) - height * (60, 70, 40)
    backdrop = np.where(height < HORIZON, sky, grass)
    return np.where(ball[..., None], (215, 50, 40), backdrop).astype(np.uint8)


class Scene:
    """What each token shows, from 0 to 1, and where it lies."""

    def __init__(self) -> None:
        pixels = torch.from_numpy(ball_masks()).float()
        latent_frames = torch.cat([pixels[:1], pixels[1:].unflatten(0, (-1, 8)).mean(1)])
        self.ball = F.avg_pool2d(latent_frames, PIXELS_PER_TOKEN).flatten()
        self.frame, self.row, self.column = torch.cartesian_prod(*map(torch.arange, GRID)).T.float()
        self.grass = (self.row + 0.5 > HORIZON * GRID[1]) * (1 - self.ball)
        self.sky = 1 - self.ball - self.grass

    def nearness(self, across_frames: float) -> tuple[Tensor, Tensor]:
        """q and k whose product is minus the squared distance, but for a constant of each query."""
        place = torch.stack([across_frames * self.frame, self.row, self.column], -1)
        place = 0.4 * (place - place.mean(0))
        ones = torch.ones(len(place), 1)
        squares = place.square().sum(-1, keepdim=True)
        return torch.cat([2 * place, ones], -1), torch.cat([place, -squares], -1)

    def features(self, habit: str) -> tuple[Tensor, Tensor]:
        """q and k, [tokens, 4]."""
        if habit in ("local", "tube"):
            return self.nearness(across_frames=4 if habit == "local" else 0)
        first = (torch.arange(len(self.ball)) == 0).float()
        wanted = {"ball": 8 * self.ball, "grass": 4 * self.grass, "sink": 14 * first}
        keys = wanted.get(habit, 0 * first)
        queries = 0.6 + 0.4 * self.ball
        return F.pad(queries[:, None], (0, 3)), F.pad(keys[:, None], (0, 3))

    def word_features(self) -> tuple[Tensor, Tensor]:
        """Each token's query finds the word for what it shows."""
        keys = torch.zeros(len(PROMPT), 4)
        for axis, word in enumerate(("ball", "grass", "sky")):
            keys[PROMPT.index(word), axis] = 3
        return torch.stack([self.ball, self.grass, self.sky, 0 * self.ball], -1), keys


class Attention(nn.Module):
    def __init__(self, features: list[tuple[Tensor, Tensor]], strengths: Tensor) -> None:
        super().__init__()
        self.q, self.k = (torch.stack(side)[None] for side in zip(*features, strict=True))
        self.strengths = strengths[:, None, None]

    def forward(self, noise: Callable[[Tensor], Tensor], sharpness: float) -> Tensor:
        q = torch.cat([self.q * self.strengths * sharpness, noise(self.q)], -1)
        k = torch.cat([self.k, noise(self.k)], -1)
        return F.scaled_dot_product_attention(q, k, k, scale=1)


class Block(nn.Module):
    def __init__(self, scene: Scene, habits: list[str], strengths: Tensor) -> None:
        super().__init__()
        self.attn1 = Attention([scene.features(habit) for habit in habits], strengths)
        self.attn2 = Attention([scene.word_features()] * len(habits), strengths)


class Model(nn.Module):
    """`habits[block][head]` is what each head does."""

    def __init__(self, blocks: int = 12, heads: int = 8) -> None:
        super().__init__()
        random = np.random.default_rng(0)
        self.habits = random.choice(HABITS, (blocks, heads), p=[0.3, 0.2, 0.1, 0.1, 0.2, 0.1])
        strengths = torch.from_numpy(random.uniform(0.4, 1.4, (blocks, heads))).float()
        scene = Scene()
        self.blocks = nn.ModuleList(
            Block(scene, list(habits), strength)
            for habits, strength in zip(self.habits, strengths, strict=True)
        )

    def heads_with(self, habit: str) -> list[tuple[int, int]]:
        return [(block, head) for block, head in np.argwhere(self.habits == habit).tolist()]

    def forward(self, sigma: float) -> None:
        """Habits sharpen, and noise fades, as sigma falls."""
        generator = torch.Generator().manual_seed(round(1000 * sigma))

        def noise(like: Tensor) -> Tensor:
            return (0.3 + 0.3 * sigma) * torch.randn(like.shape, generator=generator)

        for block in self.blocks:
            block.attn1(noise, 1.2 - sigma)
            block.attn2(noise, 1.2 - sigma)


def record(model: Model, steps: int = 6, **options: object) -> hs.Run:
    note = "A made-up model with planted habits, not LTX-2."
    with hs.capture(model, grid=GRID, note=note, quiet=True, **options) as run:
        for step in range(steps):
            model(sigma=1 - step / steps)
    return run
