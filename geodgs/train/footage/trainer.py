"""Steps on a video: the subject alone, then whole pictures, then the second appearance."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from geodgs.geometry.splats import Splats
from geodgs.kernels.devices import free_memory
from geodgs.kernels.pair_room import PairRoom
from geodgs.model.cohorts import Cohorts
from geodgs.model.config import ModelConfig
from geodgs.model.deformation import Deformed
from geodgs.model.footage import MOVING_LAYERS, REFIT_ROWS, FootageModel, joined
from geodgs.priors import Priors
from geodgs.render import Rendering, View, rasterize
from geodgs.render.looks import LOOKS, Target, other_target
from geodgs.train.config import TrainConfig
from geodgs.train.footage.correction_fit import CorrectionFit
from geodgs.train.footage.layer_fits import CohortFit, FieldFit, LayerFit, StaticFit
from geodgs.train.footage.samples import FootageSet
from geodgs.train.footage.start import other_movers
from geodgs.train.losses import (
    Step,
    extra_channels,
    photometric_error,
    weighted_errors,
    weighted_terms,
)
from geodgs.train.samples import Sample
from geodgs.train.schedule import Schedule, order_noise
from geodgs.train.second_appearance import filter_stretch

_BYTES_PER_GAUSSIAN = 1200  # its table, Adam's moments, and their copies in a checkpoint
_SETTLE_EVERY = 16  # steps
_ORDER = (*MOVING_LAYERS, "static")


class FootageTrainer:
    can_pause = True

    def __init__(
        self,
        model: FootageModel,
        samples: FootageSet,
        priors: Priors,
        schedule: Schedule,
        config: TrainConfig,
    ) -> None:
        self.model, self.samples, self.priors = model, samples, priors
        self.schedule, self.config = schedule, config
        self.budget, self.total_steps = len(model), schedule.total_steps
        self.room, self.steps_done, self.terms = PairRoom(), 0, weighted_terms(config)
        self.fits = {name: self._fit_of(name) for name in _ORDER if name in model.layers}
        self._is_capped = torch.zeros(1, device="cpu")
        self._backgrounds = model.layers["static"].table.new_tensor(schedule.backgrounds)
        self._whole_from = schedule.step_at(config.subject_until) if "subject" in self.fits else 0
        self._corrections = CorrectionFit(model.corrections, config)
        self.in_range_every = len(samples.cameras)  # steps

    def _fit_of(self, name: str) -> LayerFit:
        layer = self.model.layers[name]
        if isinstance(layer, Cohorts):
            fit: LayerFit = (FieldFit if layer.encoder else CohortFit)(layer, self.config)
        else:
            fit = StaticFit(layer, self.config, self.samples)
        if hasattr(layer, "refit"):
            fit.start_refit()
        return fit

    def _frame_of(self, sample: Sample, layer: str) -> float:
        return sample.index

    def _corrected(self, sample: Sample) -> tuple[View, Tensor]:
        return self._corrections.of(sample)

    @property
    def model_config(self) -> ModelConfig:
        return self.config.of_model()

    def stop_growth(self) -> None:
        """No more Gaussians are born, in this fit or in any that resumes it."""
        self.budget = len(self.model)
        self._is_capped.fill_(1)

    def step(self) -> Tensor:
        """Returns the photometric loss, still on the device."""
        step, config, schedule = self.steps_done, self.config, self.schedule
        if step == schedule.step_at(config.others_from) < config.steps:
            self._add_others()
        if step == config.steps:
            self._start_second_appearance()
        if step < config.steps:
            share = config.attribute_decay ** schedule.progress(step)
        else:
            share = 1 - 0.9 * (step - config.steps) / (self.total_steps - config.steps)
        loss = self._backpropagate(schedule.frames[step], is_alone=step < self._whole_from)
        for fit in self.fits.values():
            fit.step(share)
        self._corrections.step(share)
        self.steps_done = done = step + 1
        if done % self.in_range_every == 0 or done == config.steps:
            for fit in self.fits.values() if done <= config.steps else ():
                fit.keep_in_range()
        is_due = done < config.steps and schedule.ends_group(done)
        if is_due and isinstance(subject := self.fits.get("subject"), FieldFit):
            subject.end_group(share)
        if done % _SETTLE_EVERY == 0:
            self.room.settle()
        return loss.detach()

    def advance(self) -> Tensor:
        """Each frame has other Gaussians, so no CUDA graph would be used twice in a row."""
        return self.step()

    def _splats(self, sample: Sample, names: Sequence[str]) -> tuple[Splats | None, int]:
        """And how many of them are the subject's."""
        parts = {
            n: self.fits[n].parts(self._frame_of(sample, n), sample.t)
            for n in names
            if n in self.fits
        }
        shown = {name: own for name, own in parts.items() if own is not None}
        subject = shown["subject"][0].shape[1] if "subject" in shown else 0
        return joined([*shown.values()]) if shown else None, subject

    def _backpropagate(self, frame: int, is_alone: bool) -> Tensor:
        step, config, schedule = self.steps_done, self.config, self.schedule
        phase, dither = schedule.phase(step), float(schedule.dithers[step])
        sample = (self.samples.subject if is_alone else self.samples.sample)(frame, dither)
        splats, subject = self._splats(sample, _ORDER[:1] if is_alone else _ORDER)
        if splats is None:
            return sample.t.new_zeros(())
        target = config.appearance if phase.is_first else other_target(config.appearance)
        deformed = Deformed(splats.position, splats.rotation, splats.log_scale)
        state = Step(phase, dither, sample, self.priors, deformed, splats.opacity_logit, subject)
        channels = [] if is_alone else extra_channels(state)
        extra = channels[step % len(channels)] if channels else None
        with torch.set_grad_enabled(phase.is_first and not is_alone):
            view, gain = self._corrected(sample)
        rendering = rasterize(
            splats,
            view,
            config.look(target).thinned(sample.stride),
            extra=extra and extra.values,
            room=None if is_alone else self.room,
            order_noise=order_noise(dither, splats.position)
            if phase.shuffles and target == "blender"
            else None,
        )
        squared = config.squared_weight if phase.squares_error else 0
        error = photometric_error(
            rendering,
            sample.rgba,
            self._backgrounds[step],
            gain,
            config.ssim_weight,
            extra,
            config.grey_ssim,
            squared,
        )
        # A sum over pixels, so that a gradient is as large in the subject's box as in the whole.
        pixels = sample.whole_size[0] * sample.whole_size[1]
        total = sample.stride**2 * error
        sum((pixels * e for e in weighted_errors(self.terms, state)), total).backward()
        return error / (view.width * view.height)

    @torch.no_grad()
    def _draw(self, sample: Sample, view: View, target: Target) -> Rendering | None:
        splats, _ = self._splats(sample, _ORDER)
        if splats is None:
            return None
        return rasterize(splats, view, self.config.look(target).thinned(sample.stride), depth=True)

    def _add_others(self) -> None:
        if self._is_capped or self.config.motion == "none":
            return

        @torch.no_grad()
        def draw(frame: int) -> tuple[Tensor, Tensor]:
            sample = self.samples.sample(frame)
            view, gain = self._corrected(sample)
            if (rendering := self._draw(sample, view, self.config.appearance)) is None:
                return sample.rgba[3], 0 * sample.rgba[3]
            rgba = rendering.rgba
            error = rgba[:3].clamp(0, 1) * gain[:, None, None] * rgba[3] - sample.rgba[:3]
            return error.square().mean(0) * sample.rgba[3], rendering.depth[0] * (rgba[3] > 0.5)

        others = other_movers(self.config, self.priors, draw)
        if others and len(others["born"]) * _BYTES_PER_GAUSSIAN < free_memory(self.model.device):
            self.model.add_layer("others", others)
            self.model.to(self.model.device)
            fits = self.fits | {"others": self._fit_of("others")}
            self.fits = {name: fits[name] for name in _ORDER if name in fits}

    def _start_second_appearance(self) -> None:
        first, stride = self.config.appearance, self.samples.sample(0).stride
        for name, fit in self.fits.items():
            table = fit.layer.table
            pixel = fit.layer.pixel_size / (1 if name == "subject" else stride)  # as it was seeded
            refit = table.new_zeros(sum(REFIT_ROWS), table.shape[1])
            refit[:3] = filter_stretch(table[9:12], pixel, LOOKS[first], LOOKS[other_target(first)])
            self.model.add_refit(name, refit)
            fit.start_refit()

    def preview(self) -> Tensor:
        """RGBA, of the training frame nearest to the middle of the clip."""
        sample, first = self.samples.sample(self.schedule.from_middle[0]), self.config.appearance
        target = first if self.steps_done <= self.config.steps else other_target(first)
        rendering = self._draw(sample, sample.view, target)
        return 0 * sample.rgba if rendering is None else rendering.rgba

    def _state(self) -> dict[str, Tensor]:
        parts: dict[str, LayerFit | CorrectionFit] = {**self.fits, "corrections": self._corrections}
        state = {f"{n}/{k}": v for n, part in parts.items() for k, v in part.tensors().items()}
        return state | {"is_capped": self._is_capped}

    def tensors(self) -> dict[str, Tensor]:
        """What resuming needs besides the model: nothing, once training is over."""
        return {} if self.steps_done == self.total_steps else self._state()

    def restore(self, steps_done: int, tensors: Mapping[str, Tensor]) -> None:
        self.steps_done = steps_done
        if steps_done < self.total_steps:
            for name, value in self._state().items():
                value.copy_(tensors[name].reshape(value.shape))
