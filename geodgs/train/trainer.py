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
from geodgs.kernels.devices import free_memory
from geodgs.kernels.pair_room import PairRoom
from geodgs.model.config import ModelConfig
from geodgs.model.deformation import Deformed
from geodgs.model.scene import SceneModel
from geodgs.priors import Priors
from geodgs.render import Rendering, View, rasterize
from geodgs.render.inria import rasterize_inria
from geodgs.render.looks import LOOKS, Target, other_target
from geodgs.train.budget import gaussians_that_fit
from geodgs.train.config import TrainConfig
from geodgs.train.density import DensityControl
from geodgs.train.features import SharedFeatures
from geodgs.train.losses import (
    ExtraChannel,
    Step,
    extra_channels,
    photometric_error,
    weighted_errors,
    weighted_terms,
)
from geodgs.train.optimiser import Optimiser
from geodgs.train.samples import Sample, TrainingSet
from geodgs.train.schedule import Schedule
from geodgs.train.second_appearance import start_second_appearance
from geodgs.train.start.seeds import SEED_SHARE

_COVERAGE_VIEWS = 9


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
        self,
        model: SceneModel,
        budget: int,
        samples: TrainingSet,
        priors: Priors,
        schedule: Schedule,
        config: TrainConfig,
    ) -> None:
        self.model, self.budget, self.samples, self.priors = model, budget, samples, priors
        self.schedule, self.config = schedule, config
        self.terms = weighted_terms(config)
        self._is_capped = False
        eyes = np.array([camera.position for camera in samples.cameras])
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
        return self.model.config.of_model()

    def stop_growth(self) -> None:
        """Caps the Gaussians at their present number, in this fit and in any that resumes it."""
        self.budget, self._is_capped = len(self.model), True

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
        sample = self.samples.sample(
            schedule.frames[step], schedule.shrink_factor(step), schedule.crops(step)
        )
        with _tensor_cores(self._is_mixed):
            loss = self._fit_scene(sample) if step < config.steps else self._fit_appearance(sample)
        self.steps_done += 1
        self._keep_in_range()
        if self.steps_done == schedule.total_steps:
            self.model.round_appearances()
        return loss.detach()

    def _step_on(self, sample: Sample, deformed: Deformed) -> Step:
        model, is_growing = self.model, self.schedule.is_growing(self.steps_done)
        opacity_logit = model.gaussians[f"{self.config.appearance}_opacity_logit"]
        return Step(
            self.steps_done,
            is_growing,
            sample,
            self.priors,
            deformed,
            opacity_logit,
            model.subject_count,
            model.field,
        )

    def _extra_channel(self, step: Step) -> ExtraChannel | None:
        """The one whose turn it is."""
        channels = extra_channels(step)
        if step.is_growing and self.config.error_power:
            channels.append(self.density.error_probe())
        return channels[step.number % len(channels)] if channels else None

    def _draw(self, splats: Splats, view: View, target: Target, extra: Tensor | None) -> Rendering:
        step, for_cycles = self.steps_done, target == "blender"
        noise = self.schedule.order_noise(step, splats.position) if for_cycles else None
        look = self.config.look(target)
        draw = partial(rasterize, look=look, extra=extra, room=self.room, order_noise=noise)
        if not (for_cycles and self.schedule.supersamples(step)):
            return draw(splats, view)
        fine = draw(splats, view.doubled())
        return replace(fine, blended=functional.avg_pool2d(fine.blended, 2))

    def _photometric(self, step: Step, target: Target) -> tuple[Tensor, Rendering]:
        model, config, sample = self.model, self.config, step.sample
        view, gain, is_first = sample.view, self._no_gain, target == config.appearance
        if model.corrections is not None:
            with torch.set_grad_enabled(is_first and self.schedule.corrects(step.number)):
                pose = model.corrections.pose(sample.index, view.world_to_camera)
                view = replace(view, world_to_camera=pose)
                gain = model.corrections.gain(sample.index)
        splats, extra = model.splats(step.deformed, target), None
        if is_first and config.rasterizer == "inria":
            rendering = rasterize_inria(splats, view, LOOKS[target])
        else:
            extra = self._extra_channel(step)
            rendering = self._draw(splats, view, target, extra.values if extra else None)
        error = photometric_error(
            rendering,
            sample.rgba,
            self._backgrounds[step.number],
            gain,
            config.ssim_weight,
            extra,
            config.grey_ssim,
            config.squared_weight if self.schedule.squares_error(step.number) else 0,
        )
        return error / (sample.whole_size[0] * sample.whole_size[1]), rendering

    def _fit_scene(self, sample: Sample) -> Tensor:
        step, model, schedule = self.steps_done, self.model, self.schedule
        if model.field is None and step >= schedule.motion_from:
            model.bind()
        state = self._step_on(sample, model.deform(self._features.get(), sample.t))
        photometric, rendering = self._photometric(state, self.config.appearance)
        if state.is_growing:
            observe = partial(self.density.observe, boxes=rendering.boxes, size=sample.whole_size)
            rendering.ellipses.register_hook(observe)
        sum(weighted_errors(self.terms, state), photometric).backward()
        if schedule.ends_group(step + 1):
            self._features.backpropagate()
        self._hold_back_sh(schedule.sh_degree(step))
        decoder_steps = step - schedule.motion_from if model.field else None
        self.optimiser.step(partial(schedule.decay, step), decoder_steps)
        if schedule.controls_density(step + 1):
            self._control_density(state.deformed)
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

    def _control_density(self, deformed: Deformed) -> None:
        growth = self.schedule.growth(self.steps_done + 1)
        limit = 0 if growth is None else self.budget
        if growth is not None and self.config.budget is not None and not self._is_capped:
            limit = round(limit * (SEED_SHARE + (1 - SEED_SHARE) * growth**1.5))
        # Other programs may have taken memory since the budget was set.
        fitting = gaussians_that_fit(self.config, free_memory(self.model.device))
        limit = min(limit, max(fitting, len(self.model)))
        generator = torch.Generator().manual_seed(self.config.seed + self.steps_done)
        self.density.adjust(deformed, limit, generator)
        if self.model.field is not None:
            self.model.bind()
        self.room.settle()

    def _fit_appearance(self, sample: Sample) -> Tensor:
        """For the target that the geometry was not trained with. The motion stays as it is."""
        model, steps = self.model, self.config.steps
        second = other_target(self.config.appearance)
        with torch.no_grad():
            if not model.has_appearance(second):
                samples = [self.samples.sample(i) for i in self.schedule.frames[-_COVERAGE_VIEWS:]]
                views = [(s.view, model.deform(self._features.get(), s.t)) for s in samples]
                start_second_appearance(model, self.optimiser, second, views)
            geometry = model.deform(self._features.get(), sample.t)[:3]
        step = self._step_on(sample, Deformed(*(rows.detach() for rows in geometry)))
        loss, _ = self._photometric(step, second)
        loss.backward()
        progress = (self.steps_done - steps) / (self.schedule.total_steps - steps)
        self.optimiser.step(lambda _: 1 - 0.95 * progress)
        return loss

    @torch.no_grad()
    def preview(self) -> Tensor:
        """RGBA, of the training frame nearest to the middle of the clip."""
        sample, target = self.samples.sample(self.schedule.from_middle[0]), self.config.appearance
        splats = self.model.splats(self.model.deform(self.model.encode(), sample.t), target)
        return rasterize(splats, sample.view, self.config.look(target)).rgba

    def tensors(self) -> dict[str, Tensor]:
        """What resuming needs besides the model: nothing, once training is over."""
        if self.steps_done == self.schedule.total_steps:
            return {}
        cap = {"growth_cap": torch.tensor([self.budget], device="cpu")} if self._is_capped else {}
        return self.optimiser.tensors() | {"density": self.density.totals} | cap

    def restore(self, steps_done: int, tensors: Mapping[str, Tensor]) -> None:
        self.steps_done = steps_done
        if steps_done < self.schedule.total_steps:
            self.optimiser.restore(tensors)
            self.density.totals.copy_(tensors["density"])
            if "growth_cap" in tensors:
                self.budget, self._is_capped = int(tensors["growth_cap"]), True
