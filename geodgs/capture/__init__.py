"""From a source on disk to one `Capture`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from geodgs.capture.datasets.load import to_capture
from geodgs.capture.depths import depth_files, with_depths
from geodgs.capture.footage.load import content_name, load_footage
from geodgs.capture.points import colours_seen, plausible
from geodgs.capture.selection import hold_out, select
from geodgs.capture.sources import describe_source, read_dataset, source_fingerprint
from geodgs.capture.types import Capture, Frame, FrameImage, Selection, SubjectFinder
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.fingerprint import fingerprint
from geodgs.progress import Reporter

__all__ = [
    "Capture",
    "Distortion",
    "Frame",
    "FrameImage",
    "Selection",
    "describe_source",
    "fingerprint_input",
    "load_capture",
    "load_dataset",
    "select_footage",
    "source_fingerprint",
    "with_depths",
]


def _without_stray_points(capture: Capture) -> Capture:
    if capture.points is None:
        return capture
    kept = plausible(capture.points, np.array([frame.camera.position for frame in capture.frames]))
    if not kept.any():
        return replace(capture, points=None, point_colours=None)
    colours = None if capture.point_colours is None else capture.point_colours[kept]
    return replace(capture, points=capture.points[kept], point_colours=colours)


def _with_point_colours(capture: Capture) -> Capture:
    if capture.points is None or capture.point_colours is not None:
        return capture
    return replace(capture, point_colours=colours_seen(capture.points, capture.train))


def fingerprint_input(name: str, path: Path) -> str:
    """`name` is a field of `Fingerprints`."""
    if name == "depths":
        return fingerprint(depth_files(path))
    return source_fingerprint(path) if name == "source" else content_name(path)


def select_footage(capture: Capture, selection: Selection) -> Capture:
    """From a footage store's capture, with the options that the store does not depend on."""
    from geodgs.capture.floor import on_floor  # OpenCV, which a dataset does without

    capture = on_floor(_without_stray_points(capture), selection)
    moments = [image.frame for image in capture.train]
    return _with_point_colours(hold_out(capture, moments, selection.holdout))


def load_dataset(source: Path, selection: Selection) -> Capture | None:
    """None if the source is footage. Nothing is written."""
    if not (found := read_dataset(source, selection.fps)):
        return None
    for name in "cameras", "camera_motion", "floor", "subject_height", "depths":
        if getattr(selection, name) not in (None, "auto"):
            option = "--" + name.replace("_", "-")
            raise GeodgsError(f"{source} has cameras of its own: {option} is for footage")
    selection.require_rate(source, found[1].fps)
    capture = to_capture(found[1], selection)
    return _with_point_colours(_without_stray_points(select(capture, selection)))


def load_capture(
    source: Path,
    selection: Selection | None = None,
    store: Path | None = None,
    report: Reporter | None = None,
    find_subject: SubjectFinder | None = None,
) -> Capture:
    """Footage is decoded and solved into the folder `store`; a dataset needs none.

    `find_subject` makes the masks of footage for which the user gave none.
    """
    selection = selection or Selection()
    if capture := load_dataset(source, selection):
        return capture
    stored = load_footage(source, selection, store, report or (lambda _: None), find_subject)
    return with_depths(select_footage(stored, selection), source, selection)
