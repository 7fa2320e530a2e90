"""Applying a `Selection` to a capture that has all its frames."""

from collections.abc import Callable
from dataclasses import replace

from geodgs.capture.types import Capture, Frame, Selection
from geodgs.io.frame_range import select_frames
from geodgs.io.images import fit_within


def _moments(capture: Capture) -> Callable[[Frame], float]:
    """What tells one frame of the timeline from another: in a still scene, not the time."""
    is_moving = capture.frames[0].time != capture.frames[-1].time
    return lambda frame: frame.time if is_moving else frame.source_index


def hold_out(capture: Capture, moments: list[Frame], every: int | None) -> Capture:
    """One of `moments` in `every` is tested on, in place of the source's own test pictures."""
    if every is None:
        return capture
    moment = _moments(capture)
    held = {moment(frame) for frame in moments[every // 2 :: every]}
    test = [image for image in capture.train if moment(image.frame) in held]
    train = [image for image in capture.train if moment(image.frame) not in held]
    return replace(capture, train=train, test=test)


def select(capture: Capture, selection: Selection) -> Capture:
    """A step thins what is trained on. The timeline keeps every frame of the range."""

    def shrink(frame: Frame) -> Frame:
        size = fit_within((frame.camera.width, frame.camera.height), selection.max_size)
        return frame.replace(camera=frame.camera.resized(*size))

    indices, moment = select_frames(selection.frames, len(capture.frames)), _moments(capture)
    frames = capture.frames[indices.start : indices.stop]
    used = frames[:: indices.step]
    chosen = {moment(frame) for frame in used}
    train, test = [image for image in capture.train if moment(image.frame) in chosen], capture.test
    if len(used) < len(capture.frames):
        test = [image for image in test if used[0].time <= image.frame.time <= used[-1].time]
    capture = hold_out(replace(capture, train=train, test=test), used, selection.holdout)
    train, test = (
        [replace(image, frame=shrink(image.frame)) for image in images]
        for images in (capture.train, capture.test)
    )
    return replace(capture, frames=[shrink(frame) for frame in frames], train=train, test=test)
