"""Applying a `Selection` to a capture that has all its frames."""

from dataclasses import replace

from geodgs.capture.images import fit_within
from geodgs.capture.types import Capture, Frame, Selection
from geodgs.frame_range import select_frames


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
    train = [shot for shot in capture.train if moment(shot.frame) in chosen]
    test = capture.test
    if len(frames) < len(capture.frames):
        test = [shot for shot in test if frames[0].time <= shot.frame.time <= frames[-1].time]
    if selection.holdout:
        held = {moment(frame) for frame in frames[selection.holdout // 2 :: selection.holdout]}
        test = [shot for shot in train if moment(shot.frame) in held]
        train = [shot for shot in train if moment(shot.frame) not in held]
    train, test = ([replace(s, frame=shrink(s.frame)) for s in shots] for shots in (train, test))
    frames = [shrink(frame) for frame in frames]
    return replace(capture, frames=frames, train=train, test=test, fps=capture.fps / indices.step)
