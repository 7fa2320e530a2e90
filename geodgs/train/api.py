"""Training from a source to a run folder, afresh or resumed."""

import gc
import logging
import threading
import uuid
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from geodgs.capture import Capture, Selection, load_capture, source_fingerprint
from geodgs.capture.centring import find_normalisation
from geodgs.capture.types import read_pixels
from geodgs.errors import GeodgsError, memory_errors
from geodgs.io.cache import StageCache
from geodgs.io.files import validate
from geodgs.kernels.devices import choose_device, device_name
from geodgs.progress import Progress, Reporter
from geodgs.run import folder as workspace
from geodgs.run.folder import Request, StoppedEarly
from geodgs.run.playback import Run, restore_model
from geodgs.run.record import (
    CACHE_NAME,
    FOOTAGE_NAME,
    MODEL_NAME,
    RECORD_NAME,
    REPORT_NAME,
    RunRecord,
    Source,
    is_run,
    read_checkpoint,
    read_record,
)
from geodgs.train.config import DEFAULT_PRESET, TrainConfig, make_config
from geodgs.train.loop import TrainingLoop
from geodgs.train.setup import new_trainer, resumed_trainer
from geodgs.train.trainer import Trainer

_log = logging.getLogger(__name__)


def train_run(
    source: str | PathLike[str],
    output: str | PathLike[str],
    *,
    preset: str | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    report: Reporter = lambda progress: None,
    stop: threading.Event | None = None,
    **selection: Any,
) -> Run:
    """Trains until done, or until `stop` is set, and returns the run as it was saved.

    `selection` takes frames, holdout, max_size, masks, cameras and subject_distance. When
    resuming, whatever is left out is the run's own, and whatever is given must agree with it.
    """
    source, folder, stop = Path(source), Path(output), stop or threading.Event()
    settings = dict(settings or {}) | ({} if steps is None else {"steps": steps})
    for name in "masks", "cameras":
        selection[name] = selection.get(name) and str(Path(selection[name]).absolute())
    selection = {name: value for name, value in selection.items() if value is not None}
    config = make_config(preset or DEFAULT_PRESET, settings)
    validate(Selection, selection, "bad option")
    request = Request(preset=preset, settings=settings, selection=selection)

    def prepare(progress: Progress) -> None:
        if stop.is_set():
            raise StoppedEarly("stopped before training began")
        report(progress)

    def read(chosen: Selection, workspace_name: str = FOOTAGE_NAME) -> Capture:
        place = folder / workspace_name
        return load_capture(source, chosen, place, prepare)

    with workspace.claim(folder, request, resume, overwrite) as request:
        torch_device = choose_device(device, for_training=True)
        if resume and is_run(folder):
            record = read_record(folder)
            asked = {name: config.settings()[name] for name in settings} | selection
            _check_same(record, source, asked | ({"preset": preset} if preset else {}))
            record.source.locate(folder, source, selection.get("masks"), selection.get("cameras"))
            capture = read(record.source.selection)
            trainer, losses = _resume(folder, record, capture, torch_device, prepare)
        else:
            origin = Source(
                path=str(source.absolute()),
                fingerprint=source_fingerprint(source),
                selection=validate(Selection, request.selection, "bad option"),
            )
            origin.locate(folder, source, selection.get("masks"), selection.get("cameras"))
            losses = []
            record, trainer, capture = _start(folder, origin, request, read, torch_device, prepare)
        if trainer.steps_done < record.total_steps:
            _log.info("Training on the %s", device_name(torch_device))
            if not _fits_in_memory(TrainingLoop(folder, record, trainer, losses, report), stop):
                del trainer  # the failed step may have left it half changed
                gc.collect()
                trainer, losses = _resume(folder, record, capture, torch_device, prepare)
                trainer.stop_growth()
                _log.warning("Memory ran out, so the Gaussians stay at %d", trainer.budget)
                with memory_errors():
                    TrainingLoop(folder, record, trainer, losses, report).run(stop)
        StageCache(folder / CACHE_NAME).discard()
        run = Run(folder, record, trainer.model, trainer.steps_done)
        if run.is_finished and losses and not (folder / REPORT_NAME).exists():
            from geodgs.evaluate.report import write_report

            write_report(run, capture, losses)
        return run


def _fits_in_memory(loop: TrainingLoop, stop: threading.Event) -> bool:
    """Runs the loop. False if memory ran out, and there is a checkpoint to go back to."""
    try:
        with memory_errors():
            loop.run(stop)
    except MemoryError:
        if not (loop.folder / MODEL_NAME).exists():
            raise
        return False
    return True


def _check_same(record: RunRecord, source: Path, asked: Mapping[str, Any]) -> None:
    if source.exists() and source_fingerprint(source) != record.source.fingerprint:
        raise GeodgsError(f"cannot resume: {source} differs from the source the run was started on")
    recipe = TrainConfig.from_settings(record.recipe, RECORD_NAME).settings()
    own = recipe | dict(record.source.selection) | {"preset": record.preset}
    for name, value in asked.items():
        if own[name] != value:
            raise GeodgsError(f"cannot resume: the run's {name} is {own[name]}, not {value}")


def _start(
    folder: Path,
    source: Source,
    request: Request,
    read: Callable[..., Capture],
    device: torch.device,
    report: Reporter,
) -> tuple[RunRecord, Trainer, Capture]:
    # A run that is being replaced keeps its footage until the new source has proved usable.
    staged = (
        is_run(folder) and (folder / FOOTAGE_NAME).exists() and not _same_footage(folder, source)
    )
    capture = read(source.selection, workspace.STAGING_NAME if staged else FOOTAGE_NAME)
    for _ in read_pixels(capture.test):  # a broken one is better found now than after training
        pass
    normalisation = find_normalisation(capture)
    preset = request.preset or DEFAULT_PRESET
    config = make_config(preset, request.settings, capture)
    trainer = new_trainer(capture, normalisation, config, device, report, folder)
    record = RunRecord(
        id=uuid.uuid4().hex,
        source=source,
        preset=preset,
        model=trainer.model_config,
        recipe=config.settings(),
        total_steps=trainer.total_steps,
        budget=trainer.budget,
        normalisation=normalisation,
        fps=capture.fps,
        camera_motion=capture.camera_motion,
        distortion=capture.distortion,
        frames=capture.frames,
        train=[image.frame for image in capture.train],
        test=[image.frame for image in capture.test],
    )
    workspace.clear_run(folder)
    if staged:
        workspace.adopt_staged_footage(folder)
    record.write(folder / RECORD_NAME)
    return record, trainer, read(source.selection) if staged else capture


def _same_footage(folder: Path, source: Source) -> bool:
    try:
        old = read_record(folder).source
    except GeodgsError:
        return False
    return old.fingerprint == source.fingerprint and old.selection == source.selection


def _resume(
    folder: Path, record: RunRecord, capture: Capture, device: torch.device, report: Reporter
) -> tuple[Trainer, list[list[float]]]:
    config = TrainConfig.from_settings(record.recipe, RECORD_NAME)
    if not (folder / MODEL_NAME).exists():
        return new_trainer(capture, record.normalisation, config, device, report, folder), []
    checkpoint = read_checkpoint(folder, record, with_training=True)
    model = restore_model(folder, record, checkpoint.model, device)
    trainer = resumed_trainer(
        capture, record.normalisation, config, model, record.budget, report, folder
    )
    try:
        trainer.restore(checkpoint.steps_done, checkpoint.training)
        losses = checkpoint.training["losses"].tolist()
    except (KeyError, RuntimeError, ValueError) as error:
        raise GeodgsError(f"{folder / MODEL_NAME} cannot be resumed: {error}") from error
    _log.info("%d of %d steps are done", checkpoint.steps_done, record.total_steps)
    return trainer, losses
