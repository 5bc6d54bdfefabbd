"""The video example, with a small random V-JEPA 2 and clips that are made here."""

import subprocess

import numpy as np
import pytest
import torch

import headscope as hs
from support import assert_close, column, spy_on_sdpa
from test_capture_vjepa2 import make_model

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
video = pytest.importorskip("video")
video_clip = pytest.importorskip("video_clip")


def ffmpeg(*arguments, given=b""):
    line = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *map(str, arguments)]
    subprocess.run(line, input=given, check=True)


def write_clip(path, frames, *options):
    """From grey [frames, height, width], without loss."""
    raw = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", f"{frames.shape[2]}x{frames.shape[1]}"]
    pixels = frames.astype(np.uint8).tobytes()
    ffmpeg(*raw, "-i", "-", "-c:v", "png", *options, path, given=pixels)
    return path


def grey_frames(path):
    return video_clip.read_clip(path, "a clip").frames[..., 0].astype(int)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(1, [0] * 64), (16, np.arange(16).repeat(4)), (64, range(64)), (250, range(0, 128, 2))],
)
def test_any_length_and_odd_size_gives_64_square_frames(count, expected, tmp_path):
    numbered = np.arange(count)[:, None, None] + np.zeros((37, 23))
    clip = video_clip.read_clip(write_clip(tmp_path / "café 1:2.mov", numbered), "a clip")
    assert clip.frames.shape == (64, 256, 256, 3)
    assert clip.frames[:, 100, 100, 0].tolist() == list(expected)
    assert ("repeated" in clip.describe()) == (count < 64)


@pytest.mark.parametrize(
    ("tag", "as_shown"),
    [(["-display_rotation", 90], np.rot90), (["-display_hflip"], np.fliplr)],
    ids=["turned", "mirrored"],
)
def test_a_tagged_clip_is_read_as_a_viewer_shows_it(tag, as_shown, tmp_path):
    picture = np.kron(np.arange(8).reshape(2, 4) * 30, np.ones((128, 128)))
    stored = write_clip(tmp_path / "stored.mov", picture[None])
    ffmpeg(*tag, "-i", stored, "-c", "copy", tmp_path / "tagged.mov")
    expected = as_shown(picture[:, 128:-128])
    assert np.array_equal(grey_frames(tmp_path / "tagged.mov")[0], expected)


def test_wide_pixels_are_made_square(tmp_path):
    ramp = np.tile(np.arange(256), (1, 256, 1))
    row = grey_frames(write_clip(tmp_path / "wide.mov", ramp, "-vf", "setsar=2"))[0, 0]
    assert np.abs(row - np.linspace(64, 191, 256)).max() <= 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing.mp4", "is not a file"),
        ("empty.mp4", "holds no video.*Invalid data"),
        ("cut.mov", "holds no video.*Invalid data"),
        ("sound.wav", "holds no video"),
    ],
)
def test_a_bad_file_is_refused_before_the_download(name, words, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "load_model", lambda _: pytest.fail("it loaded the model"))
    (tmp_path / "empty.mp4").touch()
    whole = write_clip(tmp_path / "whole.mov", np.zeros((9, 16, 16))).read_bytes()
    (tmp_path / "cut.mov").write_bytes(whole[:200])
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", tmp_path / "sound.wav")
    with pytest.raises(SystemExit, match=words):
        video.main(tmp_path / "out", tmp_path / name)
    assert not (tmp_path / "out").exists()


def test_the_sample_clip_becomes_a_run_and_a_report(tmp_path, monkeypatch, capsys):
    sizes = {"patch_size": 16, "crop_size": 256, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = make_model(**sizes)
    model.save_pretrained(tmp_path / "model")
    monkeypatch.setattr(video, "MODEL", tmp_path / "model")
    monkeypatch.setattr(video, "SHOWN_HEADS", {"is random": (0, 0)})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    video.main(tmp_path)

    with spy_on_sdpa() as maps:
        model(video.to_pixel_values(video_clip.sample_clip().frames), skip_predictor=True)
    weights = maps[0].view(32, 256, 32, 256)
    own_frame = torch.einsum("fqfk->", weights) / 8192
    border = 1 - weights.view(8192, 32, 16, 16)[..., 1:-1, 1:-1].sum() / 8192
    run = hs.load(tmp_path / "run.safetensors")
    assert_close(column(run.metrics(), "spatial"), [own_frame])
    assert f"outermost patches {border:.0%}" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "Blender Foundation" in page
    assert page.count("data:image/jpeg") == 32
    assert '"warnings":[]' in page
