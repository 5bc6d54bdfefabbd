"""One rank of a sequence-parallel generation on the CPU.

ltx_core 1.2 has the wrappers, but its exchange is a CUDA kernel, so `Manager` does that with gloo.
1.0 has neither, so there `Adapter` and the wrapper stand in for them too.

Usage: python parallel_ltx_core.py RANK FOLDER
"""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F

import headscope as hs
import tiny_ltx_core as tiny

RANKS = 2
GRID = (3, 3, 3)
SCALES = {"cfg_scale": 3.0}
EDITS = [
    hs.Scale("0:0,3", qk=2, stream="video_self,video_text,audio_self"),
    hs.Freeze("0:1-2", source_step=0, stream="video_self,video_text"),
    hs.Skip("1:3", zone=(0, 0, 0.7, 1)),
    hs.Skip("1:all", stream="audio_to_video", zone=(0, 0, 0.7, 1)),
    # The host lets audio attend to the padding, which one process cannot reproduce.
    hs.Skip("all", stream="video_to_audio"),
]


def gathered(part, axis):
    parts = [torch.empty(part.shape) for _ in range(RANKS)]
    dist.all_gather(parts, part.contiguous())
    return torch.cat(parts, axis)


class Manager:
    world_size, group, max_tokens, copy_out = RANKS, None, 1000, False

    def __init__(self, rank):
        self.rank = rank
        self.all2all_k = self.all2all_v = SimpleNamespace(send_recv_heads=self.own_heads)

    def own_heads(self, tokens, copy_out=False):
        return gathered(tokens, 1).chunk(RANKS, 2)[self.rank]

    def send_recv_qkv(self, *tensors):
        return [self.own_heads(tensor) for tensor in tensors]

    def gather_heads(self, heads):
        return gathered(heads, 2).chunk(RANKS, 1)[self.rank]

    def set_seqlen_all2all(self, counts):
        """gloo needs no sizes beforehand."""


class Adapter:
    def __init__(self, manager, original_attention, has_audio_queries):
        self.manager, self.original_attention = manager, original_attention
        self.has_audio_queries = has_audio_queries

    def __call__(self, q, k, v, heads, mask=None):
        k, v = self.manager.send_recv_qkv(k, v)
        q = (
            q.chunk(RANKS, 2)[self.manager.rank]
            if self.has_audio_queries
            else self.manager.own_heads(q)
        )
        output = self.original_attention(q=q, k=k, v=v, heads=heads // RANKS, mask=mask)
        return gathered(output, 2) if self.has_audio_queries else self.manager.gather_heads(output)


class SequenceParallelModelWrapper(torch.nn.Module):
    def __init__(self, model, manager):
        super().__init__()
        self.model, self.attention_manager = model, manager
        for block in model.transformer_blocks:
            for module in (block.attn1, block.video_to_audio_attn):
                module.attention_function = Adapter(
                    manager, module.attention_function, module is not block.attn1
                )

    def forward(self, video, audio, perturbations):
        count = video.latent.shape[1]
        padding = -count % RANKS

        def own(tensor):
            return F.pad(tensor, (0, 0, 0, padding)).chunk(RANKS, -2)[self.attention_manager.rank]

        fields = {name: own(getattr(video, name)) for name in ("latent", "timesteps", "positions")}
        is_real = (torch.arange(count + padding) < count).float()[None, None]
        video, audio = self.model(
            replace(video, attention_mask=is_real, **fields), audio, perturbations
        )
        return gathered(video, 1)[:, :count], audio


def make_parallel(model, manager):
    if not tiny.IS_1_2:
        return SequenceParallelModelWrapper(model, manager)
    from ltx_core.multigpu.transformer import sequence_parallel

    sequence_parallel.create_video_self_attention_module_ops(manager).mutator(model)
    return sequence_parallel.SequenceParallelModelWrapper(model, manager)


def generate(model):
    with hs.capture(model, keep_qk="1:3", quiet=True) as run, hs.steer(model, EDITS):
        return tiny.denoise(model, GRID, **SCALES), run


@torch.no_grad()
def main(rank, folder):
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)
    model = make_parallel(tiny.make_model(), Manager(rank))
    plain = tiny.denoise(model, GRID)
    with hs.capture(model, heads=0, quiet=True):
        assert torch.equal(tiny.denoise(model, GRID), plain)
    latents, run = generate(model)
    run.save(folder / f"run{rank}")
    torch.save(latents, folder / f"latents{rank}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
