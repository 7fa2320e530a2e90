"""A run's inputs: knowing them by their content, and reading its pictures. Nothing is written."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodgs.capture import Capture, Frame, FrameImage, fingerprint_input, load_dataset
from geodgs.capture.footage.store import MANIFEST, StoreManifest
from geodgs.capture.types import Fingerprints, Selection
from geodgs.errors import GeodgsError
from geodgs.io.files import is_on_another_computer
from geodgs.run import migrations
from geodgs.run.record import FOOTAGE_NAME, RunRecord, run_file

_log = logging.getLogger(__name__)


def require_named_shares(paths: Mapping[str, Path], folder: Path, *given: Any) -> None:
    """A run's files may name any path. None may be on a share that the user has not `given`."""
    opened = [Path(path) for path in (folder, *given) if path]
    for path in paths.values():
        if is_on_another_computer(str(path), *opened):
            raise GeodgsError(
                f"{folder} names a file on another computer, {path}: "
                "to read from that share, give the source's place on it"
            )


def changed_input(known: Fingerprints, found: Mapping[str, str], paths: Mapping[str, Path]) -> str:
    """Names the first input whose content is not the known one; empty if there is none."""
    for name, path in paths.items():
        if (own := getattr(known, name)) and found.get(name, own) != own:
            return f"{path} differs from the {name} that the run was started with"
    return ""


def fingerprints_of(paths: Mapping[str, Path]) -> dict[str, str]:
    return {name: fingerprint_input(name, path) for name, path in paths.items()}


def footage_file(folder: Path, name: str) -> Path:
    return run_file(folder, f"{FOOTAGE_NAME}/{name}")


def _existing(folder: Path, name: str) -> Path:
    if not (path := footage_file(folder, name)).is_file():
        raise GeodgsError(f"{path} is missing: put it back, or train again with --overwrite")
    return path


def stored_manifest(folder: Path) -> StoreManifest:
    return StoreManifest.read(_existing(folder, MANIFEST), migrations.FOOTAGE)


def stored_footage(folder: Path, record: RunRecord) -> Capture:
    """A footage run's own frames, before `--holdout` or `--test-cameras` took any."""
    manifest = stored_manifest(folder)
    known = record.source.fingerprints and record.source.fingerprints.replace(depths=None)
    is_its_own = (manifest.inputs and manifest.inputs.fingerprints) == known
    capture = manifest.capture(partial(_existing, folder))
    ours, theirs = ([(f.source_index, f.time) for f in x.frames] for x in (capture, record))
    if not is_its_own or ours != theirs:
        raise GeodgsError(f"{folder / FOOTAGE_NAME} holds other frames than the run was trained on")
    return capture


def trained_footage(folder: Path, record: RunRecord) -> Capture:
    """In the run's own world, which is not the one that its solve is stored in."""
    train, test = (pictures_of(folder, record, frames) for frames in (record.train, record.test))
    placed = {"frames": record.frames, "train": train, "test": test, "points": None}
    return replace(stored_footage(folder, record), rig=record.rig, **placed)  # type: ignore[arg-type]


def dataset_of(source: Path, selection: Selection) -> Capture:
    if not source.exists():
        raise GeodgsError(f"the run's source {source} is missing: give its new place with --source")
    if (capture := load_dataset(source, selection, even_a_rig=True)) is None:
        raise GeodgsError(f"{source} is not a dataset, and the run was trained on one")
    return capture


def _unchanged_dataset(folder: Path, record: RunRecord, given: Path | None) -> Capture:
    source, selection = given or Path(record.source.path), record.source.selection
    paths = selection.input_paths(source)
    require_named_shares(paths, folder, given)
    if "masks" in paths and not paths["masks"].exists():
        _log.warning("the masks %s are missing, so the subject is not scored", paths.pop("masks"))
        selection = selection.replace(masks=None)
    capture, known = dataset_of(source, selection), record.source.fingerprints
    if known and (change := changed_input(known, fingerprints_of(paths), paths)):
        raise GeodgsError(change)
    return capture


def _numbers(frame: Frame, scale: float) -> list[float]:
    camera = frame.camera
    return [frame.time, camera.fx / camera.width, *(camera.position / scale), *camera.forward]


def pictures_of(
    folder: Path, record: RunRecord, frames: list[Frame], source: Path | None = None
) -> list[FrameImage]:
    """The pictures of some of the record's frames. `source` is a dataset's new place."""
    if record.source.is_footage:
        footage = stored_footage(folder, record)
        stored = {
            (i.frame.camera_id, i.frame.source_index): i for i in footage.train + footage.test
        }
        return [replace(stored[f.camera_id, f.source_index], frame=f) for f in frames]
    # By time and camera: a later geodgs may split a dataset otherwise than the one that trained.
    capture, scale = _unchanged_dataset(folder, record, source), record.normalisation.scale
    images = capture.test + capture.train if frames == record.test else capture.train + capture.test
    table = np.array([_numbers(image.frame, scale) for image in images])
    is_free, found = np.ones(len(images), bool), []
    for frame in frames:
        if not (
            fits := is_free & np.isclose(table, _numbers(frame, scale), 1e-9, 1e-5).all(1)
        ).any():
            raise GeodgsError(
                f"{source or record.source.path} does not have the frames that {folder} was "
                "trained on"
            )
        is_free[index := int(fits.argmax())] = False
        found.append(replace(images[index], frame=frame))
    return found
