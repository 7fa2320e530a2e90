"""Videos for people to watch, and pictures that say who wrote them."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngInfo

from geodgs.io.files import atomic_path
from geodgs.io.frame_grid import fit_grid
from geodgs.io.images import save_png


def write_video(
    pictures: Iterable[np.ndarray], times: Sequence[float], path: Path, fps: float, title: str = ""
) -> None:
    """RGB uint8 pictures as H.264 in an MP4 file. Each stays until the next one's time."""
    import av

    grid = fit_grid(times, fps)
    step = math.gcd(*grid.places) or 1  # every second frame makes a video at half the rate

    with atomic_path(path) as partial, partial.open("wb") as file, av.open(file, "w", "mp4") as out:
        out.metadata["title"] = title
        rate = Fraction(grid.fps).limit_denominator(1001) / step
        options = {"crf": "17", "preset": "veryfast"}
        if grid.places[-1] // step >= len(times):  # reordering uneven frames would cut off the last
            options["bf"] = "0"
        stream = out.add_stream("libx264", rate, options=options)
        for i, picture in enumerate(pictures):
            even = (0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)  # as H.264 needs
            pixels = np.pad(picture, even, "edge")
            if i == 0:
                context = stream.codec_context  # tagged, since players guess untagged colours
                context.colorspace = context.color_primaries = context.color_trc = 1  # BT.709
                context.height, context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = grid.places[i] // step, 1 / rate
            out.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        out.mux(stream.encode())


def save_signed(pixels: np.ndarray, path: Path, signature: str) -> None:
    """A PNG file that can later be told from other people's, which must never be removed."""
    text = PngInfo()
    text.add_text("Software", signature)
    save_png(pixels, path, text)


def is_signed(path: Path, signature: str) -> bool:
    """Whether `save_signed` wrote it, or `write_video` with this title."""
    with path.open("rb") as file:
        if path.suffix == ".mp4":  # whose title comes last
            file.seek(max(path.stat().st_size - 256, 0))
        return signature.encode() in file.read(256)
