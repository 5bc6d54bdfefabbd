"""Two processes against one."""

import os
import subprocess
import sys

import torch

import headscope as hs
import parallel_ltx_core as parallel
from support import assert_close, column, sites
from tiny_ltx_core import make_model


def test_each_rank_records_its_own_heads_and_the_runs_merge(tmp_path):
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    lines = [[sys.executable, parallel.__file__, str(rank), tmp_path] for rank in (0, 1)]
    ranks = [subprocess.Popen(line, env=loopback) for line in lines]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    latents, whole = parallel.generate(make_model())
    parts = [hs.load(tmp_path / f"run{rank}") for rank in (0, 1)]
    assert [sites(part, "head") for part in parts] == [[(0,), (1,)], [(2,), (3,)]]
    assert_close(torch.load(tmp_path / "latents1"), latents)
    merged = hs.merge(parts)
    assert sites(merged, "stream", "block", "head", "step") == sites(
        whole, "stream", "block", "head", "step"
    )
    for metric in ("entropy", "sink", "tube"):
        assert_close(column(merged.metrics(), metric), column(whole.metrics(), metric))
    with_norms = "video_self,video_to_audio,audio_self,audio_text"
    norms = (column(run.metrics(streams=with_norms), "output_norm") for run in (merged, whole))
    assert_close(*norms)
    for stream in ("video_self", "video_text", "video_to_audio"):
        assert_close(
            merged.attention_map(1, 3, stream=stream), whole.attention_map(1, 3, stream=stream)
        )
