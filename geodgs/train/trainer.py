"""One training step after another. Files, progress and stopping are the loop's business."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.geometry.splats import Splats
from geodgs.kernels.pair_room import PairRoom
from geodgs.model.config import ModelConfig
from geodgs.model.deformation import Deformed
from geodgs.model.scene import SceneModel
from geodgs.render import Rendering, View, rasterize
from geodgs.render.inria import rasterize_inria
from geodgs.render.looks import LOOKS, Target
from geodgs.render.shading import SH_DC
from geodgs.train.budget import free_memory, gaussians_that_fit
from geodgs.train.density import DensityControl
from geodgs.train.features import SharedFeatures
from geodgs.train.losses import Fourth, outline_error, photometric_error
from geodgs.train.optimiser import Optimiser
from geodgs.train.schedule import Schedule
from geodgs.train.second_appearance import start_second_appearance
from geodgs.train.start.seeds import SEED_SHARE
from geodgs.train.views import Sample, TrainingViews

_COVERAGE_VIEWS = 9
_GOLDEN = 0.618034
_WHOLE_PICTURE_EVERY = 7  # steps; floaters outside the subject's box are seen only then


@contextmanager
def _tensor_cores(enabled: bool) -> Iterator[None]:
    """TF32 for the MLPs. bfloat16's 8 bits would jitter the motion by a visible part of a pixel."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if enabled else before)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class Trainer:
    def __init__(
        self, model: SceneModel, views: TrainingViews, schedule: Schedule, budget: int
    ) -> None:
        self.model, self.views, self.schedule, self.budget = model, views, schedule, budget
        self.config = config = schedule.config
        eyes = np.array([camera.position for camera in views.cameras])
        radius = float(np.linalg.norm(eyes - eyes.mean(0), axis=1).max())
        extent = 1.1 * min(max(radius, CAMERA_DISTANCE), 1.2 * CAMERA_DISTANCE)
        self.optimiser = Optimiser(model, config, extent)
        self.density = DensityControl(model, self.optimiser, config, extent)
        self.room, self.steps_done = PairRoom(), 0
        self._features, device = SharedFeatures(model), model.device
        self._backgrounds = torch.tensor(schedule.backgrounds, dtype=torch.float32, device=device)
        self._no_gain = torch.ones(3, device=device)
        self._is_mixed = config.mixed_precision and device.type == "cuda"
        if (field := model.deformation) is not None:
            has_bfloat16 = self._is_mixed and torch.cuda.is_bf16_supported(
                including_emulation=False
            )
            field.encoder.unet_in_bfloat16 = has_bfloat16
            if config.compile:
                field.decoder.compile(dynamic=True)

    @property
    def total_steps(self) -> int:
        return self.schedule.total_steps

    @property
    def model_config(self) -> ModelConfig:
        return ModelConfig(**self.model.config.model_dump(include=set(ModelConfig.model_fields)))

    def stop_growth(self) -> None:
        """A plain limit, where the recipe's budget is one that growth works up to."""
        self.budget, self.config = len(self.model), self.config.replace(budget=None)

    @property
    def can_pause(self) -> bool:
        """Whether `tensors` holds everything: no gradients are waiting for the encoder."""
        return self.schedule.ends_group(self.steps_done)

    def step(self) -> Tensor:
        """Returns the photometric loss, still on the device."""
        step, config, schedule = self.steps_done, self.config, self.schedule
        for moment in config.coarse_until, config.supersample_from:
            if step == schedule.step_at(moment) < config.steps:
                self.room.expect(4)
        cropped = config.crop_to_subject and step % _WHOLE_PICTURE_EVERY != 0
        sample = self.views.sample(schedule.views[step], schedule.shrink_factor(step), cropped)
        with _tensor_cores(self._is_mixed):
            loss = self._fit_scene(sample) if step < config.steps else self._fit_appearance(sample)
        self.steps_done += 1
        self._keep_in_range()
        if self.steps_done == schedule.total_steps:
            self.model.round_appearances()
        return loss.detach()

    def _fourth_channel(self, has_mask: bool) -> tuple[Fourth, Tensor | None]:
        model, is_growing = self.model, self.schedule.is_growing(self.steps_done)
        marked = model.subject_count if has_mask else 0
        uses: list[Fourth] = ["subject"] if marked else []
        if is_growing and marked < model.moving_count < len(model):
            uses.append("movers")
        if is_growing and self.config.error_power:
            uses.append("probe")
        if not uses:
            return None, None
        use = uses[self.steps_done % len(uses)]
        if use == "probe":
            return use, self.density.error_probe()
        flags = torch.zeros(1, len(model), device=model.device)
        flags[:, slice(marked) if use == "subject" else slice(marked, model.moving_count)].fill_(1)
        return use, flags

    def _draw(self, splats: Splats, view: View, target: Target, extra: Tensor | None) -> Rendering:
        step, noise = self.steps_done, None
        if self.schedule.shuffles(step):
            # Of unit variance and, unlike a generator's, the same on every device.
            noise = torch.arange(len(splats), device=self.model.device).mul(1 + step * _GOLDEN % 2)
            noise.sin_().mul_(2**0.5)
        look = self.config.look(target)
        draw = partial(rasterize, look=look, extra=extra, room=self.room, order_noise=noise)
        if not self.schedule.supersamples(step):
            return draw(splats, view)
        fine = draw(splats, view.doubled())
        return replace(fine, blended=functional.avg_pool2d(fine.blended, 2))

    def _photometric(
        self, pose: Deformed, target: Target, sample: Sample
    ) -> tuple[Tensor, Rendering]:
        model, view, gain, truth = self.model, sample.view, self._no_gain, sample.truth
        is_first = target == self.config.appearance
        if model.corrections is not None:
            with torch.set_grad_enabled(is_first and self.schedule.corrects(self.steps_done)):
                moved = model.corrections.pose(sample.index, view.world_to_camera)
                view, gain = (
                    replace(view, world_to_camera=moved),
                    model.corrections.gain(sample.index),
                )
        splats, fourth = model.splats(pose, target), None
        if is_first and self.config.rasterizer == "inria":
            rendering = rasterize_inria(splats, view, LOOKS[target])
        else:
            fourth, extra = self._fourth_channel(has_mask=len(truth) == 5)
            rendering = self._draw(splats, view, target, extra)
        background = self._backgrounds[self.steps_done]
        error = photometric_error(
            rendering,
            truth,
            background,
            gain,
            self.config.ssim_weight,
            fourth,
            self.config.grey_ssim,
            self.schedule.squared_weight(self.steps_done),
        )
        return error / (sample.whole_size[0] * sample.whole_size[1]), rendering

    def _motion_losses(self, pose: Deformed, sample: Sample) -> Iterator[Tensor]:
        config, model, step = self.config, self.model, self.steps_done
        if model.field is None or pose.shifts is None:
            return
        if config.motion_weight:
            yield config.motion_weight * pose.shifts.abs().mean()
        if config.stretch_weight and pose.stretches is not None:
            yield config.stretch_weight * pose.stretches.square().mean()
        if config.rigidity_weight and pose.nodes is not None:
            yield config.rigidity_weight * model.field.strain(pose.nodes)
        has_subject = config.outline_weight and model.subject_count
        if has_subject and sample.inside is not None and self.schedule.is_growing(step):
            opacity = model.gaussians[f"{config.appearance}_opacity_logit"]
            position, opacity = (
                rows[:, : model.subject_count] for rows in (pose.position, opacity)
            )
            error = outline_error(
                position, opacity, sample.view.world_to_camera, sample.inside, step
            )
            yield config.outline_weight * error

    def _fit_scene(self, sample: Sample) -> Tensor:
        step, model, schedule = self.steps_done, self.model, self.schedule
        if model.field is None and step >= schedule.motion_from:
            model.bind()
        pose = model.pose(self._features.get(), sample.t)
        photometric, rendering = self._photometric(pose, self.config.appearance, sample)
        if schedule.is_growing(step):
            observe = partial(self.density.observe, boxes=rendering.boxes, size=sample.whole_size)
            rendering.ellipses.register_hook(observe)
        sum(self._motion_losses(pose, sample), photometric).backward()
        if schedule.ends_group(step + 1):
            self._features.backpropagate()
        self._hold_back_sh(schedule.sh_degree(step))
        decoder_steps = step - schedule.motion_from if model.field else None
        self.optimiser.step(partial(schedule.decay, step), decoder_steps)
        if schedule.controls_density(step + 1):
            self._control_density(pose)
        if step + 1 in schedule.resets:
            self.density.reset_opacity()
        return photometric

    def _hold_back_sh(self, degree: int) -> None:
        if degree < self.config.sh_degree:
            grad = self.model.gaussians[f"{self.config.appearance}_sh_rest"].grad
            grad.unflatten(0, (3, -1))[:, (degree + 1) ** 2 - 1 :].zero_()

    def _keep_in_range(self) -> None:
        """Parameters change too slowly to need this at every step."""
        ends = self.config.steps, self.schedule.total_steps
        if self.steps_done % 20 == 0 or self.steps_done in ends:
            self.density.limit_sizes()
            for name, rows in self.model.gaussians.items():
                if name == "blender_sh_rest":
                    rows.detach().clamp_(-1, 1)  # as Cycles does
                elif name.endswith("sh_dc") and self.config.in_gamut:
                    rows.detach().clamp_(-0.55 / SH_DC, 0.6 / SH_DC)

    def _control_density(self, pose: Deformed) -> None:
        growth = self.schedule.growth(self.steps_done + 1)
        limit = 0 if growth is None else self.budget
        if growth is not None and self.config.budget is not None:
            limit = round(limit * (SEED_SHARE + (1 - SEED_SHARE) * growth**1.5))
        # Other programs may have taken memory since the budget was set.
        fitting = gaussians_that_fit(self.config, free_memory(self.model.device))
        limit = min(limit, max(fitting, len(self.model)))
        generator = torch.Generator().manual_seed(self.config.seed + self.steps_done)
        self.density.adjust(pose, limit, generator)
        if self.model.field is not None:
            self.model.bind()
        self.room.settle()

    def _fit_appearance(self, sample: Sample) -> Tensor:
        """For the target that the geometry was not trained with. The motion stays as it is."""
        model, steps = self.model, self.config.steps
        second: Target = "viewer" if self.config.appearance == "blender" else "blender"
        with torch.no_grad():
            if not model.has_appearance(second):
                samples = [self.views.sample(i) for i in self.schedule.views[-_COVERAGE_VIEWS:]]
                views = [(s.view, model.pose(self._features.get(), s.t)) for s in samples]
                start_second_appearance(model, self.optimiser, second, views)
            pose = Deformed(*(x.detach() for x in model.pose(self._features.get(), sample.t)[:3]))
        loss, _ = self._photometric(pose, second, sample)
        loss.backward()
        progress = (self.steps_done - steps) / (self.schedule.total_steps - steps)
        self.optimiser.step(lambda _: 1 - 0.95 * progress)
        return loss

    @torch.no_grad()
    def preview(self) -> Tensor:
        """RGBA, of the training view nearest to the middle of the clip."""
        sample, target = self.views.sample(self.schedule.from_middle[0]), self.config.appearance
        splats = self.model.splats(self.model.pose(self.model.encode(), sample.t), target)
        return rasterize(splats, sample.view, self.config.look(target)).rgba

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
