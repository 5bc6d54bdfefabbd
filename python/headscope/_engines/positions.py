"""The torch engine's positional columns. They read a whole tile once, for its mass by frame."""

import torch
from torch import Tensor

from .. import _core


def _mean_and_variance(mass: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
    total = mass.sum(-1).clamp_(min=torch.finfo(torch.float32).tiny)
    mean = (mass * distance).sum(-1) / total
    return mean, (distance - mean[..., None]).square_().mul_(mass).sum(-1) / total


class Positions:
    """Where some queries lie. Those off the grid get values too, which the core leaves out."""

    def __init__(self, layout: _core.TokenLayout, tokens: Tensor) -> None:
        def count_to(limit: int) -> Tensor:
            return torch.arange(limit, device=tokens.device)

        rows, columns = layout.rows, layout.columns
        self._shape = (layout.frames, rows * columns)
        self._begin, self._end = layout.extra_before, layout.tokens - layout.extra_after
        place = (tokens - self._begin).clamp(0, self._end - self._begin - 1)[:, None]
        frame, row, column = place // (rows * columns), place // columns % rows, place % columns
        self._frame, self._frames = frame, count_to(layout.frames)
        self._down = (count_to(rows) - row).float().square()[:, :, None]
        self._across = (count_to(columns) - column).float().square()[:, None, :]

        near_row, near_column = row + count_to(9) // 3 - 1, column + count_to(9) % 3 - 1
        inside = (near_row >= 0) & (near_row < rows) & (near_column >= 0) & (near_column < columns)
        self._near = ((near_row * columns + near_column) * inside)[:, None, :]
        self._inside = inside[:, None, :]

    def columns(self, weights: Tensor, queries: slice) -> list[Tensor]:
        grid = weights[..., self._begin : self._end].unflatten(-1, self._shape)
        extra = weights[..., : self._begin].sum(-1) + weights[..., self._end :].sum(-1)
        frame = self._frame[queries]
        frame_distance = (self._frames - frame).abs()
        elsewhere = frame_distance > 0
        frame_mass = grid.sum(-1)

        own_frame = grid[:, torch.arange(len(frame), device=frame.device), frame[:, 0]]
        distance = (self._down[queries] + self._across[queries]).sqrt_().flatten(1)
        beside = grid.gather(-1, self._near[queries].expand(*grid.shape[:3], 9))
        return [
            own_frame.sum(-1),
            (frame_mass * elsewhere).sum(-1),
            extra,
            (beside * (elsewhere[:, :, None] & self._inside[queries])).sum((-2, -1)),
            *_mean_and_variance(frame_mass, frame_distance),
            *_mean_and_variance(own_frame, distance),
        ]
