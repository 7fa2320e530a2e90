"""Training from a source to a run folder, afresh or resumed."""

import gc
import logging
import threading
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from geodgs.capture import Capture, Selection
from geodgs.errors import GeodgsError
from geodgs.io.files import validate
from geodgs.kernels.allocator import keep_freed_memory
from geodgs.kernels.devices import choose_device, device_name
from geodgs.progress import Progress, Reporter
from geodgs.run.checkpoint import read_checkpoint, read_summary
from geodgs.run.folder import Request, StoppedEarly, claim
from geodgs.run.playback import Run, open_run
from geodgs.run.record import FOOTAGE_NAME, REPORT_NAME, STAGING_NAME, RunRecord, read_record
from geodgs.train.config import DEFAULT_PRESET, make_config
from geodgs.train.launch import Launch, Losses
from geodgs.train.loop import TrainingLoop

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

    `selection` takes the fields of `Selection`. When resuming, whatever is left out is the run's
    own, and whatever is given must agree with it.
    """
    source, output, stop = Path(source), Path(output), stop or threading.Event()
    settings = dict(settings or {}) | ({} if steps is None else {"steps": steps})
    request = _request(source, output, preset, settings, selection)

    def report_or_stop(progress: Progress) -> None:
        if stop.is_set():
            raise StoppedEarly("stopped before training began")
        report(progress)

    with claim(output, request, resume, overwrite) as folder:
        torch_device = choose_device(device, for_training=True)
        launch = Launch(folder, source, request, torch_device, report_or_stop)
        if not folder.is_staged:
            record = read_record(output)
            if _is_finished(output, record):
                return _finished_run(launch, record)
        run, capture, losses = _train(launch, report, stop)
        folder.cache.discard()
        if run.is_finished:
            _write_report(run, capture, losses)
        return run


def _request(
    source: Path, output: Path, preset: str | None, settings: dict[str, Any], given: dict[str, Any]
) -> Request:
    """Refuses bad options before the folder is touched."""
    for name in "masks", "cameras", "depths":
        given[name] = given.get(name) and str(Path(given[name]).absolute())
    given = {name: value for name, value in given.items() if value is not None}
    make_config(preset or DEFAULT_PRESET, settings)
    for path in validate(Selection, given, "bad option").input_paths(source).values():
        place, run = path.resolve(), output.resolve()
        if place == run / FOOTAGE_NAME or place.is_relative_to(run / STAGING_NAME):
            raise GeodgsError(f"{path} is this run's own folder: train into another run")
    return Request(preset=preset, settings=settings, selection=given, fingerprints=None)


def _is_finished(folder: Path, record: RunRecord) -> bool:
    steps_done, _ = read_summary(folder)
    if steps_done < record.total_steps and record.trained_as != RunRecord.VERSION:
        raise GeodgsError(
            f"cannot resume: an earlier geodgs left {folder} at step {steps_done} of "
            f"{record.total_steps}, and this one trains otherwise. Use it as it is, or train "
            "again with --overwrite"
        )
    return steps_done >= record.total_steps


def _finished_run(launch: Launch, record: RunRecord) -> Run:
    launch.require_same(record)
    folder = launch.folder.path
    checkpoint = read_checkpoint(folder, record, with_training=True)
    run = open_run(folder, record, checkpoint, launch.device)
    launch.folder.cache.discard()
    if record.trained_as == RunRecord.VERSION and not (folder / REPORT_NAME).exists():
        _write_report(run, launch.reopen(record), checkpoint.training["losses"].tolist())
    return run


def _train(launch: Launch, report: Reporter, stop: threading.Event) -> tuple[Run, Capture, Losses]:
    """If memory runs out, goes back to the last checkpoint, and on from there without growing."""
    keep_freed_memory()
    folder = launch.folder
    if folder.is_staged:
        (record, capture, trainer), losses = launch.start(), Losses()
    else:
        launch.require_same(record := read_record(folder.path))
        trainer, losses = launch.resume(record, capture := launch.reopen(record))
    _log.info("Training on the %s", device_name(launch.device))
    if not TrainingLoop(folder, record, trainer, losses, report).run_while_memory_lasts(stop):
        del trainer  # the failed step may have left it half changed
        gc.collect()
        trainer, losses = launch.resume(record, capture)
        trainer.stop_growth()
        _log.warning("Memory ran out, so the Gaussians stay at %d", len(trainer.model))
        TrainingLoop(folder, record, trainer, losses, report, save_first=True).run(stop)
    return Run(folder.path, record, trainer.model, trainer.steps_done), capture, losses


def _write_report(run: Run, capture: Capture, losses: Losses) -> None:
    from geodgs.evaluate.report import write_report  # matplotlib is slow to import

    write_report(run, capture, losses)
