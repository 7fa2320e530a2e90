"""model.safetensors: one file, so that the model and the optimiser are always of the same step."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from safetensors import SafetensorError, safe_open

from geodgs.errors import GeodgsError
from geodgs.io.files import atomic_path, migrate
from geodgs.limits import require_within
from geodgs.run import migrations
from geodgs.run.record import MODEL_NAME, RECORD_NAME, RunRecord, run_file

if TYPE_CHECKING:
    from torch import Tensor

_TRAINING_PREFIX = "training/"
_KINDS = {"float16": "F16", "float32": "F32", "float64": "F64", "int32": "I32", "int64": "I64"}


class Checkpoint(NamedTuple):
    steps_done: int
    model: dict[str, "Tensor"]
    training: dict[str, "Tensor"]  # what resuming and the report need


def _are_finite(tensors: Mapping[str, "Tensor"]) -> bool:
    ends = (end for value in tensors.values() if value.numel() for end in value.aminmax())
    return all(end.isfinite() for end in ends)


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework) as file:
            yield file
    except (SafetensorError, KeyError, IndexError, TypeError, ValueError) as error:
        raise GeodgsError(f"{path} is damaged: {error}") from error


def _summary(file: Any) -> tuple[int, int]:
    names = [name for name in file.keys() if re.fullmatch(r"layers\.\w+\.table", name)]  # noqa: SIM118
    counts = (file.get_slice(name).get_shape()[-1] for name in names or ["gaussians.position"])
    return int(file.metadata()["steps_done"]), sum(counts)


def read_summary(folder: Path) -> tuple[int, int]:
    """The steps done and the number of Gaussians, without torch. Both are 0 without a model."""
    if not (path := run_file(folder, MODEL_NAME)).is_file():
        return 0, 0
    with _opened(path, "np") as file:
        return _summary(file)


def read_checkpoint(folder: Path, record: RunRecord, with_training: bool = False) -> Checkpoint:
    if not (path := run_file(folder, MODEL_NAME)).is_file():
        raise GeodgsError(f"{folder} has no {MODEL_NAME}: train it again with --overwrite")
    with _opened(path, "pt") as file:
        if file.metadata()["run"] != record.id:
            raise GeodgsError(f"{path} belongs to another run than {RECORD_NAME}")
        (steps_done, gaussians), names = _summary(file), file.keys()
        require_within(gaussians, "Gaussians", path)
        checkpoint = Checkpoint(steps_done, {}, {})
        for name in names:  # copied, since a mapped file cannot be replaced on Windows
            if not name.startswith(_TRAINING_PREFIX):
                checkpoint.model[name] = file.get_tensor(name).clone()
            elif with_training:
                own = name.removeprefix(_TRAINING_PREFIX)
                checkpoint.training[own] = file.get_tensor(name).clone()
    if not _are_finite(checkpoint.model):
        raise GeodgsError(f"{path} is damaged: it holds numbers that are not finite")
    migrate(checkpoint.model, record.trained_as, migrations.CHECKPOINT)
    return checkpoint


def _write(path: Path, tensors: Mapping[str, "Tensor"], metadata: dict[str, str]) -> None:
    """safetensors' own writers hold the whole file twice in memory, or leave files when killed."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # keeps them aligned
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name in names:
        value = tensors[name]
        kind = _KINDS[str(value.dtype).removeprefix("torch.")]
        span = end, (end := end + value.nbytes)
        header[name] = {"dtype": kind, "shape": value.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(tensors[name].detach().cpu().contiguous().flatten().numpy().data)


def write_checkpoint(folder: Path, record: RunRecord, checkpoint: Checkpoint) -> None:
    training = {_TRAINING_PREFIX + name: value for name, value in checkpoint.training.items()}
    tensors: Mapping[str, Tensor] = checkpoint.model | training
    if not _are_finite(tensors):
        raise GeodgsError(
            f"training diverged before step {checkpoint.steps_done}; the last checkpoint is kept"
        )
    header = {"run": record.id, "steps_done": str(checkpoint.steps_done)}
    with atomic_path(folder / MODEL_NAME, durable=True) as partial:
        _write(partial, tensors, header)
