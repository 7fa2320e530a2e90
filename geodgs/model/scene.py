"""The whole model: one geometry, its deformation, and an appearance for each target."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from geodgs.geometry.rotations import IDENTITY, first_columns, plus, rotation_matrix, times
from geodgs.geometry.splats import Splats
from geodgs.kernels.fused import Rows, fused
from geodgs.model.config import ModelConfig
from geodgs.model.corrections import Corrections
from geodgs.model.deformation import Deformation, Deformed
from geodgs.model.splines import cubic_weights
from geodgs.render.looks import LOOKS, Target

GEOMETRY = ("position", "rotation", "log_scale")
APPEARANCE = ("opacity_logit", "sh_dc", "sh_rest")
# The second appearance has another screen filter, and makes up for it along each Gaussian's axes.
REFIT = ("own_shift", "own_turn", "own_stretch")


def gaussian_rows(config: ModelConfig, targets: list[Target]) -> dict[str, int]:
    """The per-Gaussian parameters, and how many rows each has."""
    rows = {"position": 3, "rotation": len(IDENTITY[config.rotation]), "log_scale": 3}
    if config.motion == "nodes":
        rows["anchor_offset"] = 3
    for target in targets:
        sizes = 1, 3, 3 * ((config.sh_degree + 1) ** 2 - 1)
        rows |= {f"{target}_{name}": size for name, size in zip(APPEARANCE, sizes, strict=True)}
        if target != config.appearance:
            rows |= {f"{target}_{name}": 3 for name in REFIT}
    return rows


@fused
def _refit(
    position: Rows, rotation: Rows, log_scale: Rows, shift: Rows, turn: Rows, stretch: Rows
) -> list[Rows]:
    """`turn` is a small rotation vector, where the stored columns are orthonormal."""
    x, y, z = axes = rotation_matrix(rotation)
    first, second = first_columns(rotation)
    turned = [
        *plus(first, times([y, z], [turn[2], -turn[1]])),
        *plus(second, times([x, z], [-turn[2], turn[0]])),
    ]
    return [plus(position, times(axes, shift)), turned, plus(log_scale, stretch)]


class SceneModel(nn.Module):
    """Lives in the normalised frame, with time from 0 to 1.

    The first `moving_count` Gaussians are deformed and the rest stand still. The first
    `subject_count` are the subject: what the masks mark or, without masks, all that moves.
    """

    def __init__(self, config: ModelConfig, gaussians: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.config = config
        own = {
            name: rows
            for name, rows in gaussians.items()
            if name in gaussian_rows(config, list(LOOKS))
        }
        self.gaussians = cast(Any, nn.ParameterDict(own))
        self.deformation = None if config.motion == "none" else Deformation(config)
        self.corrections: Corrections | None = None
        self._is_rounded = False
        self.subject_count = self.moving_count = len(self) if self.deformation else 0

    def tensors(self) -> dict[str, Tensor]:
        counts = torch.tensor([self.subject_count, self.moving_count], device="cpu")
        tensors = self.state_dict() | {"layer_ends": counts}
        halves = self._appearances() if self._is_rounded else {}
        return tensors | {f"gaussians.{name}": rows.half() for name, rows in halves.items()}

    def _appearances(self) -> dict[str, Tensor]:
        return {k: rows.detach() for k, rows in self.gaussians.items() if k.startswith((*LOOKS,))}

    def round_appearances(self) -> None:
        """To half precision, in which `tensors` then gives them."""
        for rows in self._appearances().values():
            rows.copy_(rows.half())
        self._is_rounded = True

    @classmethod
    def restore(
        cls, config: ModelConfig, tensors: Mapping[str, Tensor], device: torch.device
    ) -> "SceneModel":
        """From `tensors`. Raises as `load` does."""
        targets = [t for t in LOOKS if t == config.appearance or f"gaussians.{t}_sh_dc" in tensors]
        count, rows = tensors["gaussians.position"].shape[-1], gaussian_rows(config, targets)
        with torch.random.fork_rng(devices=[]):
            model = cls(config, {name: torch.empty(size, count) for name, size in rows.items()})
        if "corrections.turn" in tensors:
            model.corrections = Corrections(tensors["corrections.turn"].shape[-1])
        model.to(device).load(tensors)
        return model

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Raises KeyError, RuntimeError or ValueError if they do not fit."""
        tensors = dict(tensors)
        self.subject_count, self.moving_count = tensors.pop("layer_ends").long().tolist()
        if not 0 <= self.subject_count <= self.moving_count <= len(self):
            raise ValueError("the layers do not add up")
        if (deformation := self.deformation) is not None:
            coords, binding = (tensors[f"deformation.{k}"].int() for k in ("coords", "binding"))
            # Kernels follow these indices unchecked.
            valid = ((binding >= 0) & (binding < len(coords))).all()
            if len(coords) and not (binding.shape[1:] == (self.moving_count,) and valid):
                raise ValueError("Gaussians are bound to voxels that do not exist")
            deformation.coords, deformation.binding = (
                coords.to(self.device),
                binding.to(self.device),
            )
        self.load_state_dict(tensors)
        if self.field is not None:
            self.field.index_voxels()

    def __len__(self) -> int:
        return self.gaussians["position"].shape[1]

    @property
    def device(self) -> torch.device:
        return self.gaussians["position"].device

    def mark_subject(self, count: int) -> None:
        """Makes the first `count` the subject, which has a layer of its own even if it is still."""
        self.subject_count, self.moving_count = count, max(self.moving_count, count)

    @property
    def field(self) -> Deformation | None:
        """The deformation, once the static warm-up is over."""
        return self.deformation if self.deformation and self.deformation.is_bound else None

    def _layers(self) -> tuple[Mapping[str, Tensor], Mapping[str, Tensor]]:
        """The moving Gaussians' geometry, and that of the rest if there are any."""
        if self.moving_count == len(self):
            return self.gaussians, {}
        sizes = self.moving_count, len(self) - self.moving_count
        names = [name for name in (*GEOMETRY, "anchor_offset") if name in self.gaussians]
        moving, still = zip(
            *(self.gaussians[name].split(sizes, dim=1) for name in names), strict=True
        )
        return dict(zip(names, moving, strict=True)), dict(zip(names, still, strict=True))

    def bind(self) -> None:
        """Voxelises the moving Gaussians. Call whenever some were added or removed."""
        if self.deformation is not None:
            self.deformation.bind(self._layers()[0])

    def encode(self) -> Tensor | None:
        """What `deform` needs that is the same at all times."""
        return self.field.encode(self._layers()[0]) if self.field else None

    def deform(self, features: Tensor | None, t: Tensor) -> Deformed:
        return self.moved(features, self.field.decoder(features, t) if self.field else None)

    def moved(self, features: Tensor | None, decoded: Tensor | None) -> Deformed:
        if self.field is None:
            return Deformed(*(self.gaussians[name] for name in GEOMETRY))
        moving, still = self._layers()
        deformed = self.field(moving, features, decoded)
        if not still:
            return deformed
        if len(still["rotation"]) == 4:
            first, second, _ = rotation_matrix(list(still["rotation"]))
            still = {**still, "rotation": torch.stack([*first, *second])}
        return deformed._replace(
            **{n: torch.cat([getattr(deformed, n), still[n]], dim=1) for n in GEOMETRY}
        )

    def has_appearance(self, target: Target) -> bool:
        return f"{target}_sh_dc" in self.gaussians

    def splats(self, deformed: Deformed, target: Target) -> Splats:
        """Until the second appearance is fitted, at the end of training, the first stands in."""
        target = target if self.has_appearance(target) else self.config.appearance
        appearance = (self.gaussians[f"{target}_{name}"] for name in APPEARANCE)
        position, rotation, log_scale = deformed[:3]
        if target != self.config.appearance:
            changes = (self.gaussians[f"{target}_{name}"] for name in REFIT)
            position, rotation, log_scale = _refit(position, rotation, log_scale, *changes)
        return Splats(position, rotation, log_scale, *appearance)

    @torch.no_grad()
    def player(self, knots: np.ndarray) -> Callable[[float, Target], Splats]:
        """Gives the splats at a time. `knots` are the times that were trained on."""
        features, field = self.encode(), self.field

        @lru_cache(maxsize=8)  # frames between the same knots share their motions
        def motion_at(t: float) -> Tensor:
            assert field is not None
            return field.decoder(
                features, torch.tensor([t], dtype=torch.float32, device=self.device)
            )

        def splats(t: float, target: Target) -> Splats:
            times, weights = (
                cubic_weights(knots, t) if self.config.interpolate_motion else ([t], [1])
            )
            pairs = zip(times, weights, strict=True)
            motions = (w * motion_at(float(x)) for x, w in pairs)
            decoded = torch.stack([*motions]).sum(0) if field else None
            return self.splats(self.moved(features, decoded), target)

        return splats
