"""Each training picture's pose and exposure, corrected as the scene is fitted."""

from dataclasses import replace

import torch
from torch import Tensor

from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.model.corrections import Corrections, nudged
from geodgs.render import View
from geodgs.train.config import TrainConfig
from geodgs.train.footage.adam import SparseAdam
from geodgs.train.samples import Sample


class CorrectionFit:
    def __init__(self, corrections: Corrections | None, config: TrainConfig) -> None:
        self._corrections = corrections
        rates = config.pose_rate, CAMERA_DISTANCE * config.pose_rate, config.exposure_rate
        tables = corrections.named_parameters() if corrections else ()
        self._adams = {
            name: SparseAdam(table.detach(), [rate] * 3, table.detach()[:1])
            for (name, table), rate in zip(tables, rates, strict=False)
        }

    def of(self, sample: Sample) -> tuple[View, Tensor]:
        """The sample's view, and the gain of each channel."""
        view, own = sample.view, slice(sample.index, sample.index + 1)
        if self._corrections is None:
            return view, sample.t.new_ones(3)
        turn, shift, log_gain = (adam.take(own) for adam in self._adams.values())
        pose = nudged(torch.cat([turn, shift]), view.world_to_camera)
        gain = (log_gain - self._corrections.usual_log_gain()).exp()[:, 0]
        return replace(view, world_to_camera=pose), gain

    def step(self, share_of_rate: float) -> None:
        for adam in self._adams.values():
            adam.step(share_of_rate)

    def tensors(self) -> dict[str, Tensor]:
        return {name: adam.state for name, adam in self._adams.items()}
