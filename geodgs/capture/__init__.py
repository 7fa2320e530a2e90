"""From a source on disk to one `Capture`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from geodgs.capture.datasets.dataset import to_capture
from geodgs.capture.footage.load import load_footage
from geodgs.capture.points import colours_seen, plausible
from geodgs.capture.selection import select
from geodgs.capture.sources import describe_source, read_dataset, source_fingerprint
from geodgs.capture.types import Capture, Frame, FrameImage, Selection
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.progress import Reporter

__all__ = [
    "Capture",
    "Distortion",
    "Frame",
    "FrameImage",
    "Selection",
    "describe_source",
    "load_capture",
    "source_fingerprint",
]


def _with_clean_points(capture: Capture) -> Capture:
    if capture.points is None:
        return capture
    kept = plausible(capture.points, np.array([frame.camera.position for frame in capture.frames]))
    if not kept.any():
        return replace(capture, points=None, point_colours=None)
    points, given = capture.points[kept], capture.point_colours
    colours = colours_seen(points, capture.train) if given is None else given[kept]
    return replace(capture, points=points, point_colours=colours)


def load_capture(
    source: Path,
    selection: Selection | None = None,
    workspace: Path | None = None,
    report: Reporter | None = None,
) -> Capture:
    """`workspace` keeps what footage is decoded and solved into; posed datasets need none."""
    selection = selection or Selection()
    if found := read_dataset(source):
        if selection.cameras:
            raise GeodgsError(f"{source} has cameras of its own: --cameras is for footage")
        capture = to_capture(found[1], Path(selection.masks) if selection.masks else None)
        return _with_clean_points(select(capture, selection))
    capture = load_footage(source, selection, workspace, report or (lambda *_: None))
    return _with_clean_points(select(capture, Selection(holdout=selection.holdout)))
