"""Density control: decided on the Gaussians as they stand at time t, applied in canonical space."""

import math

import torch
from torch import Tensor

from geodgs.kernels.fused import Rows, fused
from geodgs.model.deformation import Pose
from geodgs.model.rotations import rotation_matrix, times
from geodgs.model.scene import SceneModel
from geodgs.train.config import TrainConfig
from geodgs.train.optimiser import Optimiser

_SPLIT_SHRINK = 1.6
_FAINTEST, _RESET_OPACITY = 0.005, 0.01
_LARGEST = 0.1  # times the scene's extent
_FEWEST = 16  # pruning never empties the scene


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


@fused
def _evidence(grad_ellipse: Rows, box: Rows) -> list[Rows]:
    """Squared screen gradients in x and y, the loss's sensitivity to the splat, and 1 if in view."""
    area = (box[1] - box[0]) * (box[3] - box[2])
    return [
        [
            grad_ellipse[0] ** 2,
            grad_ellipse[1] ** 2,
            grad_ellipse[5].abs(),
            (0 * area + 1).where(area > 0, 0),
        ]
    ]


def child_positions(position: Tensor, rotation: Tensor, log_sigma: Tensor, noise: Tensor) -> Tensor:
    """Canonical positions of samples drawn from the deformed Gaussians.

    A sample is x + Δx + R(Δr) R(r) σ ε, with the deformed σ. The inverse of its parent's motion
    subtracts Δx and undoes R(Δr) about the parent's centre, which leaves x + R(r) σ ε.
    """
    offset = times(rotation_matrix(list(rotation)), list(log_sigma.exp() * noise))
    return position + torch.stack(list(offset))


class DensityControl:
    def __init__(
        self, model: SceneModel, optimiser: Optimiser, config: TrainConfig, extent: float
    ) -> None:
        self.model, self.optimiser, self.config, self.extent = model, optimiser, config, extent
        # Since the last round: summed screen gradient, summed sensitivity, times in view.
        self.totals = torch.zeros(3, len(model), device=model.device)

    @property
    def _opacity_logit(self) -> Tensor:
        return self.model.gaussians[f"{self.config.appearance}_opacity_logit"]

    def observe(self, grad_ellipses: Tensor, boxes: Tensor, size: tuple[int, int]) -> None:
        (rows,) = _evidence(grad_ellipses, boxes)
        # The paper's threshold is for coordinates that run from -1 to 1 across the image.
        rows[1].mul_(size[1] ** 2 / 4).add_(rows[0], alpha=size[0] ** 2 / 4).sqrt_()
        self.totals += rows[1:]

    @torch.no_grad()
    def adjust(self, pose: Pose, limit: int, generator: torch.Generator) -> None:
        """Prunes, then clones and splits until there are at most `limit`. Zero only prunes."""
        config, gaussians = self.config, self.model.gaussians
        log_sigma = pose.log_scale if config.density_space == "deformed" else gaussians["log_scale"]
        size = log_sigma.amax(0).exp() / self.extent
        gradient, sensitivity, views = self.totals
        keep = (self._opacity_logit[0] > _logit(_FAINTEST)) & (size < _LARGEST)
        if limit:
            keep[sensitivity.topk(int(config.recycle * len(keep)), largest=False).indices] = False
        if keep.sum() < _FEWEST:
            keep[self._opacity_logit[0].topk(min(_FEWEST, len(keep))).indices] = True

        score = (gradient / views.clamp_min(1)).where(keep, 0)
        room = min(limit - int(keep.sum()), int((score > config.gradient_threshold).sum()))
        parents = score.topk(max(room, 0)).indices
        is_large = size[parents] > config.split_above
        halves = parents[is_large].repeat(2)
        keep[halves] = False
        sources = torch.cat([halves, parents[~is_large]])
        added = {name: value[:, sources] for name, value in gaussians.items()}
        noise = torch.randn(3, len(halves), generator=generator, device="cpu").to(halves.device)
        split = {name: value[:, : len(halves)] for name, value in added.items()}
        split["position"][:] = child_positions(
            split["position"], split["rotation"], log_sigma[:, halves], noise
        )
        split["log_scale"] -= math.log(_SPLIT_SHRINK)
        self.optimiser.rearrange(keep.nonzero()[:, 0], added)
        self.totals = self.totals.new_zeros(3, len(self.model))

    @torch.no_grad()
    def reset_opacity(self) -> None:
        self._opacity_logit.clamp_(max=_logit(_RESET_OPACITY))
        self.optimiser.forget(self._opacity_logit)
