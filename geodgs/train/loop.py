"""Running a trainer: progress, previews, checkpoints and stopping."""

import math
import threading
import time
from pathlib import Path

import torch
from PIL import Image

from geodgs.errors import GeodgsError, memory_errors
from geodgs.io.images import save_png
from geodgs.kernels.allocator import release_freed_memory
from geodgs.progress import Progress, Reporter
from geodgs.render.images import over, to_pixels
from geodgs.run.checkpoint import Checkpoint
from geodgs.run.folder import RunFolder
from geodgs.run.record import PREVIEW_NAME, RunRecord
from geodgs.train.fit import AnyTrainer

_REPORT_SECONDS, _PREVIEW_SECONDS, _CHECKPOINT_SECONDS = 0.5, 5, 30
_PREVIEW_SIZE = 640


class TrainingLoop:
    def __init__(
        self,
        folder: RunFolder,
        record: RunRecord,
        trainer: AnyTrainer,
        losses: list[list[float]],
        report: Reporter,
        save_first: bool = False,
    ) -> None:
        """`losses` are the (step, loss) pairs so far, to which it adds."""
        self.losses, self.save_first = losses, save_first
        self.folder, self.record, self.trainer, self.report = folder, record, trainer, report
        now = time.monotonic()
        # The first checkpoint comes at once, since a video's first model takes minutes to make.
        saved = now if trainer.steps_done else -math.inf
        self.last = {"report": now, "preview": -math.inf, "checkpoint": saved}
        self.seconds_per_step = 0.0

    def _is_due(self, job: str, seconds: float) -> bool:
        if is_due := time.monotonic() - self.last[job] >= seconds:
            self.last[job] = time.monotonic()
        return is_due

    def run_while_memory_lasts(self, stop: threading.Event) -> bool:
        """False if memory ran out, and there is a checkpoint to go back to."""
        try:
            self.run(stop)
        except MemoryError:
            self.folder.settle()
            if self.folder.is_staged:
                raise
            return False
        return True

    @memory_errors()
    def run(self, stop: threading.Event) -> None:
        trainer, total = self.trainer, self.record.total_steps
        if self.save_first:
            self._save()
        losses, began, first, is_last = [], time.monotonic(), trainer.steps_done, False
        while not is_last:
            losses.append(trainer.advance())
            is_last = trainer.steps_done == total or (stop.is_set() and trainer.can_pause)
            if must_tell := is_last or self._is_due("report", _REPORT_SECONDS):
                self._note(float(torch.stack(losses).mean()))
                self._time((time.monotonic() - began) / (trainer.steps_done - first))
            if is_last or (trainer.can_pause and self._is_due("checkpoint", _CHECKPOINT_SECONDS)):
                self._save()
            if must_tell:
                self._tell(is_last)
                losses, began, first = [], time.monotonic(), trainer.steps_done

    def _save(self) -> None:
        release_freed_memory()
        state = self.trainer.tensors() | {"losses": torch.tensor(self.losses, device="cpu")}
        checkpoint = Checkpoint(self.trainer.steps_done, self.trainer.model.tensors(), state)
        self.folder.save(self.record, checkpoint)
        self.last["checkpoint"] = time.monotonic()

    def _note(self, loss: float) -> None:
        done = self.trainer.steps_done
        if not math.isfinite(loss):
            raise GeodgsError(f"training diverged before step {done}; the last checkpoint is kept")
        self.losses.append([done, loss])

    def _time(self, seconds_per_step: float) -> None:
        # Quick to fall, since the first steps wait for kernels to compile.
        old = min(self.seconds_per_step or seconds_per_step, 2 * seconds_per_step)
        self.seconds_per_step = 0.9 * old + 0.1 * seconds_per_step

    def _tell(self, is_last: bool) -> None:
        done, total, preview = self.trainer.steps_done, self.record.total_steps, None
        # Until the first checkpoint, the folder's preview is that of the run to be replaced.
        if not self.folder.is_staged and (is_last or self._is_due("preview", _PREVIEW_SECONDS)):
            preview = self._preview()
        loss, left = self.losses[-1][1], self.seconds_per_step * (total - done)
        self.report(Progress("train", done, total, loss, len(self.trainer.model), left, preview))

    def _preview(self) -> Path | None:
        picture = Image.fromarray(to_pixels(over(self.trainer.preview(), 1)))
        picture.thumbnail((_PREVIEW_SIZE, _PREVIEW_SIZE))
        path = self.folder.path / PREVIEW_NAME
        try:
            save_png(picture, path)
        except OSError:  # Windows, while a viewer holds it; a full disk is the checkpoint's news
            return None
        return path.absolute()
