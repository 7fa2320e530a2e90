"""Video files, as a stream of upright sRGB frames at their own times."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from geodgs.capture.footage.clip import DEFAULT_FPS, Clip
from geodgs.capture.footage.video_frames import ColourTags, Orientation, upright_rgba
from geodgs.errors import GeodgsError
from geodgs.io.frame_grid import fit_grid
from geodgs.io.hdr import HDR_TRANSFERS
from geodgs.limits import require_within

_LOCAL = {"protocol_whitelist": "file"}  # a playlist may pose as a video, and name addresses
_SEEK_MARGIN_SECONDS = 3  # some containers land after the time that is asked for
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own drop WebM's alpha


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        with av.open(str(path.absolute()), options=_LOCAL) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise GeodgsError(f"{path} has no video track")
            if stream.disposition & av.stream.Disposition.attached_pic:
                raise GeodgsError(f"{path} has no video track: it is sound with a cover picture")
            if stream.codec_context is None:
                raise GeodgsError(f"{path} has a codec that FFmpeg lacks: export it as H.264")
            area = stream.codec_context.width * stream.codec_context.height
            stretch = max(float(stream.sample_aspect_ratio or 1), 1)
            require_within(area * stretch, "pixels", f"a frame of {path}")
            yield container, stream
    except av.FFmpegError as error:
        raise GeodgsError(
            f"{path} cannot be read: it is truncated, damaged or not a video ({error.strerror})"
        ) from error


def _stores_order_only(container: InputContainer) -> bool:
    """AVI gives frames a place in the file, and no time to be shown at: FFmpeg guesses that."""
    return container.format.name == "avi"


def _decode(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    decoder = stream.codec_context
    has_alpha = any(k.lower() == "alpha_mode" and v == "1" for k, v in stream.metadata.items())
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        decoder = av.Codec(_ALPHA_DECODERS[decoder.name], "r").create("video")
    decoder.thread_type = "AUTO"
    for packet in container.demux(stream):
        yield from decoder.decode(packet)


def _timestamps(path: Path) -> list[int]:
    """Of every frame that is shown, found without decoding. The header's count is unreliable."""
    with opened(path) as (container, stream):
        stamps, end, is_cut = set(), 0.0, False
        for packet in container.demux():
            stamp = packet.dts if _stores_order_only(container) else packet.pts
            if packet.size and stamp is None and packet.stream is stream:
                raise GeodgsError(f"{path} has frames without a time: export it as .mp4 or .mov")
            if stamp is None or not packet.size:
                continue
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            is_cut = packet.is_corrupt
            if packet.stream is stream and not packet.is_discard:
                stamps.add(stamp)
        promised = (container.duration or 0) / av.time_base
    if is_cut or (stamps and end < promised - max(0.25, 2 * promised / len(stamps))):
        raise GeodgsError(
            f"{path} is truncated: it ends at {end:.1f} s of {promised:.1f} s; copy it again"
        )
    if not stamps:
        raise GeodgsError(f"{path} is truncated or empty: it has no frames")
    return sorted(stamps)


def _stream(
    path: Path, stamps: list[int], indices: Sequence[int], size: tuple[int, int]
) -> Iterator[np.ndarray]:
    wanted, scaler, index = set(indices), VideoReformatter(), -1
    with opened(path) as (container, stream):
        tags, must_count = ColourTags.of(stream.codec_context), _stores_order_only(container)
        start = stamps[indices[0]] - round(_SEEK_MARGIN_SECONDS / (stream.time_base or 1))
        if start > stamps[0] and not must_count:
            container.seek(start, stream=stream)
        for frame in _decode(container, stream):
            index = index + 1 if index >= 0 or must_count else bisect_left(stamps, frame.pts or 0)
            if index in wanted:
                wanted.remove(index)
                yield upright_rgba(frame, size, tags, scaler)
            if not wanted:
                return
    raise GeodgsError(f"{path} is truncated or damaged: frame {min(wanted)} cannot be decoded")


def _rate(times: list[float], stated: float) -> float:
    """A container may state the rate of its clock, which is far above that of its frames."""
    if len(times) > 1 and stated * (usual := np.median(np.diff(times))) > 1.5:
        stated /= round(stated * usual)
    return fit_grid(times, stated).fps


def open_video(path: Path) -> Clip:
    stamps = _timestamps(path)
    with opened(path) as (container, stream):
        tags = ColourTags.of(stream.codec_context)  # before a decoder replaces the container's
        first = next(container.decode(stream), None)
        if first is None:
            raise GeodgsError(f"{path} is truncated or damaged: no frame can be decoded")
        # A cut may start between keyframes.
        shown_from = first.pts or 0
        if _stores_order_only(container):
            keyframes = (entry.timestamp for entry in stream.index_entries if entry.is_keyframe)
            shown_from = next(keyframes, 0) if first.key_frame else 0
        stamps = stamps[bisect_left(stamps, shown_from) :]
        times = [float((stamp - stamps[0]) * (stream.time_base or 1)) for stamp in stamps]
        size = round(first.width * (stream.sample_aspect_ratio or 1)), first.height
        fps = _rate(times, float(stream.guessed_rate or DEFAULT_FPS))
        details: dict[str, object] = {
            "codec": stream.codec_context.name,
            "rotation": first.rotation,
            "hdr": HDR_TRANSFERS.get(ColourTags.of(first).filled_from(tags).transfer),
            "times": times,
        }
    upright = Orientation.of(first).swap(size)
    return Clip(upright, times, fps, partial(_stream, path, stamps), details=details)
