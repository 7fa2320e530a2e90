"""What happens at which step. It depends on the step alone, so a resumed run carries on alike."""

import numpy as np

from geodgs.train.config import TrainConfig

_FIRST_WINDOW = 0.04  # half its width, in clip lengths
_FIRST_VIEWS = 8
_EDGE_SHARE = 0.3  # of the steps, spent on the frames that joined last
_CORRECT_FROM = 0.08
_FEWEST_ROUNDS = 20  # of density control, however short the run


class Schedule:
    def __init__(self, config: TrainConfig, times: np.ndarray) -> None:
        """`times` are those of the training views, from 0 to 1."""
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
        self.views = self._choose_views(rng)
        shape = self.total_steps, 3
        self.backgrounds = rng.random(shape) if config.random_background else np.ones(shape)

    def step_at(self, share: float) -> int:
        return round(share * self.config.steps)

    def _in_groups(self, step: int) -> int:
        return step + -step % self.config.views_per_encoding

    def window(self, step: int) -> np.ndarray:
        """The views in use, those nearest to the middle of the clip first."""
        until = self.step_at(self.config.window_until)
        if step >= until:
            return self.from_middle
        progress = max(step - self.motion_from, 0) / max(until - self.motion_from, 1)
        reach = _FIRST_WINDOW + (0.5 - _FIRST_WINDOW) * progress
        count = np.searchsorted(self._distances, max(reach, self._distances[0]), side="right")
        return self.from_middle[: max(int(count), _FIRST_VIEWS)]

    def _choose_views(self, rng: np.random.Generator) -> list[int]:
        views = []
        for step in range(self.step_at(self.config.window_until)):
            window = self.window(step)
            if self.config.motion != "none" and rng.random() < _EDGE_SHARE:
                window = window[-_FIRST_VIEWS:]
            views.append(int(window[rng.integers(len(window))]))
        while len(views) < self.total_steps:
            views += rng.permutation(len(self.from_middle)).tolist()
        return views

    def ends_group(self, steps_done: int) -> bool:
        return steps_done >= self.config.steps or steps_done % self.config.views_per_encoding == 0

    def decay(self, step: int, final_share: float) -> float:
        return final_share ** (min(step / self.config.steps, 1) ** self.config.decay_power)

    def shrink_factor(self, step: int) -> int:
        return 2 if step < self.step_at(self.config.coarse_until) else 1

    def shuffles(self, step: int) -> bool:
        return self.step_at(self.config.shuffle_from) <= step < self.config.steps

    def supersamples(self, step: int) -> bool:
        """Three steps in four. With fewer, Cycles falls over 1 dB behind our own render."""
        is_late = self.step_at(self.config.supersample_from) <= step < self.config.steps
        return is_late and step % 4 != 3

    def squared_weight(self, step: int) -> float:
        return self.config.squared_weight if step >= self.step_at(self.config.squared_from) else 0

    def sh_degree(self, step: int) -> int:
        return min(step // max(self.step_at(self.config.sh_degree_every), 1), self.config.sh_degree)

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
