"""The stand-in's LTX-2, which calls its attention as that of ComfyUI 0.33 does."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import nn

CHANNELS, TEXT_WIDTH = 128, 48
CONDITIONS = (
    "attention_mask",
    "keyframe_idxs",
    "guide_attention_entries",
    "ref_audio",
    "generated_keyframes",
)


def wrapped(kind, owner, function, transformer_options):
    """`function` inside the wrappers of a kind, the first outermost."""
    lists = transformer_options.get("wrappers", {}).get(kind, {}).values()
    for wrapper in reversed([wrapper for some in lists for wrapper in some]):
        executor = functools.partial(function)
        executor.class_obj = owner
        function = functools.partial(wrapper, executor)
    return function


def backend(
    q, k, v, heads, mask=None, precision=None, skip_reshape=False, skip_output_reshape=False, **more
):
    if not skip_reshape:
        size = q.shape[-1] // heads
        q, k, v = (
            x.reshape(len(q), -1, x.shape[-1] // size, size).transpose(1, 2) for x in (q, k, v)
        )
    options = {name: more[name] for name in ("scale", "enable_gqa") if name in more}
    output = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, **options)
    return output if skip_output_reshape else output.transpose(1, 2).flatten(2)


def attention_pytorch(*args, **kwargs):
    override = kwargs.get("transformer_options", {}).get("optimized_attention_override")
    if override is None or "_inside_attn_wrapper" in kwargs:
        return backend(*args, **kwargs)
    return override(backend, *args, **kwargs, _inside_attn_wrapper=True)


optimized_attention = attention_pytorch


def attend_around_guides(q, k, v, heads, mask, options):
    """A guide's bias, [keys], splits the queries over two calls. Any other mask is passed on."""
    more = {"attn_precision": None, "transformer_options": options}
    if mask is None or mask.ndim > 1:
        return optimized_attention(q, k, v, heads, mask=mask, **more)
    own = int((mask == 0).sum())
    more["low_precision_attention"] = False
    first = optimized_attention(q[:, :own], k, v, heads, mask=mask[None, None, None], **more)
    return torch.cat([first, optimized_attention(q[:, own:], k, v, heads, **more)], 1)


class CrossAttention(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.heads, self.dim_head = heads, 8
        self.to_q, self.to_k, self.to_v, self.to_out = (
            nn.Linear(8 * heads, 8 * heads) for _ in range(4)
        )

    def forward(self, x, context=None, mask=None, transformer_options=None):
        source = x if context is None else context
        q, k, v = self.to_q(x), self.to_k(source), self.to_v(source)
        if context is None and transformer_options.get("stg_skip_self_attn"):
            return self.to_out(v)
        return self.to_out(attend_around_guides(q, k, v, self.heads, mask, transformer_options))


class Block(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.attn1, self.attn2, self.audio_attn1, self.audio_attn2 = (
            CrossAttention(heads) for _ in range(4)
        )
        self.audio_to_video_attn = CrossAttention(heads)
        self.video_to_audio_attn = CrossAttention(heads)
        self.ff = nn.Linear(8 * heads, 8 * heads)

    def forward(self, video, audio, text, masks, options):
        video = video + self.attn1(video, mask=masks["guides"], transformer_options=options)
        return self.after_self_attention(video, audio, text, masks, options)

    def after_self_attention(self, video, audio, text, masks, options):
        on_text = {"context": text, "mask": masks["text"], "transformer_options": options}
        video = video + self.attn2(video, **on_text)
        if audio is not None:
            audio = audio + self.audio_attn1(audio, transformer_options=options)
            audio = audio + self.audio_attn2(audio, **on_text)
            heard = seen = 0
            if options.get("a2v_cross_attn", True):
                heard = self.audio_to_video_attn(video, audio, transformer_options=options)
            if options.get("v2a_cross_attn", True):
                seen = self.video_to_audio_attn(audio, video, transformer_options=options)
            video, audio = video + heard, audio + seen
        return video + 0.1 * self.ff(video), audio


def masks_of(tokens, text_mask, keyframe_idxs, entries):
    masks = {"guides": None, "text": None}
    if entries and entries[0]["strength"] != 1:
        masks["guides"] = torch.zeros(tokens)
        masks["guides"][-keyframe_idxs.shape[2] :] = math.log(entries[0]["strength"])
    if text_mask is not None:
        masks["text"] = (text_mask[:, None, None] - 1) * torch.finfo().max
    return masks


class LTXAVModel(nn.Module):
    def __init__(self, blocks, heads):
        super().__init__()
        self.embed, self.project = nn.Linear(CHANNELS, 8 * heads), nn.Linear(8 * heads, CHANNELS)
        self.embed_text = nn.Linear(TEXT_WIDTH, 8 * heads)
        self.transformer_blocks = nn.ModuleList(Block(heads) for _ in range(blocks))

    def forward(
        self, x, timestep, context, options, attention_mask=None, keyframe_idxs=None, **more
    ):
        inner = wrapped("diffusion_model", self, self._forward, options)
        return inner(x, timestep, context, attention_mask, 25, options, keyframe_idxs, **more)

    def _forward(self, x, timestep, context, mask, rate, options, keyframe_idxs, **more):
        video = self.embed(x[0].flatten(2).mT) + timestep[:, None, None]
        audio = x[1].transpose(1, 2).flatten(2) if len(x) > 1 else None
        if reference := more.get("ref_audio"):
            audio = torch.cat([reference["tokens"].expand(len(audio), -1, -1), audio], 1)
        state = video, None if audio is None else self.embed(audio)
        masks = masks_of(video.shape[1], mask, keyframe_idxs, more.get("guide_attention_entries"))
        for index in range(len(self.transformer_blocks)):
            state = self.run_block(index, state, self.embed_text(context), masks, options)
        outputs = [self.project(state[0]).mT.reshape(x[0].shape)]
        if audio is not None:
            own = state[1][:, -x[1].shape[2] :]
            outputs.append(self.project(own).unflatten(2, (8, 16)).transpose(1, 2))
        return outputs

    def run_block(self, index, state, text, masks, options):
        def original(given):
            block = self.transformer_blocks[index]
            return {"img": block(*given["img"], text, masks, given["transformer_options"])}

        if index in options.get("stg_self_attn_blocks", ()):
            options = options | {"stg_skip_self_attn": True}
        given = {"img": state, "transformer_options": options}
        patch = options.get("patches_replace", {}).get("dit", {}).get(("double_block", index))
        return (patch(given, {"original_block": original}) if patch else original(given))["img"]
