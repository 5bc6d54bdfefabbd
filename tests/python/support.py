"""Helpers for the tests: dense float64 attention, a spy on SDPA, and small models."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

ROOT = Path(__file__).parents[2]
GRID = (2, 3, 4)
TOKENS = 24
WIDTH = 16
COMMANDS = {
    "program": [ROOT / "build/bin/headscope"],
    "package": [sys.executable, "-m", "headscope"],
}


def reference_data(name):
    for folder in (os.environ.get("HEADSCOPE_REFERENCE_DATA"), ROOT.parent / "shared"):
        if folder and (Path(folder) / name).exists():
            return Path(folder) / name
    return pytest.skip("no reference data; set HEADSCOPE_REFERENCE_DATA to its folder")


def assert_close(actual, expected, tolerance=1e-4):
    """Relative above 1. NaN is equal to NaN and to nothing else."""
    actual, expected = (torch.as_tensor(x, dtype=torch.float64).numpy() for x in (actual, expected))
    assert actual.shape == expected.shape
    size = np.maximum(1, np.abs(np.nan_to_num(expected)))
    np.testing.assert_allclose(actual / size, expected / size, rtol=0, atol=tolerance)


def dense_weights(query, key, value=None, attn_mask=None, is_causal=False, scale=None, **_):
    """The whole attention map in float64, from SDPA's own arguments."""
    key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
    scores = query.double() @ key.double().mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores + (attn_mask.double().log() if attn_mask.dtype == torch.bool else attn_mask)
    return scores.softmax(-1)


def entropy_of(weights):
    return torch.special.entr(weights).sum(-1).mean(-1)


@contextlib.contextmanager
def spy_on_sdpa():
    """Collects the dense map of every call, in call order."""
    maps = []
    original = F.scaled_dot_product_attention

    def spy(*args, **kwargs):
        maps.append(dense_weights(*args, **kwargs).detach())
        return original(*args, **kwargs)

    with mock.patch.object(F, "scaled_dot_product_attention", spy):
        yield maps


def column(rows, name):
    return [row[name] for row in rows]


def sites(run, *names):
    return sorted({tuple(row[name] for name in names) for row in run.metrics()})


def run_python(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def headscope(line, status=0, command="program"):
    done = subprocess.run([*COMMANDS[command], *line.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


class Calls(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend = attend

    def forward(self, x):
        return self.attend(x)


class Mixer(nn.Module):
    """An attention whose name does not give it away."""

    def __init__(self, heads=2):
        super().__init__()
        self.heads = heads
        self.to_q, self.to_k, self.to_v = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x, context=None, **options):
        context = x if context is None else context
        q, k, v = (
            tensor.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for tensor in (3 * self.to_q(x), self.to_k(context), self.to_v(context))
        )
        return self.attend(q, k, v, **options).transpose(1, 2).flatten(2)

    def attend(self, q, k, v, **options):
        return F.scaled_dot_product_attention(q, k, v, **options)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Mixer(), Mixer()

    def forward(self, x, text, **options):
        x = x + self.first(x, **options)
        return x if text is None else x + self.second(x, text)


class Model(nn.Module):
    def __init__(self, blocks=3):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(Layer() for _ in range(blocks))

    def forward(self, x, text=None, timestep=None, **options):
        for layer in self.layers:
            x = layer(x, text, **options)
        return x


def tokens(count=TOKENS, batch=1, seed=0):
    return torch.randn(batch, count, WIDTH, generator=torch.Generator().manual_seed(seed))


def assert_untouched(model):
    assert not torch.overrides._get_current_function_mode_stack()
    for module in model.modules():
        assert not module._forward_hooks
        assert not module._forward_pre_hooks
        assert "cache_context" not in vars(module)
