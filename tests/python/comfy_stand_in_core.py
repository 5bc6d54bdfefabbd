"""Stand-ins for ComfyUI 0.33's guidance, cache and window nodes, under their own names."""

import math
from types import SimpleNamespace

import torch

from comfy_stand_in import CFGGuider, calc_cond_batch, packed, unpacked


def guided_away(step, weight, prompt=None, **flags):
    """Adds `weight` times cond less one more pass."""
    options = dict(step["model_options"])
    options["transformer_options"] = options["transformer_options"] | flags
    prompts = [prompt or step["cond"]]
    [other] = calc_cond_batch(step["model"], prompts, step["input"], step["sigma"], options)
    return step["denoised"] + weight * (step["cond_denoised"] - other)


def after_cfg(model, function):
    clone = model.clone()
    clone.set_model_sampler_post_cfg_function(function)
    return clone


class LTXVReferenceAudio:
    @classmethod
    def execute(cls, model, positive, negative, audio, vae, scale, start, end):
        def post_cfg_function(step):
            prompt = [dict(one, ref_audio=None) for one in step["cond"]]
            return guided_away(step, scale, prompt) if scale else step["denoised"]

        reference = {"tokens": vae.encode(audio["waveform"]).transpose(1, 2).flatten(2)}
        prompts = [
            [[text, more | {"ref_audio": reference}] for text, more in prompt]
            for prompt in (positive, negative)
        ]
        return after_cfg(model, post_cfg_function), *prompts


class LTXVSpatioTemporalGuidance:
    @classmethod
    def execute(cls, model, scale, blocks, start, end):
        skipped = frozenset(map(int, blocks.split(",")))
        return [
            after_cfg(model, lambda step: guided_away(step, scale, stg_self_attn_blocks=skipped))
        ]


class LTXVModalityGuidance:
    @classmethod
    def execute(cls, model, modality_scale, start, end):
        apart = {"a2v_cross_attn": False, "v2a_cross_attn": False}
        return [after_cfg(model, lambda step: guided_away(step, modality_scale - 1, **apart))]


def without_blocks(blocks):
    slots = {("double_block", int(one)): lambda given, _: given for one in blocks.split(",")}
    return {"patches_replace": {"dit": slots}}


class SkipLayerGuidanceDiT:
    @classmethod
    def execute(cls, model, scale, start, end, blocks, single_blocks, rescaling_scale=0):
        def post_cfg_function(step):
            guided = guided_away(step, scale, **without_blocks(blocks))
            ratio = step["cond_denoised"].std() / guided.std()
            return guided * (1 + rescaling_scale * (ratio - 1))

        return [after_cfg(model, post_cfg_function)]


class SkipLayerGuidanceDiTSimple:
    @classmethod
    def execute(cls, model, start, end, blocks, single_blocks):
        def run(batch):
            def predict(prompts, **flags):
                options = dict(batch["model_options"])
                options["transformer_options"] = options["transformer_options"] | flags
                arguments = batch["input"], batch["sigma"], options
                return calc_cond_batch(batch["model"], prompts, *arguments)

            cond, uncond = batch["conds"]
            return predict([cond, None])[0], predict([None, uncond], **without_blocks(blocks))[1]

        clone = model.clone()
        clone.model_options["sampler_calc_cond_batch_function"] = run
        return [clone]


class CFGNorm:
    @classmethod
    def execute(cls, model, strength):
        def shrink(step):
            cond, guided = (
                step[name].norm(dim=1, keepdim=True) for name in ("cond_denoised", "denoised")
            )
            return step["denoised"] * (cond / guided).clamp(max=1) * strength

        return [after_cfg(model, shrink)]


class Guider_LTXAVDualCFG(CFGGuider):  # noqa: N801
    def set_cfg(self, video_cfg, audio_cfg):
        self.video_cfg, self.audio_cfg, self.cfg = video_cfg, audio_cfg, max(video_cfg, audio_cfg)

    def predict_noise(self, x, sigma, model_options, seed):
        scales = torch.full_like(x, self.audio_cfg)
        scales[..., : math.prod(self.conds["positive"][0]["latent_shapes"][0][1:])] = self.video_cfg
        both = {
            "sampler_cfg_function": lambda noise: noise["uncond"].lerp(noise["cond"], scales),
            "disable_cfg1_optimization": True,
        }
        return super().predict_noise(x, sigma, model_options | both, seed)


class EasyCacheNode:
    @classmethod
    def execute(cls, model, reuse_threshold, start, end, verbose):
        outputs = []

        def reuse(executor, *args, **kwargs):
            options = args[5]
            if (options["sample_sigmas"] > options["sigmas"][0]).sum() < 2:
                outputs[:] = executor(*args, **kwargs)
            return list(outputs)

        clone = model.clone()
        clone.add_wrapper_with_key("diffusion_model", "easycache", reuse)
        return [clone]


class Windows:
    """Averages overlapping windows of frames. Each but the first sees the frame before it too."""

    def __init__(self, length, overlap, shifts, retained):
        self.length, self.stride, self.shifts = length, length - overlap, shifts
        self.latent_retain_index_list = retained

    def windows(self, frames, guides, step):
        offset = step % self.stride if self.shifts else 0
        starts = [0, *range(offset, frames - self.length, self.stride), frames - self.length]
        for start in sorted(set(starts)):
            own = list(range(start, start + self.length))
            window = SimpleNamespace(index_list=own, dim=2, total_frames=frames)
            window.guide_frames_indices = [frame for frame in own if frame < guides]
            if start > 0:
                window.causal_anchor_index = start - 1
            yield window

    def picks(self, window, shapes):
        """The frames of the video, with its guides, and of any audio."""
        own, frames = window.index_list, window.total_frames
        video = list(range(max(own[0] - 1, 0), own[-1] + 1))
        for place in self.latent_retain_index_list:
            video[place] = place
        video += [frames + guide for guide in window.guide_frames_indices]
        rates = [shape[2] / frames for shape in shapes[1:]]
        return [video] + [list(range(round(own[0] * r), round((own[-1] + 1) * r))) for r in rates]

    @staticmethod
    def cut(prompt, window, parts):
        cut = prompt[0] | {"latent_shapes": [part.shape for part in parts]}
        if "keyframe_idxs" in cut:
            tokens = len(window.guide_frames_indices) * math.prod(parts[0].shape[3:])
            cut["keyframe_idxs"] = cut["keyframe_idxs"][:, :, :tokens]
            cut["guide_attention_entries"] = cut["guide_attention_entries"] if tokens else []
        return [cut]

    def execute(self, run, model, conds, x, sigma, model_options):
        options, first = model_options["transformer_options"], conds[0][0]
        shapes = first["latent_shapes"]
        guides = sum(one["latent_shape"][0] for one in first.get("guide_attention_entries", []))
        step = int((options["sample_sigmas"] > sigma[0]).sum())
        sums, counts = [torch.zeros_like(x) for _ in conds], torch.zeros_like(x)
        for window in self.windows(shapes[0][2] - guides, guides, step):
            picks = self.picks(window, shapes)
            parts = [
                part[:, :, pick] for part, pick in zip(unpacked(x, shapes), picks, strict=True)
            ]
            options["context_window"] = window
            prompts = [prompt and self.cut(prompt, window, parts) for prompt in conds]
            results = run(model, prompts, packed(parts), sigma, model_options)
            anchors = int(window.index_list[0] > 0)
            places = [window.index_list, *picks[1:]]
            for total, result in zip([*sums, counts], [*results, results[0] ** 0], strict=True):
                own = unpacked(result, [part.shape for part in parts])
                own[0] = own[0][:, :, anchors : anchors + self.length]
                for whole, place, part in zip(unpacked(total, shapes), places, own, strict=True):
                    whole[:, :, place] += part
        return [torch.where(counts > 0, total / counts, x) for total in sums]


class ContextWindowsManualNode:
    @classmethod
    def execute(
        cls,
        model,
        context_length,
        context_overlap,
        context_schedule,
        latent_retain_index_list="",
        **_,
    ):
        shifts = context_schedule == "standard_uniform"
        retained = [int(one) for one in latent_retain_index_list.split()]
        clone = model.clone()
        clone.model_options["context_handler"] = Windows(
            context_length, context_overlap, shifts, retained
        )
        return [clone]
