"""Footage is decoded and solved once; after that its workspace stands in for it."""

import atexit
import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from geodgs.capture.footage.clip import Clip, open_images
from geodgs.capture.footage.store import MANIFEST, Footage, Recipe
from geodgs.capture.types import SUBJECT_DISTANCE, Capture, Frame, Selection
from geodgs.errors import GeodgsError
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import list_images
from geodgs.progress import Reporter

_log = logging.getLogger(__name__)


def open_clip(source: Path) -> Clip:
    if source.is_dir():
        return open_images(source)
    from geodgs.capture.footage.video import open_video

    return open_video(source)


def content_name(path: Path) -> str:
    """The fingerprint of a file, or of a folder's images."""
    return fingerprint(list_images(path) if path.is_dir() else [path])


def _stored(workspace: Path) -> Footage | None:
    if not (workspace / MANIFEST).is_file():
        return None
    footage = Footage.read(workspace / MANIFEST)
    files = footage.pictures(workspace) + footage.masks(workspace)
    return footage if all(path.is_file() for path in files) else None


def _at_distance(capture: Capture, distance: float) -> Capture:
    def moved(frame: Frame) -> Frame:
        pose = np.array(frame.camera.camera_to_world)
        pose[:3, 3] *= distance / SUBJECT_DISTANCE
        return frame.replace(camera=frame.camera.replace(camera_to_world=pose))

    images = [replace(image, frame=moved(image.frame)) for image in capture.train]
    frames = [image.frame for image in images]
    return replace(capture, frames=frames, train=images, subject_distance=distance)


def load_footage(
    source: Path, selection: Selection, workspace: Path | None, report: Reporter
) -> Capture:
    footage = _stored(workspace) if workspace else None
    inputs = {"source": source, "masks": selection.masks, "cameras": selection.cameras}
    paths = {name: Path(path) for name, path in inputs.items() if path}
    gone = [name for name, path in paths.items() if not path.exists()]
    known = dict.fromkeys(inputs) | {"frames": selection.frames, "max_size": selection.max_size}
    known |= {"fps": selection.fps, "camera_motion": selection.camera_motion}
    known |= {name: content_name(path) for name, path in paths.items() if name not in gone}
    # An input that is gone cannot have changed.
    known |= {name: (footage and getattr(footage.recipe, name)) or "" for name in gone}
    recipe = Recipe.model_validate(known)

    if not (workspace and footage and footage.recipe == recipe):
        if gone:
            raise GeodgsError(f"{paths[gone[0]]} does not exist")
        if workspace and workspace.resolve() in [path.resolve() for path in paths.values()]:
            raise GeodgsError(f"{workspace} is this run's own folder: train into another run")
        from geodgs.capture.footage.prepare import prepare

        clip = open_clip(source)
        if selection.fps and source.is_dir():
            times = [time * clip.fps / selection.fps for time in clip.times]
            clip = replace(clip, times=times, fps=selection.fps)
        if workspace is None:
            workspace = Path(tempfile.mkdtemp(prefix="geodgs-"))
            atexit.register(shutil.rmtree, workspace, ignore_errors=True)
        footage = prepare(clip, selection, recipe, workspace, report)

    capture = footage.capture(workspace)
    if capture.camera_motion not in ("pan", "fixed"):
        return capture
    distance = selection.subject_distance or SUBJECT_DISTANCE
    _log.warning(
        "the camera %s, so depth is not measured: the subject is placed %g units away "
        "(--subject-distance)",
        "only turns" if capture.camera_motion == "pan" else "is fixed",
        distance,
    )
    return _at_distance(capture, distance)
