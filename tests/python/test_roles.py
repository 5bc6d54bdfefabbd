"""Roles, on heads whose patterns are planted."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import headscope as hs
from recorded import record
from support import assert_close, headscope

GRID = (4, 5, 6)
ROLES = ["spatial", "temporal", "sink", "conditioning", "diffuse"]


class Planted(nn.Module):
    """Each head attends by the logits that it is given."""

    def forward(self, logits, values):
        keys = torch.eye(logits.shape[-1]).expand_as(logits)
        return F.scaled_dot_product_attention(logits[None], keys[None], values[None], scale=1)


def places(grid=GRID, extra=(0, 0)):
    """Frame, row and column of each token; NaN for extra ones."""
    inner = torch.tensor([*itertools.product(*map(range, grid))]).float()
    return F.pad(inner, (0, 0, *extra), value=math.nan)


def patterns(grid=GRID, extra=(0, 8)):
    at = places(grid, extra)
    apart = (at[:, None] - at).abs()
    count = len(at)
    wanted = {
        "spatial": (apart[..., 0] == 0) & (apart[..., 1:] <= 1).all(-1),
        "temporal": (apart[..., 1:] == 0).all(-1),
        "sink": (torch.arange(count) == 0).expand(count, -1),
        "conditioning": at[:, 0].isnan().expand(count, -1),
        "diffuse": torch.zeros(count, count),
    }
    return {
        name: 7 * keys.float() + 0.3 * torch.randn(count, count) for name, keys in wanted.items()
    }


def capture(steps, grid=GRID, extra=(0, 8), **options):
    """`steps` has a list of each head's logits for each step."""
    model = Planted()
    values = torch.randn(len(steps[0]), len(steps[0][0]), 8)
    with hs.capture(model, grid=grid, extra=extra, quiet=True, **options) as run:
        for heads in steps:
            model(torch.stack(heads), values)
    return run


def by_head(rows, name):
    return [row[name] for row in sorted(rows, key=lambda row: row["head"])]


@pytest.mark.parametrize("sample", [None, 32])
def test_planted_heads_get_their_roles(sample):
    found = hs.roles(capture([list(patterns().values())] * 2, sample=sample))
    assert [(row["head"], row["role"], row["stability"]) for row in found] == [
        (head, role, 1) for head, role in enumerate(ROLES)
    ]
    assert found.plot().values.tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("grid", "extra"),
    [(GRID, (2, 8)), ((2, 2, 3), (0, 40)), ((1, 6, 7), (1, 0)), ((9, 1, 4), (0, 0))],
)
def test_uniform_attention_has_no_excess_on_any_grid(grid, extra):
    count = math.prod(grid) + sum(extra)
    [row] = hs.roles(capture([[torch.zeros(count, count)]], grid, extra))
    assert row["role"] == "diffuse"
    excesses = [row[role] for role in ROLES[:4] if not math.isnan(row[role])]
    assert len(excesses) >= 3
    assert_close(excesses, np.zeros(len(excesses)), 1e-5)


def test_an_image_has_local_heads_and_a_class_token_is_a_sink():
    heads = patterns((1, 8, 8), (1, 0))
    run = capture([[heads[role] for role in ("spatial", "sink", "diffuse")]], (1, 8, 8), (1, 0))
    assert by_head(hs.roles(run), "role") == ["spatial", "sink", "diffuse"]


def test_stability_counts_the_steps_that_agree():
    heads = patterns()
    run = capture([[heads[role]] for role in ("spatial", "temporal", "temporal", "temporal")])
    [row] = hs.roles(run)
    assert (row["role"], row["stability"]) == ("temporal", 0.75)
    assert hs.roles(run, step=0)[0]["role"] == "spatial"
    assert hs.roles(run, threshold=0.9)[0]["role"] == "diffuse"


def test_window_errors_are_those_of_masked_attention():
    heads = patterns()
    logits = [heads["spatial"], heads["temporal"], heads["diffuse"]]
    run = capture([logits], keep_qkv="0:0,1")
    found = sorted(hs.roles(run, window_queries=1000), key=lambda row: row["head"])
    assert by_head(found, "window") == ["spatial", "temporal", None]
    assert by_head(hs.roles(run, window_queries=8), "window") == ["spatial", "temporal", None]

    at = places(extra=(0, 8))
    is_extra = at[:, 0].isnan()
    frame_places = at[:30, 1:]
    nearness = (
        torch.cdist(at[:120, 1:], frame_places).square().round().argsort(stable=True).argsort()
    )
    windows = {
        "spatial_error": (at[:120, None, 0] == at[:, 0]) | is_extra,
        "temporal_error": F.pad((nearness < 8).repeat(1, 4), (0, 8), value=True),
    }
    for head, (name, window) in itertools.product((0, 1), windows.items()):
        values = torch.from_numpy(run.kept(0, head)["v"]).double()
        rows = logits[head][:120].double()
        whole = rows.softmax(-1) @ values
        part = rows.masked_fill(~window, -math.inf).softmax(-1) @ values
        assert_close(found[head][name], (part - whole).norm() / whole.norm())


def test_a_head_that_is_not_finite_has_no_role():
    heads = patterns()
    with pytest.warns(hs.CaptureWarning):
        run = capture([[heads["sink"] * math.nan, heads["sink"]]])
    with pytest.warns(hs.AnalysisWarning, match="head 0 is NaN"):
        assert [row["role"] for row in hs.roles(run)] == ["sink", None]


def test_the_command_lists_and_draws_roles(tmp_path):
    path = tmp_path / "run.safetensors"
    capture([list(patterns().values())]).save(path)
    assert "1 spatial, 1 temporal, 1 sink" in headscope(f"roles {path}").stdout
    rows = json.loads(headscope(f"roles {path} --format json").stdout)
    assert by_head(rows, "role") == ROLES
    assert headscope(f"roles {path} --only temporal --format targets").stdout == "0,1\n"
    headscope(f"plot roles {path} -o {tmp_path}/roles.svg")
    assert "conditioning" in (tmp_path / "roles.svg").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stream": "cross"}, "self-attention"),
        ({"only": "local"}, "choose from spatial"),
        ({"threshold": 0}, "threshold=0"),
    ],
)
def test_bad_options_name_their_cause(options, words):
    with pytest.raises(hs.Error, match=words):
        hs.roles(record(), **options)
