"""Adam, and SOAP for the decoder, on a model whose number of Gaussians changes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from geodgs.model.scene import SceneModel
from geodgs.render.looks import LOOKS
from geodgs.train.config import TrainConfig
from geodgs.train.soap import Soap

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimiser:
    """Parameters without a gradient, such as the encoder's within a group of steps, stay put."""

    def __init__(self, model: SceneModel, config: TrainConfig, extent: float) -> None:
        self.model, self.config = model, config
        fading = config.attribute_decay
        self._rates = {  # by name, less the target: the first rate, and its final share
            "position": (config.position_rate * extent, config.position_decay),
            "rotation": (config.rotation_rate, fading),
            "log_scale": (config.scale_rate, fading),
            "anchor_offset": (config.anchor_rate, config.position_decay),
            "opacity_logit": (config.opacity_rate, fading),
            "sh_dc": (config.colour_rate, fading),
            "sh_rest": (config.sh_rate, fading),
            "own_shift": (config.shift_rate * extent, 1),
            "own_turn": (config.turn_rate, 1),
            "own_stretch": (config.stretch_rate, 1),
            "network": (config.network_rate, config.network_decay),
            "turn": (config.pose_rate, fading),
            "shift": (config.pose_rate * extent, fading),
            "log_gain": (config.exposure_rate, fading),
        }
        groups = [self._group(name, [rows]) for name, rows in model.gaussians.items()]
        if model.corrections is not None:
            groups += [self._group(n, [p]) for n, p in model.corrections.named_parameters()]
        self.soap = Soap([])
        if (field := model.deformation) is not None:
            self.soap = Soap(
                [p for p in field.decoder.parameters() if p.dim() == 2 and config.soap]
            )
            groups.append(
                self._group("network", [p for p in field.parameters() if p not in self.soap.state])
            )
        self.adam = torch.optim.Adam(groups, eps=1e-15, fused=True)

    def _group(self, name: str, parameters: list[Any]) -> dict[str, Any]:
        target, _, kind = name.partition("_")
        rate, decay = self._rates[kind if target in LOOKS else name]
        if kind == "sh_rest" and target != self.config.appearance:
            rate *= self.config.sh_rate_gain
        return {"params": parameters, "name": name, "rate": rate, "decay": decay}

    def step(
        self, share_of_rate: Callable[[float], float], decoder_steps: int | None = None
    ) -> None:
        """`share_of_rate` maps a final share of a rate to the present one.

        `decoder_steps` counts the decoder's earlier updates; None leaves it as it is.
        """
        for group in self.adam.param_groups:
            group["lr"] = group["rate"] * share_of_rate(group["decay"])
        self.adam.step()
        self.adam.zero_grad()
        if decoder_steps is not None:
            rate, decay = self._rates["network"]
            self.soap.step(rate * share_of_rate(decay), decoder_steps)

    def add_gaussian_parameter(self, name: str, value: Tensor) -> None:
        self.model.gaussians[name] = nn.Parameter(value)
        self.adam.add_param_group(self._group(name, [self.model.gaussians[name]]))

    def rearrange(self, sources: Tensor, is_new: Tensor) -> None:
        """Makes Gaussian i a copy of `sources[i]`; one that `is_new` starts without momentum."""
        forgotten = ("exp_avg",) if self.config.inherit_step_size else _MOMENTS
        for group in self.adam.param_groups:
            if (name := group["name"]) in self.model.gaussians:
                old = group["params"][0]
                new = nn.Parameter(old.detach().index_select(1, sources))
                self.model.gaussians[name] = group["params"][0] = new
                if state := self.adam.state.pop(old, None):
                    moments = {k: state[k].index_select(1, sources) for k in _MOMENTS}
                    for key in forgotten:
                        moments[key].masked_fill_(is_new, 0)
                    self.adam.state[new] = state | moments

    def forget(self, parameter: Tensor) -> None:
        for key, value in self.adam.state[parameter].items():
            if key in _MOMENTS:
                value.zero_()

    def _states(self) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
        for name, parameter in self.model.named_parameters():
            states = self.soap.state if parameter in self.soap.state else self.adam.state
            yield name, parameter, states[parameter]

    def tensors(self) -> dict[str, Tensor]:
        return {f"{name}/{k}": v for name, _, state in self._states() for k, v in state.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, parameter, state in self._states():
            for key, value in tensors.items():
                if key.startswith(f"{name}/"):
                    state[key.removeprefix(f"{name}/")] = value.to(parameter, copy=True)
            if state and any(state[key].shape != parameter.shape for key in _MOMENTS):
                raise ValueError(f"the optimiser's state does not fit {name}")
