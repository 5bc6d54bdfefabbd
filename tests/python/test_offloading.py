"""Offloading wraps each module's forward and moves its weights; neither may change a result."""

import accelerate
import pytest
import torch
from diffusers.hooks import apply_group_offloading

import headscope as hs
import tiny_ltx2

CPU = torch.device("cpu")


def layer_by_layer(transformer):
    """As `enable_sequential_cpu_offload` does: between calls, the weights are on no device."""
    accelerate.cpu_offload(transformer, CPU)
    assert all(weight.is_meta for weight in transformer.parameters())


def whole_model(transformer):
    accelerate.cpu_offload_with_hook(transformer, CPU)


def in_groups(transformer):
    apply_group_offloading(transformer, CPU, offload_type="block_level", num_blocks_per_group=1)


def edited_and_captured(offload):
    pipeline = tiny_ltx2.make_pipeline(tiny_ltx2.make_transformer())
    offload(pipeline.transformer)
    with hs.steer(pipeline, hs.Scale("0:1", vo=0)), hs.capture(pipeline, quiet=True) as run:
        video = tiny_ltx2.generate(pipeline, grid=(2, 2, 3), steps=2).frames
    return video, [(row["stream"], row["block"], row["entropy"]) for row in run.metrics()]


@pytest.mark.parametrize("offload", [layer_by_layer, whole_model, in_groups])
def test_an_offloaded_model_is_edited_and_captured_as_any_other(offload):
    video, entropies = edited_and_captured(offload)
    expected_video, expected_entropies = edited_and_captured(lambda _: None)
    assert torch.equal(video, expected_video)
    assert entropies == expected_entropies
