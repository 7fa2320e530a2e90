"""One training step after another. Files, progress and stopping are the session's business."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from geodgs.capture.normalisation import CAMERA_DISTANCE
from geodgs.look import LOOKS, Target
from geodgs.model.deformation import Pose
from geodgs.model.scene import APPEARANCE, SceneModel
from geodgs.render import Rendering, rasterize
from geodgs.train.config import TrainConfig
from geodgs.train.density import DensityControl
from geodgs.train.losses import photometric_error
from geodgs.train.optimiser import Optimiser
from geodgs.train.schedule import Schedule
from geodgs.train.seeding import SEED_SHARE
from geodgs.train.views import Sample, TrainingViews

_WHOLE_PICTURE_EVERY = 7  # steps; floaters outside the subject's box are seen only then


class Trainer:
    def __init__(
        self, model: SceneModel, views: TrainingViews, schedule: Schedule, budget: int
    ) -> None:
        self.model, self.views, self.schedule, self.budget = model, views, schedule, budget
        self.config: TrainConfig = schedule.config
        eyes = np.array([camera.position for camera in views.cameras])
        radius = float(np.linalg.norm(eyes - eyes.mean(0), axis=1).max())
        extent = 1.1 * max(radius, CAMERA_DISTANCE)
        self.optimiser = Optimiser(model, self.config, extent)
        self.density = DensityControl(model, self.optimiser, self.config, extent)
        self.steps_done = 0
        self._backgrounds = torch.tensor(schedule.backgrounds, dtype=torch.float32).to(model.device)
        # The encoder's output, and a copy that gathers the gradients of a group of steps.
        self._encoded: Tensor | None = None
        self._features: Tensor | None = None

    @property
    def can_pause(self) -> bool:
        """Whether `tensors` holds everything: no gradients are waiting for the encoder."""
        return self.schedule.ends_group(self.steps_done)

    def step(self) -> Tensor:
        """Returns the photometric loss, still on the device."""
        step, config = self.steps_done, self.config
        cropped = config.crop_to_subject and step % _WHOLE_PICTURE_EVERY != 0
        sample = self.views.sample(
            self.schedule.views[step], self.schedule.shrink_factor(step), cropped
        )
        loss = self._fit_scene(sample) if step < config.steps else self._fit_appearance(sample)
        self.steps_done += 1
        self._limit_sh()
        return loss.detach()

    def _photometric(self, pose: Pose, target: Target, sample: Sample) -> tuple[Tensor, Rendering]:
        rendering = rasterize(self.model.splats(pose, target), sample.view, LOOKS[target])
        background = self._backgrounds[self.steps_done]
        error = photometric_error(rendering, sample.truth, background, self.config.ssim_weight)
        return error / (sample.whole_size[0] * sample.whole_size[1]), rendering

    def _fit_scene(self, sample: Sample) -> Tensor:
        step, config, model, schedule = self.steps_done, self.config, self.model, self.schedule
        if model.deformation is not None and model.field is None and step >= schedule.motion_from:
            model.deformation.bind(model.gaussians)
        if self._features is None and (encoded := model.encode()) is not None:
            self._encoded, self._features = encoded, encoded.detach().requires_grad_()
        pose = model.pose(self._features, sample.t)
        photometric, rendering = self._photometric(pose, config.appearance, sample)
        loss = photometric
        if pose.shifts is not None and config.motion_weight:
            loss = loss + config.motion_weight * pose.shifts.abs().mean()
        if model.field is not None and pose.nodes is not None and config.rigidity_weight:
            loss = loss + config.rigidity_weight * model.field.strain(pose.nodes)
        if step < schedule.step_at(config.grow_until):
            boxes = rendering.boxes
            rendering.ellipses.register_hook(
                lambda grad: self.density.observe(grad, boxes, sample.whole_size)
            )
        loss.backward()
        if (
            self._encoded is not None
            and self._features is not None
            and schedule.ends_group(step + 1)
        ):
            self._encoded.backward(self._features.grad)
            self._encoded = self._features = None
        self._hold_back_sh(schedule.sh_degree(step))
        self.optimiser.step(lambda final_share: schedule.decay(step, final_share))
        if schedule.controls_density(step + 1):
            self._control_density(pose)
        if step + 1 in schedule.resets:
            self.density.reset_opacity()
        return photometric

    def _hold_back_sh(self, degree: int) -> None:
        if degree < self.config.sh_degree:
            grad = self.model.gaussians[f"{self.config.appearance}_sh_rest"].grad
            grad.unflatten(0, (3, -1))[:, (degree + 1) ** 2 - 1 :].zero_()

    def _limit_sh(self) -> None:
        """Cycles clamps these coefficients, which change too slowly to need it at every step."""
        ends = self.config.steps, self.schedule.total_steps
        if self.model.has_appearance("blender") and (
            self.steps_done % 50 == 0 or self.steps_done in ends
        ):
            self.model.gaussians["blender_sh_rest"].detach().clamp_(-1, 1)

    def _control_density(self, pose: Pose) -> None:
        growth = self.schedule.growth(self.steps_done + 1)
        limit = 0 if growth is None else self.budget
        if growth is not None and self.config.budget is not None:
            limit = round(limit * (SEED_SHARE + (1 - SEED_SHARE) * growth**1.5))
        generator = torch.Generator().manual_seed(self.config.seed + self.steps_done)
        self.density.adjust(pose, limit, generator)
        if self.model.field is not None:
            self.model.field.bind(self.model.gaussians)

    def _fit_appearance(self, sample: Sample) -> Tensor:
        """Colour and opacity alone, for the target that the geometry was not trained with."""
        model, first = self.model, self.config.appearance
        second: Target = "viewer" if first == "blender" else "blender"
        with torch.no_grad():
            if not model.has_appearance(second):
                for name in APPEARANCE:
                    start = model.gaussians[f"{first}_{name}"].clone()
                    self.optimiser.add_gaussian_parameter(f"{second}_{name}", start)
            if self._features is None:
                self._features = model.encode()
            pose = Pose(*(x.detach() for x in model.pose(self._features, sample.t)[:3]))
        loss, _ = self._photometric(pose, second, sample)
        loss.backward()
        progress = (self.steps_done - self.config.steps) / (
            self.schedule.total_steps - self.config.steps
        )
        self.optimiser.step(lambda _: 1 - 0.9 * progress)
        return loss

    @torch.no_grad()
    def preview(self) -> Tensor:
        """RGBA, of the training view nearest to the middle of the clip."""
        sample, target = self.views.sample(self.schedule.from_middle[0]), self.config.appearance
        features = self.model.encode() if self._features is None else self._features
        splats = self.model.splats(self.model.pose(features, sample.t), target)
        return rasterize(splats, sample.view, LOOKS[target]).rgba

    def tensors(self) -> dict[str, Tensor]:
        """What resuming needs besides the model: nothing, once training is over."""
        if self.steps_done == self.schedule.total_steps:
            return {}
        return self.optimiser.tensors() | {"density": self.density.totals}

    def restore(self, steps_done: int, tensors: Mapping[str, Tensor]) -> None:
        self.steps_done = steps_done
        if steps_done < self.schedule.total_steps:
            self.optimiser.restore(tensors)
            self.density.totals.copy_(tensors["density"])
