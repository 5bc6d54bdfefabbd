"""Pictures, animations, videos and folders are read as a viewer shows them."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import headscope as hs
from subjects import (
    CLIP,
    COLOURS,
    MASK,
    MOVING,
    RUN,
    assert_edits_zone,
    assert_frames,
    assert_zone,
    backdrop,
)
from support import COMMANDS

# What a camera stores, for each of EXIF's orientations, so that a viewer shows the picture.
STORED = {
    1: lambda shown: shown,
    2: np.fliplr,
    3: lambda shown: np.rot90(shown, 2),
    4: np.flipud,
    5: lambda shown: shown.swapaxes(0, 1),
    6: np.rot90,
    7: lambda shown: np.rot90(shown, 2).swapaxes(0, 1),
    8: lambda shown: np.rot90(shown, -1),
}
# The subject is transparent's opposite, and the colours alone say nothing.
CUT_OUT = np.stack([CLIP * 0 + 200, CLIP * 0 + 90, CLIP * 0 + 90, CLIP], -1)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, array, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(array).save(name, **options)
    return name


def animation(name, frames, **options):
    rest = [Image.fromarray(frame) for frame in frames[1:]]
    return saved(name, frames[0], save_all=True, append_images=rest, **options)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def video(name, frames, *options):
    """Written by the system's FFmpeg, which is not the one that reads it."""
    height, width = frames.shape[1:3]
    layout = "gray" if frames.ndim == 3 else {3: "rgb24", 4: "rgba"}[frames.shape[3]]
    source = ["-f", "rawvideo", "-pix_fmt", layout, "-s", f"{width}x{height}", "-i", "-"]
    line = ["ffmpeg", "-loglevel", "error", *source, *options, name]
    subprocess.run(line, input=frames.tobytes(), check=True)
    return name


def assert_file_and_open_image(name, *tokens):
    assert_zone(name, *tokens)
    with Image.open(name) as image:
        assert_zone(image, *tokens)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_picture_that_is_stored_turned_or_mirrored(suffix, orientation):
    stored = STORED[orientation](MASK)
    assert_file_and_open_image(saved(f"photo.{suffix}", stored, exif=exif(orientation)))


@pytest.mark.parametrize("name", ["a.bmp", "a.gif", "a.jp2", "a.pgm", "a.tga"])
def test_other_formats_whatever_their_name(name):
    assert_file_and_open_image(saved(name, MASK))
    assert_zone(Path(name).rename("download"))


def test_the_preview_inside_a_phones_jpeg_is_no_frame():
    assert_file_and_open_image(animation("photo.jpg", [MASK, 255 - MASK], format="MPO"))


@pytest.mark.parametrize(
    ("name", "array", "options"),
    [
        ("deep.png", (MASK > 0) * np.uint16(40_000), {}),
        ("deep.tif", (MASK > 0) * np.uint16(300), {}),
        ("clear.png", np.where(MASK, 0, 65_535).astype(np.uint16), {"transparency": 65_535}),
        ("labels.tif", (MASK > 0) * np.int32(70_000), {}),
        ("logits.tif", np.where(MASK, 7, -9).astype(np.float32), {}),
        ("cut out.webp", CUT_OUT[0], {}),
        ("cut out.gif", CUT_OUT[0], {}),
    ],
)
def test_depths_and_transparency(name, array, options):
    assert_file_and_open_image(saved(name, array, **options))


def test_sixteen_bits_keep_their_greys():
    greys = np.arange(96, dtype=np.uint16).reshape(8, 12) * 683
    weights = hs.guidance.reference_weights(saved("greys.png", greys), (1, 8, 12))
    np.testing.assert_allclose(weights[0], greys / 65535, atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "webp", "gif", "avif", "tif"])
@pytest.mark.parametrize("frames", [CLIP, CUT_OUT], ids=["grey", "cut out"])
def test_an_animation_whose_writer_merges_equal_frames(suffix, frames):
    options = {"disposal": 2} if suffix == "gif" else {}
    assert_file_and_open_image(animation(f"a.{suffix}", frames, duration=42, **options), MOVING)


@pytest.mark.parametrize("suffix", ["png", "webp", "gif"])
def test_an_animation_in_which_no_picture_lasts_one_frame(suffix):
    frames = np.repeat(CLIP[[0, 1, 9]], [5, 6, 6], axis=0)
    name = animation(f"a.{suffix}", frames, duration=42, lossless=True)
    grid = (3, 8, 12)
    expected = hs.guidance.reference_weights(frames, grid)
    np.testing.assert_allclose(hs.guidance.reference_weights(name, grid), expected, atol=1e-6)


@pytest.mark.parametrize("pause", [400, 1000])
def test_a_mask_that_fits_only_without_its_pause(pause):
    name = animation("a.gif", CLIP[[0, 1, 9]], duration=[100, 100, pause])
    with pytest.warns(hs.AnalysisWarning, match="each is taken for one frame"):
        assert_zone(name, MOVING)


def test_the_cover_of_an_animated_png_is_no_frame():
    name = animation("a.png", [255 - MASK, *CLIP[[0, 1, 9]]], default_image=True)
    assert_file_and_open_image(name, MOVING)


def test_an_open_animation_is_left_at_its_frame_and_may_be_closed():
    with Image.open(animation("a.gif", CLIP[[0, 1, 9]])) as image:
        edit = hs.Reference(image)
        assert image.tell() == 0
        image.seek(1)
        assert_zone(image, MOVING[1])
        with pytest.raises(hs.Error, match="one animation over and over"):
            hs.zone(RUN, list(ImageSequence.Iterator(image)))
    hs.save_recipe(edit, "recipe.json")
    assert Path("recipe.json").read_text().count("data:image/png") == 3


@pytest.mark.parametrize(
    ("name", "frames", "options"),
    [
        ("a.mp4", CLIP, ["-pix_fmt", "yuv420p"]),
        ("deep.mkv", CLIP, ["-c:v", "ffv1", "-pix_fmt", "gray16le"]),
        ("a.mpg", CLIP, []),
        ("a.ts", CLIP, []),
        ("a.wmv", CLIP, []),
        ("a.avi", CLIP, []),
        ("vp9.webm", CUT_OUT, ["-pix_fmt", "yuva420p", "-deadline", "realtime"]),
        ("vp8.webm", CUT_OUT, ["-c:v", "libvpx", "-pix_fmt", "yuva420p", "-auto-alt-ref", "0"]),
        ("prores.mov", CUT_OUT, ["-c:v", "prores_ks", "-pix_fmt", "yuva444p10le"]),
        ("png.mov", CUT_OUT, ["-c:v", "png"]),
        ("wide pixels.mp4", CLIP[:, :, ::2], ["-vf", "setsar=2"]),
    ],
)
def test_videos(name, frames, options):
    assert_zone(video(name, frames, *options), MOVING)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_turned_as_ffmpeg_turns_it(degrees, mirrored):
    stored = np.rot90(CLIP[:, :, ::-1] if mirrored else CLIP, -degrees // 90, axes=(1, 2))
    with av.open("phone.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 24, width=stored.shape[2], height=stored.shape[1])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for frame in stored:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "gray")))
        container.mux(stream.encode())
    line = ["ffmpeg", "-loglevel", "error", "-i", "phone.mp4", "-f", "rawvideo", "-pix_fmt", "gray"]
    shown = np.frombuffer(subprocess.check_output([*line, "-"]), np.uint8).reshape(CLIP.shape)
    assert_zone(shown, MOVING)
    assert_zone("phone.mp4", MOVING)


def test_a_clip_under_the_maps_is_read_in_any_order():
    assert_frames(video("a.mkv", COLOURS, "-c:v", "ffv1"))
    assert_frames(animation("a.png", COLOURS, duration=42))


def test_what_is_transparent_does_not_show_under_the_maps():
    hidden = CUT_OUT.copy()
    hidden[CLIP == 0, :3] = 255
    assert_frames(hidden, CUT_OUT, levels=0)


@pytest.mark.parametrize(
    "names",
    [
        ["mask.png", "mask (1).png", "mask (2).png"],
        ["mask.jpeg", "mask (1).jpg", "mask (2).jpg"],
        ["mask.png", "mask copy.png", "mask copy 2.png"],
        ["mask.png", "mask - Copy.png", "mask - Copy (2).png"],
        ["mask.webp", "mask-2.webp", "mask-10.webp"],
        ["8.bmp", "9.TIF", "10.avif"],
    ],
)
def test_the_order_of_a_folder(names):
    for name, frame in zip(names, CLIP[[0, 1, 9]], strict=True):
        saved(f"frames/{name}", frame)
    assert_zone("frames", MOVING)


def test_previews_beside_a_folders_frames_are_passed_over():
    for index, frame in enumerate(CLIP[[0, 1, 9]]):
        saved(f"frames/{index}.png", frame)
    saved("frames/cover.webp", MASK)
    saved("frames/0.tif", MASK)
    animation("frames/ComfyUI_00001_.png", CLIP)
    Path("frames/clip.mp4").write_text("not even read")
    assert_zone("frames", MOVING)


def test_a_folder_may_hold_one_clip_but_not_two():
    animation("frames/a.webp", CLIP, duration=42)
    assert_zone("frames", MOVING)
    video("frames/b.mp4", CLIP)
    with pytest.raises(hs.Error, match="holds 2 clips"):
        hs.zone(RUN, "frames")


def test_a_list_of_paths_is_read_as_listed():
    paths = [saved(f"{index}.png", frame) for index, frame in enumerate(CLIP)]
    assert_zone(paths, MOVING)
    assert_zone([Path(paths[9]), paths[1], paths[0]], MOVING[::-1])
    with pytest.warns(hs.AnalysisWarning, match="10 comes before 2"):
        hs.zone(RUN, sorted(paths))
    with pytest.raises(hs.Error, match="is a clip of 3 frames"):
        hs.zone(RUN, [animation("a.gif", CLIP[[0, 1, 9]])] * 3)


def png_that_claims(width, height):
    png = bytearray(Path(saved("vast.png", MASK)).read_bytes())
    png[16:24] = struct.pack(">II", width, height)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return png


def encoded(kind):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 96), dtype="u1")).save(
        file, kind
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: png_that_claims(60_000, 60_000), "over the limit"),
        (lambda: png_that_claims(10_000, 10_000), "over the limit of 64 million"),
        (lambda: png_that_claims(100_000, 1), "100000 x 1 pixels, over the limit"),
        (lambda: encoded("PNG")[:3000], "is damaged"),
        (lambda: encoded("JPEG")[:3000], "is damaged"),
        (lambda: b"", "cannot read a video or picture"),
        (lambda: b"ffconcat version 1.0\nfile vast.png\n", "cannot read a video or picture"),
    ],
)
def test_a_bad_file_gets_the_same_refusal_from_python_and_the_program(content, words):
    Path("bad").write_bytes(content())
    with pytest.raises(hs.Error, match=f"'bad'.*{words}|{words}.*'bad'"):
        hs.zone(RUN, "bad")
    RUN.save("run")
    line = [*COMMANDS["program"], "zone", "run", "--mask", "bad"]
    done = subprocess.run(line, capture_output=True, text=True)
    [message] = done.stderr.splitlines()
    assert (done.returncode, words in message) == (1, True)


def test_sound_is_no_video():
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "sine=d=0.1", "a.m4a"], check=True
    )
    with pytest.raises(hs.Error, match="holds no video"):
        hs.zone(RUN, "a.m4a")


def test_an_animation_that_lasts_too_long_is_refused():
    name = animation("a.gif", CLIP[[0, 1]], duration=[10, 600_000])
    with pytest.raises(hs.Error, match="more frames than the limit"):
        hs.zone(RUN, name)


def backdrop_of_command(command, frames):
    RUN.save("run")
    options = ["--heads", "0", "--frame-mode", "all", "--cell-size", "32", "--opacity", "0"]
    line = [*COMMANDS[command], "plot", "key-map", "run", "--frames", frames, "-o", "out.png"]
    subprocess.run([*line, *options], check=True, capture_output=True)
    return np.asarray(Image.open("out.png"))


def palette_with_a_clear_colour():
    Image.fromarray(COLOURS[0]).quantize(2).save("a.png", transparency=0)
    return "a.png"


def cmyk():
    Image.fromarray(COLOURS[0]).convert("CMYK").save("a.jpg")
    return "a.jpg"


@pytest.mark.parametrize(
    "make",
    [
        *(lambda n=n: saved("a.jpg", STORED[n](COLOURS[0]), exif=exif(n)) for n in STORED),
        lambda: saved("a.png", np.rot90(CUT_OUT[0]), exif=exif(6)),
        lambda: saved("a.png", (MASK > 0) * np.uint16(40_000)),
        lambda: saved("a.png", MASK > 0),
        palette_with_a_clear_colour,
        cmyk,
        lambda: animation("a.png", COLOURS, duration=42),
        lambda: video("a.mp4", COLOURS),
    ],
)
def test_the_program_shows_what_python_shows(make):
    """It reads PNG and JPEG stills with other libraries, and hands the rest to Python."""
    name = make()
    np.testing.assert_allclose(backdrop_of_command("program", name), backdrop(name), atol=1)


def test_the_packages_command_reads_an_animation():
    name = animation("a.webp", COLOURS, duration=42)
    np.testing.assert_array_equal(backdrop_of_command("package", name), backdrop(name))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_recipe_holds_a_mask_whose_name_is_not_utf8():
    name = saved(b"caf\xe9.png".decode(errors="surrogateescape"), MASK)
    assert_zone(name)
    hs.save_recipe(hs.Scale("0:0", vo=0, zone=name), "recipe.json")
    assert_edits_zone("recipe.json")


def test_a_recipe_is_refused_by_its_size():
    with Path("vast.json").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(hs.Error, match="over the limit of 500"):
        hs.load_recipe("vast.json")
