"""The native decoder against diffusers', tiled against whole, and its files."""

import json
import re
import shutil
import subprocess

import av
import numpy as np
import pytest
import torch
from diffusers import LTX2VideoDiffusionDecoderModel
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import headscope as hs
from support import ROOT, assert_close, reference_data

SMALL = {
    "latent_channels": 6,
    "decoder_head_dim": 8,
    "decoder_stage_channels": (64, 32, 16, 16, 8),
    "decoder_stage_depths": (1, 1, 1, 1, 2),
    "decoder_stage_kernels": ((3, 3, 2), (3, 3, 3), (3, 5, 3), (3, 3, 5)),
    "decoder_stage5_kernel": (5, 3, 7),
    "decoder_t_emb_dim": 16,
}


def make_model(folder, **config):
    torch.manual_seed(0)
    model = LTX2VideoDiffusionDecoderModel(**SMALL | config).eval().requires_grad_(False)
    for name, weight in model.state_dict().items():
        if weight.ndim == 1 or "table" in name:
            weight += 0.3 * torch.randn_like(weight) + (name == "latents_std")
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("decoder")
    make_model(made, decoder_num_inference_steps=2)
    return made


@pytest.fixture(scope="module")
def decoder(folder):
    return hs.Decoder.load(folder)


def decode_in_diffusers(model, latent):
    """The video, and the noise that it started from."""
    spread, mean = (x.view(-1, 1, 1, 1) for x in (model.latents_std, model.latents_mean))
    video = model.decode(latent * spread + mean, torch.Generator().manual_seed(1)).sample
    return video, torch.randn(video.shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_diffusers_own_attention_gives_the_same_as_ours_in_it_and_as_our_decoder(tmp_path):
    model, latent = make_model(tmp_path), torch.randn(1, 6, 3, 3, 2)
    expected, noise = decode_in_diffusers(model, latent)
    assert_close(hs.Decoder.load(tmp_path).decode(latent, noise), expected)
    processors = model.attn_processors
    with hs.patch_decoder(model):
        assert model.attn_processors != processors
        assert_close(decode_in_diffusers(model, latent)[0], expected)
    assert model.attn_processors == processors


@pytest.mark.parametrize(("kind", "steps"), [("v", 1), ("v", 3), ("x0", 3)])
def test_sampling_matches_diffusers(tmp_path, kind, steps):
    model = make_model(tmp_path, decoder_model_output_type=kind, decoder_num_inference_steps=steps)
    latent = torch.randn(2, 6, 4, 3, 4)
    with hs.patch_decoder(model, "torch"):
        expected, noise = decode_in_diffusers(model, latent)
    assert_close(hs.Decoder.load(tmp_path).decode(latent, noise), expected)


def test_bfloat16_weights_in_shards_under_a_pipeline(tmp_path):
    model = make_model(tmp_path / "plain").bfloat16()
    model.save_pretrained(tmp_path / "pipeline/diffusion_decoder", max_shard_size="100KB")
    model.float().save_pretrained(tmp_path / "plain")
    latent = torch.randn(1, 6, 1, 2, 2)
    videos = [hs.Decoder.load(tmp_path / name).decode(latent) for name in ("plain", "pipeline")]
    assert torch.equal(*videos)


def test_a_config_without_some_keys_gets_diffusers_defaults(tmp_path):
    make_model(tmp_path)
    latent, path = torch.randn(1, 6, 1, 2, 2), tmp_path / "config.json"
    expected = hs.Decoder.load(tmp_path).decode(latent)
    text = json.dumps({"_class_name": LTX2VideoDiffusionDecoderModel.__name__} | SMALL)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text, encoding=encoding)
        assert torch.equal(hs.Decoder.load(tmp_path).decode(latent), expected)
    path.write_bytes(b'{"\xff')
    with pytest.raises(hs.Error, match="damaged config"):
        hs.Decoder.load(tmp_path)


def test_ltx_core_s_decoder_takes_our_attention():
    module = pytest.importorskip("ltx_core.model.video_vae.model_configurator")
    if not hasattr(module, "is_diffusion_video_vae"):
        pytest.skip("needs ltx_core 1.2")
    from ltx_core.model.video_vae.transformer.attention import NeighborhoodAttention3D
    from ltx_core.model.video_vae.transformer.fallback_na import EagerSdpaAttention

    attention, x = NeighborhoodAttention3D(32, (3, 3, 5), 16), torch.randn(1, 4, 5, 6, 32)
    attention.attention_function = EagerSdpaAttention()
    expected = attention(x)
    with hs.patch_decoder(attention):
        assert_close(attention(x), expected, 1e-5)


def smallest_budget(decoder, latent):
    with pytest.raises(hs.Error, match="too small") as refusal:
        decoder.plan(latent, memory_budget="1MB")
    return re.search(r"needs (\d+ MB)", str(refusal.value))[1]


@pytest.mark.parametrize("grid", [(2, 5, 6), (14, 3, 5)])
def test_any_budget_and_thread_count_give_the_same_bits(decoder, grid):
    latent = torch.randn(1, 6, *grid)
    budget = smallest_budget(decoder, latent)
    assert decoder.plan(latent, memory_budget=budget).tiles > 1 == decoder.plan(latent).tiles
    whole = decoder.decode(latent, seed=5, threads=3)
    assert torch.equal(decoder.decode(latent, seed=5, memory_budget=budget), whole)
    assert not torch.equal(decoder.decode(latent, seed=6), whole)


def test_memory_does_not_grow_with_the_frames(decoder):
    short, long = (decoder.plan(np.zeros((1, 6, frames, 8, 8), "f4")) for frames in (30, 300))
    assert long.streams
    assert long.peak_bytes <= 1.02 * short.peak_bytes


def test_seeded_noise_is_standard_normal(tmp_path):
    model = make_model(tmp_path, decoder_model_output_type="v")
    for weight in model.decoder.conv_out.parameters():
        weight.zero_()
    model.save_pretrained(tmp_path)
    noise = hs.Decoder.load(tmp_path).decode(torch.zeros(2, 6, 3, 3, 3))
    assert [noise.mean(), noise.std(), noise.pow(4).mean() / 3] == pytest.approx(
        [0, 1, 1], abs=0.01
    )
    assert all(abs((noise * noise.roll(1, axis)).mean()) < 0.01 for axis in range(5))


def command(*words):
    line = [ROOT / "build/bin/headscope", "decode", *words]
    return subprocess.run(line, capture_output=True, text=True)


def test_the_command_writes_frames_and_tensors_from_a_comfyui_latent(decoder, folder, tmp_path):
    latent, path = torch.randn(1, 6, 2, 2, 3), tmp_path / "fox.latent"
    save_file(
        {"latent_tensor": latent.bfloat16(), "latent_format_version_0": torch.tensor([])}, path
    )
    expected = decoder.decode(latent.bfloat16(), seed=3)
    for name in ("frames", "video.safetensors"):
        done = command(folder, path, "-o", tmp_path / name, "--seed", "3")
        assert "9 frames of 96x64" in done.stderr
    assert torch.equal(load_file(tmp_path / "video.safetensors")["video"], expected)
    pictures = np.stack([Image.open(one) for one in sorted((tmp_path / "frames").iterdir())])
    assert_close(pictures / 255, (expected[0].movedim(0, -1) / 2 + 0.5).clamp(0, 1), 0.51 / 255)

    assert "no empty folder" in command(folder, path, "-o", tmp_path / "frames").stderr
    weights = folder / "diffusion_pytorch_model.safetensors"
    cut = tmp_path / "cut.safetensors"
    cut.write_bytes(weights.read_bytes()[:999])
    for other in (weights, cut):
        assert "would be lost" in command(folder, path, "-o", other).stderr
    assert "9 frames" in command(folder, path, "--plan").stdout


@pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="needs ffmpeg")
def test_a_video_goes_through_ffmpeg(decoder, tmp_path, monkeypatch):
    latent, path = torch.randn(1, 6, 2, 2, 3), tmp_path / "100% 'fox'.mp4"
    with av.open(decoder.save(latent, path, frame_rate=12)) as video:
        assert video.streams.video[0].average_rate == 12
        assert [(one.width, one.height) for one in video.decode(video=0)] == [(96, 64)] * 9
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hs.Error, match="needs ffmpeg"):
        decoder.save(latent, tmp_path / "other.mp4")
    assert list(tmp_path.iterdir()) == [path]


def test_frames_stream_in_order_and_a_sink_can_stop_them(decoder):
    latent, frames = np.ones((1, 6, 2, 2, 2), "f4"), []

    def take(video, frame, pixels):
        frames.append(pixels)
        if frame == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        decoder.stream(latent, take)
    assert np.array_equal(np.stack(frames, 1), decoder.decode(latent)[0, :, :5])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"latent": torch.zeros(1, 5, 2, 2, 2)}, "has 5 channels, and this decoder takes 6"),
        ({"latent": torch.zeros(8, 6)}, r"\[batch, channels, frames"),
        ({"latent": torch.full((1, 6, 1, 1, 1), torch.nan)}, "NaN"),
        ({"noise": torch.zeros(1, 3, 9, 64, 64)}, r"\[1, 3, 17, 96, 64\]"),
        ({"noise": torch.full((1, 3, 17, 96, 64), torch.nan)}, "the noise or the weights"),
        ({"steps": 0}, "steps=0"),
    ],
)
def test_bad_arguments_name_their_cause(decoder, options, words):
    with pytest.raises(hs.Error, match=words):
        decoder.decode(**{"latent": torch.zeros(1, 6, 2, 2, 2)} | options)


NORM = "vae.decoder.norm_out.weight"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda vae, _: vae.update(_class_name="CausalVideoAutoencoder"), "convolutional decoder"),
        (lambda vae, _: vae.update(model_output_type="eps"), "not v or x0"),
        (lambda vae, _: vae.get("decoder", vae).update(patch_size=2), "not by 8x32x32"),
        (lambda vae, _: vae.get("decoder", vae).update(head_dim=0), "head_dim has 0"),
        (lambda _, tensors: tensors.pop(NORM), "norm_out.weight' is missing"),
        (
            lambda _, tensors: tensors.update({NORM: torch.ones(3)}),
            r"\[3\].*needs floats of \[32\]",
        ),
    ],
)
def test_a_wrong_checkpoint_is_refused_when_it_is_loaded(spoil, words, tmp_path):
    path = reference_data("golden/decoder_tiny.safetensors")
    with safe_open(path, "pt") as file:
        config = json.loads(file.metadata()["config"])
    tensors = load_file(path)
    spoil(config["vae"], tensors)
    save_file(tensors, tmp_path / "x.safetensors", {"config": json.dumps(config)})
    with pytest.raises(hs.Error, match=words):
        hs.Decoder.load(tmp_path / "x.safetensors")
