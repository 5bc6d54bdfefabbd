"""Decodes pictures and animations with Pillow and videos with PyAV, as a viewer shows them.

The core calls `decode` for every file that it opens, for Python and for the command alike.
"""

import contextlib
import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .. import _core
from .._core import Error
from .frame_arrays import clip_of_arrays

Pixels: TypeAlias = NDArray[Any]
"""[height, width] or [height, width, channels]. Integers span the range of their type."""

# Not all that the libraries know: some formats run a program, or name other files to open.
_PICTURES = ("PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")
_VIDEOS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf,nut,ivf,yuv4mpegpipe,h264,hevc"

# The further pictures in a phone's JPEG or HEIC are previews and depth maps.
_ANIMATED = ("PNG", "WEBP", "GIF", "AVIF", "TIFF")


def _to_floats(pixels: Pixels) -> NDArray[np.float32]:
    """[height, width, channels] from 0 to 1."""
    frame = pixels.astype(np.float32)
    if pixels.dtype.kind == "u":
        frame /= np.iinfo(pixels.dtype).max
    return np.atleast_3d(frame)


def _holds_numbers(image: Image.Image) -> bool:
    """Whether it has 32 bits, for which no value is white."""
    return image.mode in ("I", "F")


def _load_unmapped(image: Any) -> None:
    """Pillow maps a file whose name it knows, and then scrambles a TIFF that is stored turned."""
    filename, image.filename = image.filename, ""
    try:
        image.load()
    finally:
        image.filename = filename


def _shown(image: Image.Image) -> Pixels:
    """The image's current frame, upright."""
    if image.format == "TIFF":
        _load_unmapped(image)
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # Pillow would clip it to 8 bits.
        grey = np.asarray(upright).astype(np.uint16)
        if "transparency" not in upright.info:
            return grey
        return np.dstack([grey, (grey != upright.info["transparency"]) * np.uint16(65535)])
    if _holds_numbers(upright):
        return np.asarray(upright)
    if upright.has_transparency_data:
        return np.asarray(upright.convert("RGBA"))
    return np.asarray(upright.convert("L" if upright.mode in ("1", "L") else "RGB"))


def _frames_of(image: Image.Image) -> Iterator[Image.Image]:
    count = getattr(image, "n_frames", 1) if image.format in _ANIMATED else 1
    if count == 1:
        yield image
        return
    has_cover = image.info.get("default_image", False)  # Shown only where APNG is not known.
    for index in range(int(has_cover), count):
        image.seek(index)
        yield image


def _repeats(durations: list[float], rounding: float) -> list[int]:
    """For how many frames each picture stands, as writers merge equal frames into a longer one."""
    shortest = min(durations)
    if shortest <= 0:
        return [1] * len(durations)
    least_period = 30  # In milliseconds. Any durations are nearly multiples of a shorter one.
    for parts in range(1, int(shortest // least_period) + 1):
        period = shortest / parts
        if all(abs(time - period * round(time / period)) <= rounding for time in durations):
            return [round(time / period) for time in durations]
    return [round(time / shortest) for time in durations]


def _timeline(name: str, image: Image.Image) -> list[int]:
    """The stored picture of each frame."""
    _core.check_frame_size(name, *image.size)
    if image.format not in _ANIMATED or not getattr(image, "is_animated", False):
        return [0]
    _check_length(name, getattr(image, "n_frames", 1))
    durations = []
    for frame in _frames_of(image):
        _core.check_frame_size(name, *frame.size)
        frame.load()  # A WebP tells a frame's duration only then.
        durations.append(float(frame.info.get("duration", 0)))
    repeats = _repeats(durations, rounding=10 if image.format == "GIF" else 1)
    _check_length(name, sum(repeats))
    return [picture for picture, count in enumerate(repeats) for _ in range(count)]


def _check_length(name: str, frames: int) -> None:
    if frames > _core.MAX_CLIP_FRAMES:
        raise Error(f"{name} has more frames than the limit of {_core.MAX_CLIP_FRAMES}; shorten it")


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """The libraries raise many types of error for a bad file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our limit is lower.
            yield
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError:
        limit = _core.MAX_FRAME_PIXELS // 10**6
        raise Error(f"{name} is over the limit of {limit} million pixels; scale it down") from None
    except Exception as error:
        raise Error(f"{name} is damaged or closed ({error}); save or open it again") from error


def picture_of(name: str, image: Image.Image) -> Pixels:
    """The current frame of an open image."""
    with _reading(name):
        _core.check_frame_size(name, *image.size)
        return _shown(image)


def _timed_clip(timeline: list[int], read: Callable[[int], NDArray[np.float32]]) -> _core.Clip:
    """`read` takes the number of a stored picture."""
    clip = _core.Clip(len(timeline), lambda frame: read(timeline[frame]), [])
    if timeline[-1] + 1 < len(timeline):
        clip.picture_starts = np.unique(timeline, return_index=True)[1].tolist()
    return clip


def clip_of_images(name: str, images: Sequence[Image.Image], is_mask: bool) -> _core.Clip:
    """One image with all its frames, or one for each frame. They may be closed afterwards."""
    first = images[0]
    with _reading(name):
        if len(images) == 1 and first.tell() == 0:
            timeline = _timeline(name, first)
            pictures = [_shown(frame) for frame in _frames_of(first)]
            if first.tell() != 0:
                first.seek(0)
        elif len(images) > 1 and first is images[1] and getattr(first, "is_animated", False):
            raise Error(f"{name} lists one animation over and over; give it alone")
        else:
            pictures = [picture_of(name, image) for image in images]
            timeline = list(range(len(pictures)))
    if any(map(_holds_numbers, images)):
        return clip_of_arrays(name, pictures, is_mask, [])
    return _timed_clip(timeline, lambda index: _to_floats(pictures[index]))


class _Cursor:
    """Reads a file's frames by number while holding only one. Going back starts over."""

    def __init__(self, name: str, start: Callable[[], Iterator[Pixels]]) -> None:
        self._name = name
        self._start = start
        self._rest: Iterator[Pixels] | None = None
        self._index = -1
        self._pixels: Pixels = np.empty(0)

    def read(self, index: int) -> NDArray[np.float32]:
        rest, self._rest = self._rest, None  # A failure starts over too.
        with _reading(self._name):
            if rest is None or index < self._index:
                rest, self._index = self._start(), -1
            if index > self._index:
                self._pixels = next(itertools.islice(rest, index - self._index - 1, None))
        self._rest, self._index = rest, index
        return _to_floats(self._pixels)


def _open_picture(content: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[one for one in _PICTURES if one in Image.OPEN])


def _decode_pictures(content: bytes, name: str) -> _core.Clip:
    image = _open_picture(content)
    if _holds_numbers(image):
        return clip_of_images(name, [image], is_mask=True)
    timeline = _timeline(name, image)
    cursor = _Cursor(name, lambda: map(_shown, _frames_of(_open_picture(content))))
    return _timed_clip(timeline, cursor.read)


def _upright(pixels: Pixels, display_matrix: Any) -> Pixels:
    """The matrix takes the stored point (x, y) to (ax + cy, bx + dy)."""
    if display_matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(display_matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


@contextlib.contextmanager
def _open_video(content: bytes, name: str) -> Iterator[Any]:
    """Gives the video stream."""
    import av  # It loads all of FFmpeg.

    try:
        container = av.open(io.BytesIO(content), "r", options={"format_whitelist": _VIDEOS})
    except (av.FFmpegError, OSError):
        raise Error(
            f"cannot read a video or picture from {name}: it is damaged, or of another kind. "
            "Save it as PNG, JPEG, WebP, TIFF, BMP, AVIF or GIF, or as a video such as MP4"
        ) from None
    with container:
        # FFmpeg would take one tile of the photograph for a video.
        if "mif1" in container.metadata.get("compatible_brands", ""):
            raise Error(f"{name} is a HEIC or AVIF photo that Pillow cannot read; save it as JPEG")
        stream: Any = container.streams.best("video")
        if stream is None:
            raise Error(f"{name} holds no video")
        _core.check_frame_size(name, stream.width, stream.height)
        _check_length(name, stream.frames)
        yield stream


def _video_frames(content: bytes, name: str) -> Iterator[Pixels]:
    import av

    with _open_video(content, name) as stream:
        decoder = stream.codec_context
        # FFmpeg's own decoders of these two drop the alpha channel.
        if "alpha_mode" in map(str.lower, stream.metadata) and decoder.name in ("vp8", "vp9"):
            decoder = av.CodecContext.create(
                "libvpx" if decoder.name == "vp8" else "libvpx-vp9", "r"
            )
        for packet in stream.container.demux(stream):
            for frame in decoder.decode(packet):
                width = round(frame.width * (stream.sample_aspect_ratio or 1))
                _core.check_frame_size(name, width, frame.height)
                is_deep = frame.format.components[0].bits > 8
                pixels = frame.to_ndarray(width=width, format="rgba64le" if is_deep else "rgba")
                yield _upright(pixels, frame.side_data.get("DISPLAYMATRIX"))


def _decode_video(content: bytes, name: str) -> _core.Clip:
    # A container's own count is often missing, or includes frames that an edit has cut.
    with _open_video(content, name) as stream:
        frames = itertools.islice(stream.container.decode(stream), _core.MAX_CLIP_FRAMES + 1)
        count = sum(1 for _ in frames)
    _check_length(name, count)
    if count == 0:
        raise Error(f"{name} holds no frames")
    return _core.Clip(count, _Cursor(name, lambda: _video_frames(content, name)).read, [])


def decode(content: bytes, name: str) -> _core.Clip:
    with _reading(name):
        with contextlib.suppress(UnidentifiedImageError):
            return _decode_pictures(content, name)
        return _decode_video(content, name)
