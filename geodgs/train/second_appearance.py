"""A first guess at the appearance for the target that the geometry was not trained with."""

from collections.abc import Sequence

import torch
from torch import Tensor

from geodgs.model.deformation import Deformed
from geodgs.model.scene import APPEARANCE, REFIT, SceneModel
from geodgs.render import View
from geodgs.render.looks import LOOKS, Look, Target
from geodgs.render.rasterizer import project_and_shade
from geodgs.train.optimiser import Optimiser

_SMALLEST_VARIANCE = 0.1  # as a share of the first appearance's


def filter_stretch(log_scale: Tensor, pixel_size: Tensor, first: Look, second: Look) -> Tensor:
    """What to add to log scales, for splats to be as wide under the second look's screen filter."""
    wider = second.screen_filter.variance - first.screen_filter.variance
    excess = wider * (pixel_size / log_scale.exp()).square()
    return 0.5 * (1 - excess).clamp_min(_SMALLEST_VARIANCE).log()


def start_second_appearance(
    model: SceneModel, optimiser: Optimiser, second: Target, views: Sequence[tuple[View, Deformed]]
) -> None:
    """Under the other screen filter, each splat is to be as wide and cover as much as before."""
    first, gaussians = model.config.appearance, model.gaussians
    pixels = []  # the size of one, at each splat
    for view, deformed in views:
        turn, shift = view.world_to_camera.split(3, dim=1)
        pixels.append(torch.addmm(shift, turn, deformed.position).norm(dim=0) / view.intrinsics[0])
    pixel = torch.stack(pixels).median(0).values
    stretch = filter_stretch(gaussians["log_scale"], pixel, LOOKS[first], LOOKS[second])
    start = {name: gaussians[f"{first}_{name}"].clone() for name in APPEARANCE}
    start |= {name: torch.zeros_like(stretch) for name in REFIT} | {"own_stretch": stretch}
    for name, rows in start.items():
        optimiser.add_gaussian_parameter(f"{second}_{name}", rows)

    changes = []
    for view, deformed in views:
        old, new = (
            project_and_shade(model.splats(deformed, t), view, LOOKS[t])[0] for t in (first, second)
        )
        changes.append((old[5] - new[5]).exp2() * (new[2] * new[4]) / (old[2] * old[4]))
    logit = gaussians[f"{second}_opacity_logit"]
    logit.copy_((logit.sigmoid() * torch.stack(changes).median(0).values).logit(1e-3))
