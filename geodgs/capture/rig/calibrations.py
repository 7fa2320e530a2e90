"""Other tools' calibrations of a rig's clips, and which of their entries is which camera's."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

import numpy as np

from geodgs.capture.datasets.colmap import read_views
from geodgs.capture.datasets.transforms import read_poses
from geodgs.capture.footage.clip import Clip
from geodgs.capture.rig.cameras_file import read_rig_file
from geodgs.capture.rig.types import Calibration
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import validate
from geodgs.io.images import natural_order

LLFF_FILE = "poses_bounds.npy"
type Clips = Mapping[str, Clip]
type Calibrations = tuple[dict[str, Calibration], np.ndarray | None]  # and points of the scene
type Reader = Callable[[Path, Clips], Calibrations]


def plain(name: str) -> str:
    """As names of cameras are compared."""
    return normalize("NFC", name).strip().casefold()


def owner(entry: str, cameras: Sequence[str]) -> str | None:
    """The camera that a picture is named after: cam1.png, cam1/0007.png or cam1_0007.png."""
    path = PureWindowsPath(plain(entry))
    names = {plain(camera): camera for camera in cameras}
    for part in *path.parts[-2::-1], path.name, path.stem:
        if part in names:
            return names[part]
    inside = [n for n in names if re.search(rf"(^|[-_ .]){re.escape(n)}($|[-_ .])", path.stem)]
    return names[max(inside, key=len)] if inside else None


def _of_pictures(
    path: Path, clips: Clips, entries: Sequence[tuple[str, Distortion, np.ndarray, bool]]
) -> dict[str, Calibration]:
    """A camera has one entry for each frame, or else stands still."""
    found, cameras = {}, list(clips)
    entries = sorted(entries, key=lambda entry: natural_order(entry[0]))
    owners = [owner(entry[0], cameras) for entry in entries]
    for name, clip in clips.items():
        if own := [entry for entry, each in zip(entries, owners, strict=True) if each == name]:
            _, lenses, poses, tests = zip(*own, strict=True)
            found[name] = Calibration(lenses, np.array(poses), is_test=all(tests))
            if len(own) != len(clip.times):
                if not found[name].is_fixed:
                    raise GeodgsError(
                        f"{path} has {len(own)} poses for the {len(clip.times)} frames of {name}: "
                        "it needs one, or one for each frame"
                    )
                found[name] = Calibration(lenses[:1], np.array(poses[:1]), is_test=all(tests))
    return found


def from_colmap(folder: Path, clips: Clips) -> Calibrations:
    _, rows, cloud = read_views(folder)
    entries = [(name, lens, pose, False) for name, lens, pose, *_ in rows]
    return _of_pictures(folder, clips, entries), cloud[:, :3] if len(cloud) else None


def from_transforms(path: Path, clips: Clips) -> Calibrations:
    def size_of(entry: str) -> tuple[int, int]:
        return clips[owner(entry, list(clips)) or next(iter(clips))].size

    return _of_pictures(path, clips, read_poses(path, size_of)), None


def from_rig_file(path: Path, clips: Clips) -> Calibrations:
    named = {owner(name, list(clips)): camera for name, camera in read_rig_file(path).items()}
    found = {
        name: camera.calibration(clips[name], f"{path}: {name}")
        for name, camera in named.items()
        if name
    }
    return found, None


def from_llff(path: Path, clips: Clips) -> Calibrations:
    """A row for each clip, in the order of their names. Its axes are down, right and backwards."""
    try:
        rows = np.load(path).astype(float)
    except (ValueError, EOFError, AttributeError) as error:
        raise GeodgsError(f"{path} is not a NumPy file of numbers") from error
    if rows.shape != (len(clips), 17) or not np.isfinite(rows).all():
        raise GeodgsError(
            f"{path} has the shape {rows.shape}, and needs 17 finite numbers for each of the "
            f"{len(clips)} cameras"
        )
    found = {}
    for name, row in zip(clips, rows, strict=True):
        down, right, back, eye, (height, width, focal) = row[:15].reshape(3, 5).T
        pose = np.vstack([np.c_[right, down, -back, eye], [0, 0, 0, 1]])
        if not np.allclose(pose[:3, :3].T @ pose[:3, :3], np.eye(3), atol=0.02):
            raise GeodgsError(f"{path}: the pose of {name} is not a rotation and a translation")
        grid = {"width": round(width), "height": round(height), "cx": width / 2, "cy": height / 2}
        lens = validate(Distortion, grid | {"fx": focal, "fy": focal}, f"{path}: {name}")
        found[name] = Calibration([lens], pose[None])
    return found, None
