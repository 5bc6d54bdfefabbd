"""What a step cache skips is told: by the run for each block, and by the edits that missed it."""

import diffusers
import pytest
import torch

import headscope as hs
import tiny_ltx2
from support import Model, sites, tokens
from test_capture_ltx2 import inputs


class Cached(Model):
    """As TeaCache does, it runs only its first `depth` blocks."""

    def forward(self, x, depth):
        for layer in self.layers[:depth]:
            x = layer(x, tokens(7))
        return x


def generate(model, depths=(3, 1, 3, 0, 2)):
    for step, depth in enumerate(depths):
        model(tokens(seed=step), depth)


def places(run):
    return [warning.split(": ")[0] for warning in run.info["warnings"]]


def test_the_run_says_which_steps_each_block_lacks(tmp_path):
    model = Cached()
    with pytest.warns(hs.CaptureWarning, match="step cache"), hs.capture(model) as run:
        generate(model)
    run.save(tmp_path / "run")
    assert places(hs.load(tmp_path / "run")) == [
        f"the run lacks self,cross block {block} at step {steps} of stage 0, pass cond"
        for block, steps in enumerate(["3", "1,3", "1,3-4"])
    ]


def test_only_what_was_asked_for_is_lacking():
    model = Cached()
    with hs.capture(model, blocks="0-1", steps="0,2,4"):
        generate(model)
    with pytest.raises(hs.Error, match=r"nothing was.*lacks self,cross block 2 at step 1 of"):  # noqa: SIM117
        with hs.capture(model, blocks=2, steps=1):
            generate(model)


def test_an_interrupted_run_says_so_too_and_so_does_one_that_began_at_a_skipped_step():
    model = Cached()

    def interrupted():
        generate(model, (2, 3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), hs.capture(model) as run:
        interrupted()
    assert places(run) == ["the run lacks self,cross block 2 at step 0 of stage 0, pass cond"]


def test_an_edit_tells_the_steps_that_it_missed():
    model = Cached()
    with (
        pytest.warns(
            hs.SteerWarning, match="missed some steps: .* self block 2 at step 1,3 of stage 0"
        ),
        hs.steer(model, hs.Scale("2:0", vo=0, steps="0-3")),
    ):
        generate(model)
    with hs.steer(model, hs.Scale("0:0", vo=0, steps="0-2")):
        generate(model)


def test_an_edit_that_never_landed_names_the_cache():
    model = Cached()
    with (
        pytest.raises(hs.Error, match=r"never applied: .*block 2 at step 3-4 .*step cache"),
        hs.steer(model, hs.Scale("2:0", vo=0, steps="3-")),
    ):
        generate(model)


def test_the_first_block_cache_of_diffusers():
    model = diffusers.WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, text_dim=8, ffn_dim=8, num_layers=3
    )
    model.enable_cache(diffusers.FirstBlockCacheConfig(threshold=1e9))
    latents, text = torch.randn(1, 16, 2, 4, 4), torch.randn(1, 5, 8)

    def sample():
        for timestep in (900, 600, 300):
            with model.cache_context("cond"):
                model(latents, torch.tensor([timestep]), text)

    with (
        pytest.warns(hs.CaptureWarning, match="block 1-2 at step 1-2 of stage 0"),
        pytest.warns(hs.SteerWarning, match="block 2 at step 1-2 of stage 0"),
        hs.capture(model) as run,
        hs.steer(model, hs.Scale("0,0 | 2,0", vo=0)),
    ):
        sample()
    assert sites(run, "block", "step") == [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0)]


def test_blocks_of_ltx2_that_a_cache_passes_over():
    model = tiny_ltx2.make_transformer()
    block = model.transformer_blocks[1]

    def sample():
        model(**inputs(sigma=0.9))
        block.forward = lambda hidden_states, audio_hidden_states, **_: (
            hidden_states,
            audio_hidden_states,
        )
        model(**inputs(sigma=0.5))

    with (
        pytest.warns(hs.CaptureWarning),
        pytest.warns(hs.SteerWarning, match="video_self block 1 at step 1 of stage 0"),
        hs.capture(model, streams="sa,ca") as run,
        hs.steer(model, hs.Scale("1:0", vo=0)),
    ):
        sample()
    assert places(run) == [
        "the run lacks video_self,video_text block 1 at step 1 of stage 0, pass cond"
    ]
