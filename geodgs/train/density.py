"""Density control: decided on the Gaussians as they stand at time t, applied in canonical space."""

import math
from functools import cache
from itertools import pairwise
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from geodgs.geometry.rotations import plus, rotation_matrix, times
from geodgs.kernels.fused import Rows, fused
from geodgs.model.config import Settings, Share
from geodgs.model.scene import SceneModel
from geodgs.train.losses import ExtraChannel
from geodgs.train.optimiser import Optimiser

_SPLIT_SHRINK = 1.6
_FAINTEST, _RESET_OPACITY = 0.005, 0.01
_SMALLEST_LOG_SCALE = -14  # Adam would flatten a disc for ever, into denormal numbers
_FEWEST = 16  # pruning never empties a layer


class DensitySettings(Settings):
    """Density control"""

    budget: PositiveInt | None = None
    """Gaussians to grow to, for a subject of 20,000 px. With null, only memory limits them."""
    density_space: Literal["deformed", "canonical"] = "deformed"
    """Where Gaussians are measured, to be cloned, split or pruned."""
    gradient_threshold: NonNegativeFloat = 2e-4
    """The score above which a Gaussian may be cloned or split."""
    error_power: Share = 0
    """Scores Gaussians by their screen gradient (0), by the error they paint (1), or between."""
    split_above: PositiveFloat = 0.01
    """The sigma, times the scene's extent, above which a Gaussian is split and not cloned."""
    prune_above: PositiveFloat = 0.1
    """The sigma, times the scene's extent, above which a Gaussian is pruned."""
    recycle: Share = 0
    """The share of the Gaussians, the least useful, that each round of growth replaces."""


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


@fused
def _observe(totals: Rows, grad_ellipse: Rows, box: Rows, size: Rows) -> list[Rows]:
    """Adds the screen gradient, the loss's sensitivity to the Gaussian, and 1 if it is in view."""
    area = (box[1] - box[0]) * (box[3] - box[2])
    # The paper's threshold is for coordinates that run from -1 to 1 across the image.
    pull = ((size[0] / 2 * grad_ellipse[0]) ** 2 + (size[1] / 2 * grad_ellipse[1]) ** 2).sqrt()
    return [plus(totals, [pull, grad_ellipse[5].abs(), (0 * area + 1).where(area > 0, 0)])]


@cache
def _on_device(size: tuple[int, int], device: torch.device) -> Tensor:
    return torch.cat([torch.full((1,), float(side), device=device) for side in size])


def child_positions(position: Tensor, rotation: Tensor, log_sigma: Tensor, noise: Tensor) -> Tensor:
    """Canonical positions of samples drawn from the deformed Gaussians.

    A sample is x + Δx + R(Δr) R(r) S ε, with the deformed scales S. The inverse of its parent's
    motion subtracts Δx and undoes R(Δr) about the parent's centre, which leaves x + R(r) S ε.
    """
    offset = times(rotation_matrix(list(rotation)), list(log_sigma.exp() * noise))
    return position + torch.stack(list(offset))


class DensityControl:
    def __init__(
        self, model: SceneModel, optimiser: Optimiser, config: DensitySettings, extent: float
    ) -> None:
        self.model, self.optimiser, self.config, self.extent = model, optimiser, config, extent
        # Since the last round: summed screen gradient, summed sensitivity, times in view,
        # summed error.
        self.totals = torch.zeros(4, len(model), device=model.device)

    @property
    def _opacity_logit(self) -> Tensor:
        return self.model.gaussians[f"{self.model.config.appearance}_opacity_logit"]

    def _reach(self) -> Tensor:
        """The unit of size. Beyond the cameras it grows with the distance, as the sky must."""
        return self.model.gaussians["position"].norm(dim=0).clamp_min(self.extent)

    @torch.no_grad()
    def limit_sizes(self) -> None:
        self.model.gaussians["log_scale"].clamp_min_(_SMALLEST_LOG_SCALE)

    def observe(self, grad_ellipses: Tensor, boxes: Tensor, size: tuple[int, int]) -> None:
        _observe.in_place(self.totals[:3], grad_ellipses, boxes, _on_device(size, boxes.device))

    def error_probe(self) -> ExtraChannel:
        """A channel of zeros, whose gradient tells how much of the error each Gaussian paints."""

        def observe(grad: Tensor) -> None:
            self.totals[3:].add_(grad)

        probe = self.totals.new_zeros(1, len(self.model)).requires_grad_()
        probe.register_hook(observe)
        return ExtraChannel(probe, weight=None)

    @torch.no_grad()
    def adjust(self, log_scale: Tensor, limit: int, generator: torch.Generator) -> None:
        """Prunes, then clones and splits until there are at most `limit`. Zero only prunes.

        `log_scale` is that of the deformed Gaussians.
        """
        config, model = self.config, self.model
        is_deformed = config.density_space == "deformed"
        log_sigma = log_scale if is_deformed else model.gaussians["log_scale"]
        size = log_sigma.amax(0).exp() / self._reach()
        gradient, sensitivity, views, error = self.totals
        keep = (self._opacity_logit[0] > _logit(_FAINTEST)) & (size < config.prune_above)
        if limit:
            usefulness = (sensitivity / views).where(views > 0, torch.inf)
            keep[usefulness.topk(int(config.recycle * len(keep)), largest=False).indices] = False
        ends = [model.subject_count, model.moving_count]
        for start, end in pairwise([0, *ends, len(model)]):
            if keep[start:end].sum() < _FEWEST:
                strongest = self._opacity_logit[0, start:end].topk(min(_FEWEST, end - start))
                keep[start + strongest.indices] = True

        # Under a large, blurry Gaussian the pixels' pulls cancel, but their errors add up.
        score = gradient ** (1 - config.error_power) * (error + 1e-20) ** config.error_power
        score = (score / views.clamp_min(1)).where(keep, 0)
        room = min(limit - int(keep.sum()), int((score > config.gradient_threshold).sum()))
        copies = keep.long()
        copies[score.topk(max(room, 0)).indices] = 2
        sources = torch.repeat_interleave(copies)  # a child beside its parent keeps layers whole
        is_half = ((copies == 2) & (size > config.split_above))[sources]
        is_clone = torch.diff(sources, prepend=sources[:1] - 1) == 0
        self.optimiser.rearrange(sources, is_half | is_clone)
        model.subject_count, model.moving_count = (int(copies[:end].sum()) for end in ends)

        halves = is_half.nonzero()[:, 0]
        self._separate(halves, log_sigma[:, sources[halves]], generator)
        self.totals = self.totals.new_zeros(4, len(model))

    def _separate(self, halves: Tensor, log_sigma: Tensor, generator: torch.Generator) -> None:
        """Turns adjacent copies of a Gaussian into its two halves."""
        gaussians, device = self.model.gaussians, self.model.device
        noise = torch.randn(3, len(halves), generator=generator, device="cpu").to(device)
        position, rotation = gaussians["position"][:, halves], gaussians["rotation"][:, halves]
        gaussians["position"][:, halves] = child_positions(position, rotation, log_sigma, noise)
        gaussians["log_scale"][:, halves] -= math.log(_SPLIT_SHRINK)

    @torch.no_grad()
    def reset_opacity(self) -> None:
        self._opacity_logit.clamp_(max=_logit(_RESET_OPACITY))
        self.optimiser.forget(self._opacity_logit)
