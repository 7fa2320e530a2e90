"""One training step after another. Files, progress and stopping are the loop's business."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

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
from geodgs.train.graph import StepGraph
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
from geodgs.train.schedule import Phase, Schedule, order_noise
from geodgs.train.second_appearance import start_second_appearance
from geodgs.train.soap import rate_factor
from geodgs.train.start.seeds import SEED_SHARE

_COVERAGE_VIEWS = 9


class _Inputs(NamedTuple):
    """All that differs from one step to the next."""

    phase: Phase
    sample: Sample
    numbers: Tensor  # a row of `_numbers`


def _numbers(schedule: Schedule) -> np.ndarray:
    """For each step: a background colour, a dither, progress, and Adam's and SOAP's factors."""
    first, steps = schedule.config.steps, np.arange(schedule.total_steps)
    progress = [schedule.progress(step) * (step < first) for step in steps.tolist()]
    second = 1 - 0.95 * (steps - first).clip(min=0) / max(len(steps) - first, 1)
    soap = rate_factor((steps - schedule.motion_from).clip(min=0) + 1)
    return np.column_stack([schedule.backgrounds, schedule.dithers, progress, second, soap])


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
        self._rooms, self.steps_done = defaultdict[int, PairRoom](PairRoom), 0  # by resolution
        self._features, device = SharedFeatures(model), model.device
        self._numbers = torch.tensor(_numbers(schedule), dtype=torch.float32, device=device)
        self._no_gain = torch.ones(3, device=device)
        self._is_mixed = config.mixed_precision and device.type == "cuda"
        if (field := model.deformation) is not None:
            has_bfloat16 = self._is_mixed and torch.cuda.is_bf16_supported(
                including_emulation=False
            )
            field.encoder.unet_in_bfloat16 = has_bfloat16
            if config.compile:
                field.decoder.compile(dynamic=True)
        self.graph = StepGraph(self._fit, self._state)
        is_plain = config.rasterizer == "geodgs" and not (model.corrections or config.compile)
        has_one_size = len({(camera.width, camera.height) for camera in samples.cameras}) == 1
        self.graph.is_on = config.cuda_graph and device.type == "cuda" and is_plain and has_one_size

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
        step, schedule = self.steps_done, self.schedule
        self._start_phase()
        phase = schedule.phase(step)
        sample = self.samples.sample(
            schedule.frames[step], phase.shrink_factor, schedule.crops(step)
        )
        return self._finish(*self._fit([_Inputs(phase, sample, self._numbers[step])]))

    def advance(self) -> Tensor:
        """One step or, on a card, a span of them if the host has no part in it. The mean loss."""
        schedule = self.schedule
        first, *rest = steps = range(self.steps_done, self.steps_done + schedule.span)
        if not self.graph.is_on or first % schedule.span or any(map(schedule.intervenes, rest)):
            return self.step()
        self._start_phase()
        inputs = [
            _Inputs(
                phase, self.samples.whole(schedule.frames[i], phase.shrink_factor), self._numbers[i]
            )
            for i, phase in zip(steps, map(schedule.phase, steps), strict=True)
        ]
        key = self.model.field is None, *(each.phase for each in inputs)
        return self._finish(*self.graph(key, inputs))

    def _state(self) -> list[Tensor]:
        return [*self.model.parameters(), *self.optimiser.tensors().values(), self.density.totals]

    @torch.no_grad()
    def _start_phase(self) -> None:
        model, second = self.model, other_target(self.config.appearance)
        if self.steps_done < self.config.steps:
            if model.field is None and self.steps_done >= self.schedule.motion_from:
                model.bind()
            return
        features = self._features.get()  # the motion stays as it is from here on
        if not model.has_appearance(second):
            samples = [self.samples.sample(i) for i in self.schedule.frames[-_COVERAGE_VIEWS:]]
            views = [(sample.view, model.deform(features, sample.t)) for sample in samples]
            start_second_appearance(model, self.optimiser, second, views)

    def _fit(self, steps: Sequence[_Inputs]) -> tuple[Tensor, Tensor]:
        """The device's part. Gives the losses, and the log scales that the last step drew."""
        losses = []
        with _tensor_cores(self._is_mixed):
            for inputs in steps:
                loss, log_scale = self._backpropagate(inputs)
                self.optimiser.step(inputs.numbers[4], inputs.numbers[5:], inputs.phase.turn)
                losses.append(loss)
        return torch.stack(losses), log_scale

    def _finish(self, losses: Tensor, log_scale: Tensor) -> Tensor:
        """The host's part."""
        self.steps_done = done = self.steps_done + len(losses)
        schedule, loss = self.schedule, losses.mean()
        is_moving = self.model.field is not None and done < self.config.steps
        if is_moving and schedule.ends_span(done, 8 if done - schedule.motion_from < 200 else 40):
            self.optimiser.soap.refresh_bases()
        if schedule.controls_density(done):
            self._control_density(log_scale)
        if schedule.ends_span(done, 48) and any([room.settle() for room in self._rooms.values()]):
            self.graph.forget()
        if done in schedule.resets and done <= self.config.steps:
            self.density.reset_opacity()
        if schedule.ends_span(done, 20) or done in (self.config.steps, schedule.total_steps):
            self._keep_in_range()
        if done == schedule.total_steps:
            self.model.round_appearances()
            self.graph.forget()
        return loss

    def _backpropagate(self, inputs: _Inputs) -> tuple[Tensor, Tensor]:
        (phase, sample, numbers), model, target = inputs, self.model, self.config.appearance
        with torch.set_grad_enabled(phase.is_first):
            deformed = model.deform(self._features.get(), sample.t)
        if not phase.is_first:
            deformed = Deformed(*(rows.detach() for rows in deformed[:3]))
        given = deformed, model.gaussians[f"{target}_opacity_logit"], model.subject_count
        step = Step(phase, numbers[3], sample, self.priors, *given, model.field)
        loss, rendering = self._photometric(step, numbers[:3])
        if phase.is_growing:
            observe = partial(self.density.observe, boxes=rendering.boxes, size=sample.whole_size)
            rendering.ellipses.register_hook(observe)
        sum(weighted_errors(self.terms, step) if phase.is_first else [], loss).backward()
        if phase.is_first:
            if phase.ends_group:
                self._features.backpropagate()
            self._hold_back_sh(phase.sh_degree)
        return loss.detach(), deformed.log_scale.detach()

    def _extra_channel(self, step: Step) -> ExtraChannel | None:
        """The one whose turn it is."""
        channels = extra_channels(step)
        if step.phase.is_growing and self.config.error_power:
            channels.append(self.density.error_probe())
        return channels[step.phase.turn % len(channels)] if channels else None

    def _draw(
        self, step: Step, splats: Splats, view: View, target: Target, extra: Tensor | None
    ) -> Rendering:
        phase, for_cycles = step.phase, target == "blender"
        noise = order_noise(step.dither, splats.position) if for_cycles and phase.shuffles else None
        is_doubled = for_cycles and phase.supersamples
        room = self._rooms[(4 if is_doubled else 2) // phase.shrink_factor]
        look = self.config.look(target)
        draw = partial(rasterize, look=look, extra=extra, room=room, order_noise=noise)
        if not is_doubled:
            return draw(splats, view)
        fine = draw(splats, view.doubled())
        return replace(fine, blended=functional.avg_pool2d(fine.blended, 2))

    def _photometric(self, step: Step, background: Tensor) -> tuple[Tensor, Rendering]:
        model, config, sample, phase = self.model, self.config, step.sample, step.phase
        target = config.appearance if phase.is_first else other_target(config.appearance)
        view, gain = sample.view, self._no_gain
        if model.corrections is not None:
            with torch.set_grad_enabled(phase.corrects):
                pose = model.corrections.pose(sample.index, view.world_to_camera)
                view = replace(view, world_to_camera=pose)
                gain = model.corrections.gain(sample.index)
        splats, extra = model.splats(step.deformed, target), None
        if phase.is_first and config.rasterizer == "inria":
            rendering = rasterize_inria(splats, view, LOOKS[target])
        else:
            extra = self._extra_channel(step)
            rendering = self._draw(step, splats, view, target, extra.values if extra else None)
        error = photometric_error(
            rendering,
            sample.rgba,
            background,
            gain,
            config.ssim_weight,
            extra,
            config.grey_ssim,
            config.squared_weight if phase.squares_error else 0,
        )
        return error / (sample.whole_size[0] * sample.whole_size[1]), rendering

    def _hold_back_sh(self, degree: int) -> None:
        if degree < self.config.sh_degree:
            grad = self.model.gaussians[f"{self.config.appearance}_sh_rest"].grad
            grad.unflatten(0, (3, -1))[:, (degree + 1) ** 2 - 1 :].zero_()

    def _keep_in_range(self) -> None:
        """Parameters change too slowly to need this at every step."""
        self.density.limit_sizes()
        if "blender_sh_rest" in self.model.gaussians:
            self.model.gaussians["blender_sh_rest"].detach().clamp_(-1, 1)  # as Cycles does

    def _control_density(self, log_scale: Tensor) -> None:
        growth = self.schedule.growth(self.steps_done)
        limit = 0 if growth is None else self.budget
        if growth is not None and self.config.budget is not None and not self._is_capped:
            limit = round(limit * (SEED_SHARE + (1 - SEED_SHARE) * growth**1.5))
        # Other programs may have taken memory since the budget was set.
        fitting = gaussians_that_fit(self.config, free_memory(self.model.device))
        limit = min(limit, max(fitting, len(self.model)))
        generator = torch.Generator().manual_seed(self.config.seed + self.steps_done - 1)
        self.density.adjust(log_scale, limit, generator)
        if self.model.field is not None:
            self.model.bind()
        self.graph.forget()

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
