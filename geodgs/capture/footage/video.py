"""Video files, as a stream of upright sRGB frames at their own times."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from geodgs.capture.footage.clip import DEFAULT_FPS, Clip
from geodgs.errors import GeodgsError
from geodgs.io.hdr import HDR_TRANSFERS, hdr_to_srgb
from geodgs.limits import require_within

_LOCAL = {"protocol_whitelist": "file"}  # a playlist may pose as a video, and name addresses
_UNTAGGED = 2  # ITU-T H.273's code for "unspecified"
_SEEK_MARGIN_SECONDS = 3  # some containers land after the time that is asked for
_SCALING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        with av.open(str(path.absolute()), options=_LOCAL) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise GeodgsError(f"{path} has no video track")
            area = stream.codec_context.width * stream.codec_context.height
            stretch = max(float(stream.sample_aspect_ratio or 1), 1)
            require_within(area * stretch, "pixels", f"a frame of {path}")
            yield container, stream
    except av.FFmpegError as error:
        raise GeodgsError(
            f"{path} cannot be read: it is truncated, damaged or not a video ({error.strerror})"
        ) from error


def _timestamps(path: Path) -> list[int]:
    """Of every frame that is shown, found without decoding. The header's count is unreliable."""
    with _opened(path) as (container, stream):
        stamps, end, is_cut = set(), 0.0, False
        for packet in container.demux():
            if packet.size and packet.pts is None and packet.stream is stream:
                raise GeodgsError(f"{path} has frames without a time: export it as .mp4 or .mov")
            if packet.pts is None or not packet.size:
                continue
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            is_cut = packet.is_corrupt
            if packet.stream is stream and not packet.is_discard:
                stamps.add(packet.pts)
        promised = (container.duration or 0) / av.time_base
    if is_cut or (stamps and end < promised - max(0.25, 2 * promised / len(stamps))):
        raise GeodgsError(
            f"{path} is truncated: it ends at {end:.1f} s of {promised:.1f} s; copy it again"
        )
    if not stamps:
        raise GeodgsError(f"{path} is truncated or empty: it has no frames")
    return sorted(stamps)


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def _rgba(frame: av.VideoFrame, size: tuple[int, int], scaler: VideoReformatter) -> np.ndarray:
    turns, transfer = _quarter_turns(frame), HDR_TRANSFERS.get(frame.color_trc)
    width, height = size[::-1] if turns % 2 else size
    # Players take untagged HD video for BT.709, where the scaler would assume BT.601.
    is_untagged_hd = frame.colorspace == _UNTAGGED and min(frame.width, frame.height) > 576
    pixels = scaler.reformat(
        frame,
        width,
        height,
        "rgb48le" if transfer else "rgba",
        src_colorspace=Colorspace.ITU709 if is_untagged_hd else None,
        src_color_range=frame.color_range,
        interpolation=_SCALING,
    ).to_ndarray()
    if transfer:
        pixels = np.dstack([hdr_to_srgb(pixels, transfer), np.full((height, width), 255, np.uint8)])
    return np.ascontiguousarray(np.rot90(pixels, turns))


def _stream(
    path: Path, stamps: list[int], indices: Sequence[int], size: tuple[int, int]
) -> Iterator[np.ndarray]:
    wanted, scaler, index = set(indices), VideoReformatter(), -1
    with _opened(path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        start = stamps[indices[0]] - round(_SEEK_MARGIN_SECONDS / (stream.time_base or 1))
        if start > stamps[0]:
            container.seek(start, stream=stream)
        for frame in container.decode(stream):
            index = bisect_left(stamps, frame.pts or 0) if index < 0 else index + 1
            if index in wanted:
                wanted.remove(index)
                yield _rgba(frame, size, scaler)
            if not wanted:
                return
    raise GeodgsError(f"{path} is truncated or damaged: frame {min(wanted)} cannot be decoded")


def open_video(path: Path) -> Clip:
    stamps = _timestamps(path)
    with _opened(path) as (container, stream):
        first = next(container.decode(stream), None)
        if first is None:
            raise GeodgsError(f"{path} is truncated or damaged: no frame can be decoded")
        stamps = stamps[bisect_left(stamps, first.pts or 0) :]  # a cut may start between keyframes
        times = [float((stamp - stamps[0]) * (stream.time_base or 1)) for stamp in stamps]
        size = round(first.width * (stream.sample_aspect_ratio or 1)), first.height
        nominal = float(stream.guessed_rate or DEFAULT_FPS)
        details: dict[str, object] = {
            "codec": stream.codec_context.name,
            "rotation": first.rotation,
            "hdr": HDR_TRANSFERS.get(first.color_trc),
        }
    measured = (len(times) - 1) / times[-1] if times[-1] else nominal
    fps = nominal if abs(measured / nominal - 1) < 0.01 else measured
    upright = size[::-1] if _quarter_turns(first) % 2 else size
    return Clip(upright, times, fps, partial(_stream, path, stamps), details=details)
