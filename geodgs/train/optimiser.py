"""Adam for a model whose number of Gaussians changes."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from geodgs.model.scene import SceneModel
from geodgs.train.config import TrainConfig

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimiser:
    """Parameters without a gradient, such as the encoder's within a group of steps, stay put."""

    def __init__(self, model: SceneModel, config: TrainConfig, extent: float) -> None:
        self.model = model
        fading = config.attribute_decay
        rates = {
            "position": (config.position_rate * extent, config.position_decay),
            "rotation": (config.rotation_rate, fading),
            "log_scale": (config.scale_rate, fading),
            "anchor_offset": (config.anchor_rate, config.position_decay),
            "opacity_logit": (config.opacity_rate, fading),
            "sh_dc": (config.colour_rate, fading),
            "sh_rest": (config.sh_rate, fading),
        }
        self._rates = rates
        self.adam = torch.optim.Adam([self._group("position")], eps=1e-15, fused=True)
        for name in list(model.gaussians):
            if name != "position":
                self.adam.add_param_group(self._group(name))
        if model.deformation is not None:
            network = {"name": None, "rate": config.network_rate, "decay": config.network_decay}
            self.adam.add_param_group({"params": list(model.deformation.parameters()), **network})

    def _group(self, name: str) -> dict[str, object]:
        rate, decay = next(value for kind, value in self._rates.items() if name.endswith(kind))
        return {"params": [self.model.gaussians[name]], "name": name, "rate": rate, "decay": decay}

    def step(self, share_of_rate: Callable[[float], float]) -> None:
        """`share_of_rate` maps a group's final share of its rate to the present one."""
        for group in self.adam.param_groups:
            group["lr"] = group["rate"] * share_of_rate(group["decay"])
        self.adam.step()
        self.adam.zero_grad()

    def add_gaussian_parameter(self, name: str, value: Tensor) -> None:
        self.model.gaussians[name] = nn.Parameter(value)
        self.adam.add_param_group(self._group(name))

    def rearrange(self, kept: Tensor, added: Mapping[str, Tensor]) -> None:
        """Keeps the Gaussians with these indices, then appends new ones that have no history."""
        for group in self.adam.param_groups:
            if (name := group["name"]) is not None:
                old = group["params"][0]
                new = nn.Parameter(torch.cat([old.detach()[:, kept], added[name]], dim=1))
                self.model.gaussians[name] = group["params"][0] = new
                if state := self.adam.state.pop(old, None):
                    blank = torch.zeros_like(added[name])
                    moments = {k: torch.cat([state[k][:, kept], blank], dim=1) for k in _MOMENTS}
                    self.adam.state[new] = state | moments

    def forget(self, parameter: Tensor) -> None:
        for key, value in self.adam.state[parameter].items():
            if key in _MOMENTS:
                value.zero_()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, parameter in self.model.named_parameters()
            for key, value in self.adam.state.get(parameter, {}).items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, parameter in self.model.named_parameters():
            if f"{name}/step" in tensors:
                state = {key: tensors[f"{name}/{key}"] for key in ("step", *_MOMENTS)}
                if any(state[key].shape != parameter.shape for key in _MOMENTS):
                    raise ValueError(f"the optimiser's state does not fit {name}")
                self.adam.state[parameter] = {
                    k: v.to(parameter, copy=True) for k, v in state.items()
                }
