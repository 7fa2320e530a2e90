"""Each layer's part in a step: its Gaussians at a frame, and the update from their gradients."""

import math
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from geodgs.model.cohorts import ROWS, SPLAT_ROWS, Cohorts
from geodgs.model.footage import REFIT_ROWS, Parts, Static, refitted
from geodgs.render.shading import SH_DC
from geodgs.train.config import TrainConfig
from geodgs.train.footage.adam import SparseAdam
from geodgs.train.footage.samples import FootageSet
from geodgs.train.footage.seeds import is_near_view

_SMALLEST_SIGMA = 0.05  # px
_NARROWEST_LIFE = 0.37  # of the reach: any shorter, and each frame gets a billboard of its own
_KNOT_RATE = 0.025  # voxels
_CULLING_STRIDE = 16


def _rows(name: str) -> slice:
    ends = dict(zip(ROWS, accumulate(ROWS.values()), strict=True))
    return slice(ends[name] - ROWS[name], ends[name])


def _rates(config: TrainConfig, sizes: Mapping[str, int], position_px: float) -> list[float]:
    rates = {
        "position": position_px,
        "rotation": config.rotation_rate,
        "log_scale": config.scale_rate,
        "opacity_logit": 0.08,
        "sh_dc": config.colour_rate,
        "sh_rest": config.colour_rate / 4,
        "anchor_offset": 0.3,  # px
        "life_middle": 0.03,
        "life_log_width": 0.015,
    }
    return [rates[name] for name, size in sizes.items() for _ in range(size)]


class LayerFit:
    """Trains the layer's own table, and in the end only the second appearance's changes to it."""

    LARGEST_SIGMA = 12  # px. Cycles would show a huge splat through the surface in front of it

    def __init__(self, layer: Cohorts | Static, config: TrainConfig, adam: SparseAdam) -> None:
        self.layer, self.config, self.adams = layer, config, {"table": adam}

    def columns(self, frame: float) -> slice:
        raise NotImplementedError

    def _parts(self, frame: float, t: Tensor) -> Parts:
        raise NotImplementedError

    def parts(self, frame: float, t: Tensor) -> Parts | None:
        """None if the frame shows none of the layer."""
        if (columns := self.columns(frame)).start == columns.stop:
            return None
        if "refit" not in self.adams:
            return self._parts(frame, t)
        with torch.no_grad():
            parts = [rows.detach() for rows in self._parts(frame, t)]
        return refitted(parts, self.adams["refit"].take(columns))

    def start_refit(self) -> None:
        for adam in self.adams.values():  # they take no more steps, and are most of the memory
            adam.state = adam.state.new_zeros(0)
        rates = np.repeat([self.config.scale_rate, 0.1, self.config.colour_rate], REFIT_ROWS)
        self.adams["refit"] = SparseAdam(
            self.layer.get_buffer("refit"), rates.tolist(), self.layer.pixel_size
        )

    def step(self, share_of_rate: float) -> None:
        for adam in self.adams.values():
            adam.step(share_of_rate)

    def keep_in_range(self) -> None:
        table, log_pixel = self.layer.table, self.layer.pixel_size.log()
        table[_rows("log_scale")].clamp_(
            *(log_pixel + math.log(s) for s in (_SMALLEST_SIGMA, self.LARGEST_SIGMA))
        )
        table[_rows("sh_dc")].clamp_(-0.55 / SH_DC, 0.6 / SH_DC)  # or it would glow in new views

    def tensors(self) -> dict[str, Tensor]:
        """What resuming needs. Writing into them restores the fit."""
        return {name: adam.state for name, adam in self.adams.items()}


class StaticFit(LayerFit):
    layer: Static

    def __init__(self, layer: Static, config: TrainConfig, samples: FootageSet) -> None:
        rates = _rates(config, SPLAT_ROWS | {"sh_rest": layer.sizes[-1]}, 0.3)
        super().__init__(layer, config, SparseAdam(layer.table, rates, layer.pixel_size, range(3)))
        cameras, points = samples.cameras, layer.table[:3].T.cpu().numpy()
        # What little of these shows through the subject would train them to its colours.
        self.adams["table"].is_free = layer.table.new_tensor(~samples.always_covers(points))[None]
        points = points[::_CULLING_STRIDE]
        # The seeds are in order of sight, so those that a frame may show are one run of columns.
        self._spans = torch.zeros(len(cameras), 2, dtype=torch.int64, device="cpu")
        for span, camera in zip(self._spans, cameras, strict=True):
            if len(seen := np.flatnonzero(is_near_view(camera, points)) * _CULLING_STRIDE):
                slack = 8 * _CULLING_STRIDE
                span[0], span[1] = (
                    max(seen[0] - slack, 0),
                    min(seen[-1] + slack, layer.table.shape[1]),
                )

    def columns(self, frame: float) -> slice:
        return slice(*self._spans[int(frame)].tolist())

    def _parts(self, frame: float, t: Tensor) -> Parts:
        return self.adams["table"].take(self.columns(frame)).split(self.layer.sizes)

    def start_refit(self) -> None:
        super().start_refit()
        self.adams["refit"].is_free = self.adams["table"].is_free

    def keep_in_range(self) -> None:
        super().keep_in_range()
        self.layer.table[_rows("sh_dc").stop :].clamp_(-1, 1)  # as Cycles does

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"spans": self._spans, "is_free": self.adams["table"].is_free}


class CohortFit(LayerFit):
    layer: Cohorts

    def __init__(self, layer: Cohorts, config: TrainConfig) -> None:
        lengths = [i for name in ("position", "anchor_offset") for i in range(99)[_rows(name)]]
        rates = _rates(config, ROWS, 0.15)
        super().__init__(layer, config, SparseAdam(layer.table, rates, layer.pixel_size, lengths))
        units = layer.voxel_size.repeat_interleave(2 * layer.reach + 1, 1)
        self.adams["knots"] = SparseAdam(layer.knots, [_KNOT_RATE] * 3, units, range(3))

    def columns(self, frame: float) -> slice:
        return self.layer.alive(frame).gaussians

    def _features(self, nodes: slice) -> Tensor | None:
        return None

    def _parts(self, frame: float, t: Tensor) -> Parts:
        layer, alive = self.layer, self.layer.alive(frame)
        table = self.adams["table"].take(alive.gaussians)
        knots = self.adams["knots"].take(layer.knot_columns(alive.nodes, near := round(frame)))
        if ahead := frame - near:  # a rig's picture between two moments trains the nearer knot
            back, on = (layer.knots[:, layer.knot_columns(alive.nodes, near + k)] for k in (-1, 1))
            knots = (1 - ahead**2) * knots + ahead / 2 * ((ahead - 1) * back + (ahead + 1) * on)
        return layer.deform(alive, frame, t, table, knots, self._features(alive.nodes))

    def keep_in_range(self) -> None:
        super().keep_in_range()
        table, reach = self.layer.table, self.layer.reach
        table[_rows("life_middle")].clamp_(-reach / 2, reach / 2)
        table[_rows("life_log_width")].clamp_(
            math.log(_NARROWEST_LIFE * reach), math.log(9 * reach)
        )


class FieldFit(CohortFit):
    """Cohorts with the field. One pass through its encoder serves a group of steps."""

    LARGEST_SIGMA = 5  # or the subject would spread to take in its shadow

    def __init__(self, layer: Cohorts, config: TrainConfig) -> None:
        super().__init__(layer, config)
        self._network = torch.optim.Adam(layer.parameters(), fused=True)
        for parameter in layer.parameters():  # made now, so that `tensors` has it to restore into
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self._network.state[parameter] = moments | {"step": parameter.new_zeros(())}
        self._encode()
        self._feature_grads = torch.zeros_like(self._encoded)
        self._taken: tuple[slice, Tensor] | None = None

    def _encode(self) -> None:
        with torch.set_grad_enabled("refit" not in self.adams):
            encoded = self.layer.encode()
        assert encoded is not None
        self._encoded: Tensor = encoded

    def _features(self, nodes: slice) -> Tensor:
        self._taken = nodes, self._encoded[nodes].detach().requires_grad_()
        return self._taken[1]

    def step(self, share_of_rate: float) -> None:
        super().step(share_of_rate)
        taken, self._taken = self._taken, None
        if taken is not None and taken[1].grad is not None:
            self._feature_grads[taken[0]] += taken[1].grad
            self._step_network(share_of_rate)

    def _step_network(self, share_of_rate: float) -> None:
        self._network.param_groups[0]["lr"] = self.config.network_rate * share_of_rate**2
        self._network.step()
        self._network.zero_grad()

    def end_group(self, share_of_rate: float) -> None:
        self._encoded.backward(self._feature_grads)
        self._step_network(share_of_rate)
        self._feature_grads.zero_()
        self._encode()

    def tensors(self) -> dict[str, Tensor]:
        moments = {
            f"{name}/{key}": value
            for name, parameter in self.layer.named_parameters()
            for key, value in self._network.state[parameter].items()
        }
        return super().tensors() | moments | {"feature_grads": self._feature_grads}
