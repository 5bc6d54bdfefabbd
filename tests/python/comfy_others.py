"""The nodes that Headscope's must work beside: the real ones with COMFYUI_PATH, or stand-ins.

KJNodes' real ones also need KJNODES_PATH. A test skips if its node is not there.
"""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from comfy_host import COMFYUI_PATH, attention, prompt, transformer_of


def core(name, module="nodes_lt"):
    nodes = f"comfy_extras.{module}" if COMFYUI_PATH else "comfy_stand_in_core"
    return getattr(importlib.import_module(nodes), name, None) or pytest.skip(f"needs {name}")


def sage_kernel(qkv, dtype):
    """Like Sage's, it takes its inputs, centres k in place, rounds, and does not call SDPA."""
    q, k, v = qkv
    qkv.clear()
    k.sub_(k.mean(1, keepdim=True))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.bfloat16().float(), k) * q.shape[-1] ** -0.5
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v).to(dtype).contiguous()


@functools.cache
def kjnodes():
    if not COMFYUI_PATH:
        nodes = importlib.import_module("comfy_stand_in_kjnodes")
    elif folder := os.environ.get("KJNODES_PATH"):
        path = Path(folder, "nodes/ltxv_nodes.py")
        spec = importlib.util.spec_from_file_location("ltxv_nodes", path)
        nodes = sys.modules["ltxv_nodes"] = importlib.util.module_from_spec(spec)
        sys.modules.setdefault("server", mock.Mock())  # Its preview node wants one running.
        spec.loader.exec_module(nodes)
    else:
        pytest.skip("needs KJNODES_PATH")
    nodes._cuda_archs, nodes._sageattn_int8_fp8_nhd = ["sm86"], sage_kernel
    return nodes


def reference_audio(model, scale=3.0):
    """The model, and both prompts with 4 tokens of reference."""
    tokens = torch.randn(1, 8, 4, 16, generator=torch.Generator().manual_seed(5))
    audio = {"waveform": torch.zeros(1, 2, 8), "sample_rate": 44100}
    vae = SimpleNamespace(encode=lambda _: tokens)
    node = core("LTXVReferenceAudio")
    outputs = node.execute(model, prompt(1), prompt(2), audio, vae, scale, 0.0, 1.0)
    return outputs[0], (outputs[1], outputs[2])


def stg(model, scale=2.0, blocks="1"):
    return core("LTXVSpatioTemporalGuidance").execute(model, scale, blocks, 0.0, 1.0)[0]


def modality_guidance(model, scale=3.0):
    return core("LTXVModalityGuidance").execute(model, scale, 0.0, 1.0)[0]


def context_windows(model, schedule="standard_static", length=3, overlap=1, **more):
    node = core("ContextWindowsManualNode", "nodes_context_windows")
    if not more.keys() <= window_options():
        pytest.skip(f"needs windows with {', '.join(more)}")
    fixed = {"context_stride": 1, "closed_loop": False, "fuse_method": "flat", "freenoise": False}
    return node.execute(model, length, overlap, schedule, dim=2, **fixed, **more)[0]


def easy_cache(model):
    """So eager that it reuses the last step."""
    return core("EasyCacheNode", "nodes_easycache").execute(model, 1e3, 0.0, 1.0, False)[0]


def nag(model, tokens=6):
    """`tokens` counts those of its negative prompt."""
    text = prompt(3, tokens=tokens)
    if not COMFYUI_PATH:
        return kjnodes().LTX2_NAG.execute(model, 5.0, 0.25, 2.5, text)[0]
    transformer = transformer_of(model)
    text[0][0] = text[0][0][..., : transformer.inner_dim]
    connector = transformer.video_embeddings_connector  # The tiny model's has another width.
    with mock.patch.object(connector, "forward", lambda x: [x.contiguous()]):
        return kjnodes().LTX2_NAG.execute(model, 5.0, 0.25, 2.5, text)[0]


def wan_nag(model):
    """Always a stand-in, with the calls of KJNodes' WanVideoNAG. It patches the model itself."""
    text = prompt(3, tokens=6)[0][0]

    def forward(self, x, context, options=None, transformer_options=None, **_):
        def attend(rows, keys):
            more = {"heads": self.num_heads, "transformer_options": options or transformer_options}
            return attention.optimized_attention(self.q(rows), self.k(keys), self.v(keys), **more)

        rows, texts = x.chunk(2), context.chunk(2)
        self.nag_context = text[..., : x.shape[-1]]
        outputs = [2 * attend(rows[0], texts[0]) - attend(rows[0], self.nag_context)]
        return self.o(
            torch.cat(outputs + [attend(*pair) for pair in zip(rows[1:], texts[1:], strict=True)])
        )

    for block in transformer_of(model).blocks:
        block.cross_attn.forward = forward.__get__(block.cross_attn)
    return model


def tuner(model):
    node = kjnodes().LTX2AttentionTunerPatch
    return node.execute(model, "", 1.0, 1.0, 1.0, 1.0, triton_kernels=True)[0]


def sage(model):
    return kjnodes().LTX2MemoryEfficientSageAttentionPatch.execute(model, True)[0]


def chunked_feed_forward(model):
    return kjnodes().LTXVChunkFeedForward.execute(model, 2, 0)[0]


def attention_backend(model):
    """Core's node ignores the backend that it is given, and replaces any earlier override."""
    clone = model.clone()
    if not hasattr(clone, "set_model_optimized_attention"):
        pytest.skip("needs Model Attention Backend")
    clone.set_model_optimized_attention(attention.attention_pytorch)
    return clone


def sparse_attention(model):
    """Always a stand-in, as core's needs a GPU. It puts its override back on top at each step, and
    lets only cross-attention and masked calls reach the one below."""
    installed = set()

    def override(below, backend, q, k, v, heads, mask=None, **more):
        if mask is None and q.shape == k.shape:
            return backend(q, k[:, ::2], v[:, ::2], heads, **more)
        run = backend if below is None else functools.partial(below, backend)
        return run(q, k, v, heads, mask=mask, **more)

    def install(options):
        if (below := options.get("optimized_attention_override")) not in installed:
            options["optimized_attention_override"] = functools.partial(override, below)
            installed.add(options["optimized_attention_override"])

    def prepare_state(patcher, sigma, model_options=None):
        if model_options is not None:
            install(model_options["transformer_options"])

    clone = model.clone()
    install(clone.model_options["transformer_options"])
    clone.add_callback_with_key("on_prepare_state", "sparse", prepare_state)
    return clone


def with_forward(model, part, forward):
    """As another pack replaces the forward of a module such as "1.attn1"."""
    path = f"diffusion_model.transformer_blocks.{part}"
    clone = model.clone()
    clone.add_object_patch(f"{path}.forward", forward.__get__(model.get_model_object(path)))
    return clone


def window_options():
    node = core("ContextWindowsManualNode", "nodes_context_windows")
    return inspect.signature(node.execute).parameters.keys()


def has_grouped_queries():
    return not COMFYUI_PATH or hasattr(attention, "_reshape_qkv_to_heads")
