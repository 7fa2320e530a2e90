"""From a source on disk to one `Capture`."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from geodgs.capture.datasets.load import to_capture
from geodgs.capture.depths import depth_files, with_depths
from geodgs.capture.footage.load import content_name
from geodgs.capture.points import colours_seen, plausible
from geodgs.capture.preparing import Preparation
from geodgs.capture.rig.layouts import of_dataset
from geodgs.capture.rig.selection import select_rig
from geodgs.capture.selection import hold_out, select
from geodgs.capture.sources import describe_source, read_dataset, source_fingerprint
from geodgs.capture.types import Capture, Fingerprints, Frame, FrameImage, Selection, SubjectFinder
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
_FOR_FOOTAGE = "cameras", "camera_motion", "floor", "subject_height", "depths"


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
    if capture.rig:
        return select_rig(_without_stray_points(capture), selection)
    from geodgs.capture.floor import on_floor  # slow, and a dataset does without

    capture = on_floor(_without_stray_points(capture), selection)
    moments = [image.frame for image in capture.train]
    return _with_point_colours(hold_out(capture, moments, selection.holdout))


def load_dataset(source: Path, selection: Selection, even_a_rig: bool = False) -> Capture | None:
    """None if the source is footage, as a rig's pictures are. Nothing is written."""
    found = read_dataset(source, selection.fps)
    if not found or (not even_a_rig and of_dataset(found[1])):
        return None
    selection.refuse(_FOR_FOOTAGE, f"{source} has cameras of its own", "footage")
    selection.refuse(["test_cameras"], f"{source} has no cameras that film together", "a rig")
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
    if store is None:  # it then lasts as long as the process
        store = Path(tempfile.mkdtemp(prefix="geodgs-"))
        atexit.register(shutil.rmtree, store, ignore_errors=True)
    paths = selection.input_paths(source)
    found = {
        name: fingerprint_input(name, path) for name, path in paths.items() if name != "depths"
    }
    preparation = Preparation(source, selection, Fingerprints(**found), find_subject)
    stored = preparation.store(store, report or (lambda _: None)).capture(store.joinpath)
    return with_depths(select_footage(stored, selection), source, selection)
