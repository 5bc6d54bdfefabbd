"""Do routes put a shape in its place, and a motion in its time? On the second miniature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import headscope as hs
from miniature import pairs
from miniature.clips import COLOURS, DIRECTIONS, FRAMES, SIZE

# They and the judges were fixed before any clip was made.
TESTING_SEEDS = range(1000, 1032)

BRIGHTEST_BACKGROUND = 0.5


@dataclass(frozen=True)
class Wish:
    text: str
    is_met: Callable[[Tensor], bool]


def _on_shape(pixels: Tensor) -> Tensor:
    return pixels.amax(-1) > BRIGHTEST_BACKGROUND


def colour_in(pixels: Tensor) -> str | None:
    """That of the shape, if there is one."""
    bright = pixels[_on_shape(pixels)]
    if len(bright) == 0:
        return None
    return min(COLOURS, key=lambda name: float(bright.mean(0).dist(torch.tensor(COLOURS[name]))))


def direction_between(before: Tensor, after: Tensor) -> str:
    start, end = (_on_shape(frame).nonzero().float().mean(0) for frame in (before, after))
    return max(
        DIRECTIONS, key=lambda name: float((end - start) @ torch.tensor(DIRECTIONS[name]).float())
    )


def places(seed: int) -> Wish:
    shapes = pairs.two_shapes(torch.Generator().manual_seed(seed))
    left, right = (" ".join(shape) for shape in shapes)

    def is_met(clip: Tensor) -> bool:
        found = [colour_in(half) for half in clip.split(SIZE // 2, 2)]
        return found == [colour for colour, _ in shapes]

    return Wish(f"a [@left]({left}) and a [@right]({right})", is_met)


def motions(seed: int) -> Wish:
    generator = torch.Generator().manual_seed(seed)
    shape = " ".join(pairs.two_shapes(generator)[0])
    first, second = pairs.two_motions(generator)

    def is_met(clip: Tensor) -> bool:
        start, turn, end = clip[:: FRAMES // 2]
        return (direction_between(start, turn), direction_between(turn, end)) == (first, second)

    return Wish(f"a {shape} moves [0-2f]({first}) and [2-4f]({second})", is_met)


WISHES = {"places": places, "motions": motions}


@dataclass(frozen=True)
class Trial:
    """Under "plain" and "routed", `clips` and `met` have an entry for each wish."""

    wishes: list[Wish]
    clips: dict[str, Tensor]
    met: dict[str, list[bool]]

    @property
    def shown(self) -> int:
        """The first wish that the plain prompt misses, whatever the routes make of it."""
        return self.met["plain"].index(False)


def try_wishes(model: Any, wish_of: Callable[[int], Wish], seeds: range = TESTING_SEEDS) -> Trial:
    wishes = [wish_of(seed) for seed in seeds]
    prompts, routes = zip(
        *(hs.route_prompt(one.text, pairs.tokenizer) for one in wishes), strict=True
    )
    clips = {"plain": pairs.sample(model, prompts, seeds.start)}
    with hs.steer(model, routes[0]):  # All the prompts have their phrases in the same places.
        clips["routed"] = pairs.sample(model, prompts, seeds.start)
    met = {
        name: [wish.is_met(clip) for wish, clip in zip(wishes, made, strict=True)]
        for name, made in clips.items()
    }
    return Trial(wishes, clips, met)


def shares_of_attention(model: Any, trial: Trial) -> hs.Figure:
    prompt, routes = hs.route_prompt(trial.wishes[trial.shown].text, pairs.tokenizer)
    with hs.steer(model, routes), hs.capture(model, streams="video_text", quiet=True) as run:
        pairs.sample(model, prompt, TESTING_SEEDS[trial.shown])
    return hs.plot.routes(run)


def report_part() -> list[Any]:
    """For the demo's report."""
    model = pairs.load()
    part: list[Any] = [
        "A second miniature knows prompts that name two shapes, or two motions in turn. They "
        "cannot say which is where or first, and routes can."
    ]
    for name, wish_of in WISHES.items():
        trial = try_wishes(model, wish_of)
        plain, routed = map(sum, trial.met.values())
        part += [
            f"The {name} are right for {routed} of {len(TESTING_SEEDS)} seeds with routes, and for "
            f"{plain} without. The first that the plain prompt misses: "
            f"{trial.wishes[trial.shown].text}",
            {kind: clips[trial.shown] for kind, clips in trial.clips.items()},
            shares_of_attention(model, trial),
        ]
    return part
