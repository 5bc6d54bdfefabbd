"""Stand-ins for KJNodes' LTX-2 patches, under their own names. They make the same calls."""

from types import MethodType

import torch

from comfy_stand_in_model import attend_around_guides, optimized_attention

_sageattn_int8_fp8_nhd = None
"""The tests give it, as they do to the real pack, whose own needs a GPU."""


def with_forwards(model, part, forward):
    """A clone in which that part of each block has another forward."""
    clone = model.clone()
    for index in range(len(model.model.transformer_blocks)):
        path = f"diffusion_model.transformer_blocks.{index}{part}"
        clone.add_object_patch(f"{path}.forward", MethodType(forward, model.get_model_object(path)))
    return [clone]


class LTX2_NAG:  # noqa: N801
    @classmethod
    def execute(cls, model, nag_scale, nag_alpha, nag_tau, nag_cond_video):
        def forward(self, x, context, mask, transformer_options):
            def attend(q, text, **more):
                more |= {"heads": self.heads, "transformer_options": transformer_options}
                return optimized_attention(q, self.to_k(text), self.to_v(text), **more)

            self.nag_context = model.model.embed_text(nag_cond_video[0][0])
            rows, texts = x.chunk(2), context.chunk(2)
            q = self.to_q(rows[0])
            past_overrides = {} if mask is None else {"mask": mask, "_inside_attn_wrapper": True}
            own, negative = attend(q, texts[0], **past_overrides), attend(q, self.nag_context)
            outputs = [own + nag_alpha * (nag_scale - 1) * (own - negative) / nag_tau**2]
            if len(rows) > 1:
                outputs.append(attend(self.to_q(rows[1]), texts[1]))
            return self.to_out(torch.cat(outputs))

        return with_forwards(model, ".attn2", forward)


class LTX2ForwardPatch:
    def forward(self, video, audio, text, masks, options):
        """Runs the video's self-attention from its parts, with no thought of STG."""
        own = self.attn1
        q, k, v = own.to_q(video), own.to_k(video), own.to_v(video)
        output = own.to_out(attend_around_guides(q, k, v, own.heads, masks["guides"], options))
        return self.after_self_attention(video + output, audio, text, masks, options)


class LTX2AttentionTunerPatch:
    @classmethod
    def execute(cls, model, blocks, *scales, triton_kernels):
        return with_forwards(model, "", LTX2ForwardPatch.forward)


def ltx2_sageattn_forward(self, x, mask=None, transformer_options=None):
    qkv = [self.to_q(x), self.to_k(x), self.to_v(x)]
    if mask is not None:
        return self.to_out(attend_around_guides(*qkv, self.heads, mask, transformer_options))
    qkv = [tensor.unflatten(-1, (self.heads, -1)) for tensor in qkv]
    return self.to_out(_sageattn_int8_fp8_nhd(qkv, x.dtype).view(x.shape))


class LTX2MemoryEfficientSageAttentionPatch:
    @classmethod
    def execute(cls, model, triton_kernels):
        return with_forwards(model, ".attn1", ltx2_sageattn_forward)


class LTXVChunkFeedForward:
    @classmethod
    def execute(cls, model, chunks, dim_threshold):
        def forward(self, x):
            return torch.cat([type(self).forward(self, part) for part in x.chunk(chunks, 1)], 1)

        return with_forwards(model, ".ff", forward)
