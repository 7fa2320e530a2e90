"""The whole model: one geometry, its deformation, and an appearance for each target."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from geodgs.look import Target
from geodgs.model.config import ModelConfig
from geodgs.model.deformation import Deformation, Pose
from geodgs.model.rotations import IDENTITY
from geodgs.splats import Splats

APPEARANCE = ("opacity_logit", "sh_dc", "sh_rest")


def gaussian_rows(config: ModelConfig, targets: list[Target]) -> dict[str, int]:
    """The per-Gaussian parameters, and how many rows each has."""
    rows = {"position": 3, "rotation": len(IDENTITY[config.rotation]), "log_scale": 3}
    if config.motion == "nodes":
        rows["anchor_offset"] = 3
    for target in targets:
        sizes = 1, 3, 3 * ((config.sh_degree + 1) ** 2 - 1)
        rows |= {f"{target}_{name}": size for name, size in zip(APPEARANCE, sizes, strict=True)}
    return rows


class SceneModel(nn.Module):
    """Lives in the normalised frame, with time from 0 to 1."""

    def __init__(self, config: ModelConfig, gaussians: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.config = config
        self.gaussians = cast(Any, nn.ParameterDict(gaussians))
        self.deformation = None if config.motion == "none" else Deformation(config)

    @classmethod
    def restore(
        cls, config: ModelConfig, tensors: Mapping[str, Tensor], device: torch.device
    ) -> "SceneModel":
        """From a `state_dict`. Raises KeyError, RuntimeError or ValueError if it does not fit."""
        targets: list[Target] = [
            target
            for target in ("blender", "viewer")
            if target == config.appearance or f"gaussians.{target}_sh_dc" in tensors
        ]
        count = tensors["gaussians.position"].shape[-1]
        rows = gaussian_rows(config, targets)
        with torch.random.fork_rng(devices=[]):
            model = cls(config, {name: torch.empty(size, count) for name, size in rows.items()})
        if (deformation := model.deformation) is not None:
            deformation.coords = tensors["deformation.coords"].int()
            deformation.binding = binding = tensors["deformation.binding"].int()
            # Kernels follow these indices unchecked.
            valid = (binding >= 0) & (binding < len(deformation.coords))
            if deformation.is_bound and not (binding.shape[1:] == (count,) and valid.all()):
                raise ValueError("Gaussians are bound to voxels that do not exist")
        model.load_state_dict(tensors)
        model.to(device)
        if model.field is not None:
            model.field.index_voxels()
        return model

    def __len__(self) -> int:
        return self.gaussians["position"].shape[1]

    @property
    def moving_count(self) -> int:
        """The Gaussians that move come first; the rest stand still."""
        return len(self) if self.deformation else 0

    @property
    def device(self) -> torch.device:
        return self.gaussians["position"].device

    @property
    def field(self) -> Deformation | None:
        """The deformation, once the static warm-up is over."""
        return self.deformation if self.deformation and self.deformation.is_bound else None

    def encode(self) -> Tensor | None:
        """What `pose` needs that is the same at all times."""
        return self.field.encode(self.gaussians) if self.field else None

    def pose(self, features: Tensor | None, t: Tensor) -> Pose:
        if self.field is None:
            return Pose(*(self.gaussians[name] for name in ("position", "rotation", "log_scale")))
        return self.field(self.gaussians, features, t)

    def has_appearance(self, target: Target) -> bool:
        return f"{target}_sh_dc" in self.gaussians

    def splats(self, pose: Pose, target: Target) -> Splats:
        """Until the second appearance is fitted, at the end of training, the first stands in."""
        target = target if self.has_appearance(target) else self.config.appearance
        appearance = (self.gaussians[f"{target}_{name}"] for name in APPEARANCE)
        return Splats(pose.position, pose.rotation, pose.log_scale, *appearance)
