"""What happens at which step. It depends on the step alone, so a resumed run carries on alike."""

import math
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from geodgs.model.config import Settings, Share

_FIRST_WINDOW = 0.04  # half its width, in clip lengths
_FIRST_FRAMES = 8
_GOLDEN = 0.618034
_NEWEST_SHARE = 0.3  # of the steps, spent on the frames that joined last
_CORRECT_FROM = 0.08
_FEWEST_ROUNDS = 20  # of density control, however short the run
_WHOLE_PICTURE_EVERY = 7  # steps; floaters outside the subject's box are seen only then
# By then what is left is a few large errors at edges. Any earlier, it slows the motion's fit.
_SQUARED_FROM = 0.93
TURNS = 4  # whatever takes turns from step to step repeats after this many


class ScheduleSettings(Settings):
    """Schedule"""

    steps: PositiveInt = 40_000
    """Training steps, of one picture each. For video, the presets go by the number of frames."""
    seed: NonNegativeInt = 0
    """For every random choice."""
    warm_up: Share = 0.075
    """Nothing moves until this moment."""
    window_until: Share = 0
    """Frames join outwards from the middle of the clip until this moment."""
    coarse_until: Share = 0
    """Pictures are at half resolution until this moment."""
    sh_degree_every: Share = 0.025
    """The share of the steps after which each further degree of harmonics is trained."""
    second_appearance: Share = 0.02
    """Further steps, as a share of `steps`, which fit the other target's appearance."""
    shuffle_from: Share = 1
    """From this moment, splats that Cycles may order otherwise are shuffled (`blender` only)."""
    supersample_from: Share = 1
    """From this moment, most steps take four samples a pixel, as Cycles does (`blender` only)."""
    random_background: bool = False
    """Puts transparent pictures on a new colour at each step, in place of white."""
    crop_to_subject: bool = False
    """Six steps in seven draw only the box around a picture's opaque pixels."""
    views_per_encoding: PositiveInt = 1
    """Steps that share one pass through the U-Net."""
    decay_power: PositiveFloat = 1
    """A learning rate is its first value times its decay ^ (progress ^ this)."""
    density_every: PositiveInt = 100
    """Steps between rounds of density control, or fewer in a short run."""
    grow_from: Share = 0.015
    """Density control starts at this moment."""
    grow_pause: tuple[Share, Share] = (0.075, 0.125)
    """No Gaussians are added between these moments."""
    grow_until: Share = 0.375
    """No Gaussians are added after this moment."""
    prune_until: Share = 1
    """Gaussians are pruned, and their voxels rebuilt, until this moment or the end of growth."""
    opacity_resets: tuple[Share, ...] = (0.0125, 0.2, 0.3)
    """The moments at which all Gaussians are made faint."""


class Phase(NamedTuple):
    """Every choice that a step makes. Two steps of one phase launch the same kernels."""

    turn: int
    is_first: bool  # fits the geometry, and not the second appearance
    ends_group: bool
    is_growing: bool
    corrects: bool  # poses and exposure wait until there is a scene to be measured against
    shuffles: bool
    supersamples: bool  # three steps in four: with fewer, Cycles falls over 1 dB behind our render
    squares_error: bool
    shrink_factor: int
    sh_degree: int


def order_noise(dither: Tensor | float, like: Tensor) -> Tensor:
    """For each column: of unit variance and, unlike a generator's, the same on every device."""
    noise = torch.arange(like.shape[1], device=like.device).mul(1 + 2 * dither)
    return noise.sin_().mul_(2**0.5)


class Schedule:
    def __init__(self, config: ScheduleSettings, times: np.ndarray, moves: bool = True) -> None:
        """`times` are those of the training frames, from 0 to 1."""
        self.config = config
        self.total_steps = config.steps + self.step_at(config.second_appearance)
        # Changes of phase wait for the end of a group of steps that share the encoder's features.
        self.motion_from = self._in_groups(self.step_at(config.warm_up))
        every = min(config.density_every, max(config.steps // _FEWEST_ROUNDS, 10))
        self.density_every = self._in_groups(every)
        self.resets = {self._in_groups(self.step_at(share)) for share in config.opacity_resets}
        self.span = math.lcm(config.views_per_encoding, TURNS)  # steps, after which phases repeat
        rng = np.random.default_rng(config.seed)
        self.from_middle = np.argsort(np.abs(times - 0.5), kind="stable")
        self._distances = np.abs(times - 0.5)[self.from_middle]
        self.frames = self._choose_frames(rng, moves)
        shape = self.total_steps, 3
        self.backgrounds = rng.random(shape) if config.random_background else np.ones(shape)
        self.dithers = np.arange(self.total_steps) * _GOLDEN / 2 % 1  # spread evenly from 0 to 1

    def step_at(self, share: float) -> int:
        return round(share * self.config.steps)

    def _in_groups(self, step: int) -> int:
        return step + -step % self.config.views_per_encoding

    def window(self, step: int) -> np.ndarray:
        """The frames in use, those nearest to the middle of the clip first."""
        until = self.step_at(self.config.window_until)
        if step >= until:
            return self.from_middle
        progress = max(step - self.motion_from, 0) / max(until - self.motion_from, 1)
        reach = _FIRST_WINDOW + (0.5 - _FIRST_WINDOW) * progress
        count = np.searchsorted(self._distances, max(reach, self._distances[0]), side="right")
        return self.from_middle[: max(int(count), _FIRST_FRAMES)]

    def _choose_frames(self, rng: np.random.Generator, moves: bool) -> list[int]:
        frames = []
        for step in range(self.step_at(self.config.window_until)):
            window = self.window(step)
            if moves and rng.random() < _NEWEST_SHARE:
                window = window[-_FIRST_FRAMES:]
            frames.append(int(window[rng.integers(len(window))]))
        while len(frames) < self.total_steps:
            frames += rng.permutation(len(self.from_middle)).tolist()
        return frames

    def ends_group(self, steps_done: int) -> bool:
        return steps_done >= self.config.steps or steps_done % self.config.views_per_encoding == 0

    def ends_span(self, steps_done: int, about: int) -> bool:
        """Every `about` steps, rounded up to whole spans."""
        return steps_done % (about + -about % self.span) == 0

    def progress(self, step: int) -> float:
        """A learning rate is its first value times its decay to this power."""
        return min(step / self.config.steps, 1) ** self.config.decay_power

    def phase(self, step: int) -> Phase:
        config, turn, is_first = self.config, step % TURNS, step < self.config.steps
        return Phase(
            turn,
            is_first,
            self.ends_group(step + 1),
            is_growing=step < self.step_at(config.grow_until),
            corrects=is_first and step >= self.step_at(_CORRECT_FROM),
            shuffles=is_first and step >= self.step_at(config.shuffle_from),
            supersamples=is_first and step >= self.step_at(config.supersample_from) and turn < 3,
            squares_error=step >= self.step_at(_SQUARED_FROM),
            shrink_factor=2 if step < self.step_at(config.coarse_until) else 1,
            sh_degree=min(step // max(self.step_at(config.sh_degree_every), 1), 3),
        )

    def crops(self, step: int) -> bool:
        return self.config.crop_to_subject and step % _WHOLE_PICTURE_EVERY != 0

    def controls_density(self, steps_done: int) -> bool:
        config = self.config
        last = min(self.step_at(max(config.prune_until, config.grow_until)), config.steps - 1)
        is_due = steps_done % self.density_every == 0
        return is_due and self.step_at(config.grow_from) <= steps_done <= last

    def intervenes(self, step: int) -> bool:
        """Whether the host has work just before this step, besides that at the ends of spans."""
        starts = self.motion_from, self.config.steps, self.total_steps, *self.resets
        return step in starts or self.controls_density(step)

    def growth(self, steps_done: int) -> float | None:
        """How far growth should have come, from 0 to 1; None while there is none."""
        pause, until = self.config.grow_pause, self.step_at(self.config.grow_until)
        if steps_done > until or self.step_at(pause[0]) < steps_done <= self.step_at(pause[1]):
            return None
        return min(steps_done / (0.85 * until), 1)
