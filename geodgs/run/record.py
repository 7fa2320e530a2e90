"""run.json, which is written once and says what a run is; and the names of a run's files."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from geodgs.capture.types import CameraMotion, Fingerprints, Frame, Rig, Selection
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.files import Document, Record
from geodgs.limits import require_within
from geodgs.model.config import ModelConfig, require_small_network
from geodgs.run import migrations

RECORD_NAME, MODEL_NAME = "run.json", "model.safetensors"
PREVIEW_NAME, FOOTAGE_NAME, REPORT_NAME = "preview.png", "footage", "report.png"
CACHE_NAME = ".geodgs-tracks"
STAGING_NAME = ".geodgs-next"  # holds a new run until its first checkpoint


class Source(Record):
    path: str
    is_footage: bool  # the run then holds its own frames; a dataset stays where it is
    fingerprints: Fingerprints | None  # None if they are not known
    selection: Selection


class RunRecord(Document):
    FORMAT: ClassVar[str] = "geodgs-run"
    VERSION: ClassVar[int] = 4

    id: str
    trained_as: PositiveInt  # the version that its checkpoint and settings follow
    source: Source
    preset: str
    model: ModelConfig
    settings: dict[str, Any]  # of training, which only resuming needs
    total_steps: PositiveInt
    budget: PositiveInt  # Gaussians
    normalisation: Normalisation
    fps: PositiveFloat
    camera_motion: CameraMotion
    distortion: Distortion | None
    depth_prior: str | None = None  # which depth maps were at hand, and how far they counted
    rig: Rig | None = None
    frames: list[Frame] = Field(min_length=1)  # every frame of the chosen range
    train: list[Frame] = Field(min_length=1)
    test: list[Frame]


def run_file(folder: Path, name: str) -> Path:
    """Where one of a run's files is.

    A staged run is the folder's run from the moment that it has a model. A kill may then leave
    some of its files not yet moved into place.
    """
    staging = folder / STAGING_NAME
    is_staged = (staging / MODEL_NAME).exists() and (staging / name).exists()
    return (staging if is_staged else folder) / name


def is_run(folder: Path) -> bool:
    return run_file(folder, RECORD_NAME).is_file()


def read_record(folder: Path) -> RunRecord:
    if not is_run(folder):
        if (folder / STAGING_NAME).exists():
            raise GeodgsError(f"{folder} has no {MODEL_NAME} yet: train it with --resume")
        reason = f"it has no {RECORD_NAME}" if folder.exists() else "it does not exist"
        raise GeodgsError(f"{folder} is not a run: {reason}")
    record = RunRecord.read(run_file(folder, RECORD_NAME), migrations.RECORD)
    frames = record.frames + record.train + record.test
    require_within(max(map(len, (record.frames, record.train, record.test))), "frames", folder)
    for grid in [frame.camera for frame in frames] + [record.distortion or frames[0].camera]:
        require_within(grid.width * grid.height, "pixels", f"a picture of {folder}")
    require_small_network(record.model, folder)
    return record
