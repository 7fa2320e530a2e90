"""Applying a `Selection` to a capture that has all its frames."""

from dataclasses import replace

from geodgs.capture.types import Capture, Frame, Selection
from geodgs.io.frame_range import select_frames
from geodgs.io.images import fit_within


def select(capture: Capture, selection: Selection) -> Capture:
    is_moving = capture.frames[0].time != capture.frames[-1].time

    def moment(frame: Frame) -> float:
        return frame.time if is_moving else frame.source_index

    def shrink(frame: Frame) -> Frame:
        size = fit_within((frame.camera.width, frame.camera.height), selection.max_size)
        return frame.replace(camera=frame.camera.resized(*size))

    indices = select_frames(selection.frames, len(capture.frames))
    frames = [capture.frames[i] for i in indices]
    chosen = {moment(frame) for frame in frames}
    train = [image for image in capture.train if moment(image.frame) in chosen]
    test = capture.test
    if len(frames) < len(capture.frames):
        test = [image for image in test if frames[0].time <= image.frame.time <= frames[-1].time]
    if selection.holdout:
        held = {moment(frame) for frame in frames[selection.holdout // 2 :: selection.holdout]}
        test = [image for image in train if moment(image.frame) in held]
        train = [image for image in train if moment(image.frame) not in held]
    train, test = ([replace(s, frame=shrink(s.frame)) for s in images] for images in (train, test))
    frames = [shrink(frame) for frame in frames]
    return replace(capture, frames=frames, train=train, test=test, fps=capture.fps / indices.step)
