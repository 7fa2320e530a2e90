"""A run's files: run.json, written once, and model.safetensors, replaced at each checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt
from safetensors import SafetensorError, safe_open

from geodgs.capture import Distortion, Frame, Selection
from geodgs.capture.types import CameraMotion
from geodgs.errors import GeodgsError
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.files import Document, Record, atomic_path, is_on_another_computer
from geodgs.limits import require_within
from geodgs.model.config import ModelConfig, require_small_network

if TYPE_CHECKING:
    from torch import Tensor

RECORD_NAME, MODEL_NAME = "run.json", "model.safetensors"
PREVIEW_NAME, FOOTAGE_NAME, REPORT_NAME = "preview.png", "footage", "report.png"
CACHE_NAME = ".geodgs-tracks"
_TRAINING_PREFIX = "training/"


class Source(Record):
    path: str
    fingerprint: str
    selection: Selection

    def locate(self, run: Path, given: Path | None, *also_given: str | None) -> Path:
        """The source, provided that no input is on a share that the user did not name."""
        opened = [Path(path) for path in (run, given, *also_given) if path]
        for name in None if given else self.path, self.selection.masks, self.selection.cameras:
            if name and is_on_another_computer(name, *opened):
                raise GeodgsError(
                    f"{run} names a file on another computer, {name}: "
                    "to read from that share, give the source's place on it"
                )
        return given or Path(self.path)


class RunRecord(Document):
    FORMAT: ClassVar[str] = "geodgs-run"
    VERSION: ClassVar[int] = 3

    id: str
    source: Source
    preset: str
    model: ModelConfig
    recipe: dict[str, Any]  # the training settings, which only resuming needs
    total_steps: PositiveInt
    budget: PositiveInt  # Gaussians
    normalisation: Normalisation
    fps: PositiveFloat
    camera_motion: CameraMotion
    distortion: Distortion | None
    frames: list[Frame] = Field(min_length=1)
    train: list[Frame] = Field(min_length=1)
    test: list[Frame]


def is_run(folder: Path) -> bool:
    return (folder / RECORD_NAME).is_file()


def read_record(folder: Path) -> RunRecord:
    if not is_run(folder):
        reason = f"it has no {RECORD_NAME}" if folder.exists() else "it does not exist"
        raise GeodgsError(f"{folder} is not a run: {reason}")
    record = RunRecord.read(folder / RECORD_NAME)
    frames = record.frames + record.train + record.test
    require_within(max(map(len, (record.frames, record.train, record.test))), "frames", folder)
    for grid in [frame.camera for frame in frames] + [record.distortion or frames[0].camera]:
        require_within(grid.width * grid.height, "pixels", f"a picture of {folder}")
    require_small_network(record.model, folder)
    if "blender_order" not in record.model.model_fields_set:  # formats 1 and 2
        by_depth = {"blender_order": "depth"}
        return record.replace(
            model=record.model.replace(**by_depth), recipe=record.recipe | by_depth
        )
    return record


class Checkpoint(NamedTuple):
    steps_done: int
    model: dict[str, "Tensor"]
    training: dict[str, "Tensor"]  # what resuming and the report need


def _are_finite(tensors: Mapping[str, "Tensor"]) -> bool:
    return all(value.isfinite().all() for value in tensors.values())


def read_checkpoint(folder: Path, record: RunRecord, with_training: bool = False) -> Checkpoint:
    path = folder / MODEL_NAME
    if not path.is_file():
        raise GeodgsError(f"{folder} has no {MODEL_NAME} yet: train it with --resume")
    try:
        with safe_open(path, "pt") as file:
            header, names = file.metadata() or {}, file.keys()
            if header["run"] != record.id:
                raise GeodgsError(f"{path} belongs to another run than {RECORD_NAME}")
            shape = file.get_slice("gaussians.position").get_shape()
            require_within(max(shape), "Gaussians", path)
            checkpoint = Checkpoint(int(header["steps_done"]), {}, {})
            for name in names:  # copied, since a mapped file cannot be replaced on Windows
                if not name.startswith(_TRAINING_PREFIX):
                    checkpoint.model[name] = file.get_tensor(name).clone()
                elif with_training:
                    own = name.removeprefix(_TRAINING_PREFIX)
                    checkpoint.training[own] = file.get_tensor(name).clone()
    except (SafetensorError, KeyError, ValueError) as error:
        raise GeodgsError(f"{path} is damaged: {error}") from error
    if not _are_finite(checkpoint.model):
        raise GeodgsError(f"{path} is damaged: it holds numbers that are not finite")
    if "turn_rate" not in record.recipe:  # format 1, whose second appearance did not turn
        for name, rows in list(checkpoint.model.items()):
            if name.endswith("_own_shift"):
                checkpoint.model.setdefault(
                    name.replace("shift", "turn"), rows.new_zeros(rows.shape)
                )
    return checkpoint


def write_checkpoint(folder: Path, record: RunRecord, checkpoint: Checkpoint) -> None:
    """One file, so that the model and the optimiser's state are always of the same step."""
    from safetensors.torch import save

    training = {_TRAINING_PREFIX + name: value for name, value in checkpoint.training.items()}
    tensors: Mapping[str, Tensor] = checkpoint.model | training
    if not _are_finite(tensors):
        raise GeodgsError(
            f"training diverged before step {checkpoint.steps_done}; the last checkpoint is kept"
        )
    header = {"run": record.id, "steps_done": str(checkpoint.steps_done)}
    with atomic_path(folder / MODEL_NAME, durable=True) as partial:
        partial.write_bytes(save({k: v.contiguous().cpu() for k, v in tensors.items()}, header))
