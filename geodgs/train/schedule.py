"""What happens at which step. It depends on the step alone, so a resumed run carries on alike."""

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
        rng = np.random.default_rng(config.seed)
        self.from_middle = np.argsort(np.abs(times - 0.5), kind="stable")
        self._distances = np.abs(times - 0.5)[self.from_middle]
        self.frames = self._choose_frames(rng, moves)
        shape = self.total_steps, 3
        self.backgrounds = rng.random(shape) if config.random_background else np.ones(shape)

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

    def decay(self, step: int, final_share: float) -> float:
        return final_share ** (min(step / self.config.steps, 1) ** self.config.decay_power)

    def shrink_factor(self, step: int) -> int:
        return 2 if step < self.step_at(self.config.coarse_until) else 1

    def order_noise(self, step: int, like: Tensor) -> Tensor | None:
        """For each column: of unit variance and, unlike a generator's, the same on every device."""
        if not self.step_at(self.config.shuffle_from) <= step < self.config.steps:
            return None
        noise = torch.arange(like.shape[1], device=like.device).mul(1 + step * _GOLDEN % 2)
        return noise.sin_().mul_(2**0.5)

    def supersamples(self, step: int) -> bool:
        """Three steps in four. With fewer, Cycles falls over 1 dB behind our own render."""
        is_late = self.step_at(self.config.supersample_from) <= step < self.config.steps
        return is_late and step % 4 != 3

    def squares_error(self, step: int) -> bool:
        return step >= self.step_at(_SQUARED_FROM)

    def sh_degree(self, step: int) -> int:
        return min(step // max(self.step_at(self.config.sh_degree_every), 1), 3)

    def crops(self, step: int) -> bool:
        return self.config.crop_to_subject and step % _WHOLE_PICTURE_EVERY != 0

    def is_growing(self, step: int) -> bool:
        return step < self.step_at(self.config.grow_until)

    def corrects(self, step: int) -> bool:
        """Poses and exposure wait until there is a scene to be measured against."""
        return step >= self.step_at(_CORRECT_FROM)

    def controls_density(self, steps_done: int) -> bool:
        config = self.config
        last = min(self.step_at(max(config.prune_until, config.grow_until)), config.steps - 1)
        is_due = steps_done % self.density_every == 0
        return is_due and self.step_at(config.grow_from) <= steps_done <= last

    def growth(self, steps_done: int) -> float | None:
        """How far growth should have come, from 0 to 1; None while there is none."""
        pause, until = self.config.grow_pause, self.step_at(self.config.grow_until)
        if steps_done > until or self.step_at(pause[0]) < steps_done <= self.step_at(pause[1]):
            return None
        return min(steps_done / (0.85 * until), 1)
