"""Running a trainer: progress, previews, checkpoints and stopping."""

import math
import threading
import time
from pathlib import Path

import torch
from PIL import Image

from geodgs.errors import GeodgsError
from geodgs.evaluate.sheets import save_png
from geodgs.progress import Progress, Reporter
from geodgs.render.images import over, to_pixels
from geodgs.run.record import PREVIEW_NAME, Checkpoint, RunRecord, write_checkpoint
from geodgs.train.trainer import Trainer

_REPORT_SECONDS, _PREVIEW_SECONDS, _CHECKPOINT_SECONDS = 0.5, 5, 30
_PREVIEW_SIZE = 640
_SAVE_TRIES, _SAVE_PAUSE_SECONDS = 20, 0.5


class TrainingLoop:
    def __init__(
        self,
        folder: Path,
        record: RunRecord,
        trainer: Trainer,
        losses: list[list[float]],
        report: Reporter,
    ) -> None:
        """`losses` are the (step, loss) pairs so far, to which it adds."""
        self.losses = losses
        self.folder, self.record, self.trainer, self.report = folder, record, trainer, report
        now = time.monotonic()
        # The first checkpoint comes at once, since a video's first model takes minutes to make.
        saved = now if trainer.steps_done else -math.inf
        self.last = {"report": now, "preview": -math.inf, "checkpoint": saved}
        self.seconds_per_step: float | None = None

    def _is_due(self, job: str, seconds: float) -> bool:
        if is_due := time.monotonic() - self.last[job] >= seconds:
            self.last[job] = time.monotonic()
        return is_due

    def run(self, stop: threading.Event) -> None:
        trainer, total = self.trainer, self.record.total_steps
        losses, began = [], time.monotonic()
        while True:
            losses.append(trainer.step())
            is_last = trainer.steps_done == total or (stop.is_set() and trainer.can_pause)
            if is_last or self._is_due("report", _REPORT_SECONDS):
                loss = float(torch.stack(losses).mean())  # the one wait for the device
                trainer.room.settle()
                self._tell(loss, (time.monotonic() - began) / len(losses), is_last)
                losses, began = [], time.monotonic()
            if is_last or (trainer.can_pause and self._is_due("checkpoint", _CHECKPOINT_SECONDS)):
                self._save()
            if is_last:
                return

    def _save(self) -> None:
        state = self.trainer.tensors() | {"losses": torch.tensor(self.losses, device="cpu")}
        checkpoint = Checkpoint(self.trainer.steps_done, self.trainer.model.tensors(), state)
        for tries_left in reversed(range(_SAVE_TRIES)):
            try:
                return write_checkpoint(self.folder, self.record, checkpoint)
            except OSError as error:
                # On Windows, a reader or a virus scanner may hold the last one open for a while.
                if not (tries_left and isinstance(error, PermissionError)):
                    raise GeodgsError(
                        f"cannot save {error.filename}: {error.strerror}. The last checkpoint "
                        "is kept: put this right, then pass --resume"
                    ) from error
                time.sleep(_SAVE_PAUSE_SECONDS)

    def _tell(self, loss: float, seconds_per_step: float, is_last: bool) -> None:
        done, total = self.trainer.steps_done, self.record.total_steps
        if not math.isfinite(loss):
            raise GeodgsError(f"training diverged before step {done}; the last checkpoint is kept")
        self.losses.append([done, loss])
        # Quick to fall, since the first steps wait for kernels to compile.
        old = min(self.seconds_per_step or seconds_per_step, 2 * seconds_per_step)
        self.seconds_per_step = 0.9 * old + 0.1 * seconds_per_step
        preview = self._preview() if is_last or self._is_due("preview", _PREVIEW_SECONDS) else None
        left = self.seconds_per_step * (total - done)
        self.report(Progress("train", done, total, loss, len(self.trainer.model), left, preview))

    def _preview(self) -> Path | None:
        picture = Image.fromarray(to_pixels(over(self.trainer.preview(), 1)))
        picture.thumbnail((_PREVIEW_SIZE, _PREVIEW_SIZE))
        path = self.folder / PREVIEW_NAME
        try:
            save_png(picture, path)
        except OSError:  # Windows, while a viewer holds it; a full disk is the checkpoint's news
            return None
        return path.absolute()
