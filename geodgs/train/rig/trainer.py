"""Steps on a rig. Its pictures share their camera's corrections, and may lie between moments."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from geodgs.model.corrections import camera_columns
from geodgs.model.footage import FootageModel
from geodgs.priors import Priors
from geodgs.render import View
from geodgs.train.config import TrainConfig
from geodgs.train.footage.samples import FootageSet
from geodgs.train.footage.trainer import FootageTrainer
from geodgs.train.samples import Sample
from geodgs.train.schedule import Schedule

_IN_RANGE_EVERY = 50  # steps


class RigTrainer(FootageTrainer):
    def __init__(
        self,
        model: FootageModel,
        samples: FootageSet,
        priors: Priors,
        schedule: Schedule,
        config: TrainConfig,
    ) -> None:
        super().__init__(model, samples, priors, schedule, config)
        rig = priors.capture.rig
        assert rig
        frames = [image.frame for image in priors.capture.train]
        self._columns, self.in_range_every = camera_columns(frames), _IN_RANGE_EVERY
        self._moments = np.interp([f.time for f in frames], rig.moments, range(len(rig.moments)))

    def _frame_of(self, sample: Sample, layer: str) -> float:
        return sample.index if layer == "static" else float(self._moments[sample.index])

    def _corrected(self, sample: Sample) -> tuple[View, Tensor]:
        return super()._corrected(replace(sample, index=int(self._columns[sample.index])))

    def _add_others(self) -> None:
        """All that moves is in the masks."""
