"""The geodgs-cameras file of a rig: a table of cameras, by the names of their clips."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, RootModel

from geodgs.capture.cameras_file import Cameras, Coefficients, Pose, PosedFrame
from geodgs.capture.footage.clip import Clip, name_spans, spans
from geodgs.capture.rig.types import Calibration
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import Record, read_document, read_json, validate


class RigCamera(Record):
    width: PositiveInt | None = None
    height: PositiveInt | None = None
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    distortion: Coefficients = Coefficients()
    camera_to_world: Pose | None = None
    world_to_camera: Pose | None = None
    frames: list[PosedFrame] | None = None
    start: float | None = None
    split: Literal["train", "test"] = "train"

    def _poses(self, count: int, origin: str) -> np.ndarray:
        if sum(map(bool, (self.camera_to_world, self.world_to_camera, self.frames))) != 1:
            raise GeodgsError(f"{origin} needs one of camera_to_world, world_to_camera and frames")
        if self.world_to_camera:
            return np.linalg.inv([self.world_to_camera])
        if not self.frames:
            return np.array([self.camera_to_world])
        given = {frame.source_index: frame.camera_to_world for frame in self.frames}
        if lacking := [index for index in range(count) if index not in given]:
            raise GeodgsError(f"{origin} has no pose for frames {name_spans(spans(lacking))}")
        return np.array([given[index] for index in range(count)])

    def calibration(self, clip: Clip, origin: str) -> Calibration:
        size = {"width": self.width or clip.size[0], "height": self.height or clip.size[1]}
        pinhole = self.model_dump(include={"fx", "fy", "cx", "cy"})
        lens = Distortion.model_validate(size | pinhole | dict(self.distortion))
        poses = self._poses(len(clip.times), origin)
        return Calibration([lens], poses, self.start, self.split == "test")


class _RigFile(Record):
    cameras: dict[str, RigCamera]


def is_rig_file(data: Any) -> bool:
    """Of a JSON file's content. The table may stand alone, without a heading."""
    if not isinstance(data, dict):
        return False
    if "format" in data:
        return data["format"] == Cameras.FORMAT and "cameras" in data
    return any(isinstance(entry, dict) and "fx" in entry for entry in data.values())


def read_rig_file(path: Path) -> dict[str, RigCamera]:
    if not is_rig_file(data := read_json(path)):
        raise GeodgsError(f'{path} has no table of "cameras", which a rig needs')
    if "format" not in data:
        return validate(RootModel[dict[str, RigCamera]], data, path).root
    return validate(_RigFile, read_document(path, Cameras.FORMAT, Cameras.VERSION), path).cameras
