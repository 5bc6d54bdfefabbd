"""The stand-in's Wan and Flux, with the names and arguments of those in ComfyUI 0.33."""

import torch
import torch.nn.functional as F
from torch import nn

from comfy_stand_in_model import TEXT_WIDTH, optimized_attention, wrapped

HEADS, WIDTH, BLOCKS = 2, 16, 3


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.num_heads = HEADS
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x, context, options):
        q, k, v = self.q(x), self.k(context), self.v(context)
        attended = optimized_attention(q, k, v, heads=HEADS, transformer_options=options)
        return x + self.o(attended)


class Model(nn.Module):
    def forward(self, x, timestep, context, options, **_):
        inner = wrapped("diffusion_model", self, self._forward, options)
        return [inner(x[0], timestep, context, transformer_options=options)]


class WanModel(Model):
    __module__ = "comfy.ldm.wan.model"
    patch_size, out_dim, ref_conv = (1, 2, 2), 16, None

    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Linear(64, WIDTH), nn.Linear(WIDTH, 64)
        self.embed_text = nn.Linear(TEXT_WIDTH, WIDTH)
        self.blocks = nn.ModuleList(
            nn.ModuleDict({"self_attn": Attention(), "cross_attn": Attention()})
            for _ in range(BLOCKS)
        )

    def _forward(self, x, timestep, context, clip_fea=None, transformer_options=None):
        patches = F.pixel_unshuffle(x.transpose(1, 2), 2).movedim(2, -1)
        video = self.embed(patches.flatten(1, 3)) + timestep[:, None, None]
        slots = transformer_options.get("patches_replace", {}).get("dit", {})
        for index, block in enumerate(self.blocks):
            if (patch := slots.get(("double_block", index))) is not None:
                video = patch({"img": video}, {})["img"]
                continue
            video = block.self_attn(video, video, transformer_options)
            video = block.cross_attn(video, self.embed_text(context), transformer_options)
        patches = self.project(video).view(patches.shape).movedim(-1, 2)
        return F.pixel_shuffle(patches, 2).transpose(1, 2)


class Flux(Model):
    __module__ = "comfy.ldm.flux.model"
    patch_size = 1

    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Linear(128, WIDTH), nn.Linear(WIDTH, 128)
        self.embed_text = nn.Linear(TEXT_WIDTH, WIDTH)
        self.double_blocks = nn.ModuleList(Attention() for _ in range(BLOCKS - 1))
        self.single_blocks = nn.ModuleList([Attention()])

    def _forward(self, x, timestep, context, transformer_options=None):
        image = self.embed(x.flatten(2).mT) + timestep[:, None, None]
        joint = torch.cat([self.embed_text(context), image], 1)
        for block in (*self.double_blocks, *self.single_blocks):
            joint = block(joint, joint, transformer_options)
        return self.project(joint[:, context.shape[1] :]).mT.reshape(x.shape)
