"""Footage is decoded and solved once; after that its store stands in for it."""

import atexit
import shutil
import tempfile
from pathlib import Path

from geodgs.capture.footage.clip import Clip
from geodgs.capture.footage.sequence import open_images
from geodgs.capture.footage.store import Inputs, StoreManifest, find_store
from geodgs.capture.types import Capture, Fingerprints, Selection, SubjectFinder
from geodgs.errors import GeodgsError
from geodgs.io.cache import digest
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import list_images
from geodgs.progress import Reporter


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
        fingerprints=fingerprints.replace(depths=None),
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
    fingerprints = Fingerprints(
        **{name: content_name(path) for name, path in paths.items() if name != "depths"}
    )
    inputs = store_inputs(source, selection, fingerprints, find_subject is not None)
    if folder is None:
        folder = Path(tempfile.mkdtemp(prefix="geodgs-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    manifest = prepared_footage(source, selection, inputs, folder, report, find_subject)
    return manifest.capture(folder.joinpath)
