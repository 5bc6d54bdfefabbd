"""As much of ComfyUI as the nodes touch, written from its documented behaviour.

The same tests run on a real checkout, which is what keeps this honest.
"""

import math
import sys
import tempfile
import uuid
from types import ModuleType, SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn

CHANNELS, TEXT_WIDTH = 128, 48


def copied(value):
    """Dicts and lists are copied, and all else is shared."""
    if isinstance(value, dict):
        return {name: copied(part) for name, part in value.items()}
    return list(value) if isinstance(value, list) else value


def wrapped(kind, owner, function, transformer_options):
    """`function` inside the wrappers of a kind, the first outermost."""
    lists = transformer_options.get("wrappers", {}).get(kind, {}).values()
    for wrapper in reversed([wrapper for some in lists for wrapper in some]):
        function.__dict__["class_obj"] = owner
        function = (lambda outer, inner: lambda *a, **k: outer(inner, *a, **k))(wrapper, function)
    return function


def backend(q, k, v, heads, mask=None, **_):
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.heads, self.dim_head = heads, 8
        self.to_q, self.to_k, self.to_v, self.to_out = (
            nn.Linear(8 * heads, 8 * heads) for _ in range(4)
        )

    def forward(self, x, context=None, guide_bias=None, transformer_options=None):
        context = x if context is None else context
        q, k, v = self.to_q(x), self.to_k(context), self.to_v(context)
        override = transformer_options.get("optimized_attention_override")

        def attend(queries, **more):
            more |= {"attn_precision": None, "transformer_options": transformer_options}
            arguments = (queries, k, v, self.heads)
            return (
                override(backend, *arguments, **more) if override else backend(*arguments, **more)
            )

        if guide_bias is None:
            return self.to_out(attend(q))
        own = int((guide_bias == 0).sum())
        parts = [attend(q[:, :own], mask=guide_bias[None, None, None]), attend(q[:, own:])]
        return self.to_out(torch.cat(parts, 1))


class Block(nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.attn1, self.attn2, self.audio_attn1, self.audio_attn2 = (
            Attention(heads) for _ in range(4)
        )
        self.audio_to_video_attn, self.video_to_audio_attn = Attention(heads), Attention(heads)

    def forward(self, video, audio, text, guide_bias, options):
        video = video + self.attn1(video, guide_bias=guide_bias, transformer_options=options)
        video = video + self.attn2(video, text, transformer_options=options)
        if audio is None:
            return video, None
        audio = audio + self.audio_attn1(audio, transformer_options=options)
        audio = audio + self.audio_attn2(audio, text, transformer_options=options)
        heard = seen = 0
        if options.get("a2v_cross_attn", True):
            heard = self.audio_to_video_attn(video, audio, transformer_options=options)
        if options.get("v2a_cross_attn", True):
            seen = self.video_to_audio_attn(audio, video, transformer_options=options)
        return video + heard, audio + seen


class LTXAVModel(nn.Module):
    def __init__(self, blocks, heads):
        super().__init__()
        self.embed, self.project = nn.Linear(CHANNELS, 8 * heads), nn.Linear(8 * heads, CHANNELS)
        self.embed_text = nn.Linear(TEXT_WIDTH, 8 * heads)
        self.transformer_blocks = nn.ModuleList(Block(heads) for _ in range(blocks))

    def forward(self, x, timestep, context, transformer_options, keyframe_idxs=None, **more):
        inner = wrapped(
            "diffusion_model", self, lambda *a, **k: self._forward(*a, **k), transformer_options
        )
        return inner(x, timestep, context, None, 25, transformer_options, keyframe_idxs, **more)

    def _forward(self, x, timestep, context, mask, rate, options, keyframe_idxs, **more):
        video = self.embed(x[0].flatten(2).mT) + timestep[:, None, None]
        audio = self.embed(x[1].transpose(1, 2).flatten(2)) if len(x) > 1 else None
        guide_bias = None
        if keyframe_idxs is not None:
            guide_bias = torch.zeros(video.shape[1])
            guide_bias[-keyframe_idxs.shape[2] :] = math.log(
                more["guide_attention_entries"][0]["strength"]
            )
        for block in self.transformer_blocks:
            video, audio = block(video, audio, self.embed_text(context), guide_bias, options)
        outputs = [self.project(video).mT.reshape(x[0].shape)]
        if audio is not None:
            outputs.append(self.project(audio).unflatten(2, (8, 16)).transpose(1, 2))
        return outputs


class ModelPatcher:
    def __init__(self, model):
        self.model, self.wrappers, self.attachments = model, {}, {}
        self.model_options = {"transformer_options": {}}

    def clone(self):
        clone = ModelPatcher(self.model)
        for name in ("wrappers", "attachments", "model_options"):
            setattr(clone, name, copied(getattr(self, name)))
        return clone

    def get_model_object(self, name):
        return self.model if name == "diffusion_model" else None

    def add_wrapper_with_key(self, kind, key, wrapper):
        self.wrappers.setdefault(kind, {}).setdefault(key, []).append(wrapper)

    def remove_wrappers_with_key(self, kind, key):
        self.wrappers.get(kind, {}).pop(key, None)

    def set_attachments(self, key, attachment):
        self.attachments[key] = attachment

    def get_attachment(self, key):
        return self.attachments.get(key)

    def remove_attachments(self, key):
        self.attachments.pop(key, None)


class NestedTensor:
    is_nested = True

    def __init__(self, tensors):
        self.tensors = list(tensors)

    def unbind(self):
        return self.tensors


def parts_of(latent):
    return latent.unbind() if latent.is_nested else [latent]


def packed(parts):
    return torch.cat([part.flatten(1) for part in parts], 1)[:, None]


def unpacked(latent, shapes):
    parts = latent.flatten(1).split([math.prod(shape[1:]) for shape in shapes], 1)
    return [part.reshape(-1, *shape[1:]) for part, shape in zip(parts, shapes, strict=True)]


def calc_cond_batch(inner_model, conds, x, sigma, model_options):
    """One forward for all the prompts, the last one first."""
    order = [index for index in reversed(range(len(conds))) if conds[index] is not None]
    chosen = [conds[index][0] for index in order]
    options = copied(model_options["transformer_options"])
    options |= {"cond_or_uncond": order, "uuids": [one["uuid"] for one in chosen], "sigmas": sigma}
    batch = unpacked(torch.cat([x] * len(order)), inner_model.shapes)
    text = torch.cat([one["cross_attn"].expand(len(x), -1, -1) for one in chosen])
    more = {name: chosen[0].get(name) for name in ("keyframe_idxs", "guide_attention_entries")}
    mask = torch.ones_like(batch[0][:, :1])
    velocity = packed(
        inner_model.model(batch, sigma.repeat(len(order)), text, options, denoise_mask=mask, **more)
    )
    denoised = {
        index: x - sigma[0] * part
        for index, part in zip(order, velocity.chunk(len(order)), strict=True)
    }
    return [denoised.get(index, torch.zeros_like(x)) for index in range(len(conds))]


class CFGGuider:
    def __init__(self, model_patcher):
        self.model_patcher, self.cfg = model_patcher, 1.0

    def set_conds(self, positive, negative):
        self.conds = {
            name: [{"cross_attn": text, "uuid": uuid.uuid4(), **more} for text, more in prompt]
            for name, prompt in (("positive", positive), ("negative", negative))
        }

    def set_cfg(self, cfg):
        self.cfg = cfg

    def __call__(self, x, sigma, model_options, seed=None):
        options = self.model_options["transformer_options"]
        return wrapped("predict_noise", self, lambda *a: self.predict_noise(*a), options)(
            x, sigma, model_options, seed
        )

    def predict_noise(self, x, sigma, model_options, seed):
        conds = [self.conds["positive"], None if self.cfg == 1 else self.conds["negative"]]
        cond, uncond = calc_cond_batch(self.inner_model, conds, x, sigma, model_options)
        step = {"model": self.inner_model, "cond": conds[0], "cond_denoised": cond, "input": x}
        step |= {"sigma": sigma, "model_options": model_options}
        denoised = uncond + self.cfg * (cond - uncond)
        for function in model_options.get("sampler_post_cfg_function", []):
            denoised = function(step | {"denoised": denoised})
        return denoised

    def sample(self, noise, latent, sampler, sigmas, denoise_mask=None, callback=None, seed=None):
        def outer_sample(noise, latent_image, sampler, sigmas, mask, callback, latent_shapes):
            extra_args = {"model_options": copied(self.model_options), "seed": seed}
            return sampler.sample(self, sigmas, extra_args, callback, noise, latent_image, mask)

        shapes = [part.shape for part in parts_of(latent)]
        self.inner_model = SimpleNamespace(
            model=self.model_patcher.model, shapes=shapes, process_latent_in=lambda x: x
        )
        self.model_options = copied(self.model_patcher.model_options)
        options = self.model_options["transformer_options"]
        options["wrappers"] = copied(self.model_patcher.wrappers)
        if denoise_mask is not None:
            denoise_mask = packed(
                [
                    mask.expand(shape)
                    for mask, shape in zip(parts_of(denoise_mask), shapes, strict=True)
                ]
            )
        tensors = packed(parts_of(noise)), packed(parts_of(latent))
        sample = wrapped("outer_sample", self, outer_sample, options)
        parts = unpacked(
            sample(*tensors, sampler, sigmas, denoise_mask, callback, latent_shapes=shapes), shapes
        )
        return NestedTensor(parts) if latent.is_nested else parts[0]


class Sampler:
    """Euler's method, Heun's, or the midpoint rule."""

    def __init__(self, name):
        self.name = name

    def sample(self, model, sigmas, extra_args, callback, noise, latent_image, denoise_mask):
        def velocity(x, sigma):
            return (x - model(x, sigma.expand(len(x)), **extra_args)) / sigma

        x = sigmas[0] * noise + (1 - sigmas[0]) * latent_image
        for i in range(len(sigmas) - 1):
            slope, step = velocity(x, sigmas[i]), sigmas[i + 1] - sigmas[i]
            if callback:
                callback(i, x - sigmas[i] * slope, x, len(sigmas) - 1)
            if self.name == "heun" and sigmas[i + 1] > 0:
                slope = (slope + velocity(x + step * slope, sigmas[i + 1])) / 2
            if self.name == "dpm_2" and sigmas[i + 1] > 0:
                slope = velocity(x + step * slope / 2, sigmas[i] + step / 2)
            x = x + step * slope
        return x


def prepare_noise(latent, seed):
    generator = torch.Generator().manual_seed(seed)
    parts = [torch.randn(part.shape, generator=generator) for part in parts_of(latent)]
    return NestedTensor(parts) if latent.is_nested else parts[0]


def sample_custom(model, noise, cfg, sampler, sigmas, positive, negative, latent, **options):
    guider = CFGGuider(model)
    guider.set_conds(positive, negative)
    guider.set_cfg(cfg)
    mask = options.pop("noise_mask", None)
    return guider.sample(noise, latent, sampler, sigmas, mask, **options)


class InterruptProcessingException(BaseException):
    pass


class ProgressBar:
    def __init__(self, total):
        self.total = total

    def update_absolute(self, value):
        assert 0 <= value <= self.total


def install():
    """Makes the stand-ins importable under ComfyUI's names."""
    folders = dict.fromkeys(("input", "output", "temp"), tempfile.gettempdir())
    interrupts = []

    def throw_if_interrupted():
        if interrupts and interrupts.pop():
            raise InterruptProcessingException

    modules = {
        "comfy": {},
        "comfy.nested_tensor": {"NestedTensor": NestedTensor},
        "comfy.sample": {"prepare_noise": prepare_noise, "sample_custom": sample_custom},
        "comfy.utils": {"ProgressBar": ProgressBar},
        "comfy.samplers": {
            "CFGGuider": CFGGuider,
            "KSampler": SimpleNamespace(SCHEDULERS=["simple"]),
            "calc_cond_batch": calc_cond_batch,
            "calculate_sigmas": lambda _, __, steps: torch.linspace(1, 0, steps + 1),
            "sampler_object": Sampler,
        },
        "comfy.model_management": {
            "InterruptProcessingException": InterruptProcessingException,
            "interrupt_current_processing": lambda value=True: interrupts.append(value),
            "throw_exception_if_processing_interrupted": throw_if_interrupted,
        },
        "latent_preview": {"prepare_callback": lambda *_: lambda *_: throw_if_interrupted()},
        "folder_paths": {
            f"get_{kind}_directory": lambda kind=kind: folders[kind] for kind in folders
        }
        | {
            f"set_{kind}_directory": lambda path, kind=kind: folders.update({kind: path})
            for kind in folders
        },
    }
    for name, members in modules.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(members)


def make_model(blocks, heads):
    torch.manual_seed(0)
    return ModelPatcher(LTXAVModel(blocks, heads))
