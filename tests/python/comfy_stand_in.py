"""As much of ComfyUI 0.33 as the nodes touch, written from its behaviour.

The same tests run on a real checkout, which is what keeps this honest.
"""

import functools
import math
import sys
import tempfile
import uuid
from types import ModuleType, SimpleNamespace

import torch

import comfy_stand_in_model as ltx
from comfy_stand_in_model import TEXT_WIDTH, wrapped

__all__ = ["TEXT_WIDTH"]


def copied(value):
    """Dicts and lists are copied, and all else is shared."""
    if isinstance(value, dict):
        return {name: copied(part) for name, part in value.items()}
    return list(value) if isinstance(value, list) else value


class ModelPatcher:
    def __init__(self, model):
        self.model, self.wrappers, self.attachments = model, {}, {}
        self.callbacks, self.object_patches, self.originals = {}, {}, {}
        self.model_options = {"transformer_options": {}}

    def clone(self):
        clone = ModelPatcher(self.model)
        for name in ("wrappers", "attachments", "callbacks", "object_patches", "model_options"):
            setattr(clone, name, copied(getattr(self, name)))
        clone.originals = self.originals
        return clone

    def get_model_object(self, name):
        if name == "model_sampling":
            return SimpleNamespace(percent_to_sigma=lambda percent: 1 - percent)
        return functools.reduce(getattr, name.split(".")[1:], self.model)

    def add_object_patch(self, name, value):
        self.object_patches[name] = value

    def load(self):
        """Object patches stay on the shared model until another clone is loaded."""
        for name, value in (self.originals | self.object_patches).items():
            self.originals.setdefault(name, self.get_model_object(name))
            owner, _, attribute = name.rpartition(".")
            setattr(self.get_model_object(owner), attribute, value)

    def add_callback_with_key(self, kind, key, callback):
        self.callbacks.setdefault(kind, {}).setdefault(key, []).append(callback)

    def prepare_state(self, sigma, model_options):
        for callbacks in self.callbacks.get("on_prepare_state", {}).values():
            for callback in callbacks:
                callback(self, sigma, model_options)

    def set_model_sampler_cfg_function(self, function):
        self.model_options["sampler_cfg_function"] = function

    def set_model_sampler_post_cfg_function(self, function):
        self.model_options.setdefault("sampler_post_cfg_function", []).append(function)

    def set_model_optimized_attention(self, attention):
        options = self.model_options["transformer_options"]
        options["optimized_attention_override"] = lambda _, *a, **k: attention(*a, **k)

    def set_model_patch_replace(self, patch, name, *slot):
        slots = self.model_options["transformer_options"].setdefault("patches_replace", {})
        slots.setdefault(name, {})[slot] = patch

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


def run_together(model, conds, order, x, sigma, model_options):
    """The denoised latent of each prompt in `order`, from one forward."""
    chosen = [conds[index][0] for index in order]
    options = copied(model_options["transformer_options"])
    options |= {"cond_or_uncond": order, "uuids": [one["uuid"] for one in chosen], "sigmas": sigma}
    batch = unpacked(torch.cat([x] * len(order)), chosen[0]["latent_shapes"])
    text = torch.cat([one["cross_attn"].expand(len(x), -1, -1) for one in chosen])
    more = {name: value for name, value in chosen[0].items() if name in ltx.CONDITIONS}
    more["denoise_mask"] = torch.ones_like(batch[0][:, :1])
    velocity = packed(model.diffusion_model(batch, sigma.repeat(len(order)), text, options, **more))
    return [x - sigma[0] * part for part in velocity.chunk(len(order))]


def run_prompts(model, conds, x, sigma, model_options):
    """Prompts of one length and kind share a forward, the last one first."""
    model.current_patcher.prepare_state(sigma, model_options)
    groups = {}
    for index, prompt in enumerate(conds):
        if prompt is not None:
            kind = prompt[0]["cross_attn"].shape[1], *sorted(prompt[0])
            groups.setdefault(kind, []).insert(0, index)
    denoised = [torch.zeros_like(x) for _ in conds]
    for order in groups.values():
        results = run_together(model, conds, order, x, sigma, model_options)
        for index, result in zip(order, results, strict=True):
            denoised[index] = result
    return denoised


def calc_cond_batch(model, conds, x, sigma, model_options):
    run = wrapped("calc_cond_batch", None, run_prompts, model_options["transformer_options"])
    if (handler := model_options.get("context_handler")) is not None:
        return handler.execute(run, model, conds, x, sigma, model_options)
    return run(model, conds, x, sigma, model_options)


class CFGGuider:
    def __init__(self, model_patcher):
        self.model_patcher, self.cfg = model_patcher, 1.0

    def set_conds(self, positive, negative):
        self.inner_set_conds({"positive": positive, "negative": negative})

    def inner_set_conds(self, prompts):
        self.conds = {
            name: [{"cross_attn": text, "uuid": uuid.uuid4(), **more} for text, more in prompt]
            for name, prompt in prompts.items()
        }

    def set_cfg(self, cfg):
        self.cfg = cfg

    def __call__(self, x, sigma, model_options, seed=None):
        options = self.model_options["transformer_options"]
        predict = wrapped("predict_noise", self, self.predict_noise, options)
        return predict(x, sigma, model_options, seed)

    def predict_noise(self, x, sigma, model_options, seed):
        guides = self.cfg != 1 or model_options.get("disable_cfg1_optimization")
        conds = [self.conds["positive"], self.conds["negative"] if guides else None]
        batch = {"model": self.inner_model, "conds": conds, "input": x, "sigma": sigma}
        if own := model_options.get("sampler_calc_cond_batch_function"):
            cond, uncond = own(batch | {"model_options": model_options})
        else:
            cond, uncond = calc_cond_batch(self.inner_model, conds, x, sigma, model_options)
        denoised = uncond + self.cfg * (cond - uncond)
        if combine := model_options.get("sampler_cfg_function"):
            denoised = x - combine({"cond": x - cond, "uncond": x - uncond})
        step = {"model": self.inner_model, "cond": conds[0], "cond_denoised": cond, "input": x}
        step |= {"sigma": sigma, "model_options": model_options}
        for function in model_options.get("sampler_post_cfg_function", []):
            denoised = function(step | {"denoised": denoised})
        return denoised

    def sample(self, noise, latent, sampler, sigmas, denoise_mask=None, callback=None, seed=None):
        def outer_sample(noise, latent_image, sampler, sigmas, mask, callback, latent_shapes):
            self.model_patcher.load()
            extra_args = {"model_options": copied(self.model_options), "seed": seed}
            extra_args["model_options"]["transformer_options"]["sample_sigmas"] = sigmas
            return sampler.sample(self, sigmas, extra_args, callback, noise, latent_image, mask)

        def as_given(tensor):
            parts = unpacked(tensor, shapes)
            return NestedTensor(parts) if latent.is_nested else parts[0]

        def show(step, denoised, x, steps):
            return callback and callback(step, as_given(denoised), as_given(x), steps)

        shapes = [part.shape for part in parts_of(latent)]
        for prompt in self.conds.values():
            prompt[0]["latent_shapes"] = shapes
        self.inner_model = SimpleNamespace(
            diffusion_model=self.model_patcher.model,
            current_patcher=self.model_patcher,
            process_latent_in=lambda x: x,
        )
        self.model_options = copied(self.model_patcher.model_options)
        options = self.model_options["transformer_options"]
        options["wrappers"] = copied(self.model_patcher.wrappers)
        if denoise_mask is not None:
            masks = zip(parts_of(denoise_mask), shapes, strict=True)
            denoise_mask = packed([mask.expand(shape) for mask, shape in masks])
        tensors = packed(parts_of(noise)), packed(parts_of(latent))
        sample = wrapped("outer_sample", self, outer_sample, options)
        return as_given(sample(*tensors, sampler, sigmas, denoise_mask, show, latent_shapes=shapes))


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
        "comfy.ldm": {},
        "comfy.ldm.modules": {"attention": ltx},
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
    return ModelPatcher(ltx.LTXAVModel(blocks, heads))
