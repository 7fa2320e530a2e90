"""From a claimed run folder to a trainer: at the start of a new run, or at a checkpoint."""

import gc
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geodgs.capture import Capture, Selection, load_dataset, select_footage, with_depths
from geodgs.capture.centring import find_normalisation
from geodgs.capture.footage.store import find_store
from geodgs.capture.preparing import Preparation
from geodgs.capture.types import Fingerprints, FrameImage, SubjectFinder
from geodgs.errors import GeodgsError
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.cache import StageCache
from geodgs.io.files import validate
from geodgs.io.threads import in_threads
from geodgs.kernels.allocator import release_freed_memory
from geodgs.priors import Priors
from geodgs.progress import Reporter
from geodgs.run import inputs
from geodgs.run.checkpoint import read_checkpoint
from geodgs.run.folder import Request, RunFolder
from geodgs.run.playback import restore_model
from geodgs.run.record import FOOTAGE_NAME, MODEL_NAME, RECORD_NAME, RunRecord, Source
from geodgs.train.config import DEFAULT_PRESET, TrainConfig, make_config
from geodgs.train.fit import AnyTrainer, fit

Losses = list[list[float]]  # (step, loss) pairs
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    folder: RunFolder
    source: Path
    asked: Request  # on this occasion; a resume may leave out any option
    device: torch.device
    report: Reporter

    def _input_paths(self, selection: Selection) -> dict[str, Path]:
        paths = selection.input_paths(self.source)
        given = (self.asked.selection.get(name) for name in ("masks", "cameras", "depths"))
        inputs.require_named_shares(paths, self.folder.path, self.source, *given)
        return paths

    def _finder(self, preset: str) -> SubjectFinder | None:
        """The paper's recipe knows no masks but the user's."""

        def find(frames: Sequence[np.ndarray], cache: StageCache, report: Reporter) -> Any:
            from geodgs.priors.masks import find_subject  # it loads OpenCV

            return find_subject(
                frames, cache, report, device=self.device, thorough=_is_thorough(preset)
            )

        return None if preset == "paper" else find

    def _priors(
        self, capture: Capture, normalisation: Normalisation, preset: str, is_unsearched: bool
    ) -> Priors:
        finder = self._finder(preset) if is_unsearched else None
        return Priors(capture, normalisation, self.folder.cache, self.report, finder)

    def start(self) -> tuple[RunRecord, Capture, AnyTrainer]:
        """Of the staged request."""
        request = self.folder.read_request()
        selection = validate(Selection, request.selection, "bad option")
        paths = self._input_paths(selection)
        found = inputs.fingerprints_of(paths)
        if request.fingerprints:
            _refuse(inputs.changed_input(request.fingerprints, found, paths))
        fingerprints = Fingerprints(**found)
        self.folder.write_request(request.replace(fingerprints=fingerprints))

        preset = request.preset or DEFAULT_PRESET
        if dataset := load_dataset(self.source, selection):
            self.folder.drop_staged_footage()
        capture = dataset or self._stage_footage(selection, fingerprints, preset)
        for _ in in_threads(FrameImage.pixels, capture.test):
            pass  # a broken one is better found now than after training
        normalisation = find_normalisation(capture)
        config = make_config(preset, request.settings, capture)
        if selection.depths and not config.lifespan_reach:
            _log.warning("--depths has no effect on a video that trains as one canonical set")
        priors = self._priors(
            capture, normalisation, preset, bool(dataset and config.lifespan_reach)
        )
        priors = replace(priors, depth_device=self.device)  # only the seeds need the depth model
        trainer = fit(priors, config, self.device)
        record = RunRecord(
            id=uuid.uuid4().hex,
            trained_as=RunRecord.VERSION,
            source=Source(
                path=str(self.source.absolute()),
                is_footage=dataset is None,
                fingerprints=fingerprints,
                selection=selection,
            ),
            preset=preset,
            model=trainer.model_config,
            settings=config.settings(),
            total_steps=trainer.total_steps,
            budget=trainer.budget,
            normalisation=normalisation,
            fps=capture.fps,
            camera_motion=capture.camera_motion,
            distortion=capture.distortion,
            depth_prior=priors.layers.depth_prior
            if config.lifespan_reach and not capture.rig
            else None,
            rig=capture.rig,
            frames=capture.frames,
            train=[image.frame for image in capture.train],
            test=[image.frame for image in capture.test],
        )
        return record, capture, trainer

    def _stage_footage(
        self, selection: Selection, fingerprints: Fingerprints, preset: str
    ) -> Capture:
        folder, search = self.folder, (self._finder(preset), _is_thorough(preset))
        wanted = Preparation(self.source, selection, fingerprints, *search)
        # The old run's will do, if it is of the same inputs.
        if manifest := find_store(folder.path / FOOTAGE_NAME, wanted.inputs):
            folder.drop_staged_footage()
        else:
            manifest = wanted.store(folder.staging / FOOTAGE_NAME, self.report)
        gc.collect()  # SAM and the masks' pictures
        release_freed_memory()
        capture = select_footage(manifest.capture(folder.footage_file), selection)
        return with_depths(capture, self.source, selection)

    def _selection(self, record: RunRecord) -> Selection:
        """The run's own, with masks and cameras where the user now says that they are."""
        return record.source.selection.replace(**self.asked.selection)

    def require_same(self, record: RunRecord) -> None:
        """Whatever was asked for must be as the run has it, and every input too."""
        own, selection = record.source.selection, self._selection(record)
        paths, preset = self._input_paths(selection), self.asked.preset
        settings = make_config(record.preset, self.asked.settings).settings()
        asked: dict[str, Any] = {"preset": preset or record.preset}
        asked |= {name: settings[name] for name in self.asked.settings if name in record.settings}
        # An input may have moved, so its content counts and not its path.
        asked |= {k: v for k, v in selection if not (k in paths and getattr(own, k))}
        _refuse(_changed_option(record.settings | dict(own) | {"preset": record.preset}, asked))
        present = {name: path for name, path in paths.items() if path.exists()}
        if record.source.fingerprints:
            found = inputs.fingerprints_of(present)
            _refuse(inputs.changed_input(record.source.fingerprints, found, present))
        elif present:
            _log.warning("an earlier geodgs made this run, so its inputs are not compared")

    def reopen(self, record: RunRecord) -> Capture:
        selection = self._selection(record)
        if record.source.is_footage:
            return inputs.trained_footage(self.folder.path, record)
        if not self.source.exists():
            raise GeodgsError(f"{self.source} does not exist")
        return inputs.dataset_of(self.source, selection)

    def resume(self, record: RunRecord, capture: Capture) -> tuple[AnyTrainer, Losses]:
        """At the last checkpoint."""
        path = self.folder.path
        config = TrainConfig.from_settings(record.settings, RECORD_NAME)
        checkpoint = read_checkpoint(path, record, with_training=True)
        resumed = restore_model(path, record, checkpoint.model, self.device), record.budget
        is_unsearched = bool(config.lifespan_reach) and not record.source.is_footage
        priors = self._priors(capture, record.normalisation, record.preset, is_unsearched)
        trainer = fit(priors, config, self.device, resumed=resumed)
        try:
            trainer.restore(checkpoint.steps_done, checkpoint.training)
            losses = checkpoint.training["losses"].tolist()
        except (KeyError, RuntimeError, ValueError) as error:
            raise GeodgsError(f"{path / MODEL_NAME} cannot be resumed: {error}") from error
        _log.info("%d of %d steps are done", checkpoint.steps_done, record.total_steps)
        return trainer, losses


def _is_thorough(preset: str) -> bool:
    return preset != "draft"


def _changed_option(own: Mapping[str, Any], asked: Mapping[str, Any]) -> str:
    for name, value in asked.items():
        if own[name] != value:
            return f"the run's {name} is {own[name]}, not {value}"
    return ""


def _refuse(change: str) -> None:
    if change:
        raise GeodgsError(f"cannot resume: {change}")
