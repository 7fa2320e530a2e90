"""Footage is decoded and solved once; after that its store stands in for it."""

import atexit
import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from geodgs.capture.centring import depth_ahead
from geodgs.capture.footage.clip import Clip
from geodgs.capture.footage.sequence import open_images
from geodgs.capture.footage.store import Inputs, StoreManifest, find_store
from geodgs.capture.types import (
    SUBJECT_DISTANCE,
    Capture,
    Fingerprints,
    Frame,
    Selection,
    SubjectFinder,
)
from geodgs.errors import GeodgsError
from geodgs.io.cache import digest
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import list_images
from geodgs.progress import Reporter

_log = logging.getLogger(__name__)


def open_clip(source: Path, fps: float | None = None) -> Clip:
    """`fps` is for a source that states no rate."""
    if source.is_dir():
        return open_images(source, fps)
    from geodgs.capture.footage.video import open_video

    return open_video(source)


def _files_of(path: Path) -> list[Path]:
    """A file, or a folder's images; if it has none, those of the folders in it."""
    if not path.exists():
        raise GeodgsError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    return list_images(path) or [
        image for folder in sorted(path.glob("**/*/")) for image in list_images(folder)
    ]


def content_name(path: Path) -> str:
    """The fingerprint of a file, or of a folder's images."""
    return fingerprint(_files_of(path))


def store_inputs(
    source: Path, selection: Selection, fingerprints: Fingerprints, finds_subject: bool
) -> Inputs:
    folders = [Path(path) for path in (source, selection.masks) if path and Path(path).is_dir()]
    return Inputs(
        fingerprints=fingerprints,
        file_names=digest([path.name for folder in folders for path in _files_of(folder)]),
        finds_subject=finds_subject and not selection.masks,
        **selection.model_dump(include={"frames", "max_size", "fps", "camera_motion"}),
    )


def prepared_footage(
    source: Path,
    selection: Selection,
    inputs: Inputs,
    folder: Path,
    report: Reporter,
    find_subject: SubjectFinder | None,
) -> StoreManifest:
    """The store in `folder`, which is made first unless it is of these very inputs."""
    if manifest := find_store(folder, inputs):
        return manifest
    from geodgs.capture.footage.prepare import prepare

    clip = open_clip(source, selection.fps)
    selection.require_rate(source, clip.fps)
    return prepare(clip, selection, inputs, folder, report, find_subject)


def load_footage(
    source: Path,
    selection: Selection,
    folder: Path | None,
    report: Reporter,
    find_subject: SubjectFinder | None,
) -> Capture:
    """Without a `folder`, the store lasts as long as the process."""
    paths = selection.input_paths(source)
    fingerprints = Fingerprints(**{name: content_name(path) for name, path in paths.items()})
    inputs = store_inputs(source, selection, fingerprints, find_subject is not None)
    if folder is None:
        folder = Path(tempfile.mkdtemp(prefix="geodgs-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    manifest = prepared_footage(source, selection, inputs, folder, report, find_subject)
    return manifest.capture(folder.joinpath)


def place_subject(capture: Capture, selection: Selection) -> Capture:
    """A camera that stays in one place measures no depth, so the subject's distance is chosen."""
    if capture.camera_motion not in ("pan", "fixed"):
        return capture
    seen = depth_ahead([image.frame.camera for image in capture.train], capture.points)
    distance = selection.subject_distance or seen or SUBJECT_DISTANCE
    _log.warning(
        "the camera %s, so depth is not measured: the subject is placed %g units away "
        "(--subject-distance)",
        "only turns" if capture.camera_motion == "pan" else "is fixed",
        distance,
    )
    if selection.cameras:  # the file's world is kept
        return replace(capture, subject_distance=distance)
    return _at_distance(capture, distance)


def _at_distance(capture: Capture, distance: float) -> Capture:
    """Our own solve has the subject at the origin, so the cameras move."""

    def moved(frame: Frame) -> Frame:
        pose = np.array(frame.camera.camera_to_world)
        pose[:3, 3] *= distance / SUBJECT_DISTANCE
        return frame.replace(camera=frame.camera.replace(camera_to_world=pose))

    images = [replace(image, frame=moved(image.frame)) for image in capture.train]
    frames = [moved(frame) for frame in capture.frames]
    return replace(capture, frames=frames, train=images, subject_distance=distance)
