"""From a source on disk to one `Capture`."""

from dataclasses import replace
from pathlib import Path

from geodgs.capture.lens import Distortion
from geodgs.capture.nerf_synthetic import TRAIN_FILE, read_nerf_synthetic
from geodgs.capture.types import Capture, Frame, Report, Selection, Shot
from geodgs.errors import GeodgsError
from geodgs.frame_range import select_frames

__all__ = ["Capture", "Distortion", "Frame", "Selection", "Shot", "load_capture"]


def load_capture(
    source: Path,
    selection: Selection | None = None,
    workspace: Path | None = None,
    report: Report | None = None,
) -> Capture:
    if not source.exists():
        raise GeodgsError(f"{source} does not exist")
    folder = source.parent if source.name == TRAIN_FILE else source
    if not (folder / TRAIN_FILE).is_file():
        raise GeodgsError(f"{source} is not a dataset: expected a folder with {TRAIN_FILE}")
    return _select(read_nerf_synthetic(folder), selection or Selection())


def _select(capture: Capture, selection: Selection) -> Capture:
    is_moving = capture.frames[0].time != capture.frames[-1].time

    def moment(frame: Frame) -> float:
        return frame.time if is_moving else frame.source_index

    def shrink(frame: Frame) -> Frame:
        size = frame.camera.width, frame.camera.height
        factor = min((selection.max_size or max(size)) / max(size), 1)
        return frame.replace(
            camera=frame.camera.resized(*(max(round(s * factor), 1) for s in size))
        )

    frames = [capture.frames[i] for i in select_frames(selection.frames, len(capture.frames))]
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
    return Capture([shrink(frame) for frame in frames], train, test, capture.fps)
