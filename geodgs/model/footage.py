"""A video's model: a subject and other movers, whose Gaussians come and go, and a static layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from geodgs.geometry.rotations import IDENTITY
from geodgs.geometry.splats import Splats
from geodgs.model.cohorts import SPLAT_ROWS, Cohorts
from geodgs.model.config import ModelConfig
from geodgs.model.corrections import Corrections
from geodgs.model.splines import cubic_weights
from geodgs.render.looks import Target

MOVING_LAYERS = ("subject", "others")
# The second appearance adds to the last three parts of SPLAT_ROWS.
REFIT_ROWS = (3, 1, 3)
_SPARE = (0, 0, 0, *IDENTITY["6d"], -9, -9, -9, -20, 0, 0, 0)  # what an unused slot holds

type Parts = Sequence[Tensor]  # SPLAT_ROWS, then any higher harmonics


def harmonic_rows(config: ModelConfig) -> int:
    return 3 * ((config.sh_degree + 1) ** 2 - 1)


def refitted(parts: Parts, refit: Tensor) -> Parts:
    changes = zip(parts[2:5], refit.split(REFIT_ROWS), strict=True)
    return *parts[:2], *(rows + change for rows, change in changes), *parts[5:]


def joined(layers: Sequence[Parts]) -> Splats:
    """Only the static layer has higher harmonics, and it comes last."""
    rows = [torch.cat(same, 1) for same in zip(*(parts[:5] for parts in layers), strict=True)]
    rest = layers[-1][5] if len(layers[-1]) > 5 else layers[-1][4][:0]
    return Splats(*rows, functional.pad(rest, (rows[0].shape[1] - rest.shape[1], 0)))  # type: ignore[call-arg]


class Static(nn.Module):
    table: Tensor  # SPLAT_ROWS, then the higher harmonics
    pixel_size: Tensor  # (1, N)

    def __init__(self, config: ModelConfig, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.sizes = [*SPLAT_ROWS.values(), harmonic_rows(config)]
        count = tensors["table"].shape[1]
        for name, rows in ("table", sum(self.sizes)), ("pixel_size", 1):
            self.register_buffer(name, tensors[name].float().reshape(rows, count).contiguous())


class FootageModel(nn.Module):
    """Lives in the normalised frame, with time from 0 to 1."""

    clock: Tensor | None  # (2, frames): stated times, and the true ones that the motion follows

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.layers: Any = nn.ModuleDict()
        self.corrections: Corrections | None = None
        self.register_buffer("clock", None)

    def add_layer(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        """Only the subject has the field: the others' nodes are many, and their motion slight."""
        self.layers[name] = (
            Static(self.config, tensors)
            if name == "static"
            else Cohorts(self.config, tensors, has_field=name == "subject")
        )

    def add_refit(self, name: str, refit: Tensor) -> None:
        layer = self.layers[name]
        layer.register_buffer("refit", refit.float().reshape(sum(REFIT_ROWS), layer.table.shape[1]))

    def tensors(self) -> dict[str, Tensor]:
        return self.state_dict()

    @classmethod
    def restore(
        cls, config: ModelConfig, tensors: Mapping[str, Tensor], device: torch.device
    ) -> "FootageModel":
        """From `tensors`. Raises KeyError, RuntimeError or ValueError if they do not fit."""
        model = cls(config)
        for name in *MOVING_LAYERS, "static":
            prefix = f"layers.{name}."
            own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            if own or name == "static":
                with torch.random.fork_rng(devices=[]):
                    model.add_layer(name, own)
            if "refit" in own:
                model.add_refit(name, own["refit"])
        if "corrections.turn" in tensors:
            model.corrections = Corrections(tensors["corrections.turn"].shape[-1])
        if "clock" in tensors:
            model.clock = tensors["clock"].double().reshape(2, -1)
            if not (model.clock.diff() > 0).all():
                raise ValueError("its clock does not run forward")
        model.load_state_dict(tensors)
        return model.to(device)

    def __len__(self) -> int:
        return sum(layer.table.shape[1] for layer in self.layers.values())

    @property
    def device(self) -> torch.device:
        return self.layers["static"].table.device

    def _slot_count(self, names: Sequence[str]) -> int:
        return sum(int(self.layers[name].lane_starts[-1]) for name in names if name in self.layers)

    @property
    def subject_count(self) -> int:
        return self._slot_count(MOVING_LAYERS[:1])

    @property
    def moving_count(self) -> int:
        return self._slot_count(MOVING_LAYERS)

    def _appearance(self, layer: Any, parts: Parts, columns: slice, target: Target) -> Parts:
        """Until the second appearance is fitted, at the end of training, the first stands in."""
        if target == self.config.appearance or not hasattr(layer, "refit"):
            return parts
        return refitted(parts, layer.refit[:, columns])

    def _in_slots(
        self, layer: Cohorts, features: Tensor | None, stated: np.ndarray, t: float, target: Target
    ) -> Parts:
        table, times, moment = layer.table, stated, t
        if self.clock is not None:
            both = np.interp([t, *stated], *self.clock.cpu().numpy())
            moment, times = both[0], both[1:]
        slots = table.new_tensor(_SPARE)[:, None].repeat(1, int(layer.lane_starts[-1]))
        frame = float(np.interp(moment, times, np.arange(len(times))))
        alive = layer.born_in(round(frame) - layer.reach, round(frame) + layer.reach)
        if alive.gaussians.stop > alive.gaussians.start:
            knots, weights = cubic_weights(times, moment)
            shifts = sum(
                weight * layer.knots[:, layer.knot_columns(alive.nodes, int(near))]
                for near, weight in zip(times.searchsorted(knots), weights, strict=True)
            )
            own = (
                table[:, alive.gaussians],
                shifts,
                features if features is None else features[alive.nodes],
            )
            parts = layer.deform(alive, frame, table.new_tensor([t]), *own)  # type: ignore[arg-type]
            parts = self._appearance(layer, parts, alive.gaussians, target)
            slots[:, layer.slots(alive.gaussians)] = torch.cat([*parts])
        return slots.split(list(SPLAT_ROWS.values()))

    @torch.no_grad()
    def player(self, times: np.ndarray) -> Callable[[float, Target], Splats]:
        """Gives the splats at a time: the subject's slots, the others', and the static layer.

        `times` are those of the training frames.
        """
        static = self.layers["static"]
        moving = [self.layers[name] for name in MOVING_LAYERS if name in self.layers]
        features = [layer.encode() for layer in moving]

        def splats(t: float, target: Target) -> Splats:
            t = min(max(t, times[0]), times[-1])
            pairs = zip(moving, features, strict=True)
            layers = [self._in_slots(*pair, times, t, target) for pair in pairs]
            still = self._appearance(static, static.table.split(static.sizes), slice(None), target)
            return joined([*layers, still])

        return splats
