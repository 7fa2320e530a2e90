"""`geodgs mask`: the subject's masks as files, to look at, correct and train with."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from geodgs.cli.console import Console, DeviceOption, ProgressOption, console
from geodgs.errors import GeodgsError
from geodgs.progress import Progress

if TYPE_CHECKING:
    from geodgs.priors.masks import Click

_CLICK = re.compile(r"\s*(\d{1,9})\s*:\s*(\d+(?:\.\d*)?)\s*,\s*(\d+(?:\.\d*)?)\s*")
_log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


def _click(
    text: str, is_subject: bool, chosen: range, size: tuple[int, int], scale: Sequence[float]
) -> "Click":
    """From the source's frame numbers and pixels to those of the frames that are read."""
    from geodgs.priors.masks import Click

    option = "--at" if is_subject else "--not"
    if not (match := _CLICK.fullmatch(text)):
        raise GeodgsError(f"{option} takes FRAME:X,Y, as in 0:320,240, not {text!r}")
    frame, x, y = int(match[1]), float(match[2]), float(match[3])
    if frame not in chosen:
        frames = f"{chosen[0]} to {chosen[-1]}" + f" in steps of {chosen.step}" * (chosen.step > 1)
        raise GeodgsError(f"{option} {text} is not in one of the frames, which are {frames}")
    if x >= size[0] or y >= size[1]:
        raise GeodgsError(f"{option} {text} is outside the picture, which is {size[0]}x{size[1]}")
    return Click(chosen.index(frame), x * scale[0], y * scale[1], is_subject)


def _mask_clip(
    source: Path,
    output: Path,
    points: list[tuple[str, bool]],
    frames: str | None,
    thorough: bool,
    model: Path | None,
    overwrite: bool,
    device: str,
    link: Console,
) -> None:
    import numpy as np

    from geodgs.capture.footage.load import open_clip
    from geodgs.io.cache import StageCache
    from geodgs.io.frame_range import select_frames
    from geodgs.io.images import fit_within
    from geodgs.io.lazy_arrays import LazyArrays
    from geodgs.kernels.devices import choose_device
    from geodgs.priors.masks import fetch_model, find_subject
    from geodgs.priors.masks.folder import earlier_output, mask_names, write_masks
    from geodgs.priors.masks.regions import scaled_mask
    from geodgs.priors.masks.take import PICTURE_SIDE

    def report(progress: Progress) -> None:
        if link.stop.is_set():
            raise _Stopped
        link.report(progress)

    if not source.exists():
        raise GeodgsError(f"{source} does not exist")
    earlier_output(output, overwrite)
    model = model and fetch_model(model)
    clip = open_clip(source)
    chosen, size = select_frames(frames, len(clip.times)), fit_within(clip.size, PICTURE_SIDE)
    scale = np.divide(size, clip.size).tolist()
    clicks = [_click(text, is_subject, chosen, clip.size, scale) for text, is_subject in points]
    where = choose_device(device)
    with TemporaryFile() as file:  # a video is quick to read only in order
        for count, picture in enumerate(clip.stream(chosen, size), 1):
            file.write(picture.tobytes())
            report(Progress("decode", count, len(chosen)))

        def read(frame: int) -> np.ndarray:
            with reading:
                file.seek(frame * picture.nbytes)
                return np.frombuffer(file.read(picture.nbytes), np.uint8).reshape(picture.shape)

        reading = Lock()
        pictures = LazyArrays(len(chosen), read)
        masks = find_subject(
            pictures,
            StageCache(),
            report,
            device=where,
            thorough=thorough,
            clicks=clicks,
            model=model,
        )
        if masks is None:
            raise GeodgsError(f"no subject was found in {source}: click on it with --at FRAME:X,Y")
        full = (scaled_mask(mask, clip.size) * np.uint8(255) for mask in masks)
        names, times = mask_names(chosen, clip.names), [clip.times[frame] for frame in chosen]
        write_masks(output, names, full, pictures, times, clip.fps, overwrite)


def mask(
    source: Annotated[Path | None, Argument(help="A video or a folder of images.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="A folder for masks.")] = None,
    at: Annotated[
        list[str] | None, Option(metavar="FRAME:X,Y", help="A point on the subject.")
    ] = None,
    not_at: Annotated[
        list[str] | None, Option("--not", metavar="FRAME:X,Y", help="A point on what to leave out.")
    ] = None,
    frames: Annotated[str | None, Option(metavar="A:B[:STEP]", help="As for train.")] = None,
    thorough: Annotated[bool, Option("--thorough", help="Finer, in twice the time.")] = False,
    model: Annotated[Path | None, Option(help="A folder with SAM 2.1.")] = None,
    fetch: Annotated[bool, Option("--fetch", help="Only download the models.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier masks.")] = False,
    device: DeviceOption = "auto",
    progress: ProgressOption = "bar",
) -> None:
    """Outline the subject in each frame, for `train --masks`."""
    with console(progress) as link:
        if fetch and not (source or output):
            from geodgs.priors.depth_model import fetch_depth_model
            from geodgs.priors.masks import fetch_model

            output = fetch_model(model)
            fetch_depth_model()
            _log.info("The model is in %s", output)
        elif source and output and not fetch:
            link.listen_for_stop()
            points = [(text, True) for text in at or []] + [(text, False) for text in not_at or []]
            try:
                _mask_clip(source, output, points, frames, thorough, model, overwrite, device, link)
            except _Stopped:
                link.event("stopped", path=output.absolute())
                return
            link.close_bar()
            _log.info("Saved %s; watch overlay.mp4 there, then train with --masks", output)
        else:
            raise GeodgsError("mask takes either a clip and -o DIR, or --fetch")
        link.event("done", path=output.absolute())
